"""Extraction of links, list heads and breadcrumbs into an outline."""

import msgspec
import pytest
import turbohtml

from webatlas.core.parsing.urls import resolve_url
from webatlas.extraction.outline import Outline, read_outline
from webatlas.extraction.outline.model import NO_HEAD

URL = "http://site.test/docs/page.html?x=1/2"
URL_A, URL_B = "http://site.test/a", "http://site.test/b"


def get_list_heads(html):
    outline = read_outline(URL, html)
    names = [url.rpartition("/")[2] for url in outline.targets]
    return {
        names[target]: names[head]
        for block in outline.blocks
        for target, head in zip(block.targets, block.heads, strict=True)
        if head != NO_HEAD
    }


def test_all_link_kinds_are_in_document_order():
    html = """<base href="/base/"><meta http-equiv=Refresh content="0; URL='moved'">
        <a href="a#part"> Two
        words</a><map><area href=b alt=Zone></map><iframe src=c></iframe>
        <a href="mailto:x@site.test">Mail</a><a name=here>Here</a><a href=a>Again</a>"""
    base = "http://site.test/base/"
    expected = [("moved", ""), ("a", "Two words"), ("b", "Zone"), ("c", ""), ("a", "Again")]
    assert read_outline(URL, html).get_links() == [(base + path, text) for path, text in expected]


def test_frames_are_links():
    outline = read_outline(URL, "<frameset><frame src=/a><frame src=/b></frameset>")
    assert outline.get_links() == [(URL_A, ""), (URL_B, "")]


@pytest.mark.parametrize(
    "href", ["", "?y", " ?y", "x", "../x", "/x", "//other.test", "http:?y", "http:x", ".", "\\x"]
)
def test_shared_resolution_agrees_with_the_crawler(href):
    for url in (URL, "http://site.test/docs/other.html"):
        assert read_outline(url, f'<a href="{href}">x</a>').targets == [resolve_url(url, href)]


def test_target_is_nofollow_only_if_all_its_links_are():
    html = '<a rel="nofollow" href=/a>1</a><a rel="x NOFOLLOW" href=/b>2</a><a href=/a>3</a>'
    assert read_outline(URL, html).get_nofollow_targets() == {URL_B}


def test_outline_is_serializable_and_document_is_unmodified():
    html = "<link rel=canonical href=/b><ul><li><a href=/a>A</a></ul>"
    document = turbohtml.parse(html)
    outline = read_outline(URL, document)
    assert outline.canonical == URL_B
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(outline), type=Outline) == outline
    assert document.html == turbohtml.parse(html).html


@pytest.mark.parametrize(
    "html",
    [
        "<ul><li><a href=a>A</a><ul><li><a href=b>B</a></ul><li><a href=c>C</a></ul>",
        "<ol><li><a href=a>A</a><li><ol><li><a href=b>B</a></ol><li><a href=c>C</a></ol>",
        "<dl><dt><a href=a>A</a><dd><dl><dt><a href=b>B</a></dl><dt><a href=c>C</a></dl>",
        "<h2><a href=a>A</a></h2><ul><li><a href=b>B</a></ul><h2>No</h2><ul><li><a href=c>C</a>",
        "<ul><li><a href=a>A</a><ul><li><a href=b>B</a></ul><li>No<ul><li><a href=c>C</a></ul>",
    ],
)
def test_list_head_is_parent_item_or_heading_link(html):
    assert get_list_heads(html) == {"b": "a"}


@pytest.mark.parametrize(
    "html",
    [
        '<p class="Breadcrumbs"><a href=/a>A</a> > <a href=/b>B</a> <a rel=next href=/c>C</a></p>',
        '<ol typeof="BreadcrumbList"><li><a href=/a>A</a><li><a href=/b>B</a></ol>',
        """<script type="application/ld+json">{"@graph": [{"@type": "BreadcrumbList",
        "itemListElement": [{"position": "2", "item": {"@id": "/b"}}, 7,
        {"position": 1, "item": "/a"}, {"position": 3, "name": "Here"}]}]}</script>""",
    ],
)
def test_breadcrumbs_are_read_from_the_top_down(html):
    assert read_outline(URL, html).declarations.breadcrumbs == [URL_A, URL_B]


@pytest.mark.parametrize("script", ['{"@type": "BreadcrumbList"', "[" * 9999 + '"BreadcrumbList"'])
def test_invalid_json_yields_no_breadcrumbs(script):
    html = f'<script type="application/ld+json">{script}</script>'
    assert read_outline(URL, html).declarations.breadcrumbs == []


def test_deep_nesting_needs_no_recursion():
    assert read_outline(URL, "<div>" * 3000 + "<a href=/a>A</a>").targets == [URL_A]
