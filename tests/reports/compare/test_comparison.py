"""Tests page matching and the output of `webatlas compare`."""

import csv
import json

import openpyxl
import pytest

from tests.support.migrations import Migration
from tests.support.stored import make_outcome, make_page, store_run
from tests.support.webs import build_atlas, generate_text, make_html, make_not_found, make_redirect
from webatlas.app.cli.main import main

ORIGIN = "http://a.org"
MARKUP_TITLE = "</script><img src=x onerror=alert(1)>"


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_every_page_matches_its_successor_in_generated_migration(tmp_path, seed):
    migration = Migration(120, seed)
    with (
        build_atlas(tmp_path / "old", migration.iter_records(False)) as old,
        build_atlas(tmp_path / "new", migration.iter_records(True)) as new,
    ):
        assert {
            row.old: row.new for row in old.compare(new).rows
        } == migration.get_expected_successors()


def make_site(tree, paths):
    """Return a site's records. `tree` maps names to child names; `paths` overrides /NAME."""

    def get_url(name):
        return ORIGIN + paths.get(name, f"/{name}")

    def iter_subtree_records(name, ancestors):
        crumbs = "".join(f'<a href="{get_url(ancestor)}">{ancestor}</a>' for ancestor in ancestors)
        links = [(get_url(child), child) for child in tree.get(name, "").split()]
        head = f"<nav class=breadcrumb>{crumbs}</nav>"
        title = MARKUP_TITLE if name == "fresh" else name
        yield make_page(
            get_url(name),
            make_html(name, links, f"{name} {generate_text(name)}", head),
            title=title,
        )
        for child in tree.get(name, "").split():
            yield from iter_subtree_records(child, [*ancestors, name])

    return [*iter_subtree_records("home", [])]


@pytest.fixture(scope="module")
def crawls(tmp_path_factory):
    directory = tmp_path_factory.mktemp("crawls")
    before = {"home": "news shop", "news": "fair prize jobs", "shop": "hats caps lost past"}
    after = {"home": "news shop", "news": "fair prize fresh", "shop": "hats caps jobs"}
    paths = {name: f"/new/{name}" for name in ("fair", "prize", "jobs", "hats", "caps")}
    old_url_records = [
        make_redirect(ORIGIN + "/fair", ORIGIN + "/new/fair"),
        make_outcome(ORIGIN + "/prize", "redirect", status=302, location=ORIGIN + "/new/prize"),
        make_redirect(ORIGIN + "/hats", ORIGIN + "/"),
        make_not_found(ORIGIN + "/caps"),
        make_not_found(ORIGIN + "/lost"),
        make_redirect(ORIGIN + "/past", ORIGIN + "/shop"),
    ]
    build_atlas(directory / "old", make_site(before, {"home": "/"})).close()
    build_atlas(
        directory / "new", [*make_site(after, {"home": "/", **paths}), *old_url_records]
    ).close()
    return directory


def run_compare(crawls, *arguments):
    return main(["compare", str(crawls / "old"), str(crawls / "new"), *map(str, arguments)])


def test_rows_report_change_and_redirect_verdict(crawls, tmp_path, capsys):
    assert run_compare(crawls, "-o", "-", "-o", tmp_path / "a.csv", "-o", tmp_path / "a.xlsx") == 0
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert {row["old_title"]: (row["change"], row["redirect"]) for row in rows} == {
        "home": ("kept", "unneeded"),
        "news": ("kept", "unneeded"),
        "shop": ("kept", "unneeded"),
        "fair": ("readdressed", "right"),
        "prize": ("readdressed", "temporary"),
        "hats": ("readdressed", "wrong"),
        "caps": ("readdressed", "missing"),
        "jobs": ("moved", None),
        "lost": ("dropped", "gone"),
        "past": ("dropped", "unmatched"),
    }
    with (tmp_path / "a.csv").open() as file:
        assert [row["new"] or None for row in csv.DictReader(file)] == [row["new"] for row in rows]
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert list(book["added"].values)[1:] == [(ORIGIN + "/fresh", MARKUP_TITLE, ORIGIN + "/news")]


@pytest.mark.slow
def test_html_page_shows_both_trees(crawls, tab):
    assert run_compare(crawls) == 0
    tab.goto((crawls / "new/maps/compare.html").as_uri())
    tab.get_by_role("button", name="Moved 1").click()
    tab.get_by_label("Old site").get_by_role("button", name="jobs").click()
    assert tab.locator("#new .selected").inner_text().strip() == "jobs"
    assert f"{ORIGIN}/jobs → {ORIGIN}/new/jobs" in tab.locator("#details").inner_text()
    tab.get_by_role("button", name="Added 1").click()
    assert MARKUP_TITLE in tab.get_by_label("New site").inner_text()


def test_invalid_input_is_rejected(crawls, tmp_path, capsys):
    assert run_compare(crawls, "-o", tmp_path / "map.conf") == 2
    assert "give --format" in capsys.readouterr().err
    store_run(tmp_path / "old", [make_not_found(ORIGIN + "/")])
    (tmp_path / "new").symlink_to(crawls / "new")
    assert run_compare(tmp_path) == 1
    assert "webatlas build" in capsys.readouterr().err
    build_atlas(tmp_path / "old", []).close()
    assert run_compare(tmp_path) == 1
    assert "the old crawl has no pages" in capsys.readouterr().err


@pytest.mark.slow
def test_unrelated_sites_match_only_home_pages(tmp_path):
    copies = [make_page(ORIGIN + path, make_html("Twin", ["/"])) for path in ("/a", "/copy-of-a")]
    with (
        build_atlas(
            tmp_path / "old", [make_page(ORIGIN + "/", "<title>Before</title>"), *copies]
        ) as old,
        build_atlas(tmp_path / "new", [make_page("http://b.org/", "<title>After</title>")]) as new,
        build_atlas(tmp_path / "far", [make_page("http://c.org/x", "")]) as unrelated,
    ):
        successors = {row.old: row.new for row in old.compare(new).rows}
        assert successors == {
            ORIGIN + "/": "http://b.org/",
            ORIGIN + "/a": None,
            ORIGIN + "/copy-of-a": None,
        }
        assert [row.new for row in new.compare(unrelated).rows] == [None]
