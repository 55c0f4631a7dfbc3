"""Extraction of a page's title, links, redirects and robots directives."""

import random

import pytest

from webatlas.core.parsing.html import MAX_TITLE_LENGTH, parse_page_links
from webatlas.core.parsing.links import MAX_LINKS
from webatlas.core.parsing.urls import resolve_url

SITE = "http://park.test"
URL = SITE + "/birds/owls?sort=name"
MANY_TAGS = "<i>" * 60_000


def parse_html(html, url=URL, codec="utf-8"):
    return parse_page_links(url, html.encode(codec), "text/html")


def get_paths(links):
    return [link.removeprefix(SITE) for link in links]


@pytest.mark.parametrize("padding", ["", MANY_TAGS], ids=["small", "huge"])
@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<a href=barn><a href='barn#call'><A HREF=./barn>", ["/birds/barn"]),
        ("<area href=/a><frame src=/b><iframe src=/c></iframe>", ["/a", "/b", "/c"]),
        ("<link href=/a><img src=/b><a name=c><style data-href=/d.css></style>", []),
        (
            "<link hreflang=de href=/a><link rel=Next href=/b><link rel=canonical href=/c>",
            ["/a", "/b", "/c"],
        ),
        ("<embed src=/a.pdf><object data=/b.pdf></object>", ["/a.pdf", "/b.pdf"]),
        ("<p data-href=/a><p data-href=17><p data-href='#tab'><p data-href='/{{id}}'>", ["/a"]),
        (
            """<p onclick="window.location.href = '/a'"><p onclick='window.open("/b")'>""",
            ["/a", "/b"],
        ),
        ("""<p onclick="location = '/item/' + id"><p onclick="shop.location = 'Lima'">""", []),
        ("<a href=/cdn-cgi/l/email-protection#21></a>", []),
        ("<a href=snowy><base href=/v2/><base href=/v3/>", ["/v2/snowy"]),
        ("<a href='?a=1&amp;b=2&copy=3'>", ["/birds/owls?a=1&b=2&copy=3"]),
        ("<a href='/q?tag=<b>'><a href='/a #b'>", ["/q?tag=%3Cb%3E", "/a%20"]),
        ("<!-- <a href=/a> --><script>'<a href=/b>'</script><textarea><a href=/c></textarea>", []),
        ("<a href='http://['><a href=mailto:x@park.test></html><a href=/late>", ["/late"]),
        ("<noscript><a href=/plain></a></noscript>", ["/plain"]),
    ],
)
def test_extracted_links_match_browser_behavior(html, expected, padding):
    assert get_paths(parse_html(html + padding).links) == expected


@pytest.mark.parametrize(
    ("html", "title"),
    [
        ("<title>\n Owls &amp;\tlarks\xa0</title><title>Second</title>", "Owls & larks\xa0"),
        ("<svg><title>Icon</title></svg><title>Owls</title>", "Owls"),
        ("<svg><title>Icon</title></svg>", ""),
        ("<p><template><title>Draft</title></template><title>Owls</title>", "Owls"),
        ("<head><!-- <title>Old</title> --></head><svg><title>Icon</title></svg>", ""),
        ("<title></title><title>Second</title>", ""),
        ("<TITLE lang='a>b'>list<Owl></TITLE >", "list<Owl>"),
        pytest.param("<title>list<Owl></title>" + MANY_TAGS, "list<Owl>", id="huge page"),
        pytest.param("<title>" + "o" * 9000, "o" * MAX_TITLE_LENGTH, id="huge title"),
    ],
)
def test_title_is_first_html_title_element(html, title):
    assert parse_html(html).title == title


def test_title_and_queries_use_page_encoding():
    page = parse_html("<meta charset=koi8-r><title>Сова</title><a href='/?q=я'>", codec="koi8-r")
    assert (page.title, get_paths(page.links)) == ("Сова", ["/?q=%D1"])
    assert get_paths(parse_html("<a href='/?q=я'>").links) == ["/?q=%D1%8F"]


@pytest.mark.parametrize(
    ("html", "refresh", "links"),
    [
        ("<base href=/v2/><meta content=\"2; URL='a'\" http-equiv=Refresh>", "/v2/a", ["/v2/a"]),
        ("<meta http-equiv=refresh content=60>", None, []),
        ("<meta http-equiv=refresh content='0;url=javascript:go()'>", None, []),
        ("<noscript><meta http-equiv=refresh content='0;url=/a'></noscript>", None, ["/a"]),
    ],
)
def test_meta_refresh_to_other_page_is_extracted_as_link(html, refresh, links):
    page = parse_html(html)
    assert (page.refresh, get_paths(page.links)) == (refresh and SITE + refresh, links)


def test_link_is_followed_unless_every_occurrence_is_nofollow():
    page = parse_html(
        "<a rel='ugc NoFollow' href=/a><a rel=nofollow href=/b><a href=/b#x><a href=/c>"
    )
    assert (get_paths(page.links), get_paths(page.followed)) == (["/a", "/b", "/c"], ["/b", "/c"])
    page = parse_html("<a rel=nofollow href=/a><a href=/a>")
    assert get_paths(page.followed) == ["/a"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("ROBOTS", "NoIndex, follow", (True, False)),
        ("webatlas", "none", (True, True)),
        ("otherbot", "none", (False, False)),
    ],
)
def test_robots_meta_tags_are_read(name, content, expected):
    page = parse_html(f"<meta content='{content}' name={name}>")
    assert (page.noindex, page.nofollow) == expected


def test_links_over_limit_are_dropped_and_flagged():
    html = "".join(f"<a href={number}></a>" for number in range(MAX_LINKS))
    assert not parse_html(html).truncated
    page = parse_html(html + "<a href=more>")
    assert (len(page.links), page.truncated) == (MAX_LINKS, True)


def test_total_link_size_is_bounded_with_huge_base_url():
    page = parse_html(
        f"<base href=/{'o' * 1_000_000}/>" + "".join(f"<a href={n}>" for n in range(9000))
    )
    assert page.truncated
    assert sum(map(len, page.links)) < 40_000_000


def test_links_are_found_despite_deep_nesting_and_stray_end_tags():
    assert get_paths(parse_html("<div>" * 200_000 + "</p>" * 200_000 + "<a href=/a>").links) == [
        "/a"
    ]


def test_cached_resolution_equals_uncached_resolution():
    rng = random.Random(2)
    pieces = ["a", "/", ".", "..", "?", "#", "http:", "https:", " ", "\t", "\\", "%", "h\tttp:"]
    page_paths = ["/", "/a", "/a?x=/y", "/a/", "/a/b", "/a/c?d"]
    for _ in range(1500):
        url = rng.choice([SITE, "https://park.test"]) + rng.choice(page_paths)
        hrefs = ["".join(rng.choices(pieces, k=rng.randrange(4))) for _ in range(10)]
        expected = list(filter(None, dict.fromkeys(resolve_url(url, href) for href in hrefs)))
        assert parse_html("".join(f'<a href="{href}">' for href in hrefs), url).links == expected


def test_template_links_are_ignored_unless_in_shadow_root():
    body = b"""<a href=/both></a><template><a href=/both></a><a href="/{{x}}"></a></template>
    <div><template shadowrootmode=open><a href=/shadow></a></template></div>"""
    links = parse_page_links("http://a.example/", body, "text/html").links
    assert links == ["http://a.example/both", "http://a.example/shadow"]


@pytest.mark.parametrize(
    ("html", "links", "is_redirect"),
    [
        ("<script><!--\nlocation.replace('/a'); // moved\n//--></script>", ["/a"], True),
        ("<script>setTimeout(function() { top.location = '/a' }, 0)</script>", ["/a"], True),
        ("""<body onload="window.location='/a'">""", ["/a"], True),
        ("<script>if (de) location = '/a'; else location = '/b'</script>", ["/a", "/b"], False),
        ("<a href=/a></a><script>if (isPhone) location = '/m'</script>", ["/a"], False),
        ("<a href=/a></a><script>function leave() { location = '/b' }</script>", ["/a"], False),
    ],
)
def test_script_is_redirect_only_if_unconditional(html, links, is_redirect):
    page = parse_html(html)
    assert get_paths(page.links) == links
    assert page.refresh == (page.links[0] if is_redirect else None)


def test_parser_supports_every_selector():
    # A crawl does not validate selectors, and an unsupported one would silently match nothing.
    from webatlas.core.parsing.html import _INERT_LINKS, _build_page_fields

    for fields in (_build_page_fields(False), _build_page_fields(True), _INERT_LINKS):
        assert all(field.supported for field in fields.check().fields)
