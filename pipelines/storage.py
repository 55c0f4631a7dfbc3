"""Appends each page to a segment of its cluster."""

import re
from typing import Any, Self

from msgspec.structs import replace
from scrapy.crawler import Crawler
from scrapy.http import Response

from webatlas.core.models.outcomes import PAGE_OUTCOMES, Outcome
from webatlas.core.models.visit import Visit, compute_digest
from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.download.headers import serialize_head, serialize_response
from webatlas.crawler.engine.components import get_components
from webatlas.crawler.hosts.content_digests import ContentDigestSet
from webatlas.crawler.items import PageItem
from webatlas.crawler.storage_protocols import RecordWriter

_OUTCOMES = {outcome.value: outcome for outcome in PAGE_OUTCOMES}


class StorePipeline:
    """Stores `body` with `title`, `outcome`, `content_type` and `links`, in `cluster`."""

    def __init__(self, writer: RecordWriter, digests: ContentDigestSet) -> None:
        self._writer = writer
        self._digests = digests

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        components = get_components(crawler)
        return cls(components.writer, components.digests)

    def process_item(self, item: Any) -> Any:
        if not isinstance(item, PageItem):
            return item
        visit, response = _create_visit(item), item.response
        if visit.content_type != item.visit.content_type:
            response.headers["Content-Type"] = " ".join(visit.content_type.split())
        is_new = visit.digest != item.stored_digest
        if item.is_rendered:
            visit.sent = self._store_source(visit, response)
            self._writer.append(visit, b"", item.body if is_new else None)
        else:
            self._append_record(visit, response, item.body, is_new)
        # A duplicate may refer only to a body in this data directory. An unchanged page's body may
        # be in another worker's, where `compact` would not see the reference.
        if is_new:
            self._digests.add_digest(get_host(visit.url), visit.digest)
        item.visit, item.is_stored = visit, True
        return item

    def _store_source(self, visit: Visit, response: Response) -> str:
        """Store the original response of a rendered page, and return its digest."""
        body, host = response.body, get_host(visit.url)
        source = Visit(visit.url, Outcome.SOURCE, status=visit.status, cluster=visit.cluster)
        source.content_type, source.size, source.digest = (
            visit.content_type,
            len(body),
            compute_digest(body),
        )
        key = "s" + source.digest  # The prefix prevents pages from being duplicates of a source.
        self._append_record(
            source, response, body, is_new=not self._digests.contains_digest(host, key)
        )
        self._digests.add_digest(host, key)
        return source.digest

    def _append_record(self, visit: Visit, response: Response, body: bytes, is_new: bool) -> None:
        if is_new:
            self._writer.append(visit, *serialize_response(response, body))
        else:
            self._writer.append(visit, serialize_head(response, len(body)))


def _create_visit(item: PageItem) -> Visit:
    """Validate and convert the fields of `item`, which a user's pipeline may have changed."""
    default_cluster, title = get_cluster(get_host(item.visit.url)), item.get("title")
    cluster = item.get("cluster") or default_cluster
    if cluster != default_cluster and not re.fullmatch(r"[a-z0-9_-]{1,63}", cluster):
        raise ValueError(f"the cluster {cluster!r} may contain only a to z, digits, _ and -")
    return replace(
        item.visit,
        outcome=_OUTCOMES.get(item.get("outcome", ""), Outcome.STORED),
        title=None if title is None else str(title),
        content_type=str(item.get("content_type", item.visit.content_type)),
        digest=item.digest,
        size=len(item.body),
        cluster=cluster if cluster != default_cluster else "",
        links=item.get_modified_links(),
    )
