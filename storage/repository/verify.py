"""Verifies every record, and marks damage in the catalogue so that the pages are refetched."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.visit import Run, Visit, compute_digest
from webatlas.storage.repository.catalogue import Catalogue, Partition
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.records import Record
from webatlas.storage.repository.segments import (
    DamagedRange,
    SegmentReader,
    is_being_written,
    is_compacted,
    iter_segment_readers,
)


@dataclass(slots=True)
class IntegrityProblem:
    """A byte range that is not a valid record, or a page that has no body."""

    kind: str  # "damaged", "missing", or "unfinished": a killed writer's last, unconfirmed bytes
    reason: str
    urls: list[str]  # the affected URLs, according to the catalogue
    segment: str | None = None
    offset: int = 0
    length: int = 0


@dataclass(slots=True)
class Verification:
    """The result of `verify_store`: segment and record counts, and all problems."""

    segments: int = 0
    records: int = 0
    problems: list[IntegrityProblem] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(problem.kind == "unfinished" for problem in self.problems)


@dataclass(slots=True)
class SegmentCheck:
    """The result of `check_segment`."""

    record_count: int = 0
    problems: list[IntegrityProblem] = field(default_factory=list)
    lost_visits: list[Visit] = field(default_factory=list)  # catalogue copies of damaged records


def verify_store(data_directory: DataDirectory) -> Verification:
    """Check each record's checksum and digest, and that each page has its body."""
    result = Verification()
    catalogue = Catalogue(data_directory)
    for tld in catalogue.list_tlds():
        with catalogue.open_partition(tld) as partition:
            checked: set[Path] = set()
            # `compact` may replace segments concurrently, and the new ones are checked too.
            while paths := sorted(partition.get_segment_sizes().keys() - checked):
                try:
                    for reader in iter_segment_readers(data_directory, paths):
                        check = check_segment(data_directory, partition, reader)
                        checked.add(reader.path)
                        result.segments += 1
                        result.records += check.record_count
                        result.problems += check.problems
                except FileNotFoundError:
                    partition.update()
            partition.update()
            reported_urls = {url for problem in result.problems for url in problem.urls}
            result.problems += [
                IntegrityProblem("missing", "no valid record contains its body", [entry.url])
                for entry in partition.iter_entries()
                if entry.outcome == Outcome.MISSING and entry.url not in reported_urls
            ]
    return result


def check_segment(
    data_directory: DataDirectory,
    partition: Partition,
    reader: SegmentReader,
    on_record: Callable[[int, int, Record | Run], object] | None = None,
) -> SegmentCheck:
    """Check one segment, calling `on_record(offset, length, record)` for each valid record."""
    path = reader.path
    # Query before the scan, so that records appended during it are not reported as lost.
    indexed_offsets = partition.inventory.get_visit_offsets(path)
    is_growing = is_being_written(data_directory, path)
    check, has_body, damage, end = SegmentCheck(), dict[int, bool](), [], 0
    for offset, length, record in reader.scan_records():
        end = offset + length
        if isinstance(record, Record) and not _matches_digest(record):
            record = DamagedRange("the body does not match its digest")
        if isinstance(record, DamagedRange):
            damage.append((offset, length, record))
            continue
        check.record_count += 1
        if isinstance(record, Record):
            has_body[offset] = record.body is not None
        if on_record:
            on_record(offset, length, record)
    lost = {
        offset: partition.inventory.get_visit(path, offset)
        for offset in indexed_offsets - has_body.keys()
    }
    check.lost_visits = list(lost.values())
    for offset, length, record in damage:
        urls = [
            lost.pop(lost_offset).url
            for lost_offset in sorted(lost)
            if offset <= lost_offset < offset + length
        ]
        if urls or not record.is_truncated or is_compacted(path):
            check.problems.append(
                IntegrityProblem("damaged", record.reason, urls, str(path), offset, length)
            )
        elif not is_growing:
            reason = "its writer was stopped in the middle of a record"
            check.problems.append(
                IntegrityProblem("unfinished", reason, [], str(path), offset, length)
            )
    if lost:
        urls = [visit.url for visit in lost.values()]
        check.problems.append(
            IntegrityProblem("damaged", "the file is truncated", urls, str(path), end)
        )
    if not is_growing:
        _correct_catalogue(partition, path, has_body, indexed_offsets, bool(check.problems))
    return check


def _matches_digest(record: Record) -> bool:
    if record.body is None or not record.visit.digest:
        return True
    return compute_digest(record.body) == record.visit.digest


def _correct_catalogue(
    partition: Partition,
    path: Path,
    has_body: dict[int, bool],
    indexed_offsets: set[int],
    is_damaged: bool,
) -> None:
    inventory = partition.inventory
    bodies = {offset for offset, is_present in has_body.items() if is_present}
    # The segment has unindexed records if it was restored from a backup.
    if bodies - inventory.get_body_offsets(path) or has_body.keys() - indexed_offsets:
        inventory.mark_unread(path)
        partition.update()
    inventory.delete_bodies(path, inventory.get_body_offsets(path) - bodies)
    if is_damaged:
        inventory.mark_damaged(path)
