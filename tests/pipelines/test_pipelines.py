"""Tests for custom pipelines that run before or after `StorePipeline`, and for disabling ours."""

import json
import shutil

import pytest
from fastwarc.warc import ArchiveIterator, WarcRecordType

from tests.support.servers import make_html, make_tree_routes

pytestmark = pytest.mark.slow

PIPELINES = """
class RewritePipeline:
    def process_item(self, item):
        if item["url"].endswith("/p1"):
            item.body, item["content_type"] = b"plain words", "text/plain"
            item["title"], item["cluster"] = "Mine", "notes"
        if item["url"].endswith("/p2"):
            item["cluster"] = "../outside"
        return item

class LinkFilter:
    def process_item(self, item):
        item["links"] = [link for link in item["links"] if not link.endswith(self.excluded_path)]
        return item

class EarlyLinkFilter(LinkFilter):
    excluded_path = "/early"

class LateLinkFilter(LinkFilter):
    excluded_path = "/late"
"""


def crawl_with_pipelines(cli, site, pipelines, *options):
    (cli.directory / "custom_pipelines.py").write_text(PIPELINES)
    return cli.crawl(site.url, "-s", f"ITEM_PIPELINES={json.dumps(pipelines)}", *options)


def test_pipeline_changes_to_page_are_stored(cli, serve_site):
    site = serve_site(make_tree_routes(8))
    crawl_with_pipelines(cli, site, {"custom_pipelines.RewritePipeline": 885})
    (segment,) = cli.data_path.glob("clusters/notes/*.warc.zst")
    with segment.open("rb") as file:
        record = next(ArchiveIterator(file, record_types=WarcRecordType.response))
        assert record.reader.read() == b"plain words"
        assert record.http_headers["Content-Length"] == "11"
        assert record.http_headers["Content-Type"] == "text/plain"
    entries = cli.get_entries(site)
    assert (entries["/p1"].visit.title, cli.read_body(site.origin + "/p1")) == (
        "Mine",
        b"plain words",
    )
    assert entries["/p5"].has_page  # The links of the original body were followed.
    assert entries["/p2"].outcome == "error" and "'../outside'" in entries["/p2"].visit.detail
    cli.run("verify")


def test_removed_link_is_not_followed_after_frontier_rebuild(cli, serve_site):
    site = serve_site(
        {"/": make_html("Home", "/early", "/late", "/kept"), "/kept": make_html("Kept")}
    )
    crawl_with_pipelines(
        cli, site, {"custom_pipelines.EarlyLinkFilter": 300, "custom_pipelines.LateLinkFilter": 950}
    )
    shutil.rmtree(cli.data_path / "redis")
    cli.crawl("--scope", "domain")  # A wider scope extracts the stored pages' links again.
    assert site.requested == ["/", "/kept"]
    assert cli.get_outcomes(site) == {"/": "stored", "/kept": "stored"}


def test_each_builtin_pipeline_can_be_disabled(cli, serve_site):
    site = serve_site(make_tree_routes(3) | {"/p1": make_html("Twin"), "/p2": make_html("Twin")})
    feed = cli.directory / "items.jsonl"
    feeds = f"FEEDS={json.dumps({str(feed): {'format': 'jsonl'}})}"
    crawl_with_pipelines(cli, site, {"webatlas.StorePipeline": None}, "-s", feeds)
    assert cli.get_outcomes(site) == dict.fromkeys(site.routes, "handled")
    assert len(feed.read_text().splitlines()) == 3 and b"Twin" not in cli.read_stored_bytes()

    cli.data_path = cli.directory / "second"
    crawl_with_pipelines(
        cli, site, {"webatlas.DuplicatePipeline": None, "webatlas.ClusterPipeline": None}
    )
    assert cli.read_stored_bytes().count(b"body=b'<!DOCTYPE html><title>Twin") == 2

    cli.data_path = cli.directory / "third"
    crawl_with_pipelines(cli, site, {"webatlas.LinkPipeline": None})
    assert cli.get_outcomes(site) == {"/": "stored"}
