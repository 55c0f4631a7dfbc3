"""Detection and parsing of sitemaps and feeds, and their limits."""

import gzip
from datetime import datetime

import pytest

from webatlas.core.parsing import sitemaps
from webatlas.core.parsing.sitemaps import SitemapError, is_sitemap, parse_sitemap

SITE = "http://mill.test"
URL = SITE + "/maps/all"


def make_urlset(*entries):
    inner = "".join(f"<url>{entry}</url>" for entry in entries)
    return f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{inner}</urlset>'


def parse_paths(body):
    return [url.removeprefix(SITE) for url, _ in parse_sitemap(URL, body).pages]


TWO_URL_SITEMAP = make_urlset(f"<loc>{SITE}/a</loc>", f"<loc>{SITE}/é</loc>")
BODIES_BY_FORMAT = {
    "xml": TWO_URL_SITEMAP,
    "blank lines": f'\n\n <?xml version="1.0"?><!-- <feed> -->{TWO_URL_SITEMAP}',
    "prefix": f"<m:urlset xmlns:m='x'><m:url><m:loc>{SITE}/a</m:loc></m:url><url>{SITE}/é</url>",
    "images": make_urlset(
        "<image:image><image:loc>/i</image:loc></image:image><loc>/a</loc>", "/é"
    ),
    "text": f"{SITE}/a\r\n\r\n  {SITE}/é\r{SITE}/a",
    "rss": f"<rss><channel><link>/c</link><item><guid>7</guid><link>{SITE}/a</link></item>"
    f"<item><guid>{SITE}/é</guid></item><item><guid>8</guid></item></channel></rss>",
    "atom": "<feed xml:base='/'><entry><link rel='edit' href='/e'/><link href='a'/></entry>"
    "<entry><link rel='alternate' href='é'/></entry></feed>",
}


@pytest.mark.parametrize("gzip_layer_count", [0, 1])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("sitemap_format", BODIES_BY_FORMAT)
def test_every_format_is_detected_and_parsed(sitemap_format, codec, gzip_layer_count):
    body = (
        gzip.compress(BODIES_BY_FORMAT[sitemap_format].encode(codec))
        if gzip_layer_count
        else BODIES_BY_FORMAT[sitemap_format].encode(codec)
    )
    assert is_sitemap(URL, "text/plain", body)
    assert parse_paths(body) == ["/a", "/%C3%A9"]


@pytest.mark.parametrize(
    "body",
    [
        gzip.compress(gzip.compress(TWO_URL_SITEMAP.encode())),
        gzip.compress(TWO_URL_SITEMAP[:90].encode())
        + gzip.compress(TWO_URL_SITEMAP[90:].encode())
        + b"<!-- cached -->",
        b"<b>Warning</b>: a script failed" + TWO_URL_SITEMAP.encode(),
        b'<?xml version="1.0" encoding="ISO-8859-1"?>' + TWO_URL_SITEMAP.encode("latin-1"),
    ],
    ids=["gzip twice", "gzip members", "warning first", "latin-1"],
)
def test_common_format_errors_are_tolerated(body):
    assert parse_paths(body) == ["/a", "/%C3%A9"]


@pytest.mark.parametrize(
    ("loc", "path"),
    [
        ("/p?a=1&amp;b=&#50;", "/p?a=1&b=2"),
        ("/p?a=1&copy=2", "/p?a=1&copy=2"),
        ("\n <![CDATA[/p?a=1&amp;b&c]]> \n", "/p?a=1&amp;b&c"),
        ("/p<!-- note -->q", "/pq"),
    ],
)
def test_url_is_unescaped_once(loc, path):
    assert parse_paths(make_urlset(f"<loc>{loc}</loc>").encode()) == [path]


def test_index_entries_are_returned_as_sitemaps():
    body = (
        b"<sitemapindex><sitemap><loc>/1.xml</loc></sitemap><sitemap><loc>ftp://a/</loc></sitemap>"
    )
    sitemap = parse_sitemap(URL, body + b"</sitemapindex>")
    assert (sitemap.pages, sitemap.sitemaps, sitemap.warning) == ([], [SITE + "/1.xml"], "")


@pytest.mark.parametrize(
    ("lastmod", "expected"),
    [
        ("2024-03-05T10:20+02:00", "2024-03-05T08:20Z"),
        ("2024-03-05 10:20:30", "2024-03-05T10:20:30Z"),
        ("2024-03-05", "2024-03-05T23:59:59Z"),
        ("2024-02", "2024-02-29T23:59:59Z"),
        ("Tue, 05 Mar 2024 10:20:00 EST", "2024-03-05T15:20Z"),
        ("2024-13-45", None),
        ("soon", None),
    ],
)
def test_lastmod_is_parsed_as_end_of_its_period(lastmod, expected):
    sitemap = parse_sitemap(URL, make_urlset(f"<lastmod>{lastmod}</lastmod><loc>/a</loc>").encode())
    assert sitemap.pages == [
        (SITE + "/a", expected and datetime.fromisoformat(expected).timestamp())
    ]


def test_truncated_file_yields_complete_entries_and_warning():
    sitemap = parse_sitemap(URL, TWO_URL_SITEMAP[: TWO_URL_SITEMAP.index("/é")].encode())
    assert (sitemap.pages, sitemap.warning) == ([(SITE + "/a", None)], "the XML ends early")


@pytest.mark.parametrize("sitemap_format", ["xml", "text"])
def test_urls_over_limit_are_dropped_with_warning(sitemap_format, monkeypatch):
    monkeypatch.setattr(sitemaps, "MAX_SITEMAP_URLS", 1)
    sitemap = parse_sitemap(URL, BODIES_BY_FORMAT[sitemap_format].encode())
    assert len(sitemap.pages) == 1
    assert "limit" in sitemap.warning


@pytest.mark.parametrize(
    ("make_body", "reason"),
    [
        (lambda: b"", "no line is a URL"),
        (lambda: b"<!doctype html><p>Not found\nhttp://mill.test/", "not a sitemap"),
        (lambda: b"\x1f\x8bnot gzip at all", "damaged"),
        (lambda: gzip.compress(bytes(sitemaps.MAX_SITEMAP_BYTES + 1), 1), "larger than 50 MiB"),
        (lambda: b'<!DOCTYPE urlset [<!ENTITY a "b">]>' + TWO_URL_SITEMAP.encode(), "entities"),
        (lambda: b"<urlset>" + b"<a>" * 100, "nested"),
        (lambda: b"<urlset>" + b"<a/>" * 3_000_000, "tags"),
        (lambda: b"<urlset>" + b"".join(b"<a%d/>" % n for n in range(2000)), "names"),
        (lambda: make_urlset("a" * 2_000_000).encode(), "over 1 MiB"),
    ],
)
def test_invalid_or_oversized_sitemap_is_rejected(make_body, reason):
    with pytest.raises(SitemapError, match=reason):
        parse_sitemap(URL, make_body())


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<!doctype html><title>Feeds</title><feed></feed>",
        b'<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml">',
        b"http://mill.test/ is the address of the mill.",
        b"%PDF-1.7",
        b"\x1f\x8bnot gzip at all",
    ],
)
def test_pages_and_documents_are_not_detected_as_sitemaps(body):
    assert not is_sitemap(SITE + "/sitemap.xml", "text/plain", body)
