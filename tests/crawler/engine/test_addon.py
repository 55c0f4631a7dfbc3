"""Tests that run ordinary Scrapy spiders with `webatlas.Addon`."""

import csv
import gzip
import json
import re
import shutil
import time
from collections import Counter
from xml.etree import ElementTree

import pytest

from tests.support.addon_runner import get_site_urls, read_items
from tests.support.servers import (
    RedisServer,
    make_html,
    make_redirect,
    make_tree_routes,
    wait_until,
)

pytestmark = pytest.mark.slow


def test_items_requests_and_stats_match_stock_scrapy(cli, serve_site, start_spider):
    routes = make_tree_routes(9) | {
        "/p8": make_html("Last", "/logout", "/"),
        "/robots.txt": "User-agent: *\nDisallow: /private",
        "/login": (200, {"Set-Cookie": "member=opensesame"}, "Welcome"),
        "/moved": make_redirect("/offer"),
        "/missing": (404, {}, ""),
        "/busy": (503, {}, ""),
        "*": make_html("Other"),
    }
    site, feed, runs = serve_site(routes), cli.directory / "items.jsonl", []
    for stock in (True, False, False):  # A finished crawl restarts.
        site.log.clear()
        shutil.rmtree(cli.directory / "files", ignore_errors=True)
        log = cli.wait_for_exit(start_spider("tour", site, "-O", feed, stock=stock)).stderr
        stats = r"'((?:downloader/re\w+_count|dupe|retry|robots|item_|scheduler/\w+')[^:]*): (\d+)"
        request_keys = [(a.method, a.target, a.body, *sorted(a.headers.items())) for a in site.log]
        runs.append(
            (sorted(map(str, read_items(feed))), Counter(request_keys), re.findall(stats, log))
        )
    assert runs[0] == runs[1] == runs[2]
    assert len(runs[0][0]) == 17 and len(runs[0][2]) > 8 and "/logout" not in site.requested
    assert b"sesame" not in cli.read_stored_bytes()
    assert "error\n  HTTP 404" in cli.run("why", site.url + "missing").stdout
    explanation = json.loads(cli.run("why", site.url + "p5", "--json").stdout)
    assert explanation["path"] == [site.url + path for path in ("p1", "", "login")]
    status = cli.get_status()
    assert (status["name"], status["state"], status["queued"]) == ("tour", "finished", 0)


def test_request_order_matches_stock_scrapy(cli, serve_site, start_spider):
    site = serve_site({"/slow": lambda _: time.sleep(0.5) or "slow", "*": "page"})
    for stock in (True, False):
        site.log.clear()
        cli.wait_for_exit(start_spider("ranked", site, stock=stock))
        assert site.requested == ["/", "/slow", "/4", "/1", "/3", "/0", "/5", "/2"]


def test_processes_share_cookies_requests_and_download_delay(cli, serve_site, start_spider):
    linked_sites, media = (
        [serve_site(make_tree_routes(12), "127.0.0.1") for _ in range(4)],
        serve_site({"*": "picture"}),
    )

    def log_in(_):
        wait_until(lambda: len(cli.get_status()["workers"]) == 2)
        return (
            200,
            {"Set-Cookie": "member=ada"},
            make_html("Home", *(site.url for site in linked_sites)),
        )

    home, feed = serve_site({"/": log_in}, "127.0.0.1"), cli.directory / "items.jsonl"
    settings = {"DOWNLOAD_DELAY": 0.06, "FILES_STORE": "files"}
    settings["ITEM_PIPELINES"] = '{"scrapy.pipelines.files.FilesPipeline": 1}'
    (cli.directory / "files").mkdir()  # Two `FilesPipeline`s would race to create it.
    arguments = ("-O", feed, "-a", f"media={media.url}")
    for process in [start_spider("walk", home, *arguments, **settings) for _ in range(2)]:
        assert re.search(r"'item_scraped_count': \d\d", cli.wait_for_exit(process).stderr)
    pages = sorted(item["url"] for item in read_items(feed) if "url" in item)
    assert pages == sorted(url for site in (home, *linked_sites) for url in get_site_urls(site))
    assert {request.headers["Cookie"] for site in linked_sites for request in site.log} == {
        "member=ada"
    }
    assert len(media.log) == len(pages)
    assert (media.log[-1].time - media.log[0].time) / (len(pages) - 1) >= 0.06


def test_feeds_are_complete_after_kill_and_resume(cli, serve_site, start_spider):
    site, directory = serve_site(make_tree_routes(40)), cli.directory
    arguments = [
        argument
        for feed_format in ("jsonl", "json", "csv", "xml")
        for argument in ("-O", f"items.{feed_format}")
    ]
    process = start_spider("walk", site, *arguments, DOWNLOAD_DELAY=0.05)
    wait_until(lambda: len(site.log) >= 20)
    process.kill()
    process.wait()
    cli.wait_for_exit(start_spider("walk", site, *arguments))
    urls_by_feed = [
        [item["url"] for item in read_items(directory / "items.jsonl")],
        [item["url"] for item in json.loads((directory / "items.json").read_text())],
        [row["url"] for row in csv.DictReader((directory / "items.csv").read_text().splitlines())],
        [node.text for node in ElementTree.parse(directory / "items.xml").iter("url")],
    ]
    assert [set(feed) for feed in urls_by_feed] == [get_site_urls(site)] * 4
    assert site.requested.count("/") == 1


def test_spider_error_loses_no_request(cli, serve_site, start_spider):
    site, error_file = serve_site(make_tree_routes(12)), cli.directory / "fault"
    gzip_feed = {
        "format": "jsonl",
        "postprocessing": ["scrapy.extensions.postprocessing.GzipPlugin"],
    }
    feeds = json.dumps({"items.gz": gzip_feed | {"mode": "overwrite"}})
    error_file.write_text(f"raise {site.url}p2")
    assert (
        "WEBATLAS_RETRY_FAILED" in cli.wait_for_exit(start_spider("walk", site, FEEDS=feeds)).stderr
    )
    assert "a mistake" in cli.run("why", site.url + "p2").stdout
    error_file.unlink()
    site.log.clear()
    cli.wait_for_exit(start_spider("walk", site, FEEDS=feeds, WEBATLAS_RETRY_FAILED=True))
    assert site.requested[0] == "/p2" and set(site.requested) <= {"/p2", "/p9", "/p10", "/p11"}
    lines = b"".join(gzip.decompress(path.read_bytes()) for path in cli.directory.glob("*.gz"))
    assert {json.loads(line)["url"] for line in lines.splitlines()} == get_site_urls(site)


def test_crawl_fails_and_can_restart_after_redis_data_loss(cli, serve_site, start_spider):
    site, redis = serve_site(make_tree_routes(30)), RedisServer(cli.directory / "redis")
    cli.processes.append(redis.process)
    process = start_spider("walk", site, REDIS_URL=redis.url, DOWNLOAD_DELAY=0.2)
    wait_until(lambda: len(site.log) >= 2)
    redis.client.flushall()
    assert "Redis has lost the crawl 'walk'" in cli.wait_for_exit(process, expected_status=1).stderr
    log = cli.wait_for_exit(
        start_spider("walk", site, "-O", "items.jsonl", REDIS_URL=redis.url)
    ).stderr
    assert "restarting it" in log and len(read_items(cli.directory / "items.jsonl")) == 30


def test_stored_pages_are_searchable_and_jobdir_persists_seen_set(cli, serve_site, start_spider):
    site, feed = (
        serve_site(make_tree_routes(6) | {"/p5": make_html("Teapots")}),
        cli.directory / "items.jsonl",
    )
    cli.wait_for_exit(
        start_spider("walk", site, "-O", feed, WEBATLAS_KEEP_PAGES=True, JOBDIR="job")
    )
    assert {item["url"] for item in read_items(feed)} == get_site_urls(site) and len(
        read_items(feed)
    ) == 6
    cli.assert_stored(site)
    cli.run("build")
    assert site.url + "p5" in cli.run("search", "teapots").stdout
    for job, count in (("job", 1), ("another", 5)):
        cli.wait_for_exit(start_spider("walk", site, "-O", feed, JOBDIR=job, WEBATLAS_EXCLUDE="p4"))
        assert len(read_items(feed)) == count
