"""The add-on starts from Scrapy's script APIs, and rejects what it cannot run on."""

import pytest

from tests.support.addon_runner import get_site_urls, read_items
from tests.support.servers import make_tree_routes

pytestmark = pytest.mark.slow

SCRIPT_HEADER = """
import asyncio, sys
from scrapy import crawler
from scrapy.utils.project import get_project_settings
from scrapy.utils.reactor import install_reactor

settings = get_project_settings()
settings["ADDONS"] = {"webatlas.Addon": 0}
settings["FEEDS"] = {"items.jsonl": {"format": "jsonl"}}
home = sys.argv[1]
"""
SCRIPTS = {
    "CrawlerProcess": """
process = crawler.CrawlerProcess(settings)
process.crawl("walk", home=home)
process.start()
""",
    "CrawlerRunner": """
install_reactor(settings["TWISTED_REACTOR"])
from twisted.internet import reactor
crawler.CrawlerRunner(settings).crawl("walk", home=home).addBoth(lambda _: reactor.stop())
reactor.run()
""",
    "AsyncCrawlerRunner": """
async def main():
    settings["TWISTED_REACTOR_ENABLED"] = False
    await crawler.AsyncCrawlerRunner(settings).crawl("walk", home=home)
asyncio.run(main())
""",
}


@pytest.mark.usefixtures("start_spider")
@pytest.mark.parametrize("runner_name", SCRIPTS)
def test_script_crawls_all_pages(cli, serve_site, runner_name):
    site = serve_site(make_tree_routes(4))
    (cli.directory / "script.py").write_text(SCRIPT_HEADER + SCRIPTS[runner_name])
    cli.wait_for_exit(cli.spawn_module("script", site.url))
    urls = {item["url"] for item in read_items(cli.directory / "items.jsonl")}
    assert urls == get_site_urls(site)


def test_unsupported_reactor_is_reported_without_a_traceback(cli, serve_site, start_spider):
    reactor = "twisted.internet.selectreactor.SelectReactor"
    process = start_spider("walk", serve_site({}), TWISTED_REACTOR=reactor)
    log = cli.wait_for_exit(process, expected_status=1).stderr
    assert "webatlas needs asyncio" in log and "Traceback" not in log


def test_missing_private_name_is_reported_before_any_request(cli, serve_site, start_spider):
    with (cli.directory / "shop_settings.py").open("a") as settings:
        settings.write("from scrapy.core.engine import ExecutionEngine\n")
        settings.write("del ExecutionEngine._remove_request\n")
    site = serve_site({"/": "page"})
    log = cli.wait_for_exit(start_spider("walk", site), expected_status=1).stderr
    assert "has no ExecutionEngine._remove_request" in log and not site.log


def test_join_only_process_starts_no_crawl_and_keeps_the_feed(cli, serve_site, start_spider):
    site, feed = serve_site({"/": "page"}), cli.directory / "items.jsonl"
    feed.write_text("{}\n")
    cli.wait_for_exit(start_spider("walk", site, "-O", feed, WEBATLAS_JOIN_ONLY=True))
    assert not site.log and read_items(feed) == [{}]
