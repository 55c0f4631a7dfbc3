"""The link database. Each part is one host: its URLs, their parsed bodies and their links.

A host's URLs are indexed from 0, and the pages that link to a target are an array of such indexes.

After text-only edits, a part contains only its URLs and the edited bodies. The other bodies and
the links remain in its *base*, the last pack that contained them all.
"""

from array import array
from collections.abc import Container, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from webatlas.core.parsing.urls import get_host
from webatlas.storage.derived.blobs import decode_blob
from webatlas.storage.derived.packs import Layer, PackWriter
from webatlas.storage.derived.snapshot import Snapshot
from webatlas.storage.derived.url_metadata import UrlMetadata

LINKS = Layer(
    "hosts",
    """
    CREATE TABLE urls (key, n, url TEXT PRIMARY KEY, facts BLOB);
    CREATE INDEX urls_by_key ON urls (key, n);
    CREATE TABLE readings (key, url, outline BLOB, content BLOB, PRIMARY KEY (key, url));
    CREATE TABLE targets (key, spelling, target, sources BLOB, followed BLOB, anchors);
    CREATE INDEX targets_by_spelling ON targets (key, spelling);
    CREATE TABLE signatures (key TEXT PRIMARY KEY, exact BLOB, alike BLOB);
    """,
)
BASE_LINKS = LINKS._replace(name="bases")

_decode_metadata = msgspec.msgpack.Decoder(UrlMetadata).decode


class LinkTarget(NamedTuple):
    """One host's links to one URL."""

    alias_key: str
    url: str
    sources: array[int]  # the pages that link to it
    followed: array[int] | None  # those that do so without nofollow; None if all do
    anchors: str  # newline-separated anchor texts


class Signatures(NamedTuple):
    """Hashes of each page's path and content, by which a mirror is recognised."""

    exact: array[int]  # of its bytes
    similar: array[int]  # of its title, main text and links


def add_urls(pack: PackWriter, host: str, start_index: int, urls: Iterable[UrlMetadata]) -> None:
    encode = msgspec.msgpack.encode
    rows = (
        (host, index, metadata.url, encode(metadata))
        for index, metadata in enumerate(urls, start_index)
    )
    pack.write_rows("INSERT INTO urls VALUES (?, ?, ?, ?)", rows)


def add_parsed_bodies(
    pack: PackWriter, host: str, bodies: Iterable[tuple[str, bytes | None, bytes | None]]
) -> None:
    """Store `(url, outline, content)` rows of blobs. A sitemap's outline is its URL list."""
    pack.write_rows("INSERT INTO readings VALUES (?, ?, ?, ?)", ((host, *body) for body in bodies))


def copy_parsed_bodies(
    previous: Snapshot, layer: Layer, pack: PackWriter, host: str, urls: Container[str]
) -> None:
    """Copy those of `urls` that the pack does not have yet."""
    rows = previous.query(layer, host, "SELECT * FROM readings WHERE key = ?1")
    pack.write_rows(
        "INSERT OR IGNORE INTO readings VALUES (?, ?, ?, ?)", (r for r in rows if r[1] in urls)
    )


def iter_written_outlines(pack: PackWriter, host: str) -> Iterator[tuple[int, UrlMetadata, bytes]]:
    sql = """SELECT n, facts, outline FROM urls CROSS JOIN readings USING (key, url)
        WHERE key = ? AND outline IS NOT NULL ORDER BY n"""
    return (
        (index, _decode_metadata(metadata), outline)
        for index, metadata, outline in pack.read_rows(sql, host)
    )


def copy_targets(previous: Snapshot, pack: PackWriter, host: str) -> None:
    rows = previous.query(LINKS, host, "SELECT * FROM targets WHERE key = ?1")
    pack.write_rows("INSERT INTO targets VALUES (?, ?, ?, ?, ?, ?)", rows)


def add_targets(pack: PackWriter, host: str, targets: Iterable[LinkTarget]) -> None:
    rows = ((host, *target) for target in targets)
    pack.write_rows("INSERT INTO targets VALUES (?, ?, ?, ?, ?, ?)", rows)


def add_signatures(pack: PackWriter, host: str, signatures: Signatures) -> None:
    pack.write_rows("INSERT INTO signatures VALUES (?, ?, ?)", [(host, *signatures)])


def iter_host_metadata(snapshot: Snapshot, host: str) -> Iterator[UrlMetadata]:
    """Yield the metadata of the URLs of `host`, in index order."""
    rows = snapshot.query(LINKS, host, "SELECT facts FROM urls WHERE key = ?1 ORDER BY n")
    return (_decode_metadata(blob) for (blob,) in rows)


def get_url_metadata(snapshot: Snapshot, url: str) -> UrlMetadata | None:
    blob = snapshot.query_value(LINKS, get_host(url), "SELECT facts FROM urls WHERE url = ?2", url)
    return _decode_metadata(blob) if blob else None


def iter_host_urls(snapshot: Snapshot, host: str) -> Iterator[str]:
    """Yield the URLs of `host`, in index order."""
    return snapshot.query_column(LINKS, host, "SELECT url FROM urls WHERE key = ?1 ORDER BY n")


def get_url_by_index(snapshot: Snapshot, host: str, index: int) -> str:
    return str(
        snapshot.query_value(LINKS, host, "SELECT url FROM urls WHERE key = ?1 AND n = ?2", index)
    )


def get_parsed_body(
    snapshot: Snapshot, url: str, column: Literal["outline", "content"]
) -> bytes | None:
    """Return a page's outline or content, still compressed."""
    sql = f"SELECT {column} FROM readings WHERE key = ?1 AND url = ?2"
    return next((blob for (blob,) in _query_with_base(snapshot, get_host(url), sql, url)), None)


def _query_with_base(snapshot: Snapshot, host: str, sql: str, *parameters: object) -> Iterator[Any]:
    for layer in (LINKS, BASE_LINKS):
        yield from snapshot.query(layer, host, sql, *parameters)


def iter_sitemap_urls(snapshot: Snapshot, host: str) -> Iterator[str]:
    """Yield the URLs that the sitemaps and feeds of `host` list, possibly with duplicates."""
    sql = "SELECT outline FROM readings WHERE key = ?1 AND content IS NULL"
    for (blob,) in _query_with_base(snapshot, host, sql):
        yield from decode_blob(blob, list[str])


def iter_target_urls(
    snapshot: Snapshot, host: str, bare_hosts: Iterable[str] | None
) -> Iterator[str]:
    """Yield the link targets on `bare_hosts`, with or without `www.`, or all if it is None."""
    if bare_hosts is None:
        rows = _query_with_base(snapshot, host, "SELECT target FROM targets WHERE key = ?1")
    else:
        rows = _query_targets(snapshot, host, bare_hosts, "target")
    return (url for (url,) in rows)


def iter_target_sources(
    snapshot: Snapshot, host: str, bare_hosts: Iterable[str], followed_only: bool = False
) -> Iterator[tuple[str, bytes]]:
    """Yield each target on `bare_hosts`, and its source page indexes as 32-bit integers."""
    column = "coalesce(followed, sources)" if followed_only else "sources"
    return _query_targets(snapshot, host, bare_hosts, f"target, {column}")


def _query_targets(
    snapshot: Snapshot, host: str, bare_hosts: Iterable[str], columns: str
) -> Iterator[Any]:
    # An alias key starts with its host and "/", and "0" is the next character after "/".
    sql = f"""SELECT {columns} FROM json_each(?2) AS bare CROSS JOIN targets
        WHERE targets.key = ?1 AND spelling >= bare.value || '/' AND spelling < bare.value || '0'"""
    return _query_with_base(snapshot, host, sql, msgspec.json.encode(sorted(bare_hosts)).decode())


def iter_targets_by_alias_key(
    snapshot: Snapshot, host: str, alias_key: str, column: Literal["sources", "anchors"]
) -> Iterator[tuple[str, Any]]:
    """Yield each target that has `alias_key`, with the stored value of `column`."""
    sql = f"SELECT target, {column} FROM targets WHERE key = ?1 AND spelling = ?2"
    return _query_with_base(snapshot, host, sql, alias_key)


def iter_anchor_texts(
    snapshot: Snapshot, host: str, bare_host: str
) -> Iterator[tuple[str, list[str]]]:
    """Yield each link target of `host` on `bare_host`, with or without `www.`, and its texts."""
    rows = _query_targets(snapshot, host, [bare_host], "target, anchors")
    return ((url, texts.split("\n")) for url, texts in rows)


def load_signatures(snapshot: Snapshot, host: str) -> Signatures:
    (row,) = snapshot.query(LINKS, host, "SELECT exact, alike FROM signatures WHERE key = ?1")
    return Signatures(*(array("q", blob) for blob in row))
