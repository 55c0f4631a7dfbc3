"""Reason codes: recorded for new visits, and derived for those of releases 0.1 and 0.2."""

import json
import re
import socket

import msgspec
import pytest

from tests.support.cli_runner import ROOT
from tests.support.servers import make_html, make_redirect
from tests.support.stored import store_run
from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Visit
from webatlas.crawler.download import failures
from webatlas.crawler.download.dns import DnsError
from webatlas.crawler.download.results import create_failure_result
from webatlas.crawler.hosts.host_state import HostState
from webatlas.reports.seeds.verdicts import iter_seed_rows
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.catalogue_indexer import decode_blob
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.records import Record
from webatlas.storage.repository.segments import SegmentReader

RENDER_PREFIX = "it could not be rendered: http://a.example/429.js: "
LEGACY_DETAILS = [
    ("error", "HTTP 404", "http-status", 404),
    ("error", "", "http-status", None),
    ("error", "HTTP 302 without a web address to go to", "invalid-redirect", None),
    ("error", "the redirects form a loop", "redirect-loop", None),
    ("error", "more than 20 redirects in a row", "too-many-redirects", None),
    ("error", "not a usable sitemap: timed out", "invalid-sitemap", None),
    ("error", "a pipeline or callback failed: ValueError('HTTP 429')", "spider-error", None),
    ("error", "http://a.example/ HTTP 429", "unknown", None),
    ("deferred", "HTTP 429", "http-status", 429),
    ("deferred", "robots.txt answers 503", "robots-status", 503),
    ("deferred", "DNS lookup of a429.example failed: Domain name not found", "dns-not-found", None),
    ("deferred", "DNS lookup of robots.txt failed: Timeout", "dns-failed", None),
    ("deferred", "TLS certificate: not valid for 'a429.example'", "tls-certificate", None),
    ("deferred", "timed out", "timeout", None),
    ("deferred", "connection failed: the proxy answered 429", "connection-failed", None),
    ("deferred", "the proxy cannot be reached", "proxy-unreachable", None),
    ("deferred", "the proxy wants another login (407)", "proxy-authentication", None),
    ("deferred", "the proxy answered 502", "proxy-status", 502),
    ("deferred", "malformed response: HTTP 429", "malformed-response", None),
    ("deferred", "the body was cut short", "incomplete-body", None),
    ("deferred", RENDER_PREFIX + "timed out", "render-failed", None),
    ("deferred", RENDER_PREFIX + "HTTP 429", "render-failed", 429),
    ("deferred", RENDER_PREFIX + "the proxy cannot be reached", "proxy-unreachable", None),
    ("redirect", "https failed (timed out), so http is tried", "http-fallback", None),
    ("redirect", "", None, None),
    ("handled", "a downloader middleware replaced the request", "middleware-replaced", None),
    ("handled", "", None, None),
    ("dropped", "a pipeline dropped it: two\nlines", "pipeline-dropped", None),
    ("filtered", "it matches the exclude pattern is denied", "url-filter", None),
    ("filtered", "the domain a.example is denied", "domain-filter", None),
    ("budget", "the host has its 1,429 pages", "host-page-limit", None),
    ("budget", "the crawl has its 5 pages", "crawl-page-limit", None),
    ("trap", "its path keeps repeating", "repetitive-url", None),
    ("trap", "the pages that lead to it yield nothing new", "no-new-content", None),
    ("soft-404", "the host gives this page for any address", "catch-all-page", None),
    ("shell", "http://a.example/app.js: HTTP 429", "scripts-required", None),
    ("removed", "`webatlas remove` took its host out", "host-removed", None),
    ("removed", "it was removed", "url-removed", None),
    ("evicted", "the cluster was over its quota", "quota-exceeded", None),
    ("stored", "timed out", None, None),
]


def decode_visit(**fields):
    return msgspec.json.decode(json.dumps({"url": "http://a.example/", **fields}), type=Visit)


def get_verdicts(data_directory, visits):
    seeds = [visit.url for visit in visits]
    with Catalogue(
        store_run(data_directory, map(Record, visits), seeds, finished=True)
    ) as catalogue:
        return [row.verdict for row in sorted(iter_seed_rows(catalogue), key=lambda row: row.seed)]


@pytest.mark.parametrize(("outcome", "detail", "reason", "cause_status"), LEGACY_DETAILS)
def test_legacy_detail_is_parsed_on_decoding(outcome, detail, reason, cause_status):
    visit = decode_visit(outcome=outcome, detail=detail)
    assert (visit.detail, visit.reason, visit.cause_status) == (detail, reason, cause_status)
    catalogue_row = msgspec.msgpack.encode({"url": visit.url, "outcome": outcome, "detail": detail})
    assert decode_blob(catalogue_row) == visit


def test_legacy_trap_pattern_is_extracted():
    visit = decode_visit(outcome="trap", detail="nothing new comes of the pattern /list?page")
    assert (visit.reason, visit.trap_pattern) == (Reason.NO_NEW_CONTENT, "/list?page")


def test_stored_reason_takes_precedence_over_detail():
    visit = decode_visit(outcome="deferred", detail="HTTP 429", reason="timeout")
    assert visit.reason is Reason.TIMEOUT and not visit.is_rate_limited


@pytest.mark.parametrize("has_reason", [True, False])
def test_verdict_is_independent_of_host_name(tmp_path, has_reason):
    visits = []
    for host in ("route403.example", "route428.example", "route429.example"):
        error = DnsError(f"DNS lookup of {host} failed: Domain name not found", is_permanent=True)
        visit = create_failure_result(
            QueuedRequest(f"http://{host}/"), failures.classify_exception(error), 0
        ).visit
        assert visit.reason is Reason.DNS_NOT_FOUND
        if not has_reason:
            visit.reason = None
        visits.append(visit)
    assert get_verdicts(tmp_path, visits) == ["dead"] * 3


def test_legacy_rate_limit_and_proxy_failure_determine_verdict(tmp_path):
    details = ["robots.txt answers 429", "robots.txt answers 503", "the proxy answered 502"]
    visits = [
        decode_visit(url=f"http://host{index}.example/", outcome="deferred", detail=detail)
        for index, detail in enumerate(details)
    ]
    assert get_verdicts(tmp_path, visits) == ["blocked", "dead", "unfinished"]


def test_host_state_is_compatible_with_release_0_2():
    stored_pair = ["deferred", "robots.txt answers 429"]
    state = HostState.decode(json.dumps({"origins": {"https": {"refusal": stored_pair}}}), 0)
    expected = Rejection(Outcome.DEFERRED, stored_pair[1], Reason.ROBOTS_STATUS, 429)
    assert state.origins["https"].get_rejection() == expected

    expected = expected._replace(detail="reworded")
    state.origins["https"].set_rejection(expected)
    assert json.loads(state.encode())["origins"]["https"]["refusal"] == ["deferred", "reworded"]
    assert HostState.decode(state.encode(), 0).origins["https"].get_rejection() == expected


def test_every_reason_is_documented():
    documented = re.findall(r"`([a-z-]+)`", (ROOT / "docs/data-format.md").read_text())
    assert not set(Reason) - set(documented)


@pytest.mark.slow
def test_crawl_records_reason_for_every_failure(cli, serve_site, monkeypatch):
    expected_by_path = {
        "/missing": "http-status",
        "/empty": "http-status",
        "/disallowed": "robots-disallowed",
        "/excluded": "url-filter",
        "/loop": "redirect-loop",
        "/no-target": "invalid-redirect",
        "/picture": "media-type",
        "/challenge": "bot-challenge",
        "/shell": "scripts-required",
        "/ab/ab/ab/ab/ab/ab": "repetitive-url",
    }
    site = serve_site(
        {
            "/robots.txt": "User-agent: *\nDisallow: /disallowed",
            "/": make_html("Home", *expected_by_path),
            "/empty": (204, {"Content-Type": "text/html"}, ""),
            "/loop": make_redirect("/loop"),
            "/no-target": (302, {}, ""),
            "/picture": (200, {"Content-Type": "image/png"}, "png"),
            "/challenge": (403, {"Cf-Mitigated": "challenge"}, ""),
            "/shell": '<title>App</title><div id="app"></div><script src="/app.js"></script>',
        }
    )
    rate_limited_site = serve_site({"/robots.txt": (429, {"Retry-After": "3600"}, "")})
    with socket.socket() as reserved_port:  # bound but not listening, so connections fail
        reserved_port.bind(("127.0.0.1", 0))
        unreachable_url = f"http://127.0.0.1:{reserved_port.getsockname()[1]}/"
        cli.crawl(site.url, rate_limited_site.url, unreachable_url, "--exclude", "excluded")

    # Disable the parser, so that only stored codes are read.
    monkeypatch.setattr("webatlas.core.models.visit.PARSED_OUTCOMES", frozenset())
    visits = []
    for path in cli.data_path.glob("clusters/*/*.warc.zst"):
        with SegmentReader(path) as reader:
            visits += [
                record.visit for *_, record in reader.scan_records() if isinstance(record, Record)
            ]
    assert {visit.url: (visit.reason, visit.cause_status) for visit in visits} == {
        site.url: (None, None),
        rate_limited_site.url: ("robots-status", 429),
        unreachable_url: ("connection-failed", None),
        **{site.origin + path: (reason, None) for path, reason in expected_by_path.items()},
    }

    monkeypatch.undo()
    with Catalogue(DataDirectory.open(cli.data_path)) as catalogue:
        verdicts = {row.seed: row.verdict for row in iter_seed_rows(catalogue)}
    assert (verdicts[rate_limited_site.url], verdicts[unreachable_url]) == ("blocked", "dead")
