"""`failures`, `retry`, `drop`, `status --all` and `--join-only`, for both kinds of spider."""

import json
import threading
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.campus import serve_app
from tests.support.servers import make_html, make_tree_routes, wait_until

pytestmark = pytest.mark.slow

SPIDER_SOURCE = """
import scrapy

class Links(scrapy.Spider):
    name = "links"
    custom_settings = {"ADDONS": {"webatlas.Addon": 0}, "RETRY_TIMES": 1, "DOWNLOAD_DELAY": 0}

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        yield {"url": response.url}
        yield from response.follow_all(css="a")
"""
FAILING_ROUTES = {"/p1": (503, {}, ""), "/p2": (403, {}, "")}


def start_spider(cli, site, *settings):
    (cli.directory / "links.py").write_text(SPIDER_SOURCE)
    options = [f"--set={setting}" for setting in (f"WEBATLAS_DATA={cli.data_path}", *settings)]
    return cli.spawn_module("scrapy", "runspider", "links.py", "-a", f"url={site.url}", *options)


def list_failures(cli, site):
    rows = map(json.loads, cli.run("failures", "--json").stdout.splitlines())
    return [(row["url"].removeprefix(site.origin), row["status"], row["reason"]) for row in rows]


def test_failed_urls_are_listed_across_a_rebuild_and_retried_once(cli, serve_site):
    site = serve_site(make_tree_routes(4) | FAILING_ROUTES)
    expected = [("/p1", 503, "http-status"), ("/p2", 403, "http-status")]
    cli.crawl(site.url, "-s", "RETRY_TIMES=0")
    cli.crawl("--refresh", "due", "-s", "RETRY_TIMES=0")
    assert list_failures(cli, site) == expected
    assert "'(' is not a regular expression" in cli.run("retry", "(", expected_status=2).stderr
    error_count = cli.get_status()["totals"]["errors"]
    cli.run("retry", "p2$")
    assert list_failures(cli, site) == expected[:1]
    cli.run("retry")
    status = cli.get_status()
    assert (status["queued"], status["held"], status["totals"]["errors"]) == (2, 0, error_count)
    site.routes, site.log = make_tree_routes(4), []
    cli.crawl()
    assert (sorted(site.requested), list_failures(cli, site)) == (["/p1", "/p2"], [])


def test_running_worker_takes_retried_url_at_once(cli, serve_site):
    site = serve_site(make_tree_routes(2) | {"/p1": (503, {"Retry-After": 3600}, "")})
    cli.start_crawl(site.url, "--wait", "-s", "RETRY_TIMES=0")
    wait_until(lambda: "/p1" in site.requested and list_failures(cli, site))
    site.routes = make_tree_routes(2)
    cli.run("retry")
    wait_until(lambda: cli.get_outcomes(site).get("/p1") == "stored")


def test_dropped_urls_are_not_fetched_and_are_recorded_as_filtered(cli, serve_site):
    paths = [f"/{section}/{number}" for section in ("news", "trap") for number in range(5)]
    site = serve_site({"/": make_html("Home", *paths)} | {path: make_html(path) for path in paths})
    worker = cli.start_crawl(site.url, "-s", "WEBATLAS_PROBES=0", delay=2)
    wait_until(lambda: "/news/0" in site.requested)
    worker.terminate()
    cli.wait_for_exit(worker, expected_status=130)
    assert cli.run("drop", "/trap/").stdout == "Dropped 5 queued requests.\n"
    cli.crawl()
    assert [cli.get_outcomes(site)[path] for path in paths] == ["stored"] * 5 + ["filtered"] * 5
    assert not [path for path in site.requested if "trap" in path]


def test_addon_counters_equal_scrapy_stats_and_failures_can_be_retried(cli, serve_site):
    site = serve_site(make_tree_routes(4) | FAILING_ROUTES)
    cli.wait_for_exit(start_spider(cli, site))
    status = cli.get_status()
    assert [status["totals"][name] for name in ("requests", "retries", "items")] == [5, 1, 2]
    assert status["statuses"] == {"200": 2, "503": 2, "403": 1}
    assert status["outcomes"] == {"handled": 2, "error": 2}
    assert list_failures(cli, site) == [("/p1", 503, "http-status"), ("/p2", 403, "http-status")]
    cli.run("retry")
    cli.run("drop", "p2$")
    site.log.clear()
    cli.wait_for_exit(start_spider(cli, site))
    assert site.requested == ["/p1", "/p1"]  # It has all its retries again.


def test_join_only_worker_does_not_restart_a_finished_crawl(cli, serve_site):
    site = serve_site(make_tree_routes(2))
    cli.wait_for_exit(start_spider(cli, site))
    cli.crawl(site.url, "--name", "other", "--join-only")
    late_worker = cli.wait_for_exit(start_spider(cli, site, "WEBATLAS_JOIN_ONLY=1"))
    assert "no unfinished run to join" in late_worker.stderr
    assert site.requested == ["/", "/p1"]


def test_delay_of_a_joining_process_applies_to_a_running_addon_crawl(cli, serve_site):
    has_joined = threading.Event()
    routes = make_tree_routes(8, fan_out=8)
    site = serve_site(routes | {"/": lambda _: has_joined.wait(60) and routes["/"]})
    first = start_spider(cli, site)
    wait_until(lambda: site.requested)
    second = start_spider(cli, site, "DOWNLOAD_DELAY=0.3", "RANDOMIZE_DOWNLOAD_DELAY=0")
    wait_until(lambda: len(cli.get_status()["workers"]) == 2)
    site.log.clear()
    has_joined.set()
    for process in (first, second):
        cli.wait_for_exit(process)
    assert len(site.requested) == 7 and site.get_min_interval() >= 0.25


def test_status_and_metrics_cover_every_crawl_in_redis(cli, serve_site, start_redis):
    redis_option = ("--redis", start_redis().url)
    for name, page_count in ("blog", 2), ("shop", 3):
        cli.data_path = cli.directory / name
        cli.crawl(serve_site(make_tree_routes(page_count)).url, "--name", name, *redis_option)
    table = cli.run("status", "--all", *redis_option).stdout
    assert [line.split() for line in table.splitlines()[1:]] == [
        ["blog", "finished", "0", "0", "2", "2", "0"],
        ["shop", "finished", "0", "0", "3", "3", "0"],
    ]
    with serve_app(cli.data_path, *redis_option) as url, urlopen(f"{url}/metrics") as response:
        families = {f.name: f for f in text_string_to_metric_families(response.read().decode())}
    samples = families["webatlas_crawl_pages"].samples
    assert {sample.labels["crawl"]: sample.value for sample in samples} == {"blog": 2, "shop": 3}
