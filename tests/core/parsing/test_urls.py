"""URL resolution and canonicalization, domains, and character encodings."""

import random

import pytest

from webatlas.core.parsing.domains import get_cluster, get_registered_domain_or_host
from webatlas.core.parsing.markup import decode_body, parse_media_type
from webatlas.core.parsing.urls import (
    canonicalize_url,
    create_resolver,
    parse_user_url,
    resolve_url,
)

BASE = "http://shop.test/tea/green?page=1"


@pytest.mark.parametrize(
    ("href", "expected"),
    [
        ("sencha", "http://shop.test/tea/sencha"),
        ("../../../cups", "http://shop.test/cups"),
        ("%2e%2E/cups", "http://shop.test/cups"),
        ("?page=2#top", "http://shop.test/tea/green?page=2"),
        ("", BASE),
        (" \n/ke\tttle ", "http://shop.test/kettle"),
        ("\\pots\\iron", "http://shop.test/pots/iron"),
        ("/thé vert?q=a b", "http://shop.test/th%C3%A9%20vert?q=a%20b"),
        ("/50%25/a%2Fb/%E9?flag", "http://shop.test/50%25/a%2Fb/%E9?flag"),
        ("/x^2?y^2", "http://shop.test/x%5E2?y^2"),
        ("/a//b;c=1,2:(3)", "http://shop.test/a//b;c=1,2:(3)"),
        ("//BÜCHER.test:80", "http://xn--bcher-kva.test/"),
        ("https://me:secret@shop.test:443/", "https://shop.test/"),
        ("http://0x7f.1/", "http://127.0.0.1/"),
        ("http://[0:0:0:0:0:0:0:1]:81", "http://[::1]:81/"),
        ("/cart;jsessionid=9F2A?PHPSESSID=7c&item=4", "http://shop.test/cart?item=4"),
        ("/talks?sid=12", "http://shop.test/talks?sid=12"),
        ("mailto:desk@shop.test", None),
        ("javascript:go()", None),
        ("file:///etc/hosts", None),
        ("http://shop.test:port/", None),
        ("http://a b/", None),
        pytest.param("//" + "茶" * 2000, None, id="huge host"),
    ],
)
def test_href_is_resolved_as_in_browser(href, expected):
    assert resolve_url(BASE, href) == expected


@pytest.mark.parametrize(
    ("encoding", "query"),
    [("windows-1251", "%F7%E0%E9"), ("UTF-16LE", "%D1%87%D0%B0%D0%B9")],
)
def test_query_uses_page_encoding_and_path_uses_utf8(encoding, query):
    assert resolve_url(BASE, "/я?q=чай", encoding) == f"http://shop.test/%D1%8F?q={query}"


def test_unencodable_character_becomes_character_reference():
    assert resolve_url(BASE, "/?q=茶", "windows-1252") == "http://shop.test/?q=%26%2333590%3B"


def test_canonicalization_is_idempotent():
    pieces = ["/", "..", ".", "?", "#", "&", ";", "=", "%", " ", "é", "a", "\\", "cfid=1", "@", ":"]
    rng = random.Random(1)
    for _ in range(5000):
        url = resolve_url(BASE, "".join(rng.choices(pieces, k=6)))
        assert url is None or canonicalize_url(url) == url


@pytest.mark.slow
def test_resolver_fast_path_equals_full_parser():
    starts = ["", "", "/", "https://", "http://a.org/", "https://a.b.", "HTTP://", "//", "../../"]
    pieces = [*"//..aA1-_~,+%:@?#;\\ \né", "org", "org/", "xn--", "0x", "2e", "1.2", "x" * 70]
    bases = [BASE, "http://u:p@a.org:81/a;jsessionid=1/b?c/d#e/f", "ftp://a.org/", "mailto:a", ""]
    rng = random.Random(2)
    for base in bases:
        resolve_on_page = create_resolver(base, "utf-8")
        for _ in range(20_000):
            href = rng.choice(starts) + "".join(rng.choices(pieces, k=rng.randrange(6)))
            assert resolve_on_page(href) == resolve_url(base, href), (base, href)


def test_user_url_defaults_to_https():
    assert parse_user_url(" Shop.Test:8443/a ") == "https://shop.test:8443/a"


@pytest.mark.parametrize(
    ("host", "source", "cluster"),
    [
        ("www.maths.college.ac.uk", "college.ac.uk", "uk"),
        ("docs.someone.github.io", "someone.github.io", "io"),
        ("k12.ca.us", "k12.ca.us", "us"),
        ("a.b.shop.unlisted", "shop.unlisted", "unlisted"),
        ("www.example.org.:8080", "example.org", "org"),
        ("localhost:8000", "localhost", "localhost"),
        ("192.0.2.7:81", "192.0.2.7", "_ip"),
        ("[2001:db8::1]", "2001:db8::1", "_ip"),
    ],
)
def test_host_maps_to_registered_domain_and_cluster(host, source, cluster):
    assert (get_registered_domain_or_host(host), get_cluster(host)) == (source, cluster)


@pytest.mark.parametrize(
    ("head", "text", "codec", "content_type"),
    [
        ("", "€ “tea”", "cp1252", "text/html; charset=ISO-8859-1"),
        ("<meta charset=gb2312>", "喆茶", "gbk", "text/html"),
        ("<meta charset=shift_jis>", "②お茶", "cp932", "text/html"),
        ("<meta charset=utf-16>", "Tee für zwei", "utf-8", "text/html"),
        ("<meta charset=koi8-r>", "чай", "koi8-r", "text/html; charset=unknown"),
        ("<meta charset=koi8-r>", "чай", "cp1251", 'text/html;CHARSET="windows-1251"'),
        ("<!--" + "." * 3000 + "--><meta charset=koi8-r>", "чай", "koi8-r", "text/html"),
        ("", "чай", "utf-16", "text/html; charset=utf-8"),
        ("", "cut short at <META", "ascii", "text/html"),
    ],
    ids=range(9),
)
def test_body_is_decoded_as_in_browser(head, text, codec, content_type):
    assert decode_body((head + text).encode(codec), content_type)[0] == head + text


def test_media_type_ignores_case_and_parameters():
    assert parse_media_type(" Text/HTML ; charset=utf-8") == "text/html"
