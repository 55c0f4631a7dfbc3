"""The outline reader and the crawler use different parsers, and must find the same links."""

import random

import pytest

from tests.support.stored import make_page
from tests.support.webs import build_atlas
from webatlas.core.parsing.html import parse_page_links
from webatlas.core.parsing.links import MAX_LINKS
from webatlas.core.parsing.markup import decode_body
from webatlas.extraction.outline import read_outline

SITE = "http://park.test"
URL = SITE + "/birds/owls?sort=name"
HREFS = [
    *("", "#", "#top", "a", "a#b", "a #b", " a ", "../b", "/it's", "?q=я", "/я", "//other.test"),
    *("mailto:x@park.test", "http://[", "/c?a=1&amp;b=2&copy=3", "/d;jsessionid=1", "\\e", "f\ng"),
]
BASES = ["", "/v2/", "v3/x?y#z", "https://other.test/", "ftp://park.test/", "data:,", "http://["]
RELS = ["nofollow", "ugc NoFollow", "nofollowing", "x\tnofollow", "x\xa0nofollow", "next", ""]
REFRESHES = ["0;url={}", "5; URL='{}'", "1,{}", ".5 url = {}", "3", "soon;url={}"]
NOISE = ["<p>", "</p>", "<b>", "</b>", "</a>", "<li>", "<br>", "</i>", "text", "<", "&", "<!x>"]
CONTAINERS = [
    *(f"<{tag}>{{}}</{tag}>" for tag in ("div", "nav", "noscript", "template", "template")),
    "<div><template shadowrootmode=open>{}</template></div>",
    "<table><tr><td>{}</td></tr></table>",
]
RAW_TEXT_TAGS = ["script", "style", "textarea", "title", "noframes", "iframe", "xmp"]


def extract_links_with_both_parsers(html, codec="utf-8"):
    """Return each parser's links and nofollow links, excluding those to the page itself."""
    body, content_type = html.encode(codec), f"text/html; charset={codec}"
    crawl = parse_page_links(URL, body, content_type)
    outline = read_outline(URL, *decode_body(body, content_type))
    return (
        (set(crawl.links) - {URL}, set(crawl.links) - set(crawl.followed) - {URL}),
        (set(outline.targets) - {URL}, outline.get_nofollow_targets() - {URL}),
    )


def generate_markup(rng, depth=0):
    def generate_fragment():
        href, rel = rng.choice(HREFS), rng.choice(RELS)
        if depth < 3 and rng.random() < 0.2:
            return rng.choice(CONTAINERS).format(generate_markup(rng, depth + 1))
        raw_text_tag = rng.choice(RAW_TEXT_TAGS)
        return rng.choice(
            [
                f'<a href="{href}">',
                f'<A REL="{rel}" HREF="{href}" href=/second>x</A>',
                f'<area rel="{rel}" href="{href}">',
                f'<iframe rel="{rel}" src="{href}"></iframe>',
                f'<link rel="{rel}" href="{href}"><img src="{href}"><a href>',
                f'<link hreflang=de href="{href}"><embed src="{href}"><span data-href="{href}">',
                f"""<object data="{href}"></object><span onclick="location='{href}'">""",
                f'<base href="{rng.choice(BASES)}">',
                f'<meta http-equiv=Refresh content="{rng.choice(REFRESHES).format(href)}">',
                f"<{raw_text_tag}><a href=/hidden></{raw_text_tag}><!-- <a href=/comment> -->",
                *rng.choices(NOISE, k=4),
            ]
        )

    return "".join(generate_fragment() for _ in range(rng.randrange(8)))


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["utf-8", "koi8-r", "utf-16le"])
def test_parsers_find_same_links_in_random_markup(codec):
    rng, nofollow_page_count = random.Random(codec), 0
    for _ in range(1500):
        html = generate_markup(rng)
        crawl, graph = extract_links_with_both_parsers(html, codec)
        assert crawl == graph, html
        nofollow_page_count += bool(crawl[1])
    assert nofollow_page_count > 100


@pytest.mark.parametrize("padding", ["", "<i></i>" * 15_000], ids=["small", "huge"])
@pytest.mark.parametrize(
    ("html", "paths"),
    [
        ("<template><a href=/a></a><area href=/b><iframe src=/c></iframe></template>", []),
        ("<p><template shadowrootmode=open><a href=/a></a></template>", ["/a"]),
        ("<template><base href=/v2/></template><a href=a></a>", ["/birds/a"]),
        ("<p><template shadowrootmode=open><base href=/v2/></template><a href=a>", ["/birds/a"]),
        ('<meta http-equiv=refresh content="0;url=/it\'s">', ["/it's"]),
        ("<template><div></template><a href=/a></a>", ["/a"]),
        ("<noscript><iframe src='/a' /></noscript><a href=/b></a>", ["/a", "/b"]),
        ("<frameset><frame src=/a><frame src=/b></frameset>", ["/a", "/b"]),
    ],
)
def test_parsers_match_browser_behavior(html, paths, padding):
    assert (
        extract_links_with_both_parsers(html + padding)
        == (({SITE + path for path in paths}, set()),) * 2
    )


@pytest.mark.parametrize(
    ("base", "count"), [("/", MAX_LINKS + 9), (f"/{'o' * 10**6}/", 99)], ids=["many", "long"]
)
def test_parsers_stop_at_same_limits(base, count):
    crawl, graph = extract_links_with_both_parsers(
        f"<base href={base}>" + "".join(f"<a href={n}></a>" for n in range(count))
    )
    assert crawl == graph
    assert 0 < len(graph[0]) < count


def test_refresh_header_is_link_in_graph(tmp_path):
    old, new = SITE + "/", SITE + "/new"
    with build_atlas(tmp_path, [make_page(old, "Moved"), make_page(new, "Here")]) as atlas:
        assert list(atlas.results.iter_backlinks(new)) == []
    with build_atlas(tmp_path, [make_page(old, "Moved", refresh=new)]) as atlas:
        assert list(atlas.results.iter_backlinks(new)) == [old]
