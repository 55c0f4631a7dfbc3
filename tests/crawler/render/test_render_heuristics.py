"""Tests for render hints, and for links to hash routes in rendered pages."""

import pytest

from tests.support.servers import generate_words
from webatlas.core.parsing.html import parse_page_links
from webatlas.crawler.render.render_heuristics import RenderHint, detect_render_hint
from webatlas.extraction.outline import read_outline

TEXT = f"<p>{generate_words(1, 60)}</p>"


@pytest.mark.parametrize(
    ("markup", "expected_hint"),
    [
        ('<noscript>Enable JavaScript</noscript><div id="root"></div>', RenderHint.EMPTY),
        (TEXT + '<div id="notices"><p>Loading notices</p></div>', RenderHint.EMPTY_CONTAINER),
        (TEXT + '<table><tbody id="rows"> </tbody></table>', RenderHint.EMPTY_CONTAINER),
        (TEXT + "<course-list></course-list>", RenderHint.EMPTY_CONTAINER),
        (TEXT + '<li v-for="fee in fees">{{ fee }}</li>', RenderHint.BINDING),
        (TEXT + '<div hx-get="/fees" hx-trigger="load">', RenderHint.BINDING),
        (TEXT + '<div id="cookie-banner"></div><div class="clear"></div>', None),
        (TEXT + '<section id="fees"><span id="costs"></span><h2>And so on…</h2>', None),
        (TEXT * 10 + '<div id="related"></div>', None),
    ],
)
def test_render_hint_is_detected_only_in_page_with_scripts(markup, expected_hint):
    assert detect_render_hint(markup.encode() + b"<script src=/a.js></script>", 0) is expected_hint
    assert detect_render_hint(markup.encode(), 0) is None


@pytest.mark.parametrize(
    ("root", "routes"), [('<html data-rendered="">', ["#/a%20b", "#!/c"]), ("<html>", [])]
)
def test_hash_routes_are_extracted_only_from_rendered_page(root, routes):
    hrefs = ("#/a b", "#!/c", "#top", "/next#top")
    markup = f"\ufeff<!DOCTYPE html>{root}" + "".join(f'<a href="{h}">x</a>' for h in hrefs)
    url = "http://a.test/"
    expected = [url + link for link in (*routes, "next")]
    links = parse_page_links(url, markup.encode(), "text/html").links
    assert [link for link in links if link != url] == expected
    assert read_outline(url, markup[1:]).targets == expected
