"""Packs: the SQLite files that store a build's results, each with some parts of one layer."""

import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import msgspec

from webatlas.storage.repository.data_directory import sync_to_disk

_SUMMARIES_SCHEMA = "CREATE TABLE summaries (key TEXT PRIMARY KEY, summary BLOB);"


class Layer(NamedTuple):
    """One kind of result. It is split into parts, which are rebuilt independently."""

    name: str
    schema: str  # each table's first column, `key`, names the part that a row belongs to


def create_database(
    results_directory: Path, prefix: str, schema: str
) -> tuple[str, sqlite3.Connection]:
    """Create a uniquely named database. It needs no journal, as it is unused until complete."""
    name = f"{prefix}-{uuid4().hex}.sqlite"
    db = sqlite3.connect(results_directory / name)
    db.executescript(
        "PRAGMA page_size=16384; PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF;"
        f"PRAGMA cache_size=-32000; BEGIN; {schema}"
    )
    return name, db


def open_database(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False
    )


class PackWriter:
    """Writes a new pack. The module of each layer has the functions that add its rows."""

    def __init__(self, results_directory: Path, layer: Layer) -> None:
        self.layer = layer
        self.name, self._db = create_database(
            results_directory, layer.name, layer.schema + _SUMMARIES_SCHEMA
        )
        self._path = results_directory / self.name

    def write_rows(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._db.executemany(sql, rows)

    def read_rows(self, sql: str, *parameters: object) -> Iterable[Any]:
        return self._db.execute(sql, parameters)

    def add_summary(self, key: str, summary: object) -> None:
        """Store the `summary` of the part `key`, which the coordinating process reads."""
        self.write_rows(
            "INSERT INTO summaries VALUES (?, ?)", [(key, msgspec.msgpack.encode(summary))]
        )

    def get_column_counts(self) -> dict[str, int]:
        """Return each table's number of columns."""
        sql = """SELECT name, (SELECT count(*) FROM pragma_table_info(sqlite_master.name))
            FROM sqlite_master WHERE type = 'table'"""
        return dict(self._db.execute(sql))

    def commit(self) -> None:
        self._db.commit()
        sync_to_disk(self._path)

    def close(self) -> None:
        self._db.close()
