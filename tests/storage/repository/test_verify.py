"""Detection of and recovery from damaged records."""

import random
import shutil
from pathlib import Path

import pytest

from tests.support.corpus import ORIGIN, make_article, read_bodies, read_change_feed
from tests.support.stored import make_page, store_run
from webatlas.app.cli.main import main
from webatlas.app.operations.compact.compaction import compact_clusters
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.segments import SegmentReader
from webatlas.storage.repository.verify import verify_store


@pytest.fixture
def data_directory(tmp_path):
    data_directory = store_run(
        tmp_path / "data", [make_page(f"{ORIGIN}/{n}", make_article(n)) for n in range(20)]
    )
    assert len(read_bodies(data_directory)) == 20
    return data_directory


def flip_bit(data_directory, position, bit=0):
    (segment,) = data_directory.list_segments("edu")
    data = bytearray(segment.read_bytes())
    data[position] ^= 1 << bit
    segment.write_bytes(data)


def flip_bit_in_page(data_directory, page_index):
    """Flip a bit in the record of page `page_index`, and return the damaged record."""
    (segment,) = data_directory.list_segments("edu")
    with SegmentReader(segment) as reader:
        offset, length, _ = list(reader.scan_records())[page_index + 1]
    flip_bit(data_directory, offset + length // 2)
    return segment.read_bytes()[offset : offset + length]


def get_outcome(data_directory, url):
    with Catalogue(data_directory) as catalogue:
        return catalogue.get_entry(url).outcome


def test_damage_is_reported_saved_and_repaired_by_refresh(data_directory, capsys):
    assert main(["verify", "--data", str(data_directory.path)]) == 0
    damaged_record = flip_bit_in_page(data_directory, 7)
    assert main(["verify", "--data", str(data_directory.path)]) == 1
    assert f"  {ORIGIN}/7\n" in capsys.readouterr().out
    assert get_outcome(data_directory, ORIGIN + "/7") == "missing"
    assert len(read_bodies(data_directory)) == 19

    (problem,) = compact_clusters(data_directory)[0].set_aside
    assert problem.urls == [ORIGIN + "/7"]
    assert damaged_record in Path(problem.segment).read_bytes()
    shutil.rmtree(data_directory.derived)
    assert [(p.kind, p.urls) for p in verify_store(data_directory).problems] == [
        ("missing", [ORIGIN + "/7"])
    ]

    store_run(data_directory.path, [make_page(ORIGIN + "/7", make_article(7))])
    assert verify_store(data_directory).ok
    assert read_change_feed(data_directory) == {}


def test_segment_restored_from_backup_is_reindexed(data_directory):
    (segment,) = data_directory.list_segments("edu")
    backup = segment.read_bytes()
    flip_bit_in_page(data_directory, 3)
    assert not verify_store(data_directory).ok
    segment.write_bytes(backup)
    assert verify_store(data_directory).ok
    assert len(read_bodies(data_directory)) == 20


@pytest.mark.slow
def test_flipped_bit_loses_at_most_one_record_after_compaction(data_directory, tmp_path):
    compact_clusters(data_directory)
    rng = random.Random(1)
    with SegmentReader(data_directory.list_segments("edu")[0]) as reader:
        assert reader.dictionary
        dictionary_offsets = [*range(8), *rng.sample(range(reader.first_frame), 4)]
        random_offsets = rng.sample(range(reader.path.stat().st_size), 15)
    for number, position in enumerate(dictionary_offsets + random_offsets):
        copy = DataDirectory(shutil.copytree(data_directory.path, tmp_path / str(number)))
        flip_bit(copy, position, rng.randrange(8))
        reported_urls = {url for problem in verify_store(copy).problems for url in problem.urls}
        assert len(reported_urls) <= (position not in dictionary_offsets)
        compact_clusters(copy)
        assert read_bodies(copy) == {
            u: b for u, b in read_bodies(data_directory).items() if u not in reported_urls
        }


def test_unfinished_record_is_not_damage_but_truncation_is(data_directory):
    (segment,) = data_directory.list_segments("edu")
    original_data = segment.read_bytes()
    segment.write_bytes(original_data + original_data[:40])
    result = verify_store(data_directory)
    assert result.ok
    assert [problem.kind for problem in result.problems] == ["unfinished"]
    segment.write_bytes(original_data[:-3000])
    reported_urls = {
        url for problem in verify_store(data_directory).problems for url in problem.urls
    }
    assert reported_urls == {ORIGIN + "/18", ORIGIN + "/19"}
    assert get_outcome(data_directory, ORIGIN + "/19") == "missing"


def test_digest_mismatch_and_missing_body_are_reported(tmp_path):
    wrong, orphan = make_page(ORIGIN + "/wrong", "one"), make_page(ORIGIN + "/orphan", "two")
    wrong.body, orphan.body = b"eno", None
    problems = verify_store(store_run(tmp_path, [wrong, orphan])).problems
    assert [(problem.kind, problem.urls) for problem in problems] == [
        ("damaged", [ORIGIN + "/wrong"]),
        ("missing", [ORIGIN + "/orphan"]),
    ]
