"""A catalogue partition that shows its segments as they were at one moment.

All processes share one database for each partition. A read transaction would isolate this reader,
but would also block checkpoints, and with them `remove`. Instead, each query checks that no other
connection has written. Once one has indexed later records, this reader rolls back a private copy.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from webatlas.storage.repository.catalogue_indexer import get_segment_name, index_segments
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.partition import Partition


class SnapshotPartition(Partition):
    """Shows only the records within `sizes`, until one of those segments is deleted."""

    def __init__(
        self,
        data_directory: DataDirectory,
        tld: str,
        clusters: Iterable[str],
        sizes: dict[Path, int],
    ) -> None:
        self._sizes = sizes
        self._data_version = 0
        super().__init__(data_directory, tld, clusters)

    def update(self, extra_clusters: Iterable[str] = ()) -> bool:
        """Make the tables match the snapshot. Return whether they differed."""
        self._clusters.update(extra_clusters)
        has_changed = False
        while True:
            current_sizes = self.get_segment_sizes()
            if any(current_sizes.get(path, -1) < size for path, size in self._sizes.items()):
                self._sizes = current_sizes  # `compact` or `remove` deleted the snapshot's data.
            self._data_version = self._read_data_version()
            if self._is_indexed(self._sizes):
                return has_changed
            has_changed = True
            self.close_segments()
            with suppress(FileNotFoundError):
                self._index_snapshot()

    def _query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        while True:
            rows = super()._query(sql, values)
            if self._read_data_version() == self._data_version:
                return rows
            self.update()

    def _read_data_version(self) -> int:
        """Return a number that changes whenever another connection commits."""
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def _index_snapshot(self) -> None:
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            if not self._list_later_segments():
                index_segments(db, self._data_directory, self.tld, self._sizes)
                return
        copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        db.backup(copy)
        db.close()
        self._connection = copy
        with copy:
            copy.execute("BEGIN")
            # Without its name, a segment counts as deleted, and is indexed again up to its size.
            for name in self._list_later_segments():
                copy.execute("UPDATE segments SET name = id WHERE name = ?", (name,))
            index_segments(copy, self._data_directory, self.tld, self._sizes)

    def _list_later_segments(self) -> list[str]:
        """Return the segments with indexed records that are newer than the snapshot."""
        indexed_sizes = dict(self._db.execute("SELECT name, size FROM segments"))
        return [
            name
            for path, size in self.get_segment_sizes().items()
            if min(size, indexed_sizes.get(name := get_segment_name(self.tld, path), -1))
            > self._sizes.get(path, -1)
        ]
