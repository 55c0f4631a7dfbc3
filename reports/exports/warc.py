"""Exports the current pages as a `.warc.gz`, for tools without zstd or catalogue support."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import BinaryIO
from uuid import NAMESPACE_URL, uuid5

from isal import igzip

from webatlas.core.models.visit import Run, Visit
from webatlas.storage.repository import records
from webatlas.storage.repository.catalogue import Catalogue, DamagedRecordError, Entry
from webatlas.storage.repository.records import Record


def write_warc(catalogue: Catalogue, file: BinaryIO, entries: Iterable[Entry] | None = None) -> int:
    """Write the pages and redirects in `entries` (default: all), and return their count.

    A duplicate is written in full, so that the file is self-contained for any selection.
    A damaged page is skipped, and `DamagedRecordError` is raised after the rest are written.
    """
    for run in catalogue.list_runs():
        _write_record(file, run, f"run {run.name} {run.id}")
    record_count, last_error = 0, None
    for entry in catalogue.iter_entries() if entries is None else entries:
        try:
            entry_records = _build_records(catalogue, entry)
            for record in entry_records:
                _write_record(file, record, f"{entry.url} {record.visit.time}")
            record_count += bool(entry_records)
        except DamagedRecordError as error:
            last_error = error
    if last_error:
        raise DamagedRecordError(f"wrote {record_count} records, but skipped some: {last_error}")
    return record_count


def _build_records(catalogue: Catalogue, entry: Entry) -> list[Record]:
    visit = entry.visit
    if entry.has_page and (body := catalogue.read_body(visit)) is not None:
        if visit.sent:
            source = catalogue.read_source(visit)
            return [*([source] if source and source.head else []), Record(visit, b"", body)]
        head = catalogue.read_head(visit) or _build_response_head(
            visit, 200, f"Content-Type: {visit.content_type}"
        )
        return [Record(visit, head, body)]
    if visit.location and not visit.digest:
        # Replay needs redirect responses, but a crawl stores only their targets.
        status = visit.status if visit.status in (301, 302, 303, 307, 308) else 302
        return [
            Record(visit, _build_response_head(visit, status, f"Location: {visit.location}"), b"")
        ]
    return []


def _build_response_head(visit: Visit, status: int, header: str) -> bytes:
    lines = [
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
        " ".join(header.split()),
        f"Content-Length: {visit.size if visit.digest else 0}",
        "Webatlas-Reconstructed: headers",
    ]
    return "\r\n".join([*lines, "", ""]).encode()


def _write_record(file: BinaryIO, record: Record | Run, name: str) -> None:
    data = records.encode_record(record, str(uuid5(NAMESPACE_URL, name)))
    file.write(igzip.compress(data, mtime=0))
