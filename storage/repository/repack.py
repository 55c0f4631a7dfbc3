"""Rewrites segments that share a cluster and a top-level domain.

Every new segment is durable and renamed before the first old one is deleted. A crash therefore
leaves either temporary files, which readers ignore, or duplicate records, which they count once.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec

from webatlas.core.models.outcomes import PAGE_OUTCOMES
from webatlas.core.models.visit import Run, Visit
from webatlas.core.parsing.urls import get_host
from webatlas.storage.repository.catalogue_indexer import decode_blob, encode_blob, get_segment_name
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.dictionaries import get_dictionary_path, save_dictionary
from webatlas.storage.repository.inventory import BodyKey
from webatlas.storage.repository.partition import Partition
from webatlas.storage.repository.records import Record
from webatlas.storage.repository.segment_transaction import SegmentTransaction
from webatlas.storage.repository.segments import (
    SegmentReader,
    iter_segment_readers,
    remove_segments,
    save_damaged_ranges,
)
from webatlas.storage.repository.training import is_dictionary_beneficial, train_dictionary
from webatlas.storage.repository.verify import IntegrityProblem, check_segment

_LARGE_HOST_BYTES = 1_000_000  # total body size at which a host gets its own segment and dictionary
_MIN_BODY_COUNT = 20
_GENERAL_DICTIONARY_BYTES = 110_000
_TRIAL_RECORD_COUNT = 12
_SHARED_GROUP = ""

# A temporary database. Of a visit's copies, the most complete (highest `detail`) is retained.
# `lost` is the catalogue's copy of a visit whose record is damaged.
_SCHEMA = """
CREATE TABLE places (host, run, time, url, detail, size, segment, offset, length, lost);
CREATE TABLE groups (host PRIMARY KEY, name);
"""

type TombstoneBuilder = Callable[[Partition, Visit], str]
"""Returns the fingerprint that a visit stores instead of its dropped body."""


@dataclass(slots=True)
class RepackResult:
    """The number of dropped bodies, and the damage that was found."""

    reclaimed_count: int = 0  # bodies
    problems: list[IntegrityProblem] = field(default_factory=list)


def repack_segments(
    data_directory: DataDirectory,
    partition: Partition,
    inputs: list[Path],
    find_unused: Callable[[], set[BodyKey]],
    build_tombstone: TombstoneBuilder,
) -> RepackResult:
    """Replace `inputs` with segments that contain each visit once, without the unused bodies."""
    with closing(sqlite3.connect("")) as db:  # on disk, so memory does not grow with the cluster
        db.executescript(_SCHEMA)
        job = _RepackJob(data_directory, partition, db, build_tombstone)
        for reader in iter_segment_readers(data_directory, inputs):
            job.scan_segment(reader)
        # `find_unused` is called after the scan, because the scan corrects the catalogue.
        job.write_segments(inputs[0].parent.name, find_unused())
    remove_segments(data_directory, inputs)
    partition.update()
    return job.result


class _RepackJob:
    def __init__(
        self,
        data_directory: DataDirectory,
        partition: Partition,
        db: sqlite3.Connection,
        build_tombstone: TombstoneBuilder,
    ) -> None:
        self.result = RepackResult()
        self._build_tombstone = build_tombstone
        self._data_directory = data_directory
        self._partition = partition
        self._db = db
        self._has_trained = False
        self._runs: dict[bytes, Run] = {}
        self._removed_urls = {visit.url for visit in partition.list_removed_visits()}

    def scan_segment(self, reader: SegmentReader) -> None:
        path = reader.path
        name = get_segment_name(self._partition.tld, path)
        check = check_segment(
            self._data_directory, self._partition, reader, partial(self._add_location, name)
        )
        for visit in check.lost_visits:
            row = (get_host(visit.url), visit.run, visit.time, visit.url, encode_blob(visit))
            self._db.execute("INSERT INTO places VALUES (?, ?, ?, ?, -1, 0, '', 0, 0, ?)", row)
        if check.problems:
            ranges = [(problem.offset, problem.length) for problem in check.problems]
            target = save_damaged_ranges(self._data_directory, path, ranges)
            for problem in check.problems:
                problem.segment = str(target)
            self.result.problems += check.problems

    def write_segments(self, cluster: str, unused: set[BodyKey]) -> None:
        db = self._db
        db.executescript(f"""
            CREATE INDEX in_order ON places (host, run, time, url, detail DESC);
            INSERT INTO groups SELECT host,
                iif(sum(size) >= {_LARGE_HOST_BYTES} AND sum(size > 0) >= {_MIN_BODY_COUNT},
                    host, '')
                FROM places GROUP BY host;
            CREATE INDEX by_name ON groups (name, host);
        """)
        names = [name for (name,) in db.execute("SELECT DISTINCT name FROM groups ORDER BY 1")]
        with SegmentTransaction(self._data_directory, cluster, self._partition.tld) as transaction:
            for name in names or [_SHARED_GROUP]:
                transaction.set_dictionary(self._train_dictionary(name))
                while self._runs:
                    transaction.append(self._runs.pop(next(iter(self._runs))))
                hosts = db.execute("SELECT host FROM groups WHERE name = ? ORDER BY 1", (name,))
                for (host,) in hosts:
                    for record in self._iter_retained_records(host, unused):
                        transaction.append(record)
        # For the hosts that a later crawl finds.
        general_path = get_dictionary_path(self._data_directory, self._partition.tld)
        if not general_path.exists() and any(names) and self._has_trained:
            save_dictionary(
                general_path, train_dictionary(self._sample_records("1"), _GENERAL_DICTIONARY_BYTES)
            )

    def _add_location(self, segment: str, offset: int, length: int, record: Record | Run) -> None:
        if isinstance(record, Run):
            self._runs[encode_blob(record)] = record
            return
        visit = record.visit
        completeness = 4 * (record.body is not None) + 2 * bool(visit.content) + bool(record.head)
        row = (
            get_host(visit.url),
            visit.run,
            visit.time,
            visit.url,
            completeness,
            len(record.body or b""),
        )
        self._db.execute(
            "INSERT INTO places VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            (*row, segment, offset, length),
        )

    def _train_dictionary(self, name: str) -> bytes | None:
        dictionary = train_dictionary(self._sample_records("name = ?", name))
        query = "SELECT count(*), total(size > 0) FROM groups CROSS JOIN places USING (host)"
        count, body_count = self._db.execute(f"{query} WHERE name = ?", (name,)).fetchone()
        trial = islice(
            self._sample_records("name = ?", name, multiplier=3144134277), _TRIAL_RECORD_COUNT
        )
        if not dictionary or not is_dictionary_beneficial(dictionary, trial, count):
            return None
        self._has_trained = True
        if body_count >= _MIN_BODY_COUNT:
            path = get_dictionary_path(self._data_directory, self._partition.tld, name or None)
            save_dictionary(path, dictionary)
        return dictionary

    def _sample_records(
        self, condition: str, *values: str, multiplier: int = 2654435761
    ) -> Iterator[Record]:
        rows = self._db.execute(
            "SELECT segment, offset, length FROM groups CROSS JOIN places USING (host)"
            f" WHERE {condition} AND lost IS NULL"
            f" ORDER BY places.rowid * {multiplier} % 4294967296 LIMIT 50000",  # a fixed shuffle
            values,
        )
        records = (self._partition.read_record(*location) for location in rows.fetchall())
        return (record for record in records if record.visit.url not in self._removed_urls)

    def _iter_retained_records(self, host: str, unused: set[BodyKey]) -> Iterator[Record]:
        rows = self._db.execute(
            "SELECT max(detail), lost, segment, offset, length FROM places WHERE host = ?"
            " GROUP BY run, time, url ORDER BY run, time, url",
            (host,),
        )
        written: set[str] = set()
        dropped: set[str] = set()
        tombstones: dict[str, str] = {}
        for _, lost, *location in rows:
            record = Record(decode_blob(lost)) if lost else self._partition.read_record(*location)
            visit, digest = record.visit, record.visit.digest
            if (host, digest) in unused:
                if digest not in tombstones:
                    is_page = visit.outcome in PAGE_OUTCOMES
                    tombstones[digest] = (
                        self._build_tombstone(self._partition, visit) if is_page else ""
                    )
                if record.body is not None:
                    dropped.add(digest)
                content = tombstones[digest] or digest
                record = Record(msgspec.structs.replace(visit, content=content))
            elif digest and record.body is not None:
                if digest in written:
                    record.body = None
                written.add(digest)
            yield _redact_record(record) if visit.url in self._removed_urls else record
        self.result.reclaimed_count += len(dropped)


def _redact_record(record: Record) -> Record:
    """Reduce a removed page's record to the change feed's fields and any body that others use."""
    visit = msgspec.structs.replace(record.visit, title=None, links=None, refresh="")
    return Record(visit, record.head if record.body is not None else b"", record.body)
