"""Updates the search index for each host group whose pages, ranks or inlinks changed."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.rows import Node, Source
from webatlas.core.parsing.urls import get_host
from webatlas.core.utils.workers import WorkerPool
from webatlas.extraction.content.reader import Content
from webatlas.mapper.stages.stages import ProgressCallback
from webatlas.search import IndexUpdater, SearchDocument, prepare_fields
from webatlas.search.document import IndexFields
from webatlas.search.schema import get_index_path, get_remote_marker_path
from webatlas.storage.derived.aliases import resolve_alias
from webatlas.storage.derived.blobs import decode_blob
from webatlas.storage.derived.links import (
    get_parsed_body,
    get_url_metadata,
    iter_anchor_texts,
    iter_host_metadata,
)
from webatlas.storage.derived.manifest import GroupRow
from webatlas.storage.derived.reader import Results
from webatlas.storage.derived.snapshot import Snapshot
from webatlas.storage.derived.trees import iter_group_nodes, load_addresses
from webatlas.storage.derived.url_metadata import UrlMetadata
from webatlas.storage.repository.data_directory import DataDirectory, write_atomically

if TYPE_CHECKING:
    from webatlas.search.remote_lifecycle import CrawlRevision
    from webatlas.search.remote_updater import RemoteUpdater

_MAX_ANCHORS_PER_PAGE = 50
_MAX_ANCESTOR_COUNT = 64  # Avoids quadratic cost for a long chain of "next" pages.
_CHUNK_BYTES = 1 << 19

type _RemoteTarget = tuple[str, CrawlRevision]
type _Updater = IndexUpdater | RemoteUpdater
type _Chunk = list[tuple[SearchDocument, bytes]]  # Documents with their compressed content.
type _HostData = tuple[Source, dict[str, str], dict[str, float]]  # Body hashes and ranks by URL.


class GroupEdit(NamedTuple):
    """A host group that differs from its state at `previous_hash` only in the bodies at `urls`."""

    previous_hash: str
    urls: list[str]


def load_remote_target(data_directory: DataDirectory, index_url: str) -> _RemoteTarget | None:
    """Return the OpenSearch index and the crawl's present revision, or None without `index_url`."""
    if not index_url:
        return None
    from webatlas.search.remote_lifecycle import load_crawl_revision  # Slow to import.

    return index_url, load_crawl_revision(data_directory)


def update_index(
    results: Results,
    edits: Mapping[str, GroupEdit],
    workers: WorkerPool,
    progress: ProgressCallback,
    remote_target: _RemoteTarget | None,
) -> int:
    """Update the search index and return the number of pages that were indexed."""
    groups = results.snapshot.manifest.list_groups()
    page_count = sum(results.count_pages_by_cluster().values())
    with _open_updater(results.data_directory, remote_target, page_count) as updater:
        changed_documents = (
            document
            for group in groups
            if not updater.is_group_current(group.key, group.search_hash)
            for document in _iter_changed_documents(results, updater, group, edits.get(group.key))
        )
        for prepared_fields in workers.map(
            _prepare_chunk, _iter_chunks(results.snapshot, changed_documents)
        ):
            for fields in prepared_fields:
                updater.add_document(fields)
            progress("Indexing", updater.indexed_count, page_count)
        updater.retain_groups(group.key for group in groups)
    return updater.indexed_count


@contextmanager
def _open_updater(
    data_directory: DataDirectory, remote_target: _RemoteTarget | None, page_count: int
) -> Iterator[_Updater]:
    """Yield the updater for `index_url`. Searches switch engines only after it has finished."""
    if not remote_target:
        with IndexUpdater(data_directory) as embedded:
            yield embedded
        get_remote_marker_path(data_directory).unlink(missing_ok=True)
        return
    from webatlas.search.remote_updater import RemoteUpdater  # Slow to import.

    index_url, revision = remote_target
    with RemoteUpdater(index_url, revision, page_count) as remote:
        yield remote
    write_atomically(get_remote_marker_path(data_directory), index_url.encode())
    shutil.rmtree(get_index_path(data_directory), ignore_errors=True)


def _iter_changed_documents(
    results: Results, updater: _Updater, group: GroupRow, edit: GroupEdit | None
) -> Iterator[SearchDocument]:
    key, bare_hosts, input_hash = group
    if edit and updater.is_group_current(key, edit.previous_hash):
        nodes = [node for url in edit.urls if (node := results.node(url)) and node.url == url]
        # Looking up the path of a deeper node is slow.
        if all(node.depth <= _MAX_ANCESTOR_COUNT for node in nodes):
            return updater.patch_group(
                key, edit.previous_hash, input_hash, _iter_node_documents(results, nodes)
            )
    return updater.replace_group(key, input_hash, _iter_group_documents(results, key, bare_hosts))


def _iter_chunks(snapshot: Snapshot, documents: Iterator[SearchDocument]) -> Iterator[_Chunk]:
    chunk, size = [], 0
    for document in documents:
        content = get_parsed_body(snapshot, document.url, "content")
        assert content
        chunk.append((document, content))
        size += len(content) + 1000
        if size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _prepare_chunk(chunk: _Chunk) -> list[IndexFields]:
    return [prepare_fields(document, decode_blob(content, Content)) for document, content in chunk]


def _iter_group_documents(
    results: Results, group: str, bare_hosts: list[str]
) -> Iterator[SearchDocument]:
    anchors = _collect_anchor_texts(results.snapshot, group, bare_hosts)
    hosts: dict[str, _HostData] = {}
    path: list[str] = []
    for node in iter_group_nodes(results.snapshot, group):
        url, depth = node.url, node.depth
        path[depth:] = [url]
        if (host := get_host(url)) not in hosts:
            hosts[host] = _load_host_data(results, url)
        source, input_hashes, ranks = hosts[host]
        if input_hash := input_hashes.get(url):
            node.rank = ranks.get(url, 0)
            yield _create_document(node, input_hash, path, anchors.pop(url, ()), source)


def _iter_node_documents(results: Results, nodes: list[Node]) -> Iterator[SearchDocument]:
    """Like `_iter_group_documents`, but look up only `nodes` instead of scanning the group."""
    for node in nodes:
        metadata, source = (
            get_url_metadata(results.snapshot, node.url),
            results.get_source_by_url(node.url),
        )
        if metadata and source and (input_hash := _get_indexed_hash(metadata)):
            path = [ancestor.url for ancestor in results.path(node.url)]
            yield _create_document(
                node, input_hash, path, results.iter_anchor_texts(node.url), source
            )


def _create_document(
    node: Node, input_hash: str, path: list[str], anchors: Iterable[str], source: Source
) -> SearchDocument:
    texts = sorted(filter(None, anchors))
    if len(texts) > 1:
        texts = [text for text, _ in Counter(texts).most_common(_MAX_ANCHORS_PER_PAGE)]
    return SearchDocument(
        node.url,
        node.content_type,
        input_hash,
        ancestors=path[: min(node.depth, _MAX_ANCESTOR_COUNT)],
        anchors=texts,
        original=node.duplicate_of or node.similar_to,
        page_rank=node.rank * source.pages,
        source_rank=source.rank,
    )


def _get_indexed_hash(metadata: UrlMetadata) -> str:
    """Return the body hash, or "" for a URL that is not indexed."""
    return metadata.body_hash if metadata.outcome != Outcome.NOINDEX else ""


def _load_host_data(results: Results, url: str) -> _HostData:
    source, host = results.get_source_by_url(url), get_host(url)
    assert source
    input_hashes = {
        metadata.url: _get_indexed_hash(metadata)
        for metadata in iter_host_metadata(results.snapshot, host)
    }
    return source, input_hashes, results.page_ranks(host)


def _collect_anchor_texts(
    snapshot: Snapshot, group: str, bare_hosts: list[str]
) -> dict[str | None, list[str]]:
    """Return the anchor texts by target page. A text occurs once per host that uses it."""
    addresses = load_addresses(snapshot, [group])
    anchors: dict[str | None, list[str]] = {}
    for bare_host in bare_hosts:
        for host in snapshot.manifest.list_linking_originals(bare_host):
            for target, texts in iter_anchor_texts(snapshot, host, bare_host):
                anchors.setdefault(resolve_alias(target, addresses.get), []).extend(texts)
    return anchors
