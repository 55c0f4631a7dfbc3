"""Extraction of asset URLs from pages and style sheets."""

import pytest

from webatlas.core.parsing.assets import Asset, extract_page_assets, extract_stylesheet_assets

ORIGIN = "http://a.org"


def extract_asset_paths(markup):
    assets = extract_page_assets(ORIGIN + "/d/page", markup.encode(), "text/html")
    return [asset.url.removeprefix(ORIGIN) for asset in assets]


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ('<img src="a.png" data-src="/b.png" data-original="yes">', ["/d/a.png", "/b.png"]),
        ('<img srcset="/w_1,h_1/a 1x,/b 2x, /c, /e">', ["/w_1,h_1/a", "/b", "/c", "/e"]),
        ("<video src=/v poster=/p><source src=/s><track src=/t></video>", ["/v", "/p", "/s", "/t"]),
        ("<link rel='Shortcut Icon' href=/i><link rel=preconnect href=//b.org>", ["/i"]),
        ('<img src=x><base href="/other/">', ["/other/x"]),
        ("<p style='background: url(&quot;/a&quot;)'><style>@import '/b';</style>", ["/a", "/b"]),
        ("<!-- <img src=/a> --><script>'<img src=/b>'</script>", []),
        ("<template><template></template><img src=/a></template><img src=/b>", ["/b"]),
        ("<template shadowrootmode=open><img src=/a></template>", ["/a"]),
        ('<img src=""><img src="data:,x"><svg><use href="#i"/><use href="/s.svg#i"/>', ["/s.svg"]),
        ('<meta property="og:image" content="/share.png">', ["/share.png"]),
    ],
)
def test_page_assets_are_extracted(markup, expected):
    assert extract_asset_paths(markup) == expected


def test_stylesheet_assets_are_extracted():
    sheet = rb"""@namespace url(http://www.w3.org/1999/xhtml); @import url( "base" ) print;
        /* url(old.png) */ a::after { content: "url(no.png)"; fill: url(#shade) }
        b { background: URL(../a\ b.png), url('data:image/svg+xml,<a b="url(c)"/>') }
        @font-face { src: url(f.woff2?#iefix) format("woff2") }"""
    assert extract_stylesheet_assets(ORIGIN + "/css/s.css", sheet) == [
        Asset(ORIGIN + "/css/base", "style"),
        Asset(ORIGIN + "/a%20b.png", "image"),
        Asset(ORIGIN + "/css/f.woff2?", "font"),
    ]
