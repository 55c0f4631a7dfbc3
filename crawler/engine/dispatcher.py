"""Tracks each `QueuedRequest` through Scrapy's engine: download, callback and pipelines."""

import asyncio
import logging
import time
from bisect import insort
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from heapq import heappop, heappush

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from webatlas.core.errors import WebatlasError
from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.crawler.download import failures
from webatlas.crawler.download.cipher import WrongSecretError
from webatlas.crawler.download.failures import Failure
from webatlas.crawler.download.results import FetchResult, create_rejected_result
from webatlas.crawler.engine import scrapy_patches
from webatlas.crawler.engine.spider_adapter import SpiderAdapter
from webatlas.crawler.hosts.fetcher import DownloadReport, FetchFutures
from webatlas.crawler.hosts.throttle import HostThrottle
from webatlas.crawler.items import PageItem

logger = logging.getLogger(__name__)

MAY_TRUNCATE = "webatlas_may_truncate"
"""A key of `Request.meta`: truncate an oversized body instead of failing."""

_POLL_SECONDS = 0.01
_CPU_SAMPLE_SECONDS, _BUSY_CPU_RATIO = 0.05, 0.6  # The ratio is of one core, which Redis may share.
_MIN_BACKLOG_PER_CONNECTION = 50  # requests; a TLS handshake costs as much as two large pages


@dataclass(slots=True)
class _PendingFetch:
    """The state of a `QueuedRequest` while Scrapy processes it."""

    queued_request: QueuedRequest
    throttle: HostThrottle | None
    fetch: FetchFutures
    started: float = 0.0
    result: FetchResult | None = None
    item: PageItem | None = None
    item_error: Rejection | None = None  # why the item was dropped or failed


class Dispatcher:
    """Implements `Fetcher`. Scrapy's scheduler, the downloader and the spider call its hooks."""

    def __init__(
        self,
        crawler: Crawler,
        adapter: SpiderAdapter,
        may_fetch: Callable[[], bool],
        abort_downloads: Callable[[], None] | None = None,
    ) -> None:
        self.unloadable_count = 0  # requests that were deferred because they cannot be deserialized
        self._crawler = crawler
        self._adapter = adapter
        self._may_fetch = may_fetch
        self._abort_downloads = abort_downloads
        self._ready: deque[_PendingFetch] = deque()
        self._ready_isolated: deque[_PendingFetch] = deque()
        self._ready_local: list[tuple[int, str, _PendingFetch]] = []  # a heap
        self._in_flight: dict[int, _PendingFetch] = {}  # by `Request.id`
        self._direct_download_count = 0
        self._isolation_lock = asyncio.Lock()
        self._is_stopped = False
        self._is_cpu_busy, self._cpu_sample = True, (time.monotonic(), time.process_time())

    # The `Fetcher` interface, for host sessions.

    @property
    def load(self) -> int:
        return len(self._in_flight) + len(self._ready) + self._direct_download_count

    def is_saturated(self, backlog: float) -> bool:
        now, (sampled_at, sampled_cpu_time) = time.monotonic(), self._cpu_sample
        if now - sampled_at > _CPU_SAMPLE_SECONDS:
            self._cpu_sample = now, time.process_time()
            self._is_cpu_busy = self._cpu_sample[1] - sampled_cpu_time > _BUSY_CPU_RATIO * (
                now - sampled_at
            )
        is_unnecessary = self.load > 16 or backlog < _MIN_BACKLOG_PER_CONNECTION
        return len(self._ready) > 16 or (self._is_cpu_busy and is_unnecessary)

    def submit_request(
        self,
        queued_request: QueuedRequest,
        throttle: HostThrottle | None,
        is_isolated: bool = False,
    ) -> FetchFutures:
        loop = asyncio.get_running_loop()
        fetch = FetchFutures(loop.create_future(), loop.create_future())
        ready, pending = (
            self._ready_isolated if is_isolated else self._ready,
            _PendingFetch(queued_request, throttle, fetch),
        )
        if ready and ready[-1].queued_request.metadata.priority < queued_request.metadata.priority:
            insort(ready, pending, key=lambda other: -other.queued_request.metadata.priority)
        else:
            ready.append(pending)
        if self._is_stopped:
            self._cancel_ready_fetches()
        self.wake_engine()
        return fetch

    async def download(self, url: str, max_size: int) -> Response | Failure:
        while self._isolation_lock.locked() or self._is_stopped or not self._may_fetch():
            await asyncio.sleep(_POLL_SECONDS * 5)
        request = Request(
            url, meta={"verbatim_url": True, MAY_TRUNCATE: True, "download_maxsize": max_size}
        )
        self._direct_download_count += 1
        try:
            return await self._crawler.engine.download_async(request)
        except Exception as error:
            return failures.classify_exception(error)
        finally:
            self._direct_download_count -= 1

    @asynccontextmanager
    async def isolate_requests(self) -> AsyncIterator[bool]:
        async with self._isolation_lock:
            while not self._is_stopped and (
                self._in_flight or self._direct_download_count or not self._may_fetch()
            ):
                await asyncio.sleep(_POLL_SECONDS)
            yield not self._is_stopped
        self.wake_engine()

    def wake_engine(self, is_drained: bool = False) -> None:
        # An unconditional wakeup would send `spider_idle` too often.
        if self._ready or self._ready_isolated or self._ready_local or is_drained:
            scrapy_patches.wake_engine(self._crawler.engine)

    def stop(self) -> None:
        self._is_stopped = True
        self._cancel_ready_fetches()

    def abort_downloads(self) -> None:
        self._cancel_ready_fetches()
        if self._abort_downloads:
            self._abort_downloads()

    @property
    def local_backlog(self) -> int:
        return len(self._ready_local)

    def submit_local_request(self, queued_request: QueuedRequest) -> FetchFutures:
        """Submit a request that is not in the frontier, and so belongs to no host session."""
        loop, metadata = asyncio.get_running_loop(), queued_request.metadata
        fetch = FetchFutures(loop.create_future(), loop.create_future())
        pending = _PendingFetch(queued_request, None, fetch)
        heappush(self._ready_local, (-metadata.priority, queued_request.entry, pending))
        return fetch

    # Hooks for Scrapy's components, in the order in which they are called for a request.

    def next_request(self) -> Request | None:
        while pending := self._pop_ready_fetch():
            if pending.fetch.download.cancelled():
                continue
            pending.started = time.monotonic()
            # The host may have been throttled since the request was submitted.
            if pending.throttle and pending.throttle.next_request_time > pending.started:
                _complete_fetch(pending.fetch, None)
                continue
            try:
                request = self._adapter.create_request(pending.queued_request)
            except (WrongSecretError, WebatlasError) as error:
                # Stop this worker. The request stays queued.
                pending.fetch.download.set_exception(WebatlasError(str(error)))
                continue
            except (AttributeError, TypeError, ValueError) as error:
                detail = f"this worker's spider cannot deserialize the request: {error}"
                logger.error("%s: %s", pending.queued_request.url, detail)
                self.unloadable_count += 1
                rejection = Rejection(Outcome.DEFERRED, detail, Reason.REQUEST_SERIALIZATION)
                _complete_fetch(
                    pending.fetch, create_rejected_result(pending.queued_request, rejection)
                )
                continue
            self._in_flight[request.id] = pending
            return request
        return None

    def on_downloaded(
        self, request: Request, output: Response | Request | BaseException
    ) -> FetchResult | None:
        """Classify the downloader's `output`. Return None if `request` is not from the frontier."""
        if (pending := self._in_flight.get(request.id)) is None:
            return None
        try:
            result = self._adapter.classify_response(pending.queued_request, request, output)
        except Exception as error:  # Scrapy would swallow it, and the request would repeat forever.
            if not pending.fetch.result.done():
                pending.fetch.result.set_exception(error)
            raise
        if not result:
            return None
        pending.result = result
        latency = request.meta.get("download_latency", 0) if isinstance(output, Response) else 0
        _resolve_future(
            pending.fetch.download, DownloadReport(pending.started, latency, result.failure)
        )
        return result

    def create_page_item(self, response: Response) -> PageItem | None:
        """Return the item for `response`, or None if it is not a page or already has an item."""
        pending = self._in_flight.get(response.request.id) if response.request else None
        if not pending or not pending.result or not pending.result.is_page or pending.item:
            return None
        pending.item = PageItem(
            pending.result.visit, response, pending.queued_request.metadata.digest
        )
        return pending.item

    def get_queued_request(self, request_id: int | None) -> QueuedRequest | None:
        pending = self._in_flight.get(request_id or 0)
        return pending.queued_request if pending else None

    def on_item_error(self, request_id: int | None, item_error: Rejection) -> None:
        if pending := self._in_flight.get(request_id or 0):
            pending.item_error = pending.item_error or item_error

    def on_request_finished(self, request: Request) -> None:
        """Resolve the futures of `request`. If it was cancelled, its result is None."""
        if pending := self._in_flight.pop(request.id, None):
            result = pending.result
            try:
                if result:
                    result = self._adapter.finalize_result(result, pending.item, pending.item_error)
            except Exception as error:  # Scrapy would swallow it, and the session would hang.
                pending.fetch.result.set_exception(error)
            _complete_fetch(pending.fetch, result)

    def _pop_ready_fetch(self) -> _PendingFetch | None:
        if self._isolation_lock.locked():
            ready, local = self._ready_isolated, []
        else:
            ready, local = self._ready, self._ready_local
        if not (ready or local) or not self._may_fetch():
            return None
        if local and (not ready or -local[0][0] > ready[0].queued_request.metadata.priority):
            return heappop(local)[2]
        return ready.popleft()

    def _cancel_ready_fetches(self) -> None:
        for ready in (self._ready, self._ready_isolated):
            while ready:
                _complete_fetch(ready.pop().fetch, None)


def _complete_fetch(fetch: FetchFutures, result: FetchResult | None) -> None:
    _resolve_future(fetch.download, None)
    _resolve_future(fetch.result, result)


def _resolve_future[Value](future: asyncio.Future[Value], value: Value) -> None:
    if not future.done():  # A session cancels its futures when it loses its lease.
        future.set_result(value)
