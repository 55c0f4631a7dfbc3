"""One query of each syntax form, with the pages of `campus.py` that it must match."""

from tests.support.campus import UNI_URL

LIGHT_MATCHES = {
    "physics/lasers",
    "physics/stars",
    "arts/cafe",
    "arts/notes.txt",
    "http://haus.de/",
}
QUERIES = [
    ("light", LIGHT_MATCHES),
    ("light lunch", {"arts/cafe"}),
    ("light AND lunch", {"arts/cafe"}),
    ("lunch collapse", set()),
    ("lunch OR collapse", {"arts/cafe", "physics/stars"}),
    ("light lunch OR collapse", {"arts/cafe", "physics/stars"}),
    ("(light lunch) OR peculiar", {"arts/cafe", "arts/odd"}),
    ("light NOT lunch", LIGHT_MATCHES - {"arts/cafe"}),
    ("light -(lunch OR sculpture)", LIGHT_MATCHES - {"arts/cafe", "arts/notes.txt"}),
    ("-site:uni.edu -tld:de -lang:zh", {"http://daigaku.jp/"}),
    ('"coherent light"', {"physics/lasers"}),
    ('"light coherent"', set()),
    ('"coherent light', {"physics/lasers"}),
    ("light site:haus.de", {"http://haus.de/"}),
    ("light site:UNI.edu", LIGHT_MATCHES - {"http://haus.de/"}),
    ("light site:ni.edu", set()),
    ("light site:uni.edu/arts", {"arts/cafe", "arts/notes.txt"}),
    ("light tld:.de", {"http://haus.de/"}),
    ("light type:txt", {"arts/notes.txt"}),
    (f"light under:{UNI_URL}physics/", {"physics/lasers", "physics/stars"}),
    ("light under:www.uni.edu/physics/", {"physics/lasers", "physics/stars"}),
    ("light under:http://nowhere.org/", set()),
    ("runs experiment", {"physics/lasers"}),
    ("haus", {"http://haus.de/"}),
    ("gifting", set()),  # An English stem does not match a German page.
    ("ZURICH cafe", {"arts/cafe"}),
    ("zu\u0308rich", {"arts/cafe"}),
    ("東京", {"http://daigaku.jp/"}),
    ("京東", set()),
    ("北京图书馆", {"http://daxue.cn/"}),
    ("quasar observatory nebula", {"physics/stars"}),
    ("photonics", {"physics/", "physics/lasers"}),
    ("secret", set()),
]
