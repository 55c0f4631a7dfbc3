"""Tests incremental and atomic writing of the static site maps."""

import pytest

import webatlas
from tests.support.campus import make_html, store_and_build
from tests.support.stored import make_outcome, make_page
from webatlas.reports.maps.writer import write_maps
from webatlas.storage.repository.data_directory import DataDirectory

HOME_URLS = ["http://a.org/", "http://b.org/", "http://c.org/"]


def get_file_mtimes(data_path):
    return {path: path.stat().st_mtime_ns for path in (data_path / "maps/sites").iterdir()}


def test_only_changed_sites_are_written_and_deleted_sites_removed(tmp_path):
    before = get_file_mtimes(
        store_and_build(tmp_path, [make_page(url, make_html(url)) for url in HOME_URLS], HOME_URLS)
    )
    changes = [
        make_page(HOME_URLS[0], make_html("Renamed")),
        make_outcome(HOME_URLS[1], "error", status=410),
    ]
    after = get_file_mtimes(store_and_build(tmp_path, changes, HOME_URLS, "all"))
    # There is one file per site and one for the crawl.
    assert (len(before), len(after), len(before.items() & after.items())) == (4, 3, 1)
    assert "Renamed" in (tmp_path / "maps/index.html").read_text()


def test_interrupted_write_preserves_previous_maps(tmp_path, monkeypatch):
    data_path = store_and_build(
        tmp_path / "old", [make_page(url, make_html("Old")) for url in HOME_URLS], HOME_URLS
    )
    newer_path = store_and_build(
        tmp_path / "new", [make_page(url, make_html("New")) for url in HOME_URLS], HOME_URLS
    )
    before = {path: path.read_bytes() for path in (data_path / "maps").rglob("*.*")}
    with webatlas.open(newer_path) as atlas:
        iter_nodes = atlas.results.iter_nodes

        def iter_nodes_or_interrupt(url):
            if url == HOME_URLS[2]:
                raise KeyboardInterrupt
            return iter_nodes(url)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(atlas.results, "iter_nodes", iter_nodes_or_interrupt)
            write_maps(DataDirectory(data_path), atlas.results)
        assert {path: path.read_bytes() for path in before} == before
        write_maps(DataDirectory(data_path), atlas.results)
    assert {path.name for path in get_file_mtimes(data_path)} == {
        path.name for path in get_file_mtimes(newer_path)
    }


def test_unchanged_build_rewrites_no_site_file(tmp_path):
    before = get_file_mtimes(
        store_and_build(tmp_path, [make_page(url, make_html(url)) for url in HOME_URLS], HOME_URLS)
    )
    with webatlas.open(tmp_path) as atlas:
        atlas.build(workers=1)
    assert get_file_mtimes(tmp_path) == before
