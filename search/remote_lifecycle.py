"""Creates and deletes an index on OpenSearch, after checking that this data directory may."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.search.opensearch import (
    BUILD_RETRY_SECONDS,
    HASH_INDEX_SUFFIX,
    MissingIndexError,
    RemoteIndex,
    build_index_definition,
)
from webatlas.search.schema import INDEX_VERSION
from webatlas.storage.build_settings import BuildSettings
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.catalogue_indexer import connect_database
from webatlas.storage.repository.data_directory import DataDirectory

_HASH_INDEX_DEFINITION = {
    "settings": {"number_of_shards": 1, "auto_expand_replicas": "0-1"},
    "mappings": {"properties": {"stamp": {"type": "keyword"}}},
}


class ForeignIndexError(UsageError):
    """The index belongs to another crawl or another application."""


class CrawlRevision(NamedTuple):
    """Identifies a crawl, and how much of it a data directory contains."""

    run_ids: Sequence[int]
    last_visit_ms: int  # in milliseconds since the epoch; a removal is a visit too


def load_crawl_revision(data_directory: DataDirectory) -> CrawlRevision:
    with Catalogue(data_directory) as catalogue:
        run_ids, last_visit_time = [run.id for run in catalogue.list_runs()], 0.0
        for tld in catalogue.list_tlds():
            with closing(connect_database(data_directory, tld)) as db:
                (visit_time,) = db.execute("SELECT max(time) FROM visits").fetchone()
            last_visit_time = max(last_visit_time, visit_time or 0)
    return CrawlRevision(run_ids, int(last_visit_time * 1000))


def prepare_index(index: RemoteIndex, revision: CrawlRevision, shard_count: int) -> None:
    """Create `index` and its hash index if necessary, and record `revision` before any write."""
    hash_index, meta = index.get_sibling_index(HASH_INDEX_SUFFIX), _load_meta(index, revision)
    new_meta = {
        "version": INDEX_VERSION,
        "run": min(revision.run_ids, default=0),
        "last_run": max(revision.run_ids, default=0),
        "last_visit_ms": revision.last_visit_ms,
    }
    if not meta or meta["version"] != INDEX_VERSION or not meta["run"]:
        _delete_indexes(index)
        index.send_request("PUT", "", build_index_definition(shard_count, new_meta))
    elif meta != new_meta:
        index.send_request("PUT", "/_mapping", {"_meta": {"webatlas": new_meta}})
    index.send_request("POST", "/_refresh")  # Exposes the writes of a killed build.
    try:
        hash_index.send_request("POST", "/_refresh")
    except MissingIndexError:
        hash_index.send_request("PUT", "", _HASH_INDEX_DEFINITION)


def list_index_addresses(data_directory: DataDirectory) -> list[str]:
    """Return the index URL that `data_directory` records, and then that of $WEBATLAS_INDEX."""
    addresses = [BuildSettings.load(data_directory).index, os.environ.get("WEBATLAS_INDEX", "")]
    return list(dict.fromkeys(filter(None, addresses)))


def delete_remote_indexes(data_directory: DataDirectory) -> tuple[list[str], list[str]]:
    """Delete the crawl's indexes on OpenSearch, which erases the text of deleted documents.

    That text stays in the translog and in Lucene's segments, where even a forced merge may retain
    it as a soft delete. Return the URLs of the indexes to rebuild, and the locations, with their
    errors, where the text remains.
    """
    addresses, remaining = [], []
    for address in list_index_addresses(data_directory):
        index = RemoteIndex(address, BUILD_RETRY_SECONDS)
        try:
            if not _load_meta(index, load_crawl_revision(data_directory)):
                continue
            addresses.append(address)  # If the deletion fails, a build still hides the pages.
            _delete_indexes(index)
        except ForeignIndexError:
            continue
        except WebatlasError as error:
            remaining.append(f"the files of the OpenSearch index {address} ({error})")
    return addresses, remaining


def _delete_indexes(index: RemoteIndex) -> None:
    # The hash index goes first, because it declares pages as indexed.
    for target in (index.get_sibling_index(HASH_INDEX_SUFFIX), index):
        with suppress(MissingIndexError):
            target.send_request("DELETE", "")


def _load_meta(index: RemoteIndex, revision: CrawlRevision) -> dict[str, Any] | None:
    """Return the index's metadata, or None if it is missing. Raise unless `revision` covers it."""
    try:
        (mapping,) = index.send_request("GET", "/_mapping").values()
    except MissingIndexError:
        return None
    meta: dict[str, Any] = mapping["mappings"].get("_meta", {}).get("webatlas", {})
    run_ids = {0, *revision.run_ids}
    if meta.get("run") not in run_ids:
        raise ForeignIndexError(
            f"the index {index.name!r} contains data other than this crawl: "
            "delete it, or end the URL with another /NAME"
        )
    if meta.get("last_run", 0) not in run_ids or (
        meta.get("last_visit_ms", 0) > revision.last_visit_ms
    ):
        raise UsageError(
            f"the index {index.name!r} was built from a newer copy of this crawl, so it is left "
            "unchanged: build from that copy, delete the index, or end the URL with another /NAME"
        )
    return meta
