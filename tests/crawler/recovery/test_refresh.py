"""Tests for `--refresh`: conditional requests, change lists and revisit scheduling."""

import signal
import time
from zlib import crc32

import pytest

from tests.support.servers import generate_words, make_html, make_tree_routes, wait_until
from tests.support.stored import make_outcome, make_page, store_run
from webatlas.app.operations.compact.compaction import compact_clusters
from webatlas.core.models.visit import Run, Visit
from webatlas.crawler.recovery.crawl_history import _select_probe_pages
from webatlas.crawler.recovery.revisits import (
    INITIAL_INTERVAL_SECONDS,
    MIN_INTERVAL_SECONDS,
    is_revisit_due,
)
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.records import Record
from webatlas.storage.repository.segments import SegmentReader

pytestmark = pytest.mark.slow


def make_etag_routes(pages, sent_paths, headers=None):
    def respond(request):
        if request.path not in pages:
            return 404, {}, ""
        page = pages[request.path]
        head = {"ETag": f'"{crc32(page.encode())}"', **(headers or {}).get(request.path, {})}
        if request.headers["If-None-Match"] == head["ETag"]:
            return 304, head, ""
        sent_paths.append(request.path)
        return 200, head, page

    return {"*": respond}


def count_stored_bodies(cli):
    count = 0
    for path in cli.data_path.glob("clusters/*/*.warc.zst"):
        with SegmentReader(path) as reader:
            count += sum(
                isinstance(r, Record) and r.body is not None for *_, r in reader.scan_records()
            )
    return count


def test_refresh_downloads_and_lists_only_changed_pages(cli, serve_site):
    pages, sent_paths, headers = make_tree_routes(12), [], {"/p9": {"X-Robots-Tag": "noindex"}}
    site = serve_site(make_etag_routes(pages, sent_paths, headers))
    cli.crawl(site.url)
    sent_paths.clear()
    cli.crawl(site.url, "--refresh", "all")
    assert not sent_paths and not cli.get_changes(site) and len(site.requested) == 24

    pages |= {"/p5": make_html("Edited", "/new"), "/new": make_html("New")}
    del pages["/p6"], headers["/p9"]
    headers["/p7"] = {"X-Robots-Tag": "noindex"}
    cli.crawl("--refresh", "all")
    expected = {"/p5": "changed", "/new": "added", "/p6": "deleted", "/p7": "deleted"}
    assert cli.get_changes(site) == expected | {"/p9": "added"}
    assert (
        count_stored_bodies(cli) == 14
        and cli.read_body(site.origin + "/p7") == pages["/p7"].encode()
    )

    site.stop()
    assert "no seed could be fetched" in cli.crawl("--refresh", "all", expected_status=1).stderr
    assert not cli.get_changes(site)
    assert list(cli.get_outcomes().values()).count("stored") == 11


def test_refresh_succeeds_with_failing_seed_when_no_page_is_due(cli, serve_site):
    site, failing_site = serve_site(make_tree_routes(3)), serve_site({"/": (500, {}, "")})
    cli.crawl(site.url, failing_site.url, "-s", "RETRY_TIMES=0")
    assert "deferred" in cli.crawl("--refresh", "due", "-s", "RETRY_TIMES=0").stdout
    assert len(site.requested) == 3


def test_interrupted_refresh_resumes_as_same_run(cli, serve_site):
    site = serve_site(make_tree_routes(40))  # It sends no ETag or Last-Modified.
    cli.crawl(site.url)
    site.log.clear()
    site.routes |= {"/p1": site.routes["/p1"] + "<p>Edited", "/p39": make_html("Edited")}
    refresh = cli.start_crawl(site.url, "--refresh", "all", delay=0.05)
    wait_until(lambda: len(site.requested) > 8)
    refresh.send_signal(signal.SIGINT)
    cli.wait_for_exit(refresh, expected_status=130)
    cli.crawl(site.url, "--refresh", "all")
    assert sorted(site.requested) == sorted(site.routes)
    assert cli.get_changes(site) == {"/p1": "changed", "/p39": "changed"}
    assert count_stored_bodies(cli) == 42


def test_refresh_due_fetches_only_due_pages_and_newer_sitemap_entries(cli, serve_site):
    site = serve_site(make_tree_routes(6))

    def make_sitemap(dates):
        rows = (f"<url><loc>{site.origin}{t}</loc><lastmod>{d}</lastmod></url>" for t, d in dates)
        return 200, {"Content-Type": "text/xml"}, f"<urlset>{''.join(rows)}</urlset>"

    site.routes |= {
        "/robots.txt": "Sitemap: /map.xml",
        "/map.xml": make_sitemap([("/p1", "2001-01-01")]),
    }
    cli.crawl(site.url)
    site.log.clear()
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 1))
    site.routes |= {"/p2": make_html("Edited"), "/new": make_html("New")}
    site.routes["/map.xml"] = make_sitemap([("/p1", "2001-01-01"), ("/p2", now), ("/new", now)])
    cli.crawl("--refresh", "due")
    assert sorted(site.requested) == ["/map.xml", "/new", "/p2"]
    assert cli.get_changes(site) == {"/p2": "changed", "/new": "added"}


def test_popular_pages_are_refreshed_first(cli, serve_site):
    routes = {f"/p{n}": make_html(f"p{n}", "/zenith") for n in range(8)}
    site = serve_site(routes | {"/": make_html("Home", *routes), "/zenith": make_html("Popular")})
    cli.run("crawl", site.url, "--delay", 0)
    site.log.clear()
    cli.crawl("--refresh", "all", delay=0.001)
    assert "/zenith" in site.requested[:2]


def test_later_crawl_reuses_trained_dictionary(cli, serve_site):
    template = generate_words("template", 1500)
    site = serve_site({path: page + template for path, page in make_tree_routes(300).items()})
    cli.crawl(site.url)
    compact_clusters(DataDirectory.open(cli.data_path))
    old_segments = set(cli.data_path.glob("clusters/*/*.warc.zst"))
    site.routes = {path: page + "<p>Edited" for path, page in site.routes.items()}
    cli.crawl("--refresh", "all")
    new_readers = [
        SegmentReader(path)
        for path in set(cli.data_path.glob("clusters/*/*.warc.zst")) - old_segments
    ]
    assert any(reader.dictionary for reader in new_readers)
    assert cli.read_body(site.origin + "/p299") == site.routes["/p299"].encode()


def test_revisit_interval_adapts_to_change_frequency():
    week = 7 * INITIAL_INTERVAL_SECONDS

    def simulate_revisits(has_changed):
        history, times = [], []
        for hour in range(24 * 200):
            if is_revisit_due(history, now := 1e9 + hour * 3600, week):
                digest = str(hour) if has_changed else "same"
                history.append(Visit("http://a/", "stored", time=now, status=200, digest=digest))
                history = history[-40:]
                times.append(now)
        return times[1] - times[0], times[-1] - times[-2]

    first_interval, last_interval = simulate_revisits(has_changed=False)
    assert 0.8 * INITIAL_INTERVAL_SECONDS <= first_interval <= INITIAL_INTERVAL_SECONDS
    assert 0.8 * week <= last_interval <= week
    assert simulate_revisits(has_changed=True)[1] == MIN_INTERVAL_SECONDS


def test_rejection_is_recorded_again_only_when_it_changes(cli, serve_site):
    routes = {"/": make_html("Home", "/private", "/tag", "/a", "/b"), "/a": make_html("A")}
    site = serve_site(routes | {"/robots.txt": "User-agent: *\nDisallow: /private"})

    def get_histories():
        with Catalogue(DataDirectory(cli.data_path)) as catalogue:
            return [
                [visit.outcome for visit in catalogue.get_history(site.origin + path)]
                for path in ("/private", "/tag", "/b")
            ]

    cli.crawl(site.url, "--exclude", "/tag", "--max-pages-per-host", 2)
    cli.crawl(site.url)  # Requeues the suspended URLs from Redis.
    cli.crawl("--refresh", "all")  # Queues them from the catalogue.
    assert cli.get_status()["outcomes"].items() >= {"filtered": 1}.items()
    cli.crawl("--refresh", "all", "--max-pages-per-host", 0)
    cli.crawl(site.url)
    # The budget is checked before robots.txt.
    assert get_histories() == [["robots", "budget", "robots"], ["filtered"], ["budget", "error"]]


def test_copy_of_unchanged_page_does_not_refer_to_an_earlier_body(cli, serve_site):
    """The earlier body may be in another worker's directory, and be dropped by `compact` there."""
    site = serve_site({"/": make_html("Home", "/a"), "/a": make_html("A")})
    cli.crawl(site.url)
    site.routes |= {"/": make_html("Home", "/a", "/b"), "/b": make_html("B", "/copy")}
    site.routes["/copy"] = site.routes["/a"]
    first_segments = list(cli.data_path.glob("clusters/*/*.warc.zst"))
    cli.crawl("--refresh", "all")
    assert cli.get_outcomes(site)["/copy"] == "duplicate"
    for path in first_segments:
        path.unlink()
    assert cli.read_body(site.origin + "/copy") == site.routes["/a"].encode()


def test_due_home_page_is_fetched_with_one_other_page(tmp_path):
    origin = "http://town.test"
    pages = [make_page(origin + path, path, depth=len(path)) for path in ("/", "/a", "/ab")]
    store_run(tmp_path, pages, [origin + "/"], finished=True)
    store_run(tmp_path, [make_outcome(origin + "/", "deferred")], finished=True)
    run = Run(2**62, "web", "due", written=time.time())
    with Catalogue(DataDirectory(tmp_path)) as catalogue:
        probe_urls = _select_probe_pages(catalogue.get_partition("test"), "town.test", run)
    assert probe_urls == [origin + "/", origin + "/a"]
