"""Text for the demo sites. In a sentence, `{it}` is the page's subject and `{n}` a number."""


def _parse_outline(lines: str) -> dict[str, list[str]]:
    """Parse lines of the form `Heading: item, item`."""
    pairs = (line.split(": ") for line in lines.strip().splitlines())
    return {heading: items.split(", ") for heading, items in pairs}


UNIVERSITY = "A small university by the sea, with six departments, a library and an observatory."
DEPARTMENTS = _parse_outline("""
Physics: mechanics, optics, thermodynamics, quantum theory, relativity, astronomy, superconductors
Biology: genetics, ecology, botany, evolution, microbiology, marine life, pollination
Mathematics: algebra, calculus, geometry, probability, statistics, graph theory, topology
Computing: algorithms, databases, compilers, networks, cryptography, web search, robotics
History: ancient Egypt, the Silk Road, printing, exploration, railways, archives, archaeology
Geography: climate, glaciers, volcanoes, rivers, cartography, coastal erosion, weather
""")
SERVICES = _parse_outline("""
Admissions: applications, tuition fees, scholarships, open days, visas
Library: loans, study rooms, rare books, journals, map collections
Campus life: housing, sports, music, meals, student clubs
""")
COURSE = """
This course introduces {it} to students in their first or second year.
No earlier study of {it} is needed, though curiosity helps.
Lectures on {it} run for {n} weeks, each followed by a small tutorial.
You will read classic work on {it} and test its claims for yourself.
A project lets you explore one question about {it} in depth.
The library keeps {n} copies of each set book on {it}.
Marks come from weekly exercises and one written examination in {it}.
Students who enjoy {it} often return to it for their thesis.
"""
RESEARCH = """
We study open problems in {it}, from first principles to field work.
Our seminar on {it} meets every week of term, and visitors are welcome.
There are {n} funded places this year for doctoral work on {it}.
All of our data about {it} is published for anyone to reuse.
Partners in {n} countries share instruments and methods for {it} with us.
Undergraduates can join a summer project in {it}.
Each spring we give a public lecture on what is new in {it}.
"""
SERVICE = """
This page answers the most common questions about {it}.
The desk that deals with {it} is open on weekdays from nine to five.
Please allow {n} working days for a reply to any request about {it}.
Bring your student card when you come to ask about {it}.
The rules for {it} are reviewed every summer with the students' union.
A printed guide to {it} is free at the main gate.
New students hear a short talk on {it} in their first week.
"""

SIGHTS = _parse_outline("""
Planets: Venus, Mars, Jupiter, Saturn
Deep sky: the Orion Nebula, the Pleiades, the Andromeda Galaxy, the Double Cluster
""")
SKY = """
I found {it} soon after dusk, well clear of the harbour lights.
Binoculars are enough for a first look at {it}.
Through the observatory's telescope I watched {it} for {n} minutes before cloud came.
A pencil sketch of {it} taught me more than any photograph.
Cold, still nights give the sharpest view of {it}.
It took {n} attempts to get a steady picture of {it}.
Let your eyes adjust to the dark before you search for {it}.
"""

SHOP = "Seeds, tools and pots for small gardens, balconies and window sills."
_PLANT = """
Give {it} a sunny place and soil that drains well.
Expect the first shoots of {it} within {n} weeks.
Water {it} in the morning, and never let the roots stand wet.
One packet of {it} fills a bed of {n} square metres.
A layer of compost keeps {it} growing through a dry spell.
Protect young {it} from slugs and late frost.
We grow {it} in our own trial garden every year.
"""
_TOOL = """
We chose our {it} for daily use in all weathers.
The maker guarantees the {it} for {n} years.
Rinse the {it} after use and store under cover in winter.
Our own gardeners have tested the {it} on clay and on sand.
Orders for the {it} leave the warehouse within {n} days.
Spare parts for the {it} are always in stock.
If you do not like the {it}, the return is free.
"""
# A category has one product for each combination of a variant and a noun.
GOODS = {
    name: (variants.split(), nouns.split(), sentences)
    for name, variants, nouns, sentences in [
        ("Vegetables", "early heirloom dwarf", "tomatoes beans peas carrots leeks beets", _PLANT),
        ("Flowers", "white yellow red", "tulips dahlias poppies lilies roses zinnias", _PLANT),
        ("Tools", "steel copper lightweight", "spade trowel rake hoe fork dibber sieve", _TOOL),
        ("Containers", "terracotta glazed zinc", "pot trough bowl planter urn", _TOOL),
    ]
}

BLOG = "Notes on one year of weather, written each week from a roof near the harbour."
WEATHER = _parse_outline("""
Spring: thaw, showers, hail, rainbows, dew, pollen, breezes, floods, mild nights, late frost
Summer: heat, thunder, drought, haze, sea fog, lightning, blue skies, dust, humid air, sunsets
Autumn: gales, mist, drizzle, high tides, low cloud, squalls, long shadows, rain, calm, first frost
Winter: snow, sleet, ice, rime, blizzards, north wind, halos, slush, clear nights, freezing fog
""")
DIARY = """
The week began with {it}, just as the barometer had hinted.
I noted {it} on {n} separate readings, which is more than last year.
Down at the harbour the talk was all of {it}.
The forecast missed the {it} by about {n} hours.
Old logbooks mention {it} at this time of year again and again.
The garden has coped with the {it} better than I have.
Photographs never do justice to {it}, but I took {n} anyway.
By Sunday the wind had turned and we saw the last of the {it}.
Next year I want a better way to measure {it}.
"""

MANUAL = "How to set up, run and repair a Fieldstation, a small automatic weather station."
CHAPTERS = _parse_outline("""
Installation: mast, base plate, guy wires, earth rod, enclosure
Sensors: thermometer, barometer, rain gauge, anemometer, wind vane, hygrometer, light meter
Power supply: battery, solar panel, charge controller, fuse, mains adapter
Data logger: clock, memory card, display, keypad, firmware
Communications: radio, antenna, modem, serial port, network cable
""")
STEPS = """
Switch the station off before you work on the {it}.
Check the {it} every {n} months, and after any storm.
The status screen shows a warning when the {it} needs attention.
Keep the {it} free of dust, salt and insects.
After a change to the {it}, wait {n} minutes and run the self test.
Write the date of all work on the {it} in the station's log.
Most faults in the {it} come from a loose or wet connector.
If the {it} still fails, error code {n} appears at start-up.
Gaps in the readings are often the first sign of trouble with the {it}.
"""
