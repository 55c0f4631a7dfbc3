"""Per-segment queries on a catalogue partition, for `verify` and `compact`."""

import sqlite3
from collections.abc import Collection, Iterable
from pathlib import Path

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.visit import Visit
from webatlas.storage.repository.catalogue_indexer import decode_blob, get_segment_name

type BodyKey = tuple[str, str]
"""A host and a digest."""

_IN_SEGMENT = "WHERE segment = (SELECT id FROM segments WHERE name = ?)"


class SegmentInventory:
    """Reads and corrects the catalogue's rows for individual segments."""

    def __init__(self, db: sqlite3.Connection, tld: str) -> None:
        self._db = db
        self._tld = tld

    def get_visit_offsets(self, segment: Path) -> set[int]:
        rows = self._execute_for_segment(f"SELECT offset FROM visits {_IN_SEGMENT}", segment)
        return {offset for (offset,) in rows}

    def get_body_offsets(self, segment: Path) -> set[int]:
        rows = self._execute_for_segment(f"SELECT offset FROM bodies {_IN_SEGMENT}", segment)
        return {offset for (offset,) in rows}

    def get_visit(self, segment: Path, offset: int) -> Visit:
        query = f"SELECT visit FROM visits {_IN_SEGMENT} AND offset = ?"
        if row := self._execute_for_segment(query, segment, offset).fetchone():
            return decode_blob(row[0])
        raise FileNotFoundError(segment)  # `compact` has replaced it

    def delete_bodies(self, segment: Path, offsets: Iterable[int]) -> None:
        for offset in offsets:
            self._execute_for_segment(
                f"DELETE FROM bodies {_IN_SEGMENT} AND offset = ?", segment, offset
            )

    def mark_unread(self, segment: Path) -> None:
        """Make the partition's next update read the whole segment again."""
        self._execute_for_segment(
            "UPDATE segments SET size = -1, scanned = 0 WHERE name = ?", segment
        )

    def mark_damaged(self, segment: Path) -> None:
        self._execute_for_segment("UPDATE segments SET damaged = 1 WHERE name = ?", segment)

    def find_host_segments(self, hosts: Iterable[str]) -> set[str]:
        """Return the file names of the segments that contain any visit to `hosts`."""
        query = (
            "SELECT DISTINCT name FROM pages CROSS JOIN visits USING (url)"
            " CROSS JOIN segments ON segment = segments.id WHERE host = ?"
        )
        return {Path(name).name for host in hosts for (name,) in self._db.execute(query, (host,))}

    def vacuum_database(self) -> None:
        """Erase deleted rows from the database file and its write-ahead log."""
        self._db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")

    def find_unused_bodies(
        self, resumable_runs: Collection[int], unfinished_runs: Collection[int]
    ) -> set[BodyKey]:
        """Return the bodies that no page refers to, and that no crawl can refer to later.

        One of `resumable_runs` may use any body that it stored as the original of a duplicate.
        The visits of `unfinished_runs` may still be quarantined once more of the site is crawled.
        """
        rows = self._db.execute(
            "SELECT b.host, b.digest, v.run, p.visit FROM ("
            " SELECT host, digest FROM bodies WHERE digest != ''"
            " EXCEPT SELECT host, digest FROM pages"
            " EXCEPT SELECT host, sent FROM pages WHERE sent != ''"
            ") CROSS JOIN bodies b USING (host, digest)"
            " CROSS JOIN visits v USING (segment, offset) CROSS JOIN pages p ON p.url = v.url"
        )
        unused, reserved = set[BodyKey](), set[BodyKey]()
        for host, digest, run, blob in rows:
            state = decode_blob(blob)
            is_reserved = state.outcome not in (Outcome.EVICTED, Outcome.REMOVED) and (
                run in resumable_runs or (state.provisional and state.run in unfinished_runs)
            )
            (reserved if is_reserved else unused).add((host, digest))
        return unused - reserved

    def find_segments_with_garbage(self, segments: list[Path], unused: set[BodyKey]) -> set[Path]:
        """Return those of `segments` that contain damage, an `unused` body or a duplicate."""
        db = self._db
        paths = {get_segment_name(self._tld, path): path for path in segments}
        rows = db.execute("SELECT id, name FROM segments")
        by_id = {id: paths[name] for id, name in rows if name in paths}
        ids = {id for (id,) in db.execute("SELECT id FROM segments WHERE damaged")}
        for body in unused:
            query = (
                "SELECT segment FROM bodies WHERE host = ?1 AND digest = ?2 UNION"
                " SELECT segment FROM mentions WHERE host = ?1 AND digest = ?2 AND content = ''"
            )
            ids.update(id for (id,) in db.execute(query, body))
        # Duplicates result from merged data directories, and from an interrupted `compact`.
        for table, key in (("visits", "url, run, time"), ("bodies", "host, digest")):
            query = (
                f"SELECT group_concat(segment) FROM {table}"
                f" WHERE +segment IN ({','.join(map(str, by_id))})"  # "+": scan the key's index
                f" GROUP BY {key} HAVING count(*) > 1"
            )
            ids.update(int(id) for (copies,) in db.execute(query) for id in copies.split(","))
        return {by_id[id] for id in ids & by_id.keys()}

    def _execute_for_segment(self, query: str, segment: Path, *values: int) -> sqlite3.Cursor:
        return self._db.execute(query, (get_segment_name(self._tld, segment), *values))
