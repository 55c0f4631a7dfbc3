"""The HTTP client and the index definition for an index on an OpenSearch cluster."""

import copy
import re
from typing import Any

import msgspec
import urllib3

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.search.engine import SCORE_STEPS
from webatlas.search.node_pool import NodePool, extract_error_reason
from webatlas.search.schema import LEVEL_SEPARATOR

MAX_HITS = 100_000
MAX_TOKEN_LENGTH = 8000  # in UTF-16 code units; the tokenizer splits a longer token
BUILD_RETRY_SECONDS = 600
HASH_INDEX_SUFFIX = ".stamps"
# Output of `prepare_fields` that is only searched, and so is excluded from `_source`.
ANALYZED_FIELDS = ["weights", "words", "names", "scopes"]

_ADDRESS = re.compile(r"((?:https?://[^\s/@,?#]+,?)+)(?:/([a-z0-9][a-z0-9_.-]{0,200})?)?/?")
_SEARCH_RETRY_SECONDS = 20


class MissingIndexError(WebatlasError):
    """The index does not exist on the cluster."""


class RequestTooLargeError(WebatlasError):
    """The request body exceeds the limit of the cluster or of a proxy."""


class RemoteIndex:
    """A client for the index at `address`, with failover between the listed nodes."""

    def __init__(self, address: str, retry_seconds: float = _SEARCH_RETRY_SECONDS) -> None:
        if not (match := _ADDRESS.fullmatch(address)):
            # Do not include `address` in the message, because it may contain a password.
            raise UsageError(
                "an index URL must be http(s)://HOST:PORT/NAME, in lower case, with commas between "
                "nodes. Put credentials in $WEBATLAS_INDEX_LOGIN, as USER:PASSWORD"
            )
        self.address = address
        self.name = match[2] or "webatlas"
        self._pool = NodePool(match[1].rstrip(",").split(","), retry_seconds)

    def send_request(self, method: str, path: str, body: object = None) -> Any:
        """Send a request with retries across the nodes. `path` is relative to the index's URL."""
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        return self._parse_response(self._pool.send_request(method, f"/{self.name}{path}", data))

    def get_sibling_index(self, suffix: str) -> RemoteIndex:
        """Return a client for the index `name + suffix`, which shares this one's node order."""
        sibling = copy.copy(self)
        sibling.name += suffix
        return sibling

    def search(self, **body: object) -> Any:
        return self.send_request("POST", "/_search?allow_partial_search_results=false", body)

    def _parse_response(self, response: urllib3.BaseHTTPResponse) -> Any:
        if response.status == 404:
            raise MissingIndexError(f"there is no index at {self.address}: run `webatlas build`")
        if response.status >= 300:
            hint = ". Set $WEBATLAS_INDEX_LOGIN" if response.status == 401 else ""
            reason = extract_error_reason(response)
            error_type = RequestTooLargeError if response.status == 413 else WebatlasError
            raise error_type(f"the index at {self.address} rejected a request: {reason}{hint}")
        try:
            return msgspec.json.decode(response.data)
        except msgspec.DecodeError:
            raise WebatlasError(f"{self.address} did not return an OpenSearch response") from None


def build_index_definition(shard_count: int, meta: dict[str, int]) -> dict[str, Any]:
    """Return the request body that creates the index.

    A stem's level is indexed as its term frequency, which is the only per-page input of the
    similarity. A page therefore gets the same score as in the embedded index, on any shard.
    """
    score = f"Math.rint(query.boost * doc.freq * {SCORE_STEPS}) / {SCORE_STEPS}"
    text_mapping = {"type": "text", "analyzer": "folded", "norms": False}
    weights = {"analyzer": "levelled", "index_options": "freqs", "similarity": "by_level"}
    keywords = ("url", "ancestors", "language", "type", "cluster", "group", "version")
    return {
        "settings": {
            "number_of_shards": shard_count,
            "auto_expand_replicas": "0-1",
            "max_result_window": MAX_HITS + 1,
            "similarity": {"by_level": {"type": "scripted", "script": {"source": score}}},
            "analysis": {
                "tokenizer": {
                    "spaces": {"type": "whitespace", "max_token_length": MAX_TOKEN_LENGTH}
                },
                "filter": {"levels": {"type": "delimited_term_freq", "delimiter": LEVEL_SEPARATOR}},
                "analyzer": {
                    "folded": {"tokenizer": "spaces"},
                    "levelled": {"tokenizer": "spaces", "filter": ["levels"]},
                },
            },
        },
        "mappings": {
            "_meta": {"webatlas": meta},
            "_source": {"excludes": ANALYZED_FIELDS},
            "properties": {
                **{name: {"type": "text"} for name in ("title", "description", "text")},
                **{name: {"type": "keyword"} for name in keywords},
                **{name: {"type": "long"} for name in ("id", "original")},
                "standing": {"type": "float"},
                "weights": text_mapping | weights,
                "words": text_mapping,
                "names": text_mapping,
                "scopes": text_mapping | {"index_options": "docs"},
            },
        },
    }
