"""URL states in the catalogue, and indexing of truncated or damaged segments."""

import random
import shutil

import psutil
import pytest
from fastwarc.warc import ArchiveIterator, WarcRecordType

from tests.support.stored import make_outcome, make_page, store_run
from webatlas.core.models.outcomes import Outcome
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.segments import DamagedRange, SegmentReader, SegmentWriter

SITE = "http://www.example.edu"


def get_outcomes(data_directory):
    with Catalogue(data_directory) as catalogue:
        return {entry.url.removeprefix(SITE): entry.outcome for entry in catalogue.iter_entries()}


def test_duplicate_with_shortest_url_is_original(tmp_path):
    pages = [make_page(SITE + path, "same") for path in ("/longer", "/a", "/bb")]
    data_directory = store_run(
        tmp_path, [*pages, make_page(SITE + "/", "same", outcome=Outcome.NOINDEX)]
    )
    expected = {"/": "noindex", "/a": "stored", "/bb": "duplicate", "/longer": "duplicate"}
    assert get_outcomes(data_directory) == expected
    with Catalogue(data_directory) as catalogue:
        assert {catalogue.read_body(entry.visit) for entry in catalogue.iter_entries()} == {b"same"}


def test_only_decisive_visit_replaces_page(tmp_path):
    store_run(tmp_path, [make_page(f"{SITE}/{name}", name) for name in "abcde"])
    later_records = [
        make_outcome(SITE + "/a", Outcome.DEFERRED, status=503),
        make_outcome(SITE + "/b", Outcome.ERROR, status=410),
        make_outcome(SITE + "/c", Outcome.UNCHANGED, status=304),
        make_outcome(SITE + "/d", Outcome.REDIRECT, status=301, location=SITE + "/a"),
        make_outcome(SITE + "/e", Outcome.ERROR, status=403),
    ]
    assert get_outcomes(store_run(tmp_path, later_records)) == {
        "/a": "stored", "/b": "error", "/c": "stored", "/d": "redirect", "/e": "stored",
    }  # fmt: skip


def test_complete_records_are_indexed_as_truncated_segment_grows(tmp_path):
    data_directory = store_run(tmp_path, [make_page(f"{SITE}/{n}", f"body {n}") for n in range(5)])
    (segment,) = data_directory.list_segments("edu")
    original_data = segment.read_bytes()
    with SegmentReader(segment) as reader:
        ends = [offset + length for offset, length, _ in reader.scan_records()][1:]
    for size in [*range(0, len(original_data), 37), len(original_data)]:
        segment.write_bytes(original_data[:size])
        assert len(get_outcomes(data_directory)) == sum(end <= size for end in ends)
        with SegmentReader(segment) as reader:
            assert all(
                record.is_truncated
                for *_, record in reader.scan_records()
                if isinstance(record, DamagedRange)
            )


def test_flipped_bit_loses_at_most_one_record(tmp_path):
    rng = random.Random(1)
    data_directory = store_run(
        tmp_path, [make_page(f"{SITE}/{n}", rng.randbytes(300)) for n in range(6)]
    )
    (segment,) = data_directory.list_segments("edu")
    original_data = segment.read_bytes()
    for _ in range(60):
        damaged_data = bytearray(original_data)
        damaged_data[rng.randrange(len(original_data))] ^= 1 << rng.randrange(8)
        segment.write_bytes(damaged_data)
        shutil.rmtree(data_directory.derived, ignore_errors=True)
        assert len(get_outcomes(data_directory)) >= 5


def test_segment_embedded_in_truncated_record_is_not_indexed(tmp_path):
    (inner,) = store_run(tmp_path / "inner", [make_page(SITE + "/forged", "x")]).list_segments(
        "edu"
    )
    generate_bytes = random.Random(1).randbytes
    body = generate_bytes(300_000) + inner.read_bytes() + generate_bytes(5000)
    data_directory = store_run(tmp_path / "outer", [make_page(SITE + "/file", body)])
    (segment,) = data_directory.list_segments("edu")
    assert inner.read_bytes() in segment.read_bytes()
    segment.write_bytes(segment.read_bytes()[:-100])
    assert get_outcomes(data_directory) == {}


def test_fastwarc_reads_segments(tmp_path):
    body = random.Random(2).randbytes(200_000) + b"\r\n\r\n"
    data_directory = store_run(
        tmp_path, [make_page(SITE + "/", body), make_outcome(SITE + "/x", Outcome.ROBOTS)]
    )
    with data_directory.list_segments("edu")[0].open("rb") as file:
        responses = ArchiveIterator(file, record_types=WarcRecordType.response)
        assert [record.reader.read() for record in responses] == [body]


def test_deferred_visit_does_not_replace_404(tmp_path):
    store_run(tmp_path, [make_outcome(SITE + "/a", Outcome.ERROR, status=404)])
    assert get_outcomes(store_run(tmp_path, [make_outcome(SITE + "/a", Outcome.DEFERRED)])) == {
        "/a": "error"
    }


@pytest.mark.slow
def test_open_files_are_bounded_with_many_top_level_domains(tmp_path):
    urls = [f"http://site.t{n}x/" for n in range(200)]
    data_directory = store_run(tmp_path, [make_page(url, url) for url in urls])
    initial_fd_count = psutil.Process().num_fds()
    with Catalogue(data_directory) as catalogue:
        for url in [*urls, *urls[:3]]:
            assert catalogue.read_body(catalogue.get_entry(url).visit) == url.encode()
        assert psutil.Process().num_fds() - initial_fd_count < 450


def test_segment_is_readable_with_damaged_dictionary(tmp_path):
    data_directory = DataDirectory.create(tmp_path)
    writer = SegmentWriter(
        data_directory, "test", "test", dictionary=b"<p>A shared template</p>" * 50
    )
    writer.append(make_page("http://a.test/", body := "<p>A shared template</p>" * 9))
    writer.write(writer.drain_buffer())
    writer.close()
    with writer.path.open("r+b") as file:
        file.seek(20)
        file.write(b"damage")
    with Catalogue(data_directory) as catalogue:
        assert catalogue.read_body(catalogue.get_entry("http://a.test/").visit) == body.encode()
