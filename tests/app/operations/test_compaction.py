"""Tests compaction: data preservation, crash safety, concurrency and quotas."""

import json
import random
import shutil
import subprocess
import sys
import time

import pytest
from fastwarc.warc import ArchiveIterator, WarcRecordType

from tests.support.corpus import (
    ORIGIN,
    make_article,
    measure_clusters,
    read_bodies,
    read_change_feed,
    snapshot_store,
)
from tests.support.stored import make_outcome, make_page, store_run
from webatlas.app.cli.main import main
from webatlas.app.operations.build import run_build
from webatlas.app.operations.compact.advice import suggest_compaction
from webatlas.app.operations.compact.compaction import compact_clusters
from webatlas.core.errors import UsageError
from webatlas.core.models.outcomes import Outcome
from webatlas.core.utils.sizes import parse_size
from webatlas.storage.derived.reader import Results
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.dictionaries import get_dictionary_path
from webatlas.storage.repository.segments import SegmentWriter
from webatlas.storage.repository.verify import verify_store


def store_random_run(path, rng, pages=30, hosts=(ORIGIN, "http://b.edu", "http://c.org")):
    def make_random_record(url):
        kind = rng.choices(["page", "noindex", "same", "gone", "down", "moved"], [9, 1, 2, 2, 1, 1])
        body = make_article(rng.randrange(pages), footer=rng.randrange(2))
        return {
            "page": make_page(url, body),
            "noindex": make_page(url, body, outcome=Outcome.NOINDEX),
            "same": make_outcome(url, Outcome.UNCHANGED, status=304),
            "gone": make_outcome(url, Outcome.ERROR, status=404),
            "down": make_outcome(url, Outcome.DEFERRED, status=503),
            "moved": make_outcome(url, Outcome.REDIRECT, status=301, location=ORIGIN + "/0"),
        }[kind[0]]

    urls = [f"{host}/{n}" for host in hosts for n in range(pages) if rng.random() < 0.8]
    return store_run(path, map(make_random_record, urls), seeds=urls[:1])


def list_warc_digests(data_directory, record_type):
    digests = []
    for path in data_directory.clusters.glob("*/*"):
        with path.open("rb") as file:
            for record in ArchiveIterator(file, record_types=record_type):
                host = record.headers["WARC-Target-URI"].split("/")[2]
                digests.append((host, record.headers["WARC-Payload-Digest"]))
    return digests


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_compaction_preserves_random_history_and_stores_each_body_once(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(4):
        data_directory = store_random_run(tmp_path, rng, pages=12)
        before = snapshot_store(data_directory)
        compact_clusters(data_directory)
        assert snapshot_store(data_directory) == before
        shutil.rmtree(data_directory.derived)
        assert snapshot_store(data_directory) == before
        expected_bodies = {(url.split("/")[2], body) for url, body in before[-1].items()}
        stored_digests = list_warc_digests(data_directory, WarcRecordType.response)
        assert len(stored_digests) == len(expected_bodies)
        assert set(list_warc_digests(data_directory, WarcRecordType.revisit)) <= set(stored_digests)
        assert verify_store(data_directory).problems == []


def test_dictionaries_shrink_segments_that_fastwarc_can_read(tmp_path):
    records = [make_page(f"{ORIGIN}/{n}", make_article(n)) for n in range(200)]
    data_directory = store_run(tmp_path, records)
    before = measure_clusters(data_directory)
    compact_clusters(data_directory)
    assert measure_clusters(data_directory) < 0.5 * before
    assert get_dictionary_path(data_directory, "edu").exists()
    assert get_dictionary_path(data_directory, "edu", "www.example.edu").exists()
    (segment,) = data_directory.list_segments("edu")
    with segment.open("rb") as file:
        bodies = [r.reader.read() for r in ArchiveIterator(file, WarcRecordType.response)]
    assert bodies == [record.body for record in records]
    compact_clusters(data_directory)
    assert data_directory.list_segments("edu") == [segment]


def test_incompressible_pages_get_no_dictionary_and_do_not_grow(tmp_path):
    def measure_total_size():
        directories = (data_directory.clusters, data_directory.dictionaries)
        return sum(
            path.stat().st_size for directory in directories for path in directory.glob("*/*")
        )

    rng = random.Random(1)
    data_directory = store_run(
        tmp_path, [make_page(f"{ORIGIN}/{n}", rng.randbytes(20_000).hex()) for n in range(40)]
    )
    before = measure_total_size()
    compact_clusters(data_directory)
    assert measure_total_size() <= before + 100  # Record ids differ.
    assert not list(data_directory.dictionaries.glob("*/*"))


def test_body_is_retained_while_a_duplicate_uses_it(tmp_path):
    store_run(tmp_path, [make_page(ORIGIN + path, make_article(1)) for path in ("/a", "/copy")])
    data_directory = store_run(tmp_path, [make_outcome(ORIGIN + "/a", Outcome.ERROR, status=404)])
    assert compact_clusters(data_directory)[0].reclaimed == 0
    assert read_bodies(data_directory) == {ORIGIN + "/copy": make_article(1).encode()}
    store_run(tmp_path, [make_outcome(ORIGIN + "/copy", Outcome.ERROR, status=404)])
    assert compact_clusters(data_directory)[0].reclaimed == 1


def test_old_body_is_retained_while_its_run_can_resume(tmp_path):
    data_directory = store_run(
        tmp_path, [make_page(ORIGIN + "/", "first"), make_page(ORIGIN + "/", "second")]
    )
    assert compact_clusters(data_directory)[0].reclaimed == 0
    store_run(tmp_path, [make_outcome(ORIGIN + "/", Outcome.UNCHANGED, status=304)])
    assert compact_clusters(data_directory)[0].reclaimed == 1


def test_no_body_is_removed_during_a_crawl(tmp_path):
    store_run(tmp_path, [make_page(ORIGIN + "/", make_article("old"))])
    data_directory = store_run(tmp_path, [make_page(ORIGIN + "/", make_article("new"))])
    writer = SegmentWriter(data_directory, "edu", "edu")
    writer.append(make_outcome(ORIGIN + "/x", Outcome.ROBOTS))
    writer.write(writer.drain_buffer())
    (report,) = compact_clusters(data_directory, quota=10)
    assert (report.crawling, report.reclaimed, report.evicted) == (True, 0, [])
    revisit = make_page(ORIGIN + "/", make_article("old"), run=2**60)
    revisit.body = None
    writer.append(revisit)
    writer.write(writer.drain_buffer())
    writer.close()
    assert read_bodies(data_directory) == {ORIGIN + "/": make_article("old").encode()}


@pytest.mark.slow
def test_catalogue_iteration_continues_across_compaction(tmp_path):
    urls = [f"http://h{n % 3}.edu/{n}" for n in range(1100)]
    store_run(tmp_path, [make_page(url, url) for url in urls[:1050]])
    data_directory = store_run(tmp_path, [make_page(url, url) for url in urls[1050:]])
    bodies = []
    with Catalogue(data_directory) as catalogue:
        for entry in catalogue.iter_entries():
            if not bodies:
                compact_clusters(data_directory)
            bodies.append(catalogue.read_body(entry.visit).decode())
    assert bodies == sorted(urls)


@pytest.mark.slow
def test_restored_old_segments_are_merged_again(tmp_path):
    rng = random.Random(1)
    data_directory = [store_random_run(tmp_path / "data", rng) for _ in range(2)][-1]
    shutil.copytree(data_directory.path, tmp_path / "copy")
    before = snapshot_store(data_directory)
    compact_clusters(data_directory)
    compacted_size = measure_clusters(data_directory)
    shutil.copytree(tmp_path / "copy", data_directory.path, dirs_exist_ok=True)
    assert snapshot_store(data_directory) == before
    compact_clusters(data_directory)
    assert snapshot_store(data_directory) == before
    assert measure_clusters(data_directory) < 1.05 * compacted_size


# Runs `compact`, and blocks before its n-th file system write until it is killed.
BLOCKING_SCRIPT = """
import os, sys, time
from webatlas.app.cli.main import main
remaining_calls = int(sys.argv[1])
def wrap_call(function):
    def call_or_block(*args, **options):
        global remaining_calls
        remaining_calls -= 1
        if remaining_calls == 0:
            print("stopped", flush=True)
            time.sleep(600)
        return function(*args, **options)
    return call_or_block
for name in ("write", "fsync", "rename", "replace", "unlink"):
    setattr(os, name, wrap_call(getattr(os, name)))
main(["compact", "--data", sys.argv[2]])
"""


@pytest.mark.slow
def test_killed_compaction_loses_no_data(tmp_path):
    rng = random.Random(2)
    for _ in range(3):
        original = store_random_run(tmp_path / "original", rng, pages=14)
    expected = snapshot_store(original)
    for number, step in enumerate(rng.sample(range(1, 37), 10)):
        data_directory = DataDirectory(shutil.copytree(original.path, tmp_path / str(number)))
        command = [sys.executable, "-c", BLOCKING_SCRIPT, str(step), data_directory.path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert b"stopped\n" in process.stdout
            process.kill()
        assert snapshot_store(data_directory) == expected
        assert verify_store(data_directory).ok
        compact_clusters(data_directory)
        assert read_bodies(data_directory) == expected[-1]
        stored_digests = list_warc_digests(data_directory, WarcRecordType.response)
        assert len(stored_digests) == len(set(stored_digests))
        assert not list(data_directory.path.rglob("*.draft"))


@pytest.mark.slow
def test_concurrent_compactions_succeed_while_pages_are_read(tmp_path):
    rng = random.Random(3)
    data_directory = [store_random_run(tmp_path, rng) for _ in range(2)][-1]
    expected = snapshot_store(data_directory)
    command = [sys.executable, "-m", "webatlas", "compact", "--data", tmp_path]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    while any(process.poll() is None for process in processes):
        assert read_bodies(data_directory) == expected[-1]
        time.sleep(0.01)
    assert [process.returncode for process in processes] == [0, 0]
    assert snapshot_store(data_directory) == expected


def test_compaction_fails_without_leaving_drafts_when_disk_is_full(tmp_path):
    rng = random.Random(4)
    data_directory = store_run(
        tmp_path, [make_page(f"{ORIGIN}/{n}", rng.randbytes(200_000)) for n in range(5)]
    )
    expected, segments = snapshot_store(data_directory), data_directory.list_segments("edu")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))"
    command = [sys.executable, "-c", f"{limit}; import webatlas.app.cli.main as c; exit(c.main())"]
    result = subprocess.run(
        [*command, "compact", "--data", tmp_path], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.startswith("webatlas: cannot compact edu")
    assert list((data_directory.clusters / "edu").iterdir()) == segments
    assert snapshot_store(data_directory) == expected


def test_quota_evicts_deepest_pages_without_ranks(tmp_path, capsys):
    records = [
        make_page(f"{ORIGIN}/{n}", make_article(n, word_count=1500), depth=n) for n in range(30)
    ]
    data_directory = store_run(
        tmp_path, [*records, make_page("http://b.org/", make_article("other"))]
    )
    before = read_change_feed(data_directory)
    quota = compact_clusters(data_directory)[0].after // 2
    assert main(["compact", "--data", str(tmp_path), "--quota", f"edu={quota}", "--json"]) == 0
    edu, org = map(json.loads, capsys.readouterr().out.splitlines())
    assert 0.7 * quota < edu["after"] <= quota
    assert edu["evicted"] == [f"{ORIGIN}/{n}" for n in range(29, 29 - len(edu["evicted"]), -1)]
    assert org["evicted"] == []
    assert len(read_bodies(data_directory)) == 31 - len(edu["evicted"])
    assert read_change_feed(data_directory) == before
    assert verify_store(data_directory).ok
    assert (
        read_change_feed(
            store_run(tmp_path, [make_page(ORIGIN + "/29", make_article(29, "later", 1500))])
        )
        == {}
    )


def test_quota_retains_highest_ranked_page(tmp_path):
    links = "".join(f"<a href=/{n}>x</a>" for n in range(12))
    records = [
        make_page(
            f"{ORIGIN}/{n}", f"<a href=/star>x</a>{make_article(n, word_count=3000)}", depth=1
        )
        for n in range(12)
    ]
    popular_page = make_page(ORIGIN + "/star", make_article("star", word_count=3000), depth=9)
    data_directory = store_run(
        tmp_path, [make_page(ORIGIN + "/", links), *records, popular_page], seeds=[ORIGIN + "/"]
    )
    run_build(data_directory, workers=1)
    (report,) = compact_clusters(data_directory, quota=measure_clusters(data_directory) // 3)
    assert report.evicted
    assert ORIGIN + "/star" in read_bodies(data_directory)
    with Results(data_directory) as results:
        assert not results.stale()
        assert results.node(ORIGIN + "/star") and not any(map(results.node, report.evicted))


def test_compaction_rebuilds_only_if_build_was_current(tmp_path):
    def compact_and_get_build_state():
        compact_clusters(data_directory)
        with Results(data_directory) as results:
            return results.is_built and ("stale" if results.stale() else "current")

    data_directory = store_run(tmp_path, [make_page(ORIGIN + "/", make_article(1))])
    assert not compact_and_get_build_state()
    run_build(store_run(tmp_path, [make_page(ORIGIN + "/", make_article(2))]), workers=1)
    assert compact_and_get_build_state() == "current"
    store_run(tmp_path, [make_page(ORIGIN + "/", make_article(3))])
    assert compact_and_get_build_state() == "stale"


def test_unreachable_quota_evicts_nothing(tmp_path, capsys):
    data_directory = store_run(
        tmp_path, [make_page(f"{ORIGIN}/{n}", make_article(n)) for n in range(5)]
    )
    assert main(["compact", "--data", str(tmp_path), "--quota", "20"]) == 1
    assert "over its quota" in capsys.readouterr().err
    assert len(read_bodies(data_directory)) == 5
    for quota in ("com=1GB", "0", "lots"):
        assert main(["compact", "--data", str(tmp_path), "--quota", quota]) == 2


def test_parse_size_accepts_units_and_rejects_negative_values():
    assert [parse_size(text) for text in ("12", "1.5 GB", "2m", "1KiB")] == [12, 15e8, 2e6, 1024]
    with pytest.raises(UsageError):
        parse_size("-1")


def test_compaction_is_suggested_only_above_size_threshold(tmp_path):
    data_directory = store_run(tmp_path, [make_page(ORIGIN + "/", "small")])
    assert suggest_compaction(data_directory) is None
    store_run(tmp_path, [make_page(ORIGIN + "/big", random.Random(1).randbytes(6_000_000))])
    assert "webatlas compact" in suggest_compaction(data_directory)
    compact_clusters(data_directory)
    assert suggest_compaction(data_directory) is None
