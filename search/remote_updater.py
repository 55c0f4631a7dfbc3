"""Updates an index on OpenSearch incrementally."""

import logging
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import c_float
from itertools import batched
from typing import Self

import msgspec

from webatlas.core.utils.sanitize import sanitize_text
from webatlas.search.bulk import encode_action, send_actions, send_required_actions
from webatlas.search.document import (
    IndexFields,
    SearchDocument,
    hash_values,
    iter_unindexed_documents,
)
from webatlas.search.opensearch import (
    BUILD_RETRY_SECONDS,
    HASH_INDEX_SUFFIX,
    MAX_TOKEN_LENGTH,
    RemoteIndex,
)
from webatlas.search.remote_lifecycle import CrawlRevision, prepare_index
from webatlas.search.schema import StoredFields

logger = logging.getLogger(__name__)

_BULK_BYTES = 1 << 22
_PARALLEL_BULKS = 4
_TERM_BATCH_SIZE = 10_000
_MIN_SHARDS, _PAGES_PER_SHARD = 4, 2_000_000
# The tokenizer could split such a term from its level. No query is long enough to match it.
_OVERLONG_TERM = re.compile(rf"(?<![^ ])[^ ]{{{MAX_TOKEN_LENGTH // 2},}}")


class RemoteUpdater:
    """Like `IndexUpdater`, but without a commit: searches see each page as soon as it is indexed.

    The index `NAME.stamps` contains a group's input hash only while all its pages match that hash.
    """

    def __init__(self, address: str, revision: CrawlRevision, page_count: int) -> None:
        self._index = RemoteIndex(address, BUILD_RETRY_SECONDS)
        self._hash_index = self._index.get_sibling_index(HASH_INDEX_SUFFIX)
        shard_count = max(_MIN_SHARDS, math.ceil(page_count / _PAGES_PER_SHARD))
        prepare_index(self._index, revision, shard_count)
        self._groups = set(_iter_field_values(self._index, "group"))
        self._indexed_hashes = dict(
            hash_entry.split() for hash_entry in _iter_field_values(self._hash_index, "stamp")
        )
        self._new_hashes: dict[str, str] = {}
        self._stale: dict[str, list[str]] = {"version": [], "group": [], "id": []}
        self._executor = ThreadPoolExecutor(_PARALLEL_BULKS)
        self._pending_bulks: deque[Future[dict[bytes, str]]] = deque()
        self._incomplete_groups: set[str] = set()  # those with a rejected page
        self._batch: list[bytes] = []
        self._batch_bytes = 0
        self.indexed_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        with self._executor:
            if not exception_type:
                self._finalize_update()

    def is_group_current(self, group: str, input_hash: str) -> bool:
        return self._indexed_hashes.get(hash_values(group)) == hash_values(input_hash)

    def replace_group(
        self, group: str, input_hash: str, pages: Iterable[SearchDocument]
    ) -> Iterator[SearchDocument]:
        key = hash_values(group)
        self._delete_hashes({key})
        group_query = {"term": {"group": key}}
        indexed_versions = set(
            _iter_field_values(self._index, "version", group_query) if key in self._groups else ()
        )
        current_versions: set[str] = set()
        yield from iter_unindexed_documents(key, pages, indexed_versions, current_versions)
        self._stale["version"] += indexed_versions - current_versions
        self._new_hashes[key] = hash_values(input_hash)

    def patch_group(
        self, group: str, previous_hash: str, input_hash: str, pages: Iterable[SearchDocument]
    ) -> Iterator[SearchDocument]:
        key = hash_values(group)
        self._delete_hashes({key})
        # Each document overwrites its previous version, which has the same id.
        yield from iter_unindexed_documents(key, pages, set(), set())
        self._new_hashes[key] = hash_values(input_hash)

    def add_document(self, fields: IndexFields) -> None:
        page = fields | msgspec.structs.asdict(
            msgspec.msgpack.decode(fields["stored"], type=StoredFields)
        )
        del page["stored"]
        page["weights"] = _OVERLONG_TERM.sub("", page["weights"])
        page["group"] = page["version"].partition(" ")[0]
        # Compute tantivy's factor with the same rounding, so that near ties have the same order.
        page["standing"] = math.log2(c_float(2 + page["standing"]).value)
        self._batch.append(encode_action({"index": {"_id": str(page["id"])}}, page))
        self._batch_bytes += len(self._batch[-1])
        self.indexed_count += 1
        if self._batch_bytes >= _BULK_BYTES:
            self._send_batch(_PARALLEL_BULKS)

    def retain_groups(self, groups: Iterable[str]) -> None:
        removed_keys = (self._groups | self._indexed_hashes.keys()) - set(map(hash_values, groups))
        self._delete_hashes(removed_keys)
        self._stale["group"] += removed_keys

    def _delete_hashes(self, keys: set[str]) -> None:
        indexed_keys = [key for key in keys if self._indexed_hashes.pop(key, None)]
        send_required_actions(
            self._hash_index, [encode_action({"delete": {"_id": key}}) for key in indexed_keys]
        )

    def _send_batch(self, max_pending: int) -> None:
        self._pending_bulks.append(self._executor.submit(send_actions, self._index, self._batch))
        self._batch, self._batch_bytes = [], 0
        while len(self._pending_bulks) > max_pending:
            for action, cause in self._pending_bulks.popleft().result().items():
                self._skip_page(action, cause)

    def _skip_page(self, action: bytes, cause: str) -> None:
        """Report a rejected page and delete its outdated version. The next build retries it."""
        page = msgspec.json.decode(action.partition(b"\n")[2])
        url, cause = sanitize_text(page["url"]), sanitize_text(cause)
        logger.warning("OpenSearch rejected %s, so it is not searchable: %s", url, cause)
        self._stale["id"].append(str(page["id"]))
        self._incomplete_groups.add(page["group"])
        self.indexed_count -= 1

    def _finalize_update(self) -> None:
        self._send_batch(0)
        self._index.send_request("POST", "/_refresh")
        # Delete last, so that pages with a new version or group have already been overwritten.
        for field, values in self._stale.items():
            for part in batched(values, _TERM_BATCH_SIZE, strict=False):
                query = {"query": {"terms": {field: part}}}
                self._index.send_request("POST", "/_delete_by_query?refresh=true", query)
        actions = [
            encode_action({"index": {"_id": key}}, {"stamp": f"{key} {input_hash}"})
            for key, input_hash in self._new_hashes.items()
            if key not in self._incomplete_groups
        ]
        for batch in batched(actions, _TERM_BATCH_SIZE, strict=False):
            send_required_actions(self._hash_index, batch)


def _iter_field_values(index: RemoteIndex, field: str, query: object = None) -> Iterator[str]:
    """Yield each distinct value of `field` among the documents that match `query`."""
    paging = {"size": _TERM_BATCH_SIZE, "sources": [{field: {"terms": {"field": field}}}]}
    while True:
        aggs = {"values": {"composite": paging}}
        response = index.search(query=query or {"match_all": {}}, size=0, aggs=aggs)
        aggregation = response["aggregations"]["values"]
        yield from (bucket["key"][field] for bucket in aggregation["buckets"])
        if len(aggregation["buckets"]) < _TERM_BATCH_SIZE:
            return
        paging["after"] = aggregation["after_key"]
