"""Tests `webatlas remove`, and eviction followed by a resumed crawl."""

import errno
import os

import pytest

from tests.support.servers import generate_words, make_html, make_tree_routes
from tests.support.stored import make_page, store_run
from webatlas import Atlas, WebatlasError
from webatlas.crawler.policy.options import Policy
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.recovery.scope_rules import load_scope_rules

pytestmark = pytest.mark.slow

SECRET = "Quillfeather"


def test_removed_page_and_host_are_erased_and_not_refetched(cli, serve_site):
    private_page = make_html(f"{SECRET} pay", text=f"{SECRET} earns most. " * 300)
    routes = {path: page + generate_words(path, 300) for path, page in make_tree_routes(40).items()}
    site = serve_site(routes | {"/p1": private_page, "/p2": private_page})
    other_site = serve_site(make_tree_routes(3) | {"/p1": make_html(SECRET)})
    cli.run("crawl", site.url, other_site.url, "--delay", 0)
    cli.run("compact")  # Trains a dictionary that contains the page's text.
    dry_run_output = cli.run("remove", site.origin + "/p1", "--dry-run").stdout
    assert dry_run_output.split() == [site.origin + "/p1", site.origin + "/p2"]
    assert SECRET in cli.run("search", SECRET).stdout
    assert "has no record of" in cli.run("remove", "nowhere.test", expected_status=2).stderr

    cli.run("remove", site.origin + "/p1")
    cli.run("remove", other_site.host)
    assert SECRET.lower().encode() not in cli.read_stored_bytes().lower()
    assert not cli.run("search", SECRET).stdout
    cli.run("verify")

    site.log.clear(), other_site.log.clear()
    other_site.routes["/new"] = make_html("New")
    cli.run("crawl", site.url, other_site.origin + "/new", "--refresh", "all", "--delay", 0)
    assert not other_site.log and not {"/p1", "/p2"} & set(site.requested)
    assert cli.get_changes(site) == {"/p1": "deleted", "/p2": "deleted"}
    assert set(cli.export_table("documents", site)) == set(site.requested)


def test_pages_are_stored_or_evicted_after_quota_and_resume(cli, serve_site):
    routes = {path: page + generate_words(path, 2000) for path, page in make_tree_routes(5).items()}
    site = serve_site(dict(routes))
    cli.crawl(site.url)
    site.routes |= dict.fromkeys(["/p1", "/p2", "/p3"], (500, {}, ""))
    cli.crawl("--refresh", "all", "-s", "RETRY_TIMES=0")
    cli.run("compact", "--quota", "25kB")
    site.routes = routes
    cli.crawl(site.url)
    assert set(cli.get_outcomes(site).values()) == {"stored", "evicted"}


def store_staff_pages(path):
    staff_page = make_html(SECRET, text=f"{SECRET} earns most.")
    pages = {
        "http://www.town.test/": make_html("Town", "/staff"),
        "http://www.town.test/staff": staff_page,
        "http://town.test/people": staff_page,
        "https://town.test/staff": staff_page + "<!-- 12:01 -->",
        "http://town.test/staff": make_html("Another page"),
        "http://city.test/staff": make_html("City"),
    }
    store_run(path, [make_page(url, body) for url, body in pages.items()], [next(iter(pages))])


def find_files_with_secret(path):
    files = (file for file in path.rglob("*") if file.is_file())
    return [file for file in files if SECRET.lower().encode() in file.read_bytes().lower()]


@pytest.mark.parametrize("is_build_readable", [True, False])
def test_remove_erases_alias_copies_open_builds_and_old_files(tmp_path, is_build_readable):
    store_staff_pages(tmp_path)
    with Atlas(tmp_path) as atlas:
        atlas.build(workers=1)
        for name in ("catalogue/test.2.sqlite", "search.1/terms"):
            (tmp_path / "derived" / name).parent.mkdir(exist_ok=True)
            (tmp_path / "derived" / name).write_text(SECRET)
        with Atlas(tmp_path) as idle_atlas:
            assert idle_atlas.get("http://www.town.test/staff").node
            if not is_build_readable:
                (tmp_path / "derived/results/current.1").unlink()
            assert atlas.remove("http://www.town.test/staff") == [
                "http://town.test/people",
                "http://www.town.test/staff",
                "https://town.test/staff",
            ]
            assert not find_files_with_secret(tmp_path)
        assert atlas.get("http://town.test/staff").title == "Another page"
        scope = Scope(Policy(), load_scope_rules(atlas.catalogue))
    assert scope.is_removed("https://www.town.test/people")  # An alias that was not crawled yet.
    assert not scope.is_removed("http://town.test/staff")


@pytest.mark.parametrize(
    ("denied_name", "expected_location"),
    [(".warc.zst", "the clusters"), (".damaged", "damaged/test"), ("meta.json", "derived/search")],
)
def test_remove_names_remaining_content_and_finishes_on_retry(
    tmp_path, monkeypatch, denied_name, expected_location
):
    store_staff_pages(tmp_path)
    (tmp_path / "damaged/test").mkdir(parents=True)
    (tmp_path / "damaged/test/1.damaged").write_text(SECRET)
    unlink = os.unlink

    def unlink_unless_denied(path, **options):  # File modes do not restrict root.
        if str(path).endswith(denied_name):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        unlink(path, **options)

    with Atlas(tmp_path) as atlas:
        atlas.build(workers=1)
        with monkeypatch.context() as patch:
            patch.setattr(os, "unlink", unlink_unless_denied)
            with pytest.raises(WebatlasError, match=f"remains in .*{expected_location}.*denied"):
                atlas.remove("http://www.town.test/staff")
        atlas.remove("http://www.town.test/staff")
    assert not find_files_with_secret(tmp_path)
