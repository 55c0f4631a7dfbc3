"""Parsing and matching of robots.txt rules and robots directives."""

import random
import re

import msgspec
import pytest

from webatlas.core.parsing.robots import (
    MAX_ROBOTS_BYTES,
    Robots,
    parse_robots,
    parse_robots_directives,
)


def parse_wildcard_group(rules):
    return parse_robots(f"User-agent: *\n{rules}".encode())


@pytest.mark.parametrize(
    ("rules", "disallowed", "allowed"),
    [
        ("Disallow: /", "/ /a", "/robots.txt"),
        ("Disallow:", "", "/ /a"),
        ("Disallow: /Staff # a note", "/Staff /Staffroom", "/staff"),
        ("Disallow: /a/\nAllow: /a/b\nDisallow: /a/b/c", "/a/x /a/b/c", "/a /a/b /a/b/d"),
        ("Disallow: /a\nAllow: /a\nDisallow: /b*\nAllow: /bc", "/bd", "/a /bc"),
        ("Disallow: /\nAllow: /$", "/a /?b", "/"),
        ("Disallow: /*.pdf$", "/a.pdf /a.pdf/b.pdf", "/a.pdf?x /axpdf"),
        ("Disallow: /ab*b$", "/abb", "/ab"),
        ("Disallow: *?sort=", "/a?sort=1", "/a%3Fsort=1 /a?b&sort=1"),
        ("Disallow: /größe\nDisallow: /%e8%8c%b6", "/gr%C3%B6%C3%9Fe /%E8%8C%B6", "/gro"),
        ("Disallow: /%7Ea\nDisallow: /b", "/~a /%7ea /%62", "/%257Ea"),
        ("Disallow: /a%2Fb\nDisallow: /c d", "/a%2fb /c%20d", "/a/b /c"),
        ("Disallow: /a%2A\nDisallow: /b$c", "/a* /b$c /b%24c", "/ab /b"),
        ("Disallow: /go?to=http://a", "/go?to=http://a /go?to=http%3A%2F%2Fa", "/go"),
        ("Disalow: /a\ndisallow /b\n DISALLOW : /c", "/a /b /c", "/d"),
    ],
)
def test_longest_matching_rule_takes_precedence(rules, disallowed, allowed):
    robots = msgspec.msgpack.decode(
        msgspec.msgpack.encode(parse_wildcard_group(rules)), type=Robots
    )
    assert [target for target in disallowed.split() if robots.allows(target)] == []
    assert [target for target in allowed.split() if not robots.allows(target)] == []


@pytest.mark.parametrize(
    ("text", "disallowed"),
    [
        ("User-agent: *|Disallow: /a|User-agent: WebAtlas/2.0|Disallow: /b", "b"),
        ("User-agent: *|Disallow: /a|User-agent: webatlas", ""),
        ("User-agent: web|User-agent: webatlas-news|Disallow: /a|User-agent: *|Disallow: /b", "b"),
        ("User-agent: webatlas|Disallow: /a|User-agent: x|Disallow: /b|" * 2, "a"),
        ("User-agent: *|Disallow: /a|User-agent: x|Allow: /|User-agent: *|Disallow: /c", "ac"),
        ("User-agent: webatlas|Sitemap: /s||Unknown: 1|User-agent: x|Disallow: /a", "a"),
        ("Disallow: /a|User-agent: *|Disallow: /b", "b"),
        ("<html>|<p>Disallow: /a</p>", ""),
    ],
)
def test_named_groups_override_wildcard_groups(text, disallowed):
    robots = parse_robots(text.replace("|", "\n").encode())
    assert "".join(name for name in "abc" if not robots.allows("/" + name)) == disallowed


@pytest.mark.parametrize("line_end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "latin-1"])
def test_rules_are_parsed_with_any_encoding_and_line_ending(codec, line_end):
    robots = parse_robots(line_end.join(["User-agent: *", "# Été", "Disallow: /a"]).encode(codec))
    assert (robots.allows("/a"), robots.allows("/b")) == (False, True)


@pytest.mark.parametrize(
    ("rules", "delay"),
    [
        ("Crawl-delay: 2.5", 2.5),
        ("Crawl-delay: 86400", 86400),
        ("Crawl-delay: inf\nCrawl-delay: nan\nCrawl-delay: -3", 0),
        ("Disallow:\nUser-agent: otherbot\nCrawl-delay: 9", 0),
        ("Crawl-delay: 9\nAllow: /\nUser-agent: webatlas\nCrawl-delay: 3", 3),
    ],
)
def test_crawl_delay_comes_from_selected_group(rules, delay):
    assert parse_wildcard_group(rules).delay == delay


def test_sitemaps_are_collected_from_all_groups():
    text = b"sitemap: /One.xml\nUser-agent: x\nSITEMAP:http://a.test/2\nSitemap: /One.xml"
    assert parse_robots(text).sitemaps == ["/One.xml", "http://a.test/2"]


def test_rule_truncated_by_size_limit_is_ignored():
    head = b"User-agent: *\nDisallow: /a\n".ljust(MAX_ROBOTS_BYTES - len(b"\nDisallow: /"), b"#")
    robots = parse_robots(head + b"\nDisallow: /b\nDisallow: /c\n")
    assert [robots.allows(target) for target in ("/a", "/b", "/c")] == [False, True, True]


def test_many_wildcards_do_not_cause_backtracking():
    assert parse_wildcard_group("Disallow: /" + "*a" * 200 + "*b").allows("/" + "a" * 5000)


def test_matching_agrees_with_regular_expressions():
    rng = random.Random(3)

    def generate_path(letters):
        return "/" + "".join(rng.choices(letters, k=rng.randrange(5)))

    for _ in range(3000):
        rules = [
            (generate_path("ab*") + rng.choice(["", "$"]), rng.random() < 0.5) for _ in range(4)
        ]
        target = generate_path("ab")
        matches = [(len(r), allow) for r, allow in rules if re.match(r.replace("*", ".*"), target)]
        text = "\n".join(f"{'Allow' if allow else 'Disallow'}: {rule}" for rule, allow in rules)
        assert parse_wildcard_group(text).allows(target) == max(matches, default=(0, True))[1]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["noarchive, NOFOLLOW"], (False, True)),
        (["noindex nofollow"], (True, True)),
        (["none"], (True, True)),
        (["max-image-preview: none, max-snippet:0"], (False, False)),
        (["otherbot: noindex, nofollow"], (False, False)),
        (["otherbot: nofollow", "noindex"], (True, False)),
        (["otherbot: noindex, WebAtlas: nofollow"], (False, True)),
        (["webatlas: max-image-preview:none"], (False, False)),
        (["unavailable_after: Friday, 25-Jun-30 15:00:00 GMT, noindex"], (True, False)),
    ],
)
def test_directives_apply_only_to_named_crawler(values, expected):
    assert parse_robots_directives(values) == expected
