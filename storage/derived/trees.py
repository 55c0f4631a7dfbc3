"""The site trees. Each part is one group of hosts that are mapped together.

Its nodes are indexed in preorder, so a subtree is a range of indexes.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import astuple

from webatlas.core.models.rows import Node
from webatlas.storage.derived.packs import Layer, PackWriter
from webatlas.storage.derived.snapshot import Snapshot

TREES = Layer(
    "trees",
    """
    CREATE TABLE nodes (key, n, url TEXT PRIMARY KEY, parent, site, position, label, title,
        evidence, confidence, depth, clicks, size, children, inlinks, outcome, content_type,
        duplicate_of, similar_to);
    CREATE INDEX nodes_in_order ON nodes (key, n);
    CREATE INDEX nodes_by_parent ON nodes (parent, position);
    CREATE TABLE addresses (key, address, leads_to, PRIMARY KEY (key, address)) WITHOUT ROWID;
    CREATE INDEX addresses_by_end ON addresses (key, leads_to);
    CREATE TABLE moves (key, url, run, old_parent, PRIMARY KEY (key, url, run)) WITHOUT ROWID;
    """,
)

_COLUMNS = Node.__struct_fields__[:-1]  # The last field, `rank`, is stored in another layer.


class Move(NamedTuple):
    """A change of a page's parent."""

    url: str
    run: int  # the run in which the parent changed
    old_parent: str | None


def add_nodes(pack: PackWriter, group: str, nodes: Iterable[Node]) -> None:
    """Store all of a group's nodes, which come in preorder."""
    rows = ((group, index, *astuple(node)[:-1]) for index, node in enumerate(nodes))
    pack.write_rows(f"INSERT INTO nodes VALUES (?, ?{', ?' * len(_COLUMNS)})", rows)


def add_addresses(pack: PackWriter, group: str, addresses: Mapping[str, str]) -> None:
    """Store the lookup table for `aliases.resolve_alias`."""
    rows = ((group, address, addresses[address]) for address in sorted(addresses))
    pack.write_rows("INSERT INTO addresses VALUES (?, ?, ?)", rows)


def add_moves(pack: PackWriter, group: str, moves: Iterable[Move]) -> None:
    """Store `moves`. If a page moved twice in one run, only the first move is stored."""
    pack.write_rows("INSERT OR IGNORE INTO moves VALUES (?, ?, ?, ?)", ((group, *m) for m in moves))


def iter_group_nodes(snapshot: Snapshot, group: str | None) -> Iterator[Node]:
    """Yield the nodes of `group` in preorder. This module never sets `Node.rank`."""
    return _query_nodes(snapshot, group, "key = ?1 ORDER BY n")


def get_node(snapshot: Snapshot, group: str | None, url: str) -> Node | None:
    return next(_query_nodes(snapshot, group, "url = ?2", url), None)


def iter_child_nodes(
    snapshot: Snapshot, group: str | None, url: str, offset: int, limit: int | None
) -> Iterator[Node]:
    condition = "parent = ?2 AND position >= ?3 ORDER BY position LIMIT ?4"
    return _query_nodes(snapshot, group, condition, url, offset, -1 if limit is None else limit)


def iter_subtree_nodes(snapshot: Snapshot, group: str | None, url: str) -> Iterator[Node]:
    ((index, size),) = snapshot.query(TREES, group, "SELECT n, size FROM nodes WHERE url = ?2", url)
    return _query_nodes(
        snapshot, group, "key = ?1 AND n >= ?2 AND n < ?3 ORDER BY n", index, index + size
    )


def iter_node_urls(snapshot: Snapshot, group: str) -> Iterator[str]:
    return snapshot.query_column(TREES, group, "SELECT url FROM nodes WHERE key = ?1")


def get_node_url(snapshot: Snapshot, group: str | None, index: int) -> str:
    return str(
        snapshot.query_value(TREES, group, "SELECT url FROM nodes WHERE key = ?1 AND n = ?2", index)
    )


def get_node_index(snapshot: Snapshot, group: str | None, url: str) -> int:
    return int(snapshot.query_value(TREES, group, "SELECT n FROM nodes WHERE url = ?2", url))


def load_addresses(snapshot: Snapshot, groups: Iterable[str]) -> dict[str, str]:
    sql = "SELECT address, leads_to FROM addresses WHERE key = ?1"
    return dict(row for group in groups for row in snapshot.query(TREES, group, sql))


def get_alias_target(snapshot: Snapshot, group: str | None, address: str) -> str | None:
    sql = "SELECT leads_to FROM addresses WHERE key = ?1 AND address = ?2"
    target: str | None = snapshot.query_value(TREES, group, sql, address)
    return target


def iter_aliases(snapshot: Snapshot, group: str | None, target_url: str) -> Iterator[str]:
    """Yield `target_url` and every URL or alias key that resolves to it, transitively."""
    # CROSS fixes the join order. Otherwise SQLite scans all addresses at each step.
    sql = """
        WITH RECURSIVE ways(way) AS (VALUES (?2) UNION
            SELECT address FROM ways CROSS JOIN addresses ON key = ?1 AND leads_to = way)
        SELECT way FROM ways"""
    return snapshot.query_column(TREES, group, sql, target_url)


def iter_mirror_hosts(snapshot: Snapshot, group: str | None, bare_host: str) -> Iterator[str]:
    """Yield the hosts that mirror `bare_host`. All are named without `www.`."""
    sql = "SELECT address FROM addresses WHERE key = ?1 AND leads_to = ?2"
    return snapshot.query_column(TREES, group, sql, bare_host)


def iter_all_moves(snapshot: Snapshot, group: str | None) -> Iterator[Move]:
    sql = "SELECT url, run, old_parent FROM moves WHERE key = ?1"
    return map(Move._make, snapshot.query(TREES, group, sql))


def iter_first_moves(snapshot: Snapshot, group: str, since: int) -> Iterator[Move]:
    """Yield each page's first move after the run `since`."""
    sql = "SELECT url, min(run), old_parent FROM moves WHERE key = ?1 AND run > ?2 GROUP BY 1"
    return map(Move._make, snapshot.query(TREES, group, sql, since))


def _query_nodes(
    snapshot: Snapshot, group: str | None, condition: str, *parameters: object
) -> Iterator[Node]:
    sql = f"SELECT {', '.join(_COLUMNS)} FROM nodes WHERE {condition}"
    return (Node(*row) for row in snapshot.query(TREES, group, sql, *parameters))
