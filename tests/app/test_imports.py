"""Tests that a command does not import packages that it does not use."""

import re

import pytest

pytestmark = pytest.mark.slow

BUILD_MODULES = {
    "fastapi", "numpy", "pyarrow", "tantivy", "botocore",
    "webatlas.extraction", "webatlas.mapper", "webatlas.search", "webatlas.storage.derived",
    "webatlas.core.parsing.workbooks",
}  # fmt: skip

SPIDER_SOURCE = """
import scrapy

class PageSpider(scrapy.Spider):
    name = "page"
    start_urls = [{url!r}]

    def parse(self, response):
        pass
"""


@pytest.fixture
def site(cli, serve_site):
    cli.env["PYTHONPROFILEIMPORTTIME"] = "1"
    return serve_site({"/": "<title>Fruit</title><p>apples"})


def parse_imported_modules(process):
    modules = set(re.findall(r"^import time:.*\| +(\S+)$", process.stderr, re.M))
    assert "redis.asyncio" in modules
    return modules


def test_crawl_and_status_commands_import_no_unused_package(cli, site):
    crawl_modules = parse_imported_modules(cli.crawl(site.url))
    assert not crawl_modules & {*BUILD_MODULES, "opentelemetry.context", "tldextract"}
    status_modules = parse_imported_modules(cli.run("status"))
    assert not status_modules & {*BUILD_MODULES, "tldextract", "webatlas.storage"}


def test_web_spider_imports_no_build_module(cli, site):
    process = cli.start_scrapy("crawl", "web", "-a", f"seeds={site.url}", "-s", "DOWNLOAD_DELAY=0")
    assert not parse_imported_modules(cli.wait_for_exit(process)) & BUILD_MODULES
    assert cli.get_outcomes(site) == {"/": "stored"}


def test_addon_imports_no_build_module(cli, site):
    spider_path = cli.directory / "page_spider.py"
    spider_path.write_text(SPIDER_SOURCE.format(url=site.url))
    process = cli.spawn_module(
        "scrapy",
        "runspider",
        spider_path,
        "-s",
        f"WEBATLAS_DATA={cli.data_path}",
        "-s",
        'ADDONS={"webatlas.Addon": 0}',
    )
    assert not parse_imported_modules(cli.wait_for_exit(process)) & BUILD_MODULES
