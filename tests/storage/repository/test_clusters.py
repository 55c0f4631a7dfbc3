"""Pages that a pipeline assigned to a cluster other than their top-level domain's."""

import asyncio
import os
import random
import shutil

import pytest

import webatlas
from tests.support.corpus import ORIGIN, make_article, read_bodies, snapshot_store
from tests.support.stored import make_outcome, make_page, store_run
from webatlas.app.operations.compact.compaction import compact_clusters
from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.visit import Run
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.records import Record
from webatlas.storage.repository.segments import SegmentReader, SegmentWriter
from webatlas.storage.repository.verify import verify_store
from webatlas.storage.repository.writer import StoreWriter


def get_visit_clusters(data_directory):
    """Return the cluster that contains each visit, by URL and time."""
    clusters = {}
    for path in data_directory.get_segment_sizes():
        with SegmentReader(path) as reader:
            for *_, record in reader.scan_records():
                if isinstance(record, Record):
                    clusters[record.visit.url, record.visit.time] = path.parent.name
    return clusters


def write_records(path, records):
    writer = StoreWriter(path)
    writer.write_run(Run(1, "web", seeds=[ORIGIN + "/"]))
    for record in records:
        writer.append(record.visit, record.head, record.body)
    asyncio.run(writer.flush())
    writer.close()
    return DataDirectory.open(path)


def test_assigned_cluster_is_used_by_writer_and_tables(tmp_path):
    records = [
        make_page(ORIGIN + "/", "<a href=/story>home</a>"),
        make_page(ORIGIN + "/story", make_article(1), cluster="news"),
        make_page("http://b.org/", make_article(2), cluster="news"),
        make_page("http://c.org/", make_article(3), cluster="edu"),
    ]
    data_directory = write_records(tmp_path, records)
    expected = {r.visit.url: r.visit.cluster or "edu" for r in records}
    assert {
        url: cluster for (url, _), cluster in get_visit_clusters(data_directory).items()
    } == expected
    with webatlas.open(tmp_path) as atlas:
        assert atlas.build(workers=1).pages == 4
        assert atlas.get("b.org").body == records[2].body
        assert {row.url: row.cluster for row in atlas.tables().pages()} == expected
        assert {row.url: row.cluster for row in atlas.tables().documents()} == expected
        assert {p.url for p in atlas.pages(cluster="edu")} == {ORIGIN + "/", "http://c.org/"}
        assert [p.url for p in atlas.pages(ORIGIN, "news")] == [ORIGIN + "/story"]
        assert {source.source for source in atlas.sources("org")} == {"b.org", "c.org"}


def test_body_is_written_before_revisit_in_other_cluster(tmp_path, monkeypatch):
    written, real_write = [], SegmentWriter.write

    def record_write(writer, data):
        written.append(writer.path.parent.name)
        real_write(writer, data)

    monkeypatch.setattr(SegmentWriter, "write", record_write)
    copy = make_page(ORIGIN + "/copy", "same", cluster="copies")
    copy.body = None
    write_records(tmp_path, [copy, make_page(ORIGIN + "/", "same", cluster="news")])
    assert written == ["news", "edu", "copies"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_visits_stay_in_their_cluster_after_compaction_and_merge(tmp_path, seed):
    rng = random.Random(seed)

    def make_random_record(url):
        cluster = rng.choice(["", "news", "com"])
        page_record = make_page(url, make_article(rng.randrange(6), word_count=20), cluster=cluster)
        not_found_record = make_outcome(url, Outcome.ERROR, status=404)
        return rng.choice(
            [
                page_record,
                page_record,
                not_found_record,
                make_outcome(url, Outcome.UNCHANGED, status=304),
            ]
        )

    urls = [f"{host}/{n}" for host in (ORIGIN, "http://b.org") for n in range(8)]
    for _ in range(3):
        data_directory = store_run(tmp_path / "data", map(make_random_record, urls))
        before = snapshot_store(data_directory), get_visit_clusters(data_directory)
        shutil.copytree(data_directory.clusters, tmp_path / "copy", dirs_exist_ok=True)
        for _ in range(2):
            compact_clusters(data_directory)
            assert (snapshot_store(data_directory), get_visit_clusters(data_directory)) == before
            assert verify_store(data_directory).problems == []
            version = data_directory.compute_version()
            compact_clusters(data_directory)
            assert data_directory.compute_version() == version
            shutil.copytree(tmp_path / "copy", data_directory.clusters, dirs_exist_ok=True)
            shutil.rmtree(data_directory.derived)


def test_cluster_is_retained_after_304_and_deletion(tmp_path):
    store_run(tmp_path, [make_page(f"{ORIGIN}/{name}", name, cluster="news") for name in "ab"])
    unchanged_record = make_outcome(ORIGIN + "/a", Outcome.UNCHANGED, status=304)
    store_run(tmp_path, [unchanged_record, make_outcome(ORIGIN + "/b", Outcome.ERROR, status=404)])
    with webatlas.open(tmp_path) as atlas:
        news = atlas.tables(cluster="news")
        assert [row.url for row in news.pages()] == [ORIGIN + "/a"]
        assert [(row.url, row.change) for row in news.changes()] == [(ORIGIN + "/b", "deleted")]
        assert list(atlas.tables(cluster="edu").changes()) == []


def test_quota_applies_only_to_its_cluster(tmp_path):
    records = [
        make_page(
            f"{ORIGIN}/{n}", make_article(n, word_count=1500), cluster="news" if n % 2 else ""
        )
        for n in range(20)
    ]
    data_directory = store_run(tmp_path, records)
    _, news = compact_clusters(
        data_directory, {"news": compact_clusters(data_directory)[1].after // 2}
    )
    assert news.evicted and not news.is_over_quota
    assert {int(url.rpartition("/")[2]) % 2 for url in news.evicted} == {1}
    assert len(read_bodies(data_directory)) == 20 - len(news.evicted)


def test_catalogue_update_finds_new_cluster(tmp_path):
    data_directory = store_run(tmp_path, [make_page(ORIGIN + "/", "home")])
    with Catalogue(data_directory) as catalogue:
        assert catalogue.get_entry(ORIGIN + "/new") is None
        store_run(tmp_path, [make_page(ORIGIN + "/new", "new", cluster="news")])
        assert catalogue.update()
        assert catalogue.get_entry(ORIGIN + "/new").cluster == "news"


def test_reading_every_partition_lists_each_cluster_only_a_few_times(tmp_path, monkeypatch):
    data_directory = store_run(
        tmp_path, [make_page(f"http://a.t{n}/", "x", cluster=f"c{n}") for n in range(20)]
    )
    listed, real_listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or real_listdir(path))
    assert len(read_bodies(data_directory)) == 20
    assert 20 <= len(listed) <= 5 * 20
