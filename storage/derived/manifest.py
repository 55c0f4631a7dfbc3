"""A build's manifest: the pack of each part, and the tables that span all hosts."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from webatlas.core.models.rows import Site, Source
from webatlas.core.parsing.domains import strip_www
from webatlas.storage.derived.packs import Layer, create_database, open_database

FILE_PREFIX = "atlas"

# A `family` is a host without `www.`, and a `unit` is a group of hosts that are mapped together.
_SCHEMA = """
    CREATE TABLE about (name TEXT PRIMARY KEY, value);
    CREATE TABLE packs (name TEXT PRIMARY KEY, weight, size);
    CREATE TABLE parts (layer, key, stamp, pack, PRIMARY KEY (layer, key)) WITHOUT ROWID;
    CREATE TABLE hosts (host TEXT PRIMARY KEY, family, unit, source, mirror_of) WITHOUT ROWID;
    CREATE INDEX hosts_by_family ON hosts (family);
    CREATE TABLE host_links (family, host, PRIMARY KEY (family, host)) WITHOUT ROWID;
    CREATE TABLE units (unit TEXT PRIMARY KEY, families, search_stamp) WITHOUT ROWID;
    CREATE TABLE sources (source TEXT PRIMARY KEY, rank, cluster, pages, sites, linked_from);
    CREATE INDEX sources_by_rank ON sources (rank DESC, source);
    CREATE TABLE sites (url TEXT PRIMARY KEY, source, cluster, pages, site BLOB);
    CREATE INDEX sites_by_source ON sites (source);
"""


class BuildMetadata(NamedTuple):
    """The inputs of a build."""

    segments: str = ""  # version hash of the stored records
    method: str = ""  # hash of the tree method and the code versions
    run: int = 0  # the last run of the crawl


class HostGrouping(NamedTuple):
    """The host group and the source of a host, or None if it is unknown."""

    group: str | None
    source: str | None


class GroupRow(NamedTuple):
    """A group of hosts that are mapped together."""

    key: str
    bare_hosts: list[str]  # its hosts and those that redirect to them, without `www.`
    search_hash: str  # hash of all inputs of its entries in the search index

    @property
    def structure_hash(self) -> str:
        """The first word of `search_hash`, which does not depend on the page bodies."""
        return self.search_hash.partition(" ")[0]


class Manifest:
    """Reads and writes a manifest database."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    @classmethod
    def create(cls, results_directory: Path) -> tuple[str, Self]:
        """Create a manifest in `results_directory`. Return its file name and the manifest."""
        name, db = create_database(results_directory, FILE_PREFIX, _SCHEMA)
        return name, cls(db)

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(open_database(path))

    @classmethod
    def create_empty(cls) -> Self:
        db = sqlite3.connect(":memory:", check_same_thread=False)
        db.executescript(_SCHEMA)
        manifest = cls(db)
        weakref.finalize(manifest, db.close)  # A closed `Results` has one that is never closed.
        return manifest

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def set_build_metadata(self, build_metadata: BuildMetadata) -> None:
        self._db.executemany("INSERT INTO about VALUES (?, ?)", build_metadata._asdict().items())

    def get_build_metadata(self) -> BuildMetadata:
        return BuildMetadata(**dict(self._db.execute("SELECT name, value FROM about")))

    # Packs and their parts

    def add_pack(
        self,
        layer: Layer,
        name: str,
        weight: int,
        size: int,
        input_hashes: Iterable[tuple[str, str]],
    ) -> None:
        """Record a pack, with the key and input hash of each part that is read from it."""
        self._db.execute("INSERT INTO packs VALUES (?, ?, ?)", (name, weight, size))
        rows = ((layer.name, key, input_hash, name) for key, input_hash in input_hashes)
        self._db.executemany("INSERT INTO parts VALUES (?, ?, ?, ?)", rows)

    def get_pack_sizes(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT name, size FROM packs"))

    def get_pack_weight(self, name: str) -> int:
        """Return the approximate number of URLs in the pack `name` when it was written."""
        return int(self._query_value("SELECT weight FROM packs WHERE name = ?", name))

    def get_pack_name(self, layer: Layer, key: str | None) -> str:
        """Return the name of the pack that contains a part, or "" if there is no such part."""
        sql = "SELECT pack FROM parts WHERE layer = ? AND key = ?"
        return self._query_value(sql, layer.name, key) or ""

    def get_part_hash(self, layer: Layer, key: str) -> str:
        sql = "SELECT stamp FROM parts WHERE layer = ? AND key = ?"
        return self._query_value(sql, layer.name, key) or ""

    # Hosts and their groups

    def add_host(
        self, host: str, grouping: HostGrouping, mirror_of: str | None, linked_hosts: Iterable[str]
    ) -> None:
        """Record a host, and the crawled hosts that it links to, named without `www.`."""
        row = (host, strip_www(host), *grouping, mirror_of)
        self._db.execute("INSERT INTO hosts VALUES (?, ?, ?, ?, ?)", row)
        links = ((bare_host, host) for bare_host in linked_hosts)
        self._db.executemany("INSERT INTO host_links VALUES (?, ?)", links)

    def get_host_grouping(self, host: str) -> HostGrouping:
        """Return the group and source of `host`, or else of its variant with or without `www.`."""
        sql = "SELECT unit, source FROM hosts WHERE family = ? ORDER BY host != ?"
        row = self._db.execute(sql, (strip_www(host), host)).fetchone()
        return HostGrouping(*row or (None, None))

    def list_linking_hosts(self, bare_host: str) -> list[str]:
        """Return the hosts that link to `bare_host`, or all hosts if it was not crawled."""
        if self._query_value("SELECT 1 FROM hosts WHERE family = ?", bare_host):
            return self._query_column("SELECT host FROM host_links WHERE family = ?", bare_host)
        return self._query_column("SELECT host FROM hosts")

    def list_linking_originals(self, bare_host: str) -> list[str]:
        """Return the hosts that link to the crawled `bare_host`, excluding mirrors."""
        sql = """SELECT l.host FROM host_links l JOIN hosts USING (host)
            WHERE l.family = ? AND mirror_of IS NULL"""
        return self._query_column(sql, bare_host)

    def add_group(self, group: GroupRow) -> None:
        row = (group.key, " ".join(group.bare_hosts), group.search_hash)
        self._db.execute("INSERT INTO units VALUES (?, ?, ?)", row)

    def list_groups(self) -> list[GroupRow]:
        rows = self._db.execute("SELECT * FROM units")
        return [GroupRow(key, hosts.split(), input_hash) for key, hosts, input_hash in rows]

    # Sources and sites

    def add_source(self, source: Source) -> None:
        row = msgspec.structs.astuple(source)
        self._db.execute("INSERT INTO sources VALUES (?, ?, ?, ?, ?, ?)", row)

    def iter_sources(self, cluster: str | None) -> Iterator[Source]:
        sql = "SELECT * FROM sources WHERE ?1 IS NULL OR cluster = ?1 ORDER BY rank DESC, source"
        return (Source(*row) for row in self._db.execute(sql, (cluster,)))

    def get_source(self, name: str) -> Source | None:
        row = self._db.execute("SELECT * FROM sources WHERE source = ?", (name,)).fetchone()
        return Source(*row) if row else None

    def count_pages_by_cluster(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT cluster, sum(pages) FROM sources GROUP BY 1"))

    def add_site(self, site: Site) -> None:
        row = (site.url, site.source, site.cluster, site.pages, msgspec.msgpack.encode(site))
        self._db.execute("INSERT INTO sites VALUES (?, ?, ?, ?, ?)", row)

    def iter_sites(self, source: str | None, cluster: str | None) -> Iterator[Site]:
        condition = "source = ?1" if source else "?1 IS NULL"
        sql = f"""SELECT site FROM sites WHERE {condition} AND (?2 IS NULL OR cluster = ?2)
            ORDER BY pages DESC, url"""
        rows = self._db.execute(sql, (source, cluster))
        return (msgspec.msgpack.decode(blob, type=Site) for (blob,) in rows)

    def get_site(self, url: str) -> Site:
        blob = self._query_value("SELECT site FROM sites WHERE url = ?", url)
        return msgspec.msgpack.decode(blob, type=Site)

    def _query_value(self, sql: str, *parameters: object) -> Any:
        return next((row[0] for row in self._db.execute(sql, parameters)), None)

    def _query_column(self, sql: str, *parameters: object) -> list[str]:
        return [value for (value,) in self._db.execute(sql, parameters)]
