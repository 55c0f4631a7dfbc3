"""Detects pages whose body is byte-identical to one already stored for the same host."""

from typing import Any, Self

from scrapy.crawler import Crawler

from webatlas.core.models.outcomes import Outcome
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.engine.components import get_components
from webatlas.crawler.hosts.content_digests import ContentDigestSet
from webatlas.crawler.items import PageItem


class DuplicatePipeline:
    """Sets `outcome` to `duplicate`, and prevents the body from being stored again."""

    def __init__(self, digests: ContentDigestSet) -> None:
        self._digests = digests

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(get_components(crawler).digests)

    def process_item(self, item: Any) -> Any:
        if not isinstance(item, PageItem):
            return item
        digest = item.digest
        if digest != item.stored_digest and self._digests.contains_digest(
            get_host(item.visit.url), digest
        ):
            item.stored_digest = digest
            if item.get("outcome") != Outcome.NOINDEX:
                item["outcome"] = Outcome.DUPLICATE.value
        return item
