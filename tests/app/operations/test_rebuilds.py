"""Tests that incremental, parallel and interrupted builds equal a fresh build."""

import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import pytest
import tantivy

import webatlas
from tests.support.stored import make_page, store_run
from tests.support.webs import (
    RandomWeb,
    build_atlas,
    get_parents,
    make_html,
    make_not_found,
    make_small_site,
    snapshot_build,
)
from webatlas.app.operations.build import indexing
from webatlas.extraction.outline import read_outline
from webatlas.search.schema import get_index_path
from webatlas.storage.derived.packs import open_database
from webatlas.storage.derived.snapshot import get_results_directory
from webatlas.storage.repository.data_directory import DataDirectory

pytestmark = pytest.mark.slow

SEEDS = ["http://a.org/", "http://c.edu/"]


def snapshot_fresh_build(source, path, **options):
    shutil.copytree(source / "clusters", path / "clusters")
    with webatlas.open(path) as atlas:
        atlas.build(**{"workers": 1} | options)
        return snapshot_build(atlas)


def make_many_sites(count=12, size=40):
    def list_neighbor_urls(n):
        return [f"http://site{(n + 1) % count}.org/"]

    return [
        r
        for n in range(count)
        for r in make_small_site(f"http://site{n}.org", "", list_neighbor_urls(n), size)
    ]


def start_build(path):
    command = [sys.executable, "-m", "webatlas", "build", "--data", path, "--workers", "2"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@pytest.mark.parametrize("seed", range(6))
def test_incremental_build_equals_fresh_build(tmp_path, seed):
    web, data_path = RandomWeb(seed), tmp_path / "data"
    build_atlas(data_path, web.generate_first_run(), SEEDS).close()
    for step in range(4):
        with build_atlas(data_path, web.generate_later_run(), SEEDS) as atlas:
            assert snapshot_build(atlas) == snapshot_fresh_build(data_path, tmp_path / str(step))


@pytest.mark.parametrize("seed", range(4, 8))
def test_patched_index_equals_fresh_index_after_body_edits(tmp_path, seed):
    def list_indexed_versions(data_path):
        searcher = tantivy.Index.open(str(get_index_path(DataDirectory(data_path)))).searcher()
        return sorted(searcher.terms_with_prefix("version", "", tantivy.Query.all_query()))

    web, data_path, patch_count = RandomWeb(seed), tmp_path / "data", 0
    build_atlas(data_path, web.generate_first_run(), SEEDS).close()
    for step in range(6):
        url = web.rng.choice(list(web.bodies))
        edited = make_page(url, f"{web.bodies[url]}<p>An edit, number {step}.")
        with mock.patch.object(
            indexing, "_iter_group_documents", wraps=indexing._iter_group_documents
        ) as group_scan:
            atlas = build_atlas(data_path, [edited], SEEDS)
        patch_count += not group_scan.called
        with atlas:
            assert snapshot_build(atlas) == snapshot_fresh_build(data_path, tmp_path / str(step))
        assert list_indexed_versions(data_path) == list_indexed_versions(tmp_path / str(step))
    assert patch_count


@pytest.mark.parametrize("seed", range(2))
def test_build_is_independent_of_crawl_order_and_directory_merges(tmp_path, seed):
    with build_atlas(tmp_path / "one", RandomWeb(seed).generate_first_run(), SEEDS) as atlas:
        expected = snapshot_build(atlas)
    records = RandomWeb(seed).generate_first_run()
    random.Random(seed).shuffle(records)
    for name, half in (("left", records[::2]), ("right", records[1::2])):
        build_atlas(tmp_path / name, half, SEEDS).close()
    for name in ("right", "left", "right"):
        shutil.copytree(tmp_path / name, tmp_path / "merged", dirs_exist_ok=True)
    for _ in range(2):
        with webatlas.open(tmp_path / "merged") as atlas:
            assert atlas.results.stale()
            atlas.build(workers=1)
            assert snapshot_build(atlas) == expected
        shutil.copytree(tmp_path / "left", tmp_path / "merged", dirs_exist_ok=True)


def test_rebuild_processes_only_changed_pages(tmp_path):
    with build_atlas(
        tmp_path, make_small_site("http://a.org") + make_small_site("http://b.org")
    ) as atlas:
        report = atlas.build()
        assert (report.pages, report.pages_read, report.pages_indexed) == (10, 0, 0)
        store_run(tmp_path, [make_page("http://a.org/p1", make_html("Edited", ["/"]))])
        report = atlas.build()
        assert (report.pages_read, report.sites_mapped, report.pages_indexed) == (1, 1, 1)


def test_text_edit_rebuilds_tree_only_if_duplicates_change(tmp_path):
    def edit_page(name, text):
        store_run(
            data_path, [make_page(f"http://a.org/{name}", make_html("Same title", ["/"], text))]
        )

    data_path, text = tmp_path / "data", " ".join(f"word{n}" for n in range(200))
    with build_atlas(data_path, make_small_site("http://a.org")) as atlas:
        edit_page("p1", text), edit_page("p2", "Short.")
        atlas.build()
        for number, (new_text, expected_site_count) in enumerate(
            [("A walrus.", 0), (text + " more", 1), ("Own.", 1)]
        ):
            edit_page("p2", new_text)
            assert atlas.build().sites_mapped == expected_site_count
            assert snapshot_build(atlas) == snapshot_fresh_build(data_path, tmp_path / str(number))


def test_text_edits_write_only_edited_bodies_until_page_removal(tmp_path):
    def edit_page(name, text):
        store_run(data_path, [make_page(f"http://a.org/{name}", make_html(name, ["/"], text))])

    def count_bodies_per_pack():
        packs = map(open_database, get_results_directory(atlas.data_directory).glob("hosts-*"))
        return sorted(pack.execute("SELECT count(*) FROM readings").fetchone()[0] for pack in packs)

    data_path = tmp_path / "data"
    store_run(data_path, make_small_site("http://a.org"))
    edit_page("p1", "One."), edit_page("p2", "Two.")
    with build_atlas(data_path, []) as atlas:
        for step, (name, edited) in enumerate([("p1", 1), ("p1", 1), ("p2", 2)]):
            edit_page(name, f"A walrus, number {step}.")
            atlas.build()
            assert count_bodies_per_pack() == [edited, 5]
            assert snapshot_build(atlas) == snapshot_fresh_build(data_path, tmp_path / str(step))
        atlas.remove("http://a.org/p3")
        assert count_bodies_per_pack() == [4]
        assert snapshot_build(atlas) == snapshot_fresh_build(data_path, tmp_path / "last")


def test_index_is_updated_when_anchor_text_on_another_host_changes(tmp_path):
    def make_linking_page(text):
        return make_page(
            "http://fan.com/", make_html("Fan", [("https://www.a.org/p1", text)], "Hello")
        )

    def is_page_found(word):
        return "http://a.org/p1" in [hit.url for hit in atlas.search(word).hits]

    with build_atlas(
        tmp_path, [*make_small_site("http://a.org"), make_linking_page("walrus")]
    ) as atlas:
        assert is_page_found("walrus")
        store_run(tmp_path, [make_linking_page("penguin")])
        assert atlas.build().pages_indexed == 2
        assert (is_page_found("walrus"), is_page_found("penguin")) == (False, True)


def test_process_pool_and_dask_give_same_results(tmp_path):
    from distributed import LocalCluster

    data_path = tmp_path / "data"
    store_run(data_path, make_many_sites(8) + RandomWeb(1).generate_first_run(), SEEDS)
    expected = snapshot_fresh_build(data_path, tmp_path / "one")
    assert snapshot_fresh_build(data_path, tmp_path / "two", workers=2) == expected
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        assert (
            snapshot_fresh_build(data_path, tmp_path / "dask", dask=cluster.scheduler_address)
            == expected
        )
        assert cluster.scheduler.n_tasks > 4


def test_dask_build_works_without_shared_disk(tmp_path, monkeypatch):
    from distributed import LocalCluster

    store_run(tmp_path / "data", make_many_sites(8), SEEDS)
    expected = snapshot_fresh_build(tmp_path / "data", tmp_path / "one")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        monkeypatch.chdir(tmp_path)
        # A path through /proc/self resolves to a different directory in the worker.
        unshared_path = (
            Path("/proc/self/cwd/dask") if sys.platform == "linux" else tmp_path / "dask"
        )
        assert (
            snapshot_fresh_build(tmp_path / "data", unshared_path, dask=cluster.scheduler_address)
            == expected
        )
        assert cluster.scheduler.n_tasks > 1


def test_results_stay_consistent_after_killed_and_concurrent_builds(tmp_path):
    data_path = tmp_path / "data"
    with build_atlas(data_path, make_small_site("http://a.org")) as atlas:
        before, results_directory = get_parents(atlas), get_results_directory(atlas.data_directory)
    store_run(data_path, make_many_sites())
    expected = snapshot_fresh_build(data_path, tmp_path / "fresh")
    after = {node.url: node.parent for node in expected["tree"]}
    for pattern in ("spool-*", "trees-*", "audits-*"):
        existing_paths, build = set(results_directory.glob(pattern)), start_build(data_path)
        while build.poll() is None and set(results_directory.glob(pattern)) <= existing_paths:
            time.sleep(0.001)
        build.kill()
        build.wait()
        with webatlas.open(data_path) as atlas:
            assert get_parents(atlas) in (before, after)
            assert atlas.search("home").hits
    assert [build.wait(120) for build in [start_build(data_path), start_build(data_path)]] == [0, 0]
    with webatlas.open(data_path) as atlas:
        assert snapshot_build(atlas) == expected
    assert (
        len(list(results_directory.glob("atlas-*"))),
        list(results_directory.glob("spool-*")),
    ) == (1, [])


def test_build_during_crawl_converges_to_fresh_build(tmp_path):
    data_path = tmp_path / "data"
    records = make_many_sites(4, 10)

    def store_records():
        for start in range(0, len(records), 2):
            store_run(data_path, records[start : start + 2])
            time.sleep(0.01)

    with build_atlas(data_path, make_small_site("http://a.org")) as atlas:
        crawler = threading.Thread(target=store_records)
        crawler.start()
        while crawler.is_alive():
            atlas.build(workers=1)
        atlas.build(workers=1)
        assert snapshot_build(atlas) == snapshot_fresh_build(data_path, tmp_path / "fresh")


def test_reader_sees_old_results_until_refresh(tmp_path):
    with build_atlas(tmp_path, make_small_site("http://a.org")) as reader:
        for n in range(2):
            build_atlas(tmp_path, [make_not_found(f"http://a.org/p{n}")]).close()
        assert len(get_parents(reader)) == 5
        assert reader.refresh()
        assert len(get_parents(reader)) == 3


def test_mostly_obsolete_pack_is_replaced(tmp_path):
    data_path = tmp_path / "data"
    with build_atlas(data_path, make_many_sites(4, 3)) as atlas:
        original_paths = set(get_results_directory(atlas.data_directory).glob("*.sqlite"))
    with build_atlas(
        data_path, [make_not_found(f"http://site{n}.org/p0") for n in range(3)]
    ) as atlas:
        assert not any(path.exists() for path in original_paths)
        assert snapshot_build(atlas) == snapshot_fresh_build(data_path, tmp_path / "fresh")


def test_truncated_results_are_rebuilt(tmp_path):
    with build_atlas(tmp_path, make_small_site("http://a.org")) as atlas:
        expected = snapshot_build(atlas)
        next(get_results_directory(atlas.data_directory).glob("trees-*")).write_bytes(b"cut short")
    with webatlas.open(tmp_path) as atlas:
        assert not atlas.results.is_built
        atlas.build()
        assert snapshot_build(atlas) == expected


def test_damaged_record_affects_only_its_page(tmp_path):
    data_directory = store_run(tmp_path, make_small_site("http://a.org"))
    with webatlas.open(tmp_path) as atlas:
        assert len(list(atlas.pages())) == 5
        (segment,) = data_directory.list_segments("org")
        segment.write_bytes(segment.read_bytes()[:-20] + bytes(20))
        assert atlas.build().pages_indexed == 4


def test_parser_exception_affects_only_its_page(tmp_path, monkeypatch, caplog):
    def read_outline_or_raise(url, *arguments):
        if url.endswith("/p1"):
            raise RecursionError
        return read_outline(url, *arguments)

    monkeypatch.setattr("webatlas.mapper.stages.catalogue_scan.read_outline", read_outline_or_raise)
    with build_atlas(tmp_path, make_small_site("http://a.org")) as atlas:
        assert len(get_parents(atlas)) == 5
        assert atlas.search("org").total == 4
        assert "http://a.org/p1 is mapped without its content" in caplog.text


def test_build_succeeds_without_pages(tmp_path):
    with build_atlas(tmp_path, []) as atlas:
        assert get_parents(atlas) == {}
    with build_atlas(tmp_path, [make_not_found("http://a.org/")]) as atlas:
        assert atlas.build().map.exists()
        assert list(atlas.sources()) == []


def test_closing_atlas_closes_all_databases(campus_path):
    script = (
        f"import webatlas\nwith webatlas.open({str(campus_path)!r}) as atlas: atlas.search('home')"
    )
    result = subprocess.run([sys.executable, "-W", "always", "-c", script], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_page_lookup_cost_is_independent_of_site_size(tmp_path):
    def count_sqlite_steps(size):
        count = []

        def open_counting_database(path):
            db = open_database(path)
            db.set_progress_handler(lambda: count.append(1), 1)
            return db

        build_atlas(tmp_path / str(size), make_small_site("http://a.org", size=size)).close()
        with (
            mock.patch("webatlas.storage.derived.snapshot.open_database", open_counting_database),
            webatlas.open(tmp_path / str(size)) as atlas,
        ):
            url = next(node.url for node in atlas.tree() if not node.children)
            count.clear()
            assert [*atlas.backlinks(url)] and [*atlas.results.iter_anchor_texts(url)]
            assert atlas.results.path(url) and atlas.results.get_content(url)
            return len(count)

    assert count_sqlite_steps(400) < 1.5 * count_sqlite_steps(20)
