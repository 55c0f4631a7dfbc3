"""Tests for `WebSpider` with Scrapy's commands, subclasses, pipelines and middlewares."""

import json

import pytest

from tests.support.servers import make_html, make_redirect, make_tree_routes

pytestmark = pytest.mark.slow

PIPELINE = """
from scrapy.exceptions import DropItem

class SelectivePipeline:
    def process_item(self, item):
        if item["url"].endswith("/p1"):
            raise DropItem("excluded path")
        if item["url"].endswith("/p2"):
            raise KeyError("oops")
        if item["url"].endswith("/p3"):
            item["links"] += ["extra#top", "mailto:x"]
        item["bytes"] = len(item.body)
        return item
"""

SPIDER = """
import scrapy
from webatlas import WebSpider

class Shop(WebSpider):
    name = "shop"

    async def start(self):
        yield scrapy.Request(self.home, meta={"from": "start"})

    def parse(self, response):
        yield from super().parse(response)
        if response.meta.get("from") == "start":
            meta = {"sku": [1, {"a": None}]}
            yield response.follow("/moved", self.parse_detail, meta=meta, cb_kwargs={"shelf": 3})
            yield response.follow("/missing", self.parse_detail, errback=self.handle_failure)
            yield response.follow("/form", self.parse_form_result, method="POST", body=b"q=\\xff")
            yield scrapy.Request("file:///etc/hostname", self.parse_detail)

    def parse_detail(self, response, shelf):
        name = response.css("title::text").get()
        yield {"name": name, "sku": response.meta["sku"], "shelf": shelf}

    def parse_form_result(self, response):
        yield {"posted": response.status}

    def handle_failure(self, failure):
        yield {"lost": failure.value.response.status}
"""


def read_feed(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_scrapy_crawl_runs_custom_pipeline_and_writes_feed(cli, serve_site):
    site, feed = serve_site(make_tree_routes(12)), cli.directory / "pages.jsonl"
    (cli.directory / "custom_pipelines.py").write_text(PIPELINE)
    settings = [
        "-s",
        "DOWNLOAD_DELAY=0",
        "-s",
        'ITEM_PIPELINES={"custom_pipelines.SelectivePipeline": 300}',
    ]
    cli.wait_for_exit(
        cli.start_scrapy("crawl", "web", "-a", f"seeds={site.url}", "-O", feed, *settings)
    )
    expected = dict.fromkeys(site.routes, "stored") | {
        "/p1": "dropped",
        "/p2": "error",
        "/extra": "error",
    }
    assert cli.get_outcomes(site) == expected
    assert "excluded path" in cli.get_entries(site)["/p1"].visit.detail
    rows = {row["url"]: row for row in read_feed(feed)}
    assert len(rows) == 10
    home = rows[site.url]
    assert (home["title"], home["outcome"], home["cluster"]) == ("page 0", "stored", "_ip")
    assert home["bytes"] == len(site.routes["/"])


def test_subclass_requests_preserve_callbacks_and_meta(cli, serve_site):
    routes = {
        "/": make_html("Home", "/about"),
        "/about": make_html("About"),
        "/form": make_html("Thanks"),
    }
    site = serve_site(routes | {"/moved": make_redirect("/item"), "/item": make_html("Teapot")})
    spider, feed = cli.directory / "shop.py", cli.directory / "items.jsonl"
    spider.write_text(SPIDER)
    arguments = ["-a", f"home={site.url}", "-O", feed, "-s", "DOWNLOAD_DELAY=0"]
    result = cli.wait_for_exit(cli.start_scrapy("runspider", spider, *arguments))
    custom_items = [row for row in read_feed(feed) if "url" not in row]
    assert sorted(custom_items, key=str) == [
        {"lost": 404},
        {"name": "Teapot", "sku": [1, {"a": None}], "shelf": 3},
        {"posted": 200},
    ]
    assert [request.body for request in site.log if request.method == "POST"] == [b"q=\xff"]
    assert "only http and https" in result.stderr
    assert cli.get_outcomes(site) == {
        "/": "stored", "/about": "stored", "/moved": "redirect", "/item": "handled",
        "/form": "handled", "/missing": "error",
    }  # fmt: skip


def test_subclass_runs_outside_project(cli, serve_site):
    site, spider = serve_site(make_tree_routes(5)), cli.directory / "own.py"
    spider.write_text(
        "from webatlas import WebSpider\n"
        f"class CustomSpider(WebSpider):\n    name = 'own'\n    start_urls = ['{site.url}']\n"
    )
    settings = ["-s", f"WEBATLAS_DATA={cli.data_path}", "-s", "DOWNLOAD_DELAY=0"]
    cli.wait_for_exit(cli.spawn_module("scrapy", "runspider", spider, *settings))
    cli.assert_stored(site)


def test_scrapy_crawl_fails_without_traceback_on_invalid_seeds(cli, serve_site):
    result = cli.wait_for_exit(
        cli.start_scrapy("crawl", "web", "-a", "seeds=missing.txt"), expected_status=2
    )
    assert "missing.txt" in result.stderr and "Traceback" not in result.stderr
    site = serve_site({})
    arguments = ["-a", f"seeds={site.origin}/a,b,{site.origin}/c", "-s", "DOWNLOAD_DELAY=0"]
    result = cli.wait_for_exit(cli.start_scrapy("crawl", "web", *arguments), expected_status=1)
    assert "no seed could be fetched" in result.stderr and "Traceback" not in result.stderr
    assert sorted(site.requested) == ["/a,b", "/c"]


def write_spider(cli, site, name, body=""):
    path = cli.directory / f"{name}.py"
    path.write_text(
        "import scrapy\nfrom webatlas import WebSpider\nclass CustomSpider(WebSpider):\n"
        f"    name = '{name}'\n    start_urls = ['{site.url}']\n    {body}\n"
    )
    return path


def test_subclass_rejects_unsupported_features(cli, serve_site):
    site = serve_site(make_tree_routes(3))
    media_settings = "{'ITEM_PIPELINES': {'scrapy.pipelines.files.FilesPipeline': 1}}"
    unsupported_settings = (
        "{'SCHEDULER': 'scrapy_redis.scheduler.Scheduler', 'HTTPCACHE_ENABLED': True}"
    )
    for body, expected_message in [
        ("rules = [scrapy.spiders.Rule()]", "`rules`"),
        (f"custom_settings = {media_settings}", "FilesPipeline"),
        (f"custom_settings = {unsupported_settings}", "HTTPCACHE_ENABLED, SCHEDULER"),
    ]:
        result = cli.wait_for_exit(
            cli.start_scrapy("runspider", write_spider(cli, site, "own", body)), 2
        )
        assert expected_message in result.stderr and "webatlas.Addon" in result.stderr
    assert not site.log


def test_feed_is_preserved_by_second_run_and_other_spider_is_rejected(cli, serve_site):
    site, feed = serve_site(make_tree_routes(5)), cli.directory / "pages.json"
    arguments = ["-O", feed, "-s", "DOWNLOAD_DELAY=0"]
    for _ in range(2):
        cli.wait_for_exit(cli.start_scrapy("runspider", write_spider(cli, site, "own"), *arguments))
        assert len(json.loads(feed.read_text())) == 5
    result = cli.wait_for_exit(
        cli.start_scrapy("runspider", write_spider(cli, site, "other"), *arguments), 1
    )
    assert "its own WEBATLAS_DATA" in result.stderr and len(json.loads(feed.read_text())) == 5
    assert cli.get_status()["name"] == "own"


def test_scrapy_shell_parse_and_check_do_not_join_crawl(cli, serve_site):
    site = serve_site(make_tree_routes(3))
    contract = f'"""\n        @url {site.url}\n        @returns items 1 1\n        """'
    lines = ["def parse(self, response):", contract, "yield from super().parse(response)"]
    body = "\n        ".join(lines)
    write_spider(cli, site, "own", body)
    settings = ["-s", "SPIDER_MODULES=own", "-s", 'ADDONS={"webatlas.Addon": 0}']
    for arguments, expected in [
        (["shell", site.url, "-c", "response.css('title::text').get()"], "page 0"),
        (["shell", site.url, "--spider", "own", "-c", "response.status"], "200"),
        (["parse", site.url, "--spider", "own"], "'status'"),
        (["check", "own"], "Ran 1 contract"),
    ]:
        result = cli.wait_for_exit(cli.start_scrapy(*arguments, *settings))
        assert expected in result.stdout + result.stderr
    assert not cli.data_path.exists()


STUB_MIDDLEWARE = """
from scrapy.http import HtmlResponse

class StubMiddleware:
    def process_request(self, request):
        headers = {"content-type": "text/html", "x-robots-tag": "noindex"}
        return HtmlResponse(request.url, headers=headers, body=b"<title>Made</title><p>Here.")
"""


def test_middleware_response_headers_are_case_insensitive(cli, serve_site):
    (cli.directory / "stub_middleware.py").write_text(STUB_MIDDLEWARE)
    site = serve_site({})
    cli.crawl(site.url, "-s", 'DOWNLOADER_MIDDLEWARES={"stub_middleware.StubMiddleware": 1}')
    assert cli.get_outcomes(site) == {"/": "noindex"}
