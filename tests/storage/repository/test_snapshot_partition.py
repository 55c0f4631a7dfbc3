"""An open `Atlas` does not see later records, whichever process indexes them."""

import pytest

from tests.support.stored import make_outcome, make_page, store_run
from webatlas import Atlas
from webatlas.app.operations.compact.compaction import compact_clusters
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.segments import SegmentWriter

SITE = "http://town.test"


def read_bodies(atlas):
    return {page.url: page.body for page in atlas.pages()}


@pytest.mark.parametrize("is_read_first", [True, False])
@pytest.mark.parametrize("is_indexed_by_other", [True, False])
def test_atlas_ignores_later_records_until_refresh(tmp_path, is_read_first, is_indexed_by_other):
    data_directory = store_run(tmp_path, [make_page(SITE + "/a", "a"), make_page(SITE + "/b", "b")])
    writer = SegmentWriter(data_directory, "test", "test")
    writer.append(make_page(SITE + "/c", "c"))
    writer.write(writer.drain_buffer())
    old_bodies = {f"{SITE}/{name}": name.encode() for name in "abc"}
    new_bodies = {SITE + "/a": b"new", SITE + "/c": b"c", SITE + "/d": b"d", "http://x.org/": b"x"}
    with Atlas(tmp_path) as atlas:
        if is_read_first:
            assert read_bodies(atlas) == old_bodies
        writer.append(make_page(SITE + "/d", "d"))
        writer.write(writer.drain_buffer())
        writer.close()
        deletion = make_outcome(SITE + "/b", "error", status=404)
        store_run(
            tmp_path, [make_page(SITE + "/a", "new"), deletion, make_page("http://x.org/", "x")]
        )
        with Catalogue(data_directory) as other:
            if is_indexed_by_other:
                assert other.get_entry(SITE + "/d") and other.get_entry("http://x.org/")
            assert read_bodies(atlas) == old_bodies
            assert atlas.get("http://x.org/") is None
            assert other.get_entry(SITE + "/d")
        assert atlas.refresh() and read_bodies(atlas) == new_bodies
        assert not atlas.refresh()


def test_atlas_reads_current_pages_after_compact_dropped_its_bodies(tmp_path):
    store_run(tmp_path, [make_page(SITE + "/a", "old")], finished=True)
    with Atlas(tmp_path) as atlas:
        assert read_bodies(atlas) == {SITE + "/a": b"old"}
        compact_clusters(store_run(tmp_path, [make_page(SITE + "/a", "new")], finished=True))
        assert read_bodies(atlas) == {SITE + "/a": b"new"}
