"""Tests incremental updates and recovery of the embedded index."""

import random
import shutil
import signal
import subprocess
import sys

import pytest

import webatlas
from tests.support.campus import UNI_URL, make_html, store_and_build
from tests.support.stored import make_outcome, make_page
from webatlas.core.errors import WebatlasError
from webatlas.extraction.content.reader import Content
from webatlas.search import IndexUpdater, SearchDocument, prepare_fields
from webatlas.search.schema import get_index_path
from webatlas.storage.repository.data_directory import DataDirectory

WORDS = [f"{a}{b}" for a in ("sun", "moon", "star", "rain", "wind") for b in ("", "y", "fall", "s")]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_updated_index_returns_same_results_as_fresh_index(tmp_path, seed):
    rng = random.Random(seed)
    home_urls = ["http://a.edu/", "http://b.org/", "http://c.de/"]
    urls = [home_url + (str(n) if n else "") for home_url in home_urls for n in range(25)]

    def generate_text(max_words):
        return " ".join(rng.choices(WORDS, range(20, 0, -1), k=rng.randint(1, max_words)))

    def make_random_page(url):
        links = [(target, generate_text(2)) for target in rng.sample(urls, 4)]
        return make_page(
            url,
            make_html(generate_text(3), generate_text(80), links, rng.choice(["en", "en", "de"])),
        )

    updated = store_and_build(
        tmp_path / "updated", map(make_random_page, urls[::2] + urls[1:50:2]), home_urls
    )
    for _ in range(3):
        changed = rng.sample(urls, 10)
        not_found_records = [make_outcome(url, "error", status=404) for url in changed[:3]]
        store_and_build(
            updated, [*not_found_records, *map(make_random_page, changed[3:])], home_urls, "all"
        )
    fresh = shutil.copytree(updated, tmp_path / "fresh", ignore=shutil.ignore_patterns("derived"))
    queries = [
        *WORDS,
        *(generate_text(3) for _ in range(30)),
        *(f'"{generate_text(2)}"' for _ in range(10)),
    ]
    queries += ["sunn", "-sun", "rain OR winds", *(f"under:{url}" for url in urls[::3])]
    with webatlas.open(updated) as updated_atlas, webatlas.open(fresh) as fresh_atlas:
        fresh_atlas.build(workers=1)
        assert updated_atlas.search("sun").total > 40
        for query in queries:
            assert updated_atlas.search(query) == fresh_atlas.search(query), query
        assert updated_atlas.keyword("moon") == fresh_atlas.keyword("moon")


def test_only_changed_pages_are_indexed(tmp_path):
    data_directory = DataDirectory.create(tmp_path)

    def make_document(name, content_hash="1", **metadata):
        return SearchDocument(UNI_URL + name, "text/html", content_hash, **metadata)

    with IndexUpdater(data_directory) as index:
        for new in index.replace_group("uni", "first", map(make_document, "abcde")):
            index.add_document(prepare_fields(new, Content()))
    unchanged = [make_document("a"), make_document("b", page_rank=1.1)]
    changed = [
        make_document("c", "2"),
        make_document("d", anchors=["new"]),
        make_document("e", ancestors=[UNI_URL]),
    ]
    with IndexUpdater(data_directory) as index:
        assert index.is_group_current("uni", "first") and not index.is_group_current(
            "uni", "second"
        )
        assert list(index.replace_group("uni", "second", unchanged + changed)) == changed


def test_killed_update_preserves_old_index(tmp_path):
    store_and_build(tmp_path, [make_page(UNI_URL, make_html("Uni", "otter"))])
    script = f"""
import os
from webatlas.extraction.content.reader import Content
from webatlas.search import IndexUpdater, SearchDocument, prepare_fields
from webatlas.storage.repository.data_directory import DataDirectory
with IndexUpdater(DataDirectory({str(tmp_path)!r})) as index:
    index.retain_groups([])
    for page in index.replace_group("new", "", [SearchDocument("http://a.org/", "", "")]):
        index.add_document(prepare_fields(page, Content(text="otter")))
    os.kill(os.getpid(), {signal.SIGKILL:d})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    with webatlas.open(tmp_path) as atlas:
        assert [hit.url for hit in atlas.search("otter").hits] == [UNI_URL]
    with webatlas.open(
        store_and_build(tmp_path, [make_page(UNI_URL + "b", make_html("B", "otter pup"))])
    ) as atlas:
        assert atlas.search("otter").total == 2


@pytest.mark.parametrize("pattern", ["meta.json", "*.term", "*.store"])
def test_damaged_index_is_reported_and_rebuilt(tmp_path, pattern):
    store_and_build(tmp_path, [make_page(UNI_URL, make_html("Uni", "otter"))])
    for path in get_index_path(DataDirectory(tmp_path)).glob(pattern):
        path.write_bytes(path.read_bytes()[:20])
    with webatlas.open(tmp_path) as atlas:
        with pytest.raises(WebatlasError, match="webatlas build"):
            atlas.search("otter")
        atlas.build(workers=1)
        assert atlas.search("otter").total == 1


def test_read_only_index_is_searchable(tmp_path, monkeypatch):
    index = get_index_path(
        DataDirectory(store_and_build(tmp_path, [make_page(UNI_URL, make_html("Uni", "otter"))]))
    )
    for lock in index.glob(".*.lock"):
        lock.unlink()
    monkeypatch.setattr("os.access", lambda path, _: path != index)  # chmod has no effect on root.
    with webatlas.open(tmp_path) as atlas:
        assert atlas.search("otter").hits[0].snippet == "otter"
    assert not list(index.glob(".*.lock"))
