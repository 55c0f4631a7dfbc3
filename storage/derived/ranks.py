"""The ranks of pages. Each part is one source."""

from collections.abc import Iterable

from webatlas.storage.derived.packs import Layer, PackWriter
from webatlas.storage.derived.snapshot import Snapshot

RANKS = Layer("ranks", "CREATE TABLE ranks (key, url, rank, PRIMARY KEY (key, url)) WITHOUT ROWID;")


def add_ranks(pack: PackWriter, source: str, ranks: Iterable[tuple[str, float]]) -> None:
    pack.write_rows(
        "INSERT INTO ranks VALUES (?, ?, ?)", ((source, url, rank) for url, rank in ranks)
    )


def get_page_rank(snapshot: Snapshot, source: str | None, url: str) -> float:
    sql = "SELECT rank FROM ranks WHERE key = ?1 AND url = ?2"
    return snapshot.query_value(RANKS, source, sql, url) or 0.0


def load_host_ranks(snapshot: Snapshot, source: str | None, host: str) -> dict[str, float]:
    sql = "SELECT url, rank FROM ranks WHERE key = ?1 AND url >= ?2 AND url < ?3"
    ranks: dict[str, float] = {}
    for origin in (f"http://{host}", f"https://{host}"):
        ranks.update(snapshot.query(RANKS, source, sql, f"{origin}/", f"{origin}0"))  # "0" > "/"
    return ranks
