"""The interface for behaviour that differs between a `WebSpider` and an add-on spider."""

from typing import Protocol

from scrapy import Request
from scrapy.http import Response

from webatlas.core.models.crawl_status import CrawlStatus
from webatlas.core.models.outcomes import Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.crawler.download.results import FetchResult
from webatlas.crawler.frontier.state_store import CrawlState
from webatlas.crawler.items import PageItem


class SpiderAdapter(Protocol):
    """Converts between Scrapy's requests and responses, and `QueuedRequest` and `FetchResult`."""

    async def open(self) -> None:
        """Initialize the adapter, before the crawl is joined."""

    def get_feed_start_time(self, state: CrawlState) -> float:
        """Return the Unix time after which a feed file's items are part of this crawl."""

    def enqueue_request(
        self, request: Request, parent: QueuedRequest | None, is_start: bool
    ) -> bool:
        """Queue `request`, or return False if it is filtered. May raise `SerializationError`.

        `is_start` means that every process of the crawl creates this request at startup.
        """

    def create_request(self, queued_request: QueuedRequest) -> Request: ...

    def classify_response(
        self,
        queued_request: QueuedRequest,
        request: Request,
        output: Response | Request | BaseException,
    ) -> FetchResult | None:
        """Return the result of the downloader's `output`, or None to fetch the request later."""

    def finalize_result(
        self, result: FetchResult, item: PageItem | None, item_error: Rejection | None
    ) -> FetchResult:
        """Return the result after callbacks and pipelines. `item_error` is set if one failed."""

    def is_finished(self, reason: str, is_drained: bool) -> bool:
        """Whether closing the spider now finishes the run, as opposed to interrupting it."""

    async def close(self, reason: str, status: CrawlStatus | None) -> None:
        """Log warnings. `status` is None unless the crawl finished. May raise `WebatlasError`."""
