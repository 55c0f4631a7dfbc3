"""Run public conformance files through webatlas's URL, robots, sitemap, encoding and suffix code.

    PYTHONPATH=. python benchmarks/conformance.py DIRECTORY

docs/standards.md lists the files in DIRECTORY. They are only parsed: no host in them is contacted.
Each difference is printed. The exit status is 1 if any difference is not deliberate.
"""

import argparse
import ast
import gzip
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from frostwork.encoding import resolve_label
from protego import Protego

from webatlas.core.parsing.domains import get_registered_domain_or_host
from webatlas.core.parsing.markup import detect_encoding
from webatlas.core.parsing.robots import Robots, parse_robots
from webatlas.core.parsing.sitemaps import is_sitemap, parse_sitemap
from webatlas.core.parsing.urls import canonicalize_url, get_host, get_request_target, resolve_url

_UNKNOWN_LINE_REASON = "RFC 9309 does not end a group at an unknown line"
_PROTEGO_DIFFERENCES = {
    "crawl-delay-group-merging": _UNKNOWN_LINE_REASON,
    "extensions-group-merging": _UNKNOWN_LINE_REASON,
    "precedence-of-rules": "`Disallow: /*` is longer than `Allow: /`, so it wins",
    "directive-typos-robots": "`Desallow` is read as Disallow",
}


class Check(NamedTuple):
    """The actual and expected result of one test case."""

    case: str
    actual: object
    expected: object
    deviation_reason: str = ""  # The reason, if a difference in this case is deliberate.


def check_urls(directory: Path) -> Iterator[Check]:
    """HTTP(S) URLs must match without userinfo and fragment. Other URLs must be rejected."""
    for case in json.loads((directory / "wpt-url/urltestdata.json").read_bytes()):
        if isinstance(case, str):
            continue
        expected = None
        if not case.get("failure") and case["protocol"] in ("http:", "https:"):
            expected = re.sub(r"^(\w+://)[^/]*@", r"\1", case["href"].partition("#")[0])
        text, base = case["input"], case["base"]
        actual = resolve_url(base, text) if base else canonicalize_url(text)
        yield Check(ascii((base, text)), actual, expected)


def check_google_robots(directory: Path) -> Iterator[Check]:
    field = re.compile(r'^\s*(\w+):\s*((?:\s*"(?:[^"\\]|\\.)*")+|\w+)|^\s*(})', re.M)
    for file in sorted(directory.glob("google-robotstxt-spec/correctness/*.textproto")):
        case: dict[str, bytes] = {}
        for name, value, closing in field.findall(file.read_text("latin-1")):
            if name:
                quoted = value.startswith('"')
                case[name] = (ast.literal_eval(f"({value})") if quoted else value).encode("latin-1")
            if not closing or "testurl" not in case:
                continue
            raw_url = case.pop("testurl").decode()
            if case.pop("test_type", b"") == b"GOOGLE_SPECIFIC":
                continue
            robots = parse_robots(case["robotstxt"], case["useragent"].decode())
            target = get_request_target(canonicalize_url(raw_url) or "http://example.org/")
            reason = ""
            if not raw_url.isascii():
                reason = "a URL is always escaped before it is matched"
            elif re.search(rb"%[46][1-9A-F]", case["robotstxt"]):
                reason = "RFC 9309 decodes escaped letters before comparing"
            yield Check(
                f"{file.stem}: {case['useragent']!r} {raw_url} under {case['robotstxt']!r}",
                robots.allows(target),
                case["expected_outcome"] == b"ALLOWED",
                reason,
            )


def check_commons_robots(directory: Path) -> Iterator[Check]:
    """The files have no expected results, so compare with protego for each agent and path."""
    for file in sorted(directory.glob("crawler-commons/robots/*.txt")):
        body = file.read_bytes()
        text = body.decode("utf-16" if b"\0" in body else "utf-8-sig", "replace")
        peer = Protego.parse(text)
        agents = re.findall(r"(?im)^user-?agent:? *([\w-]+) *$", text.replace("\r", ""))
        paths = {"/", *re.findall(r"(?im)^\w+ *:? *(/[^\s#]*)", text)}
        reason = _PROTEGO_DIFFERENCES.get(file.stem, "")
        for agent in sorted({"webatlas", *agents}):
            packed = msgspec.msgpack.encode(parse_robots(body, agent))
            robots = msgspec.msgpack.decode(packed, type=Robots)
            for path in sorted(paths):
                url = (
                    canonicalize_url("http://example.org" + path.replace("*", "x").rstrip("$"))
                    or ""
                )
                actual, expected = (
                    robots.allows(get_request_target(url)),
                    peer.can_fetch(url, agent),
                )
                yield Check(f"{file.stem}: {agent} {path}", actual, expected, reason)


def check_commons_sitemaps(directory: Path) -> Iterator[Check]:
    """The files have no expected results, so compare with a regex count of their entries."""
    files = [
        *directory.glob("crawler-commons/sitemaps/**/*.*"),
        *directory.glob("crawler-commons/rss/*"),
    ]
    for file in sorted(files):
        url, body = "http://example.org/" + file.name, file.read_bytes()
        text = gzip.decompress(body) if file.suffix == ".gz" else body
        entries = re.findall(rb"<(?:\w+:)?(?:url|sitemap|item|entry)>", text) or text.split()
        sitemap = parse_sitemap(url, body)
        actual = is_sitemap(url, "", body), len(sitemap.pages) + len(sitemap.sitemaps)
        yield Check(file.name, actual, (True, len(entries)))


def check_encodings(directory: Path) -> Iterator[Check]:
    for file in sorted(directory.glob("html5lib-encoding/*.dat")):
        for number, case in enumerate(file.read_bytes().split(b"#data\n")[1:], 1):
            body, _, label = case.partition(b"\n#encoding\n")
            actual, expected = (
                detect_encoding(body, "text/html"),
                resolve_label(label.decode().strip()),
            )
            reason = ""
            if (actual, expected) == ("UTF-8", "windows-1252") and body.isascii():
                reason = "undeclared ASCII is read as UTF-8, to the same text"
            elif re.search(rb"<(script|style)[^<]*<meta", body):
                reason = "a meta tag inside a script or a style sheet is not a declaration"
            elif b'"Content-Type "' in body or re.fullmatch(rb"<meta [^>]*", body):
                reason = "a declaration with a stray space or no closing bracket still counts"
            yield Check(f"{file.name} {number}: {body[:90]!r}", actual, expected, reason)


def check_suffixes(directory: Path) -> Iterator[Check]:
    """A name with no registered domain must be returned unchanged."""

    def normalize_host(name: str) -> str:
        return get_host(canonicalize_url(f"http://{name}/") or "///")

    pairs = re.findall(r"(?m)^([^/\s]+) (\S+)$", (directory / "psl/tests.txt").read_text("utf-8"))
    calls = re.findall(
        r"(?m)^checkPublicSuffix\('(.*)', '?(.*?)'?\);",
        (directory / "psl/test_psl.txt").read_text("utf-8"),
    )
    for name, domain in pairs + calls:
        if name != "null":
            yield Check(
                name,
                get_registered_domain_or_host(normalize_host(name)),
                normalize_host(name if domain == "null" else domain),
            )


SUITES: dict[str, Callable[[Path], Iterator[Check]]] = {
    "URLs (web-platform-tests)": check_urls,
    "robots.txt (Google)": check_google_robots,
    "robots.txt (crawler-commons)": check_commons_robots,
    "sitemaps and feeds (crawler-commons)": check_commons_sitemaps,
    "encodings (html5lib)": check_encodings,
    "suffixes (Public Suffix List)": check_suffixes,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    status = 0
    for name, run_suite in SUITES.items():
        checks = list(run_suite(directory))
        different = [check for check in checks if check.actual != check.expected]
        print(f"{name}: {len(checks) - len(different)} of {len(checks)} agree")
        for reason, count in Counter(
            check.deviation_reason for check in different if check.deviation_reason
        ).items():
            print(f"  deliberate, {count}: {reason}")
        for check in different:
            if not check.deviation_reason:
                print(f"  DIFFERS {check.case}: {check.actual!r}, not {check.expected!r}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
