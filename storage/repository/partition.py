"""One top-level domain's part of the catalogue: its URLs, their visits and their bodies."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import msgspec

from webatlas.core.models.outcomes import (
    BROKEN_OUTCOMES,
    INDEXABLE_OUTCOMES,
    PAGE_OUTCOMES,
    Outcome,
)
from webatlas.core.models.visit import Run, Visit
from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.urls import get_host
from webatlas.core.utils.open_files import get_open_file_quota
from webatlas.storage.repository.catalogue_indexer import (
    IS_QUARANTINED,
    connect_database,
    decode_blob,
    decode_visit,
    get_segment_cluster,
    get_segment_name,
    index_segments,
)
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.history import exclude_check_visits
from webatlas.storage.repository.inventory import SegmentInventory
from webatlas.storage.repository.records import Record, StoredBody
from webatlas.storage.repository.segments import DamagedRecordError, SegmentReader, open_segment

_BODY_CONDITION = "host = ? AND digest = ?"
_ORIGINAL_QUERY = """
SELECT url FROM pages o WHERE indexable AND o.host = p.host AND o.digest = p.digest
ORDER BY length(url), url LIMIT 1
"""
_HAS_BODY = """
EXISTS (SELECT 1 FROM bodies b WHERE b.host = p.host AND b.digest = p.digest)
AND (sent = '' OR EXISTS (SELECT 1 FROM bodies b WHERE b.host = p.host AND b.digest = sent))
"""
# The digests that are shared by several pages or have no body. This scans the indexes in order,
# which for a large host is many times faster than running the two queries above for each page.
_SHARED_OR_MISSING_DIGESTS = """
SELECT digest FROM pages WHERE indexable AND host = ?1 GROUP BY 1 HAVING count(*) > 1
UNION ALL SELECT * FROM (
    SELECT digest FROM pages WHERE indexable AND host = ?1
    EXCEPT SELECT digest FROM bodies WHERE host = ?1 ORDER BY 1
)
"""
_BATCH_SIZE = 1000


@dataclass(slots=True)
class Entry:
    """The current state of one URL."""

    url: str
    outcome: Outcome  # `visit.outcome`, corrected for duplicates, filters and lost bodies
    visit: Visit  # the visit that stored the page, or else the one that explains its absence
    latest: Visit  # the last attempt, which may have failed or found nothing new
    duplicate_of: str | None = None

    @property
    def has_page(self) -> bool:
        return self.outcome in PAGE_OUTCOMES

    @property
    def failure(self) -> str:
        """Why a link to it is broken, even if its page is still stored, or ""."""
        for visit in (self.latest, self.visit):
            is_error = (visit.status or 0) >= 400
            if visit.outcome in BROKEN_OUTCOMES or (is_error and visit.outcome is Outcome.DOUBTED):
                return f"HTTP {visit.status}" if is_error else visit.detail or str(visit.outcome)
        return ""

    @property
    def cluster(self) -> str:
        return get_visit_cluster(self.visit)


def get_visit_cluster(visit: Visit) -> str:
    return visit.cluster or get_cluster(get_host(visit.url))


class Partition:
    """Indexes the records of `tld`, in the cluster of that name and in `clusters`.

    Not thread-safe.
    """

    def __init__(self, data_directory: DataDirectory, tld: str, clusters: Iterable[str]) -> None:
        self.tld = tld
        self._data_directory = data_directory
        self._clusters = {tld}
        self._readers: dict[str, SegmentReader] = {}
        self._connection: sqlite3.Connection | None = connect_database(data_directory, tld)
        self.update(clusters)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def inventory(self) -> SegmentInventory:
        return SegmentInventory(self._db, self.tld)

    @property
    def _db(self) -> sqlite3.Connection:
        if self._connection is None:  # The catalogue closed it to limit open files.
            self._connection = connect_database(self._data_directory, self.tld)
            self.update()
        return self._connection

    def update(self, extra_clusters: Iterable[str] = ()) -> bool:
        """Index new records and drop deleted segments. Return whether anything changed."""
        self._clusters.update(extra_clusters)
        if self._is_indexed(self.get_segment_sizes()):
            return False
        self.close_segments()
        while True:
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    index_segments(
                        self._db, self._data_directory, self.tld, self.get_segment_sizes()
                    )
                return True
            except FileNotFoundError:
                continue  # `compact` replaced a segment concurrently.

    def get_segment_sizes(self) -> dict[Path, int]:
        # Another process may have indexed a cluster that is not yet in `_clusters`.
        names = self._db.execute("SELECT name FROM segments")
        self._clusters.update(get_segment_cluster(self.tld, name) for (name,) in names)
        return self._data_directory.get_segment_sizes(self._clusters, self.tld)

    def count_urls(self, host: str | None = None) -> int:
        clause, values = ("", ()) if host is None else ("WHERE host = ?", (host,))
        return int(self._query(f"SELECT count(*) FROM pages {clause}", values)[0][0])

    def list_rendered_urls(self) -> list[str]:
        return [url for (url,) in self._query("SELECT url FROM pages WHERE sent != '' ORDER BY 1")]

    def get_entry(self, url: str) -> Entry | None:
        query = f"SELECT visit, latest, ({_ORIGINAL_QUERY}), {_HAS_BODY} FROM pages p WHERE url = ?"
        rows = self._query(query, (url,))
        return _create_entry(*rows[0]) if rows else None

    def iter_entries(
        self, host: str | None = None, include_regular: bool = True
    ) -> Iterator[Entry]:
        """Yield the entries of all hosts, or of `host`, sorted by host and URL.

        A regular entry is an indexable, unrendered page with a stored body that no other page
        shares. These are skipped unless `include_regular`.
        """
        for name in self.list_hosts() if host is None else [host]:
            irregular = {digest for (digest,) in self._query(_SHARED_OR_MISSING_DIGESTS, (name,))}
            for url, digest, is_regular, visit, latest in self._iter_page_rows(name):
                if not digest or (is_regular and digest not in irregular):
                    if include_regular or not digest:
                        yield _create_entry(visit, latest, url if digest else None, bool(digest))
                elif entry := self.get_entry(url):
                    yield entry

    def list_hosts(self) -> list[str]:
        return [host for (host,) in self._query("SELECT DISTINCT host FROM pages ORDER BY 1")]

    def get_history(self, url: str) -> list[Visit]:
        """Return the visits of `url`, oldest first, without duplicate copies."""
        rows = self._query(
            f"SELECT visit, {IS_QUARANTINED} FROM visits WHERE url = ? AND NOT is_source"
            " ORDER BY run, time",
            (url,),
        )
        visits = exclude_check_visits([decode_visit(*row) for row in rows])
        return [
            max(copies, key=lambda visit: visit.content)
            for _, copies in groupby(visits, key=lambda visit: (visit.run, visit.time))
        ]

    def iter_runs(self) -> Iterator[Run]:
        for (blob,) in self._query("SELECT DISTINCT run FROM runs"):
            yield msgspec.msgpack.decode(blob, type=Run)

    def count_unavailable_pages(
        self, run: int, outcomes: Collection[Outcome]
    ) -> list[tuple[int, str, Outcome]]:
        """Count by host and outcome the stored pages whose visit in `run` had one of `outcomes`.

        Every run retries a deferred page, but does not record the same rejection again.
        """
        rows = self._query(
            "SELECT count(*), host, last_outcome FROM pages WHERE digest != ''"
            " AND (last_run = ? OR last_outcome = 'deferred')"
            f" AND last_outcome IN ({', '.join('?' * len(outcomes))}) GROUP BY 2, 3",
            (run, *map(str, outcomes)),
        )
        return [(count, host, Outcome(outcome)) for count, host, outcome in rows]

    def list_removed_visits(self) -> list[Visit]:
        rows = self._query("SELECT visit FROM pages WHERE last_outcome = 'removed'")
        return [decode_blob(blob) for (blob,) in rows]

    def find_url_by_id(self, hex_id: str) -> str | None:
        query = self._query("SELECT url FROM pages WHERE id = ?", (bytes.fromhex(hex_id),))
        return next((url for (url,) in query), None)

    def read_body(self, visit: Visit) -> bytes | None:
        """Return the body of `visit`, or None if it is not stored."""
        record = self._find_record("bodies", _BODY_CONDITION, (get_host(visit.url), visit.digest))
        return record.body if record else None

    def read_stored_body(self, host: str, digest: str) -> StoredBody | None:
        """Like `read_body`, but without decoding the content encoding."""
        record = self._find_record("bodies", _BODY_CONDITION, (host, digest), decodes_body=False)
        return record.stored_body if record else None

    def read_head(self, visit: Visit) -> bytes:
        """Return the status line and headers of `visit`, or b"" if they are not stored."""
        condition = "url = ? AND run = ? AND time = ?"
        with suppress(DamagedRecordError):
            if record := self._find_record("visits", condition, (visit.url, visit.run, visit.time)):
                return record.head
        return b""

    def read_source(self, visit: Visit) -> Record | None:
        """Return the original response of a rendered page, or None if it is not stored."""
        query = (
            "SELECT visit FROM visits WHERE url = ? AND run = ? AND time <= ? AND is_source"
            " ORDER BY time DESC LIMIT 1"
        )
        rows = self._query(query, (visit.url, visit.run, visit.time))
        source = (
            decode_blob(rows[0][0]) if rows else Visit(visit.url, Outcome.SOURCE, digest=visit.sent)
        )
        body = self.read_body(source)
        return None if body is None else Record(source, self.read_head(source), body)

    def get_body_sizes(self, cluster: str, host: str) -> dict[str, int]:
        """Return the stored size in `cluster` of each body of `host`, by digest."""
        query = (
            "SELECT digest, name, length FROM bodies JOIN segments ON segment = id WHERE host = ?"
        )
        sizes: dict[str, int] = {}
        for digest, name, length in self._query(query, (host,)):
            if get_segment_cluster(self.tld, name) == cluster:
                sizes[digest] = sizes.get(digest, 0) + length
        return sizes

    def get_tombstone(self, visit: Visit) -> str:
        """Return the fingerprint that `compact` left when it dropped this visit's body, or ""."""
        query = "SELECT max(content) FROM mentions WHERE host = ? AND digest = ?"
        return self._query(query, (get_host(visit.url), visit.digest))[0][0] or ""

    def find_original_url(self, visit: Visit) -> str | None:
        """Return the URL of the stored page that currently has the body of `visit`."""
        query = f"SELECT ({_ORIGINAL_QUERY}) FROM (SELECT ? AS host, ? AS digest) p"
        url: str | None = self._query(query, (get_host(visit.url), visit.digest))[0][0]
        return url

    def iter_changed_urls(self, run: int) -> Iterator[str]:
        """Yield the URLs that may have been added, changed or deleted after `run`."""
        query = (
            "SELECT altered, url FROM pages WHERE altered > 0 AND (altered, url) > (?, ?)"
            f" ORDER BY altered, url LIMIT {_BATCH_SIZE}"
        )
        cursor = (run + 1, "")
        while batch := self._query(query, cursor):
            cursor = batch[-1]
            yield from (url for _, url in batch)

    def read_record(self, name: str, offset: int, length: int, decodes_body: bool = True) -> Record:
        """Return the visit record at `offset` in the segment `name`."""
        record = self._get_reader(name).read_record(offset, length, decodes_body)
        if not isinstance(record, Record):
            raise DamagedRecordError(
                f"no visit is at byte {offset} of {self._get_segment_path(name)}"
            )
        return record

    def close(self) -> None:
        self.close_segments()
        if self._connection:
            self._connection.close()
            self._connection = None

    def _query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        return self._db.execute(sql, values).fetchall()

    def _is_indexed(self, sizes: dict[Path, int]) -> bool:
        sizes_by_name = {get_segment_name(self.tld, path): size for path, size in sizes.items()}
        return sizes_by_name == dict(self._db.execute("SELECT name, size FROM segments"))

    def _find_record(
        self, table: str, condition: str, values: tuple[object, ...], decodes_body: bool = True
    ) -> Record | None:
        """Return the first undamaged copy of a record."""
        query = f"SELECT name, offset, length FROM {table} JOIN segments ON segment = id WHERE "
        last_error = None
        for name, offset, length in self._query(query + condition, values):
            try:
                return self.read_record(name, offset, length, decodes_body)
            except FileNotFoundError:
                self.update()  # `compact` moved it
                return self._find_record(table, condition, values, decodes_body)
            except DamagedRecordError as error:
                last_error = error
        if last_error:
            raise last_error
        return None

    def _get_segment_path(self, name: str) -> Path:
        return self._data_directory.clusters / get_segment_cluster(self.tld, name) / Path(name).name

    def _get_reader(self, name: str) -> SegmentReader:
        if name not in self._readers:
            if len(self._readers) >= get_open_file_quota(64, 32):
                self.close_segments()
            self._readers[name] = open_segment(self._data_directory, self._get_segment_path(name))
        return self._readers[name]

    def close_segments(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()

    def _iter_page_rows(self, host: str) -> Iterator[tuple[str, str, bool, bytes, bytes | None]]:
        query = (
            "SELECT url, digest, indexable AND sent = '', visit, latest FROM pages"
            f" WHERE host = ? AND url > ? ORDER BY url LIMIT {_BATCH_SIZE}"
        )
        # Read in batches, because an open cursor would block `update` after a concurrent `compact`.
        cursor = ""
        while batch := self._query(query, (host, cursor)):
            cursor = batch[-1][0]
            yield from batch


def _create_entry(blob: bytes, latest: bytes | None, original: str | None, has_body: bool) -> Entry:
    visit = decode_blob(blob)
    entry = Entry(visit.url, visit.outcome, visit, decode_blob(latest) if latest else visit)
    if visit.digest and entry.latest.outcome is Outcome.FILTERED and has_body:
        entry.outcome = Outcome.FILTERED
    elif visit.digest and not has_body:
        entry.outcome = Outcome.MISSING
    elif visit.outcome in INDEXABLE_OUTCOMES:
        entry.duplicate_of = original if original != visit.url else None
        entry.outcome = Outcome.DUPLICATE if entry.duplicate_of else Outcome.STORED
    return entry
