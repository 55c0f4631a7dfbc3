"""The tables of a catalogue partition, and how they are filled from segments."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from webatlas.core.errors import WebatlasError
from webatlas.core.models.outcomes import INDEXABLE_OUTCOMES, Outcome
from webatlas.core.models.visit import Run, Visit
from webatlas.core.parsing.urls import compute_url_id, get_host
from webatlas.storage.repository.data_directory import DataDirectory, lock_directory
from webatlas.storage.repository.history import (
    compute_next_state,
    exclude_check_visits,
    iter_feed_states,
)
from webatlas.storage.repository.mounts import reject_network_file_system
from webatlas.storage.repository.quarantine import find_quarantined_visits, quarantine_visit
from webatlas.storage.repository.segments import DamagedRange, SegmentReader, iter_segment_readers

VERSION = 4
SCHEMA = """
CREATE TABLE IF NOT EXISTS segments (id INTEGER PRIMARY KEY, name TEXT UNIQUE, size, scanned,
    damaged INTEGER);
CREATE TABLE IF NOT EXISTS runs (segment INTEGER, run BLOB, UNIQUE (segment, run));
CREATE TABLE IF NOT EXISTS visits (url TEXT, run INTEGER, time REAL, segment INTEGER,
    offset INTEGER, length INTEGER, visit BLOB, is_source INTEGER, UNIQUE (segment, offset));
CREATE INDEX IF NOT EXISTS visits_by_url ON visits (url, run, time);
CREATE TABLE IF NOT EXISTS bodies (host TEXT, digest TEXT, segment INTEGER, offset INTEGER,
    length INTEGER, PRIMARY KEY (host, digest, segment, offset)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS bodies_by_place ON bodies (segment, offset);
-- Records that refer to a body without containing it. `content` is set once `compact` drops it.
CREATE TABLE IF NOT EXISTS mentions (host TEXT, digest TEXT, segment INTEGER, content TEXT,
    PRIMARY KEY (host, digest, segment, content)) WITHOUT ROWID;
-- `altered` is the last run that may have produced an entry in the change feed.
CREATE TABLE IF NOT EXISTS pages (url TEXT PRIMARY KEY, id BLOB, host TEXT, digest TEXT,
    indexable INTEGER, visit BLOB, latest BLOB, altered INTEGER, last_run INTEGER,
    last_outcome TEXT, sent TEXT);
CREATE INDEX IF NOT EXISTS pages_by_id ON pages (id);
CREATE INDEX IF NOT EXISTS pages_by_host ON pages (host, url);
CREATE INDEX IF NOT EXISTS pages_by_body ON pages (host, digest, length(url), url) WHERE indexable;
CREATE INDEX IF NOT EXISTS pages_by_change ON pages (altered, url) WHERE altered > 0;
CREATE INDEX IF NOT EXISTS removed_pages ON pages (url) WHERE last_outcome = 'removed';
-- Only a host whose pages were revisited can have quarantined visits.
CREATE TABLE IF NOT EXISTS revisited (host TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS doubts (url TEXT, run INTEGER, host TEXT, PRIMARY KEY (url, run))
    WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS doubts_by_host ON doubts (host);
"""
IS_QUARANTINED = "EXISTS (SELECT 1 FROM doubts d WHERE d.url = visits.url AND d.run = visits.run)"
encode_blob = msgspec.msgpack.Encoder().encode
decode_blob = msgspec.msgpack.Decoder(Visit).decode


def decode_visit(blob: bytes, is_quarantined: bool) -> Visit:
    visit = decode_blob(blob)
    return quarantine_visit(visit) if is_quarantined else visit


def connect_database(data_directory: DataDirectory, tld: str) -> sqlite3.Connection:
    """Open the catalogue database of `tld`, creating it if necessary."""
    directory = data_directory.derived / "catalogue"
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    # A read-only data directory is catalogued in a temporary file.
    path = directory / f"{tld}.{VERSION}.sqlite" if os.access(directory, os.W_OK) else ""
    if path:
        reject_network_file_system(directory)
    db = sqlite3.connect(path, timeout=3600, isolation_level=None, check_same_thread=False)
    try:
        # Switching to WAL ignores the busy timeout, so concurrent openers need a lock.
        with lock_directory(directory if path else data_directory.path):
            db.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; {SCHEMA}")
    except sqlite3.DatabaseError as error:
        raise WebatlasError(f"cannot open {path} ({error}); it is safe to delete") from error
    return db


def list_outdated_databases(data_directory: DataDirectory) -> list[Path]:
    """Return the catalogue files that this release does not update."""
    directory = data_directory.derived / "catalogue"
    if not os.access(directory, os.R_OK | os.W_OK):
        return [directory] if directory.exists() else []
    return [path for path in directory.iterdir() if f".{VERSION}.sqlite" not in path.name]


def get_segment_name(tld: str, path: Path) -> str:
    """Return a segment's name in the tables: FILE in the cluster of `tld`, else CLUSTER/FILE."""
    return path.name if path.parent.name == tld else f"{path.parent.name}/{path.name}"


def get_segment_cluster(tld: str, name: str) -> str:
    return name.rpartition("/")[0] or tld


def index_segments(
    db: sqlite3.Connection, data_directory: DataDirectory, tld: str, sizes: dict[Path, int]
) -> None:
    """Update the tables to match the segments in `sizes`, within the caller's transaction."""
    paths = {get_segment_name(tld, path): path for path in sizes}
    db.execute("CREATE TEMP TABLE IF NOT EXISTS touched (url TEXT PRIMARY KEY) WITHOUT ROWID")
    indexed = db.execute("SELECT id, name FROM segments").fetchall()
    first_runs: dict[str, int] = {}  # for each host, the earliest run whose visits differ
    if deleted_ids := ",".join(str(id) for id, name in indexed if name not in paths):
        db.execute(
            f"INSERT INTO touched SELECT DISTINCT url FROM visits WHERE segment IN ({deleted_ids})"
        )
        rows = db.execute(f"SELECT url, run FROM visits WHERE segment IN ({deleted_ids})")
        _update_first_runs(first_runs, rows)
        db.execute(f"DELETE FROM segments WHERE id IN ({deleted_ids})")
        for table in ("runs", "visits", "bodies", "mentions"):
            db.execute(f"DELETE FROM {table} WHERE segment IN ({deleted_ids})")
    (last_visit,) = db.execute("SELECT coalesce(max(rowid), 0) FROM visits").fetchone()
    changed: dict[Path, tuple[int, int]] = {}
    for name, path in paths.items():
        size = sizes[path]
        db.execute("INSERT OR IGNORE INTO segments VALUES (NULL, ?, 0, 0, 0)", (name,))
        query = db.execute("SELECT id, size, scanned FROM segments WHERE name = ?", (name,))
        segment, old_size, scanned_size = query.fetchone()
        if size < scanned_size:
            # The segment was truncated. Its visits are retained, to be reported and refetched.
            db.execute("DELETE FROM bodies WHERE segment = ?", (segment,))
            db.execute("UPDATE segments SET damaged = 1 WHERE id = ?", (segment,))
            scanned_size = 0
        if size != old_size:
            changed[path] = segment, scanned_size
    for reader in iter_segment_readers(data_directory, list(changed)):
        segment, scanned_size = changed[reader.path]
        size = sizes[reader.path]
        values = (size, _index_records(db, reader, segment, scanned_size, size), segment)
        db.execute("UPDATE segments SET size = ?, scanned = ? WHERE id = ?", values)
    db.execute("INSERT OR IGNORE INTO touched SELECT url FROM visits WHERE rowid > ?", [last_visit])
    _update_pages(db)
    if revisited := {host for (host,) in db.execute("SELECT host FROM revisited")}:
        rows = db.execute("SELECT url, run FROM visits WHERE rowid > ?", [last_visit])
        _update_first_runs(first_runs, rows)
        for host in revisited & first_runs.keys():
            _update_quarantine(db, host, first_runs[host])
        _update_pages(db)


def _update_first_runs(first_runs: dict[str, int], visits: Iterable[tuple[str, int]]) -> None:
    for url, run in visits:
        host = get_host(url)
        first_runs[host] = min(run, first_runs.get(host, run))


def _update_pages(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM pages WHERE url IN touched")
    rows = db.execute(
        f"SELECT url, visit, {IS_QUARANTINED} FROM touched CROSS JOIN visits USING (url)"
        " WHERE NOT is_source ORDER BY url, run, time"
    )
    db.executemany(
        "INSERT INTO pages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", _iter_page_rows(rows)
    )
    db.execute("DELETE FROM touched")


def _update_quarantine(db: sqlite3.Connection, host: str, first_run: int) -> None:
    previous = set(db.execute("SELECT url, run FROM doubts WHERE host = ?", (host,)))
    rows = db.execute(
        "SELECT v.visit FROM pages p CROSS JOIN visits v USING (url)"
        " WHERE p.host = ? AND p.last_run >= ? AND NOT is_source ORDER BY v.run, v.time",
        (host, first_run),
    )
    current = find_quarantined_visits(
        (v for (blob,) in rows if not (v := decode_blob(blob)).check), previous, first_run
    )
    released = {(url, run) for url, run in previous - current if run >= first_run}
    db.executemany("DELETE FROM doubts WHERE url = ? AND run = ?", released)
    db.executemany(
        "INSERT INTO doubts VALUES (?, ?, ?)", ((*row, host) for row in current - previous)
    )
    urls = ((url,) for url, _ in released | (current - previous))
    db.executemany("INSERT OR IGNORE INTO touched VALUES (?)", urls)


def _index_records(
    db: sqlite3.Connection, reader: SegmentReader, segment: int, scanned_size: int, size: int
) -> int:
    """Index the records between the offsets `scanned_size` and `size`. Return the last's end."""
    for offset, length, record in reader.scan_records(scanned_size, decodes_bodies=False):
        if offset + length > size:
            break
        if isinstance(record, DamagedRange):
            continue  # A partial record may still be completed, so `scanned` stays before it.
        scanned_size = offset + length
        if isinstance(record, Run):
            db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?)", (segment, encode_blob(record)))
            continue
        visit = record.visit
        row = (visit.url, visit.run, visit.time, segment, offset, length, encode_blob(visit))
        is_source = visit.outcome is Outcome.SOURCE
        db.execute(
            "INSERT OR IGNORE INTO visits VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*row, is_source)
        )
        body = (get_host(visit.url), visit.digest, segment)
        if visit.provisional:
            db.execute("INSERT OR IGNORE INTO revisited VALUES (?)", body[:1])
        if record.body is not None:
            db.execute(
                "INSERT OR IGNORE INTO bodies VALUES (?, ?, ?, ?, ?)", (*body, offset, length)
            )
        elif visit.digest:
            reference = (*body, visit.content)
            db.execute("INSERT OR IGNORE INTO mentions VALUES (?, ?, ?, ?)", reference)
    return scanned_size


def _iter_page_rows(visits: Iterable[tuple[str, bytes, bool]]) -> Iterator[tuple[Any, ...]]:
    for url, rows in groupby(visits, key=lambda row: row[0]):
        state = feed_state = None
        changed_run = 0
        for latest, new_feed_state in iter_feed_states(
            exclude_check_visits(
                [decode_visit(blob, is_quarantined) for _, blob, is_quarantined in rows]
            )
        ):
            state = compute_next_state(state, latest)
            if new_feed_state is not feed_state:
                feed_state, changed_run = new_feed_state, latest.run
        assert state
        if state.outcome is Outcome.REMOVED:
            latest = state
        blobs = (encode_blob(state), None if latest is state else encode_blob(latest))
        indexable = state.outcome in INDEXABLE_OUTCOMES and latest.outcome is not Outcome.FILTERED
        last = (latest.run, latest.outcome.value, state.sent)
        yield (
            url,
            compute_url_id(url),
            get_host(url),
            state.digest,
            indexable,
            *blobs,
            changed_run,
            *last,
        )
