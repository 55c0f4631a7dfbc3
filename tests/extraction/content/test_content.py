"""Extraction of text, metadata and fingerprints, and near-duplicate grouping."""

import random

import pytest

from tests.support.corpus import generate_text
from webatlas.extraction.content.minhash import compute_sketch, group_near_duplicates
from webatlas.extraction.content.reader import extract_markdown, read_content


def read_html(markup):
    return read_content(markup.encode(), "text/html; charset=utf-8")


def test_metadata_and_main_text_are_extracted():
    content = read_html(
        '<html lang="en_GB"><title> Tea\n time </title><meta name=Description content="On tea">'
        '<meta name=keywords content="tea, pots,,tea"><meta name=author content=Kitchen>'
        "<header>Site</header><nav><a href=/>Home</a></nav><h1>Tea</h1><p>Boil <b>wa</b>ter."
        "<script>x()</script><table><tr><td>Green<td>80</table><h2>Pots</h2><footer>Legal</footer>"
    )
    assert (content.title, content.description, content.author) == ("Tea time", "On tea", "Kitchen")
    assert (content.keywords, content.language) == (["tea", "pots"], "en")
    assert content.headings == ["Tea", "Pots"]
    assert content.text == "Tea\nBoil water.\nGreen | 80\nPots"


def test_undeclared_language_is_detected():
    german = "Der schnelle braune Fuchs springt über den faulen Hund und läuft weg."
    assert read_html(german).language == "de"
    assert read_html("<p>今日は天気がいいので、公園に散歩に行きました。").language == "ja"
    assert read_html("<p>12345").language == ""


CONTENT_TEMPLATES = [
    "<title>Fees {}</title>",
    "<p>The fee is {} pounds.</p>",
    "<p>The plant generated {} megawatts.</p>",
    "<p>The deadline is 2027-01-{}.</p>",
    "<p>The bridge was built on {} May 1920.</p>",
    "<table><tr><td>Fee<td>{}</table>",
    "<table><tfoot><tr class=footer><td>Total<td>{}</table>",
    "<table><tr><td>" * 40 + "{}",
    "<ul><li><a href=/a>Report {}</a><li><a href=/b>Other</a></ul>",
    "<pre>x = {}</pre>",
    "<header><h1>Room {}</h1></header>",
    "<div class=menu><p>Soup, {} pounds</p></div>",
    "<div class='card-footer'>{} pounds</div>",
    "<div class=has-sidebar><p>Room {}</p></div>",
    "<section id=cookie-banner><p>Room {}</p></section>",
    "<div class=navbar><h1>Unclosed</h1><p>Room {}<p>More",
    "<article><aside>Note {}</aside></article>",
    "<article><header><p>Lead {}</p></header></article>",
    "<div hidden><p>A closed tab, number {}</p></div>",
    "<form><p>Room {}</p></form>",
    "<address>{} High Street</address>",
]
VOLATILE_TEMPLATES = [
    "<footer>Built at 10:{}</footer>",
    "<div id=footer><p>Page {} was made for you</p></div>",
    "<div class='site-footer dark'>2027-01-{}</div>",
    "<p>Last updated: {} March 2027, 10:00 UTC</p>",
    "<hr><small>&copy; 20{} The University</small>",
    "<address>Generated on Sat Jan {} 2027 by a tool</address>",
    "<p>Request ID: 9f8e7d{}</p>",
    "<form><input type=hidden name=csrf value={}></form>",
    "<script>token = {}</script><!-- {} -->",
    "<span style='display:none'>{}</span>",
    "<a href='/next?token={}'>Next</a>",
    "<nav><a href=/a>Offer {}</a></nav>",
    "<ul class=mainMenu><li><a href=/a>Offer {}</a></ul>",
    "<aside>Tip {}</aside>",
    "<div class=sidebar>Tip {}</div>",
    "<main><p>Text</p></main><div>Promotion {}</div>",
]


def has_fingerprint_changed(template, words):
    start = f"<p>{generate_text(1, words)}</p>"
    one, other = (read_html(start + template.replace("{}", n)).fingerprint for n in ("17", "18"))
    return one != other


@pytest.mark.parametrize("words", [1, 30, 5000])
def test_fingerprint_changes_only_with_content_edits(words):
    assert [
        template for template in CONTENT_TEMPLATES if not has_fingerprint_changed(template, words)
    ] == []
    assert [
        template for template in VOLATILE_TEMPLATES if has_fingerprint_changed(template, words)
    ] == []


def test_navigation_only_page_retains_its_text():
    assert read_html("<nav><a href=/a>Reports</a></nav><footer>2027</footer>").text == "Reports"


@pytest.mark.parametrize(
    "opening",
    [
        "<div>",
        "<div class=menu>x",
        "<b>x",
        "<ul><li>x",
        "<table><tr><td>x",
        "<nav><aside>",
        "<h2><i>x",
    ],
)
def test_output_size_is_linear_with_deep_nesting(opening):
    markup = "<p>start</p>" + opening * 5_000
    assert 0 < len(read_html(markup).text) < 2 * len(markup)
    assert (
        0 < len(extract_markdown(markup.encode(), "text/html", "http://a.edu/")) < 20 * len(markup)
    )


def test_random_malformed_markup_is_read_without_error():
    rng = random.Random(1)
    parts = "<main> </main> <nav> </nav> <h1> </h1> <table> <td> <svg> <frameset> <header> <p> \0 x"
    parts += (
        " <select> <template> </div> <div\tclass=footer> <a\thref=http://[> <img\tsrc> &#xD800;"
    )
    parts += " <pre> <sup> <math> <noscript> <br> <b> <template\tshadowrootmode=open> <slot> <tr>"
    parts += (
        " <div\thidden\tid=S:0> <template\tid=B:0> </template> <td\trowspan=3> <i\tclass=katex>"
    )
    for _ in range(500):
        body = "".join(rng.choices(parts.split(" "), k=25)).encode()
        assert read_content(body, "text/html").fingerprint
        extract_markdown(body, "text/html", "http://a.edu/").encode()


def test_markdown_keeps_structure_and_makes_links_absolute():
    body = (
        b"<base href=/docs/><nav><a href=/>Home</a></nav><h1>Tea</h1>"
        b"<p><a href=pots#lids>Pots</a> <a href=javascript:x()>run</a> &lt;script&gt;"
        b"<table><tr><th>Kind<tr><td>Green</table>"
    )
    assert extract_markdown(body, "text/html", "http://a.edu/x") == (
        "# Tea\n\n[Pots](http://a.edu/docs/pots#lids) run \\<script>\n\n"
        "| Kind |\n| --- |\n| Green |"
    )


def replace_random_words(text, rng, count):
    words = text.split()
    for _ in range(count):
        words[rng.randrange(len(words))] = str(rng.random())[:7]
    return " ".join(words)


def test_near_duplicates_are_grouped_in_any_order():
    rng = random.Random(1)
    texts = {f"/{n}": generate_text(n, 300) for n in range(100)}
    expected = {f"/{n}/copy{copy}": f"/{n}" for n in range(30) for copy in range(3)}
    texts |= {
        url: replace_random_words(texts[original], rng, 3) for url, original in expected.items()
    }
    texts |= {
        "/half": texts["/0"][:1000] + generate_text("half", 150),
        "/t1": "Loading",
        "/t2": "Loading",
    }
    pages = [(url, compute_sketch(text)) for url, text in texts.items()]
    for _ in range(3):
        rng.shuffle(pages)
        assert group_near_duplicates(pages) == expected
    assert group_near_duplicates([]) == {}


def test_chain_of_small_edits_is_not_one_group():
    rng, texts = random.Random(2), [generate_text(1, 300)]
    for _ in range(60):
        texts.append(replace_random_words(texts[-1], rng, 2))
    groups = group_near_duplicates(
        (f"/{n:02}", compute_sketch(text)) for n, text in enumerate(texts)
    )
    assert groups["/01"] == "/00"
    assert groups.get("/60") != "/00"
    assert not set(groups) & set(groups.values())
