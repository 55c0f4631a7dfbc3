"""Tests for later runs with different options, and for events that make a stored URL due."""

import pytest

from tests.support.servers import make_html, make_redirect
from webatlas.app.operations.compact.compaction import compact_clusters
from webatlas.core.models.visit import Visit
from webatlas.crawler.recovery.revisits import SECONDS_PER_DAY, is_revisit_due
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory


@pytest.mark.slow
def test_narrower_scope_filters_stored_pages_until_widened(cli, serve_site):
    excluded_paths = ["/docs/tag", "/forum/a", "/forum/b"]
    routes = {path: make_html(path) for path in [*excluded_paths, "/docs/a"]}
    site = serve_site(routes | {"/docs/": make_html("Docs", *routes)})
    cli.crawl(site.origin + "/docs/")
    site.log.clear()
    cli.run("crawl", "--scope", "folder", "--exclude", "tag")
    assert not site.log and cli.get_changes(site) == dict.fromkeys(excluded_paths, "deleted")
    assert set(cli.export_table("tree", site)) == {"/docs/", "/docs/a"}
    compact_clusters(DataDirectory.open(cli.data_path))

    site.routes = dict.fromkeys(site.routes, (500, {}, ""))  # The bodies are still stored.
    cli.crawl(site.origin + "/docs/", "--scope", "host", "--exclude", "", "-s", "RETRY_TIMES=0")
    assert cli.get_changes(site) == dict.fromkeys(excluded_paths, "added")
    assert cli.read_body(site.origin + "/forum/a") == routes["/forum/a"].encode()
    with Catalogue(DataDirectory.open(cli.data_path)) as catalogue:
        assert [len(run.seeds) for run in catalogue.list_runs()] == [1, 0, 0]


@pytest.mark.slow
def test_new_link_or_redirect_refetches_missing_or_redirected_url(cli, serve_site):
    home = make_html("Home", "/soon", "/news/")
    site = serve_site({"/": home, "/news/": make_redirect("/news"), "/news": make_html("News")})
    cli.crawl(site.url)
    site.routes |= {
        "/soon": make_html("Here"),
        "/news": make_redirect("/news/"),
        "/news/": make_html("News"),
    }
    site.routes["/map.xml"] = "".join(
        f"<urlset><url><loc>{site.origin}{path}</loc><lastmod>2999</lastmod></url>"
        for path in ("/", "/news")
    )
    cli.crawl(site.origin + "/map.xml", "--refresh", "due")
    outcomes = cli.get_outcomes(site)
    assert [outcomes[path] for path in ("/soon", "/news/", "/news")] == ["stored"] * 2 + [
        "redirect"
    ]


def test_revisit_is_due_if_last_visit_is_in_future_or_too_old():
    def create_visits(*days):
        return [
            Visit("http://a/", "stored", time=day * SECONDS_PER_DAY, digest="same") for day in days
        ]

    assert is_revisit_due(create_visits(1, 366), 3 * SECONDS_PER_DAY, 7 * SECONDS_PER_DAY)
    assert not is_revisit_due(create_visits(1, 366, 3), 3.1 * SECONDS_PER_DAY, 7 * SECONDS_PER_DAY)
    unchanged_visits = create_visits(0, 1, 3, 7, 15, 31, 63)
    assert is_revisit_due(
        unchanged_visits, 69 * SECONDS_PER_DAY, 7 * SECONDS_PER_DAY
    ) and not is_revisit_due(unchanged_visits, 69 * SECONDS_PER_DAY, 30 * SECONDS_PER_DAY)
