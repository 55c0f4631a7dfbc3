"""The findings of site audits. Each part is one group of hosts that are mapped together."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from webatlas.core.models.rows import Finding
from webatlas.storage.derived.packs import Layer, PackWriter
from webatlas.storage.derived.snapshot import Snapshot
from webatlas.storage.derived.trees import get_node_url

AUDITS = Layer(
    "audits",
    """
    CREATE TABLE findings (key, site, kind, url, detail, related, pages BLOB, texts, statuses);
    CREATE INDEX findings_by_site ON findings (key, site, kind);
    """,
)


class StoredFinding(NamedTuple):
    """A `Finding` in its compact form."""

    site: str
    kind: str
    url: str
    detail: str
    related: str = ""  # space-separated URLs
    pages: bytes = b""  # node indexes in the group's trees, as 32-bit integers
    texts: str = ""  # newline-separated
    statuses: str = ""  # space-separated, with 0 for None


def add_findings(pack: PackWriter, group: str, findings: Iterable[StoredFinding]) -> None:
    """Store the findings in the order in which they are to be read."""
    rows = ((group, *finding) for finding in findings)
    pack.write_rows("INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)


def iter_site_findings(
    snapshot: Snapshot, group: str | None, site: str, kind: str, max_pages: int | None
) -> Iterator[Finding]:
    """Yield the findings of `site` and `kind`, each with at most `max_pages` linking pages."""
    for finding, page_indexes in iter_indexed_findings(snapshot, group, site, kind):
        finding.pages = [get_node_url(snapshot, group, index) for index in page_indexes[:max_pages]]
        del finding.texts[len(finding.pages) :]
        yield finding


def iter_indexed_findings(
    snapshot: Snapshot, group: str | None, site: str, kind: str
) -> Iterator[tuple[Finding, Sequence[int]]]:
    """Yield findings with empty `pages`, each with the node indexes of its linking pages."""
    sql = "SELECT * FROM findings WHERE key = ?1 AND site = ?2 AND kind = ?3 ORDER BY rowid"
    for _, *row in snapshot.query(AUDITS, group, sql, site, kind):
        stored = StoredFinding(*row)
        page_indexes = array("i", stored.pages)
        texts = stored.texts.split("\n")[: len(page_indexes)]
        statuses = [int(status) or None for status in stored.statuses.split()]
        yield (
            Finding(*stored[:4], stored.related.split(), len(page_indexes), [], texts, statuses),
            page_indexes,
        )
