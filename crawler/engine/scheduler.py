"""The Scrapy scheduler that connects the engine to the worker."""

import asyncio
import logging
from typing import Any, Self

from scrapy import Request, Spider, signals
from scrapy.core.engine import EngineState
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from webatlas.core.errors import WebatlasError
from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.reasons import Reason
from webatlas.crawler.engine import scrapy_patches
from webatlas.crawler.engine.components import get_components
from webatlas.crawler.engine.downloader import Downloader, ignore_response
from webatlas.crawler.engine.value_serializer import SerializationError
from webatlas.crawler.fleet.crawl_mode import CrawlMode
from webatlas.crawler.items import PageItem

logger = logging.getLogger(__name__)


class Scheduler(BaseScheduler):
    """Passes requests between the engine and the frontier, and starts and stops the worker."""

    supports_skip_dupefilter_once = True

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._early_requests: list[Request] | None = []  # enqueued before the crawl was joined
        self._worker_task: asyncio.Task[None] | None = None
        self._stop_watcher: asyncio.Task[None] | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        scheduler = cls(crawler)
        crawler.signals.connect(scheduler._on_engine_started, signals.engine_started)
        crawler.signals.connect(scheduler._on_spider_closed, signals.spider_closed)
        crawler.signals.connect(scheduler._on_item_dropped, signals.item_dropped)
        crawler.signals.connect(scheduler._on_error, signals.item_error)
        crawler.signals.connect(scheduler._on_error, signals.spider_error)
        return scheduler

    def open(self, spider: Spider) -> Deferred[None] | None:
        components = get_components(self._crawler)
        self._worker = components.worker
        self._dispatcher = components.dispatcher
        self._adapter = components.adapter
        self._feeds = components.feeds
        self._shutdown_state = components.shutdown_state
        try:
            scrapy_patches.check_private_names(self._crawler.engine)
        except WebatlasError as error:
            self._shutdown_state.record_error(error)
        return None

    def close(self, reason: str) -> Deferred[None]:
        self._shutdown_state.is_interrupted = reason == "shutdown"
        return deferred_from_coro(self._stop_crawling())

    def __len__(self) -> int:
        return self._worker.frontier.sum_counts().queued + self._worker.frontier.unsent_link_count

    def has_pending_requests(self) -> bool:
        return not self._worker.is_drained

    def next_request(self) -> Request | None:
        return self._dispatcher.next_request()

    def enqueue_request(self, request: Request) -> bool:
        if self._early_requests is not None:
            self._early_requests.append(request)
            return True
        return self._enqueue(request, scrapy_patches.is_reading_start(self._crawler.engine))

    def _enqueue(self, request: Request, is_start: bool) -> bool:
        get_parent = self._dispatcher.get_queued_request
        # After `Request.replace`, `parent_id` may refer to a request that was never scheduled.
        parent = get_parent(request.parent_id) or get_parent(
            scrapy_patches.handled_request_id.get()
        )
        try:
            is_queued = self._adapter.enqueue_request(request, parent, is_start)
        except SerializationError as error:
            detail = f"cannot queue {request} for other processes: {error}"
            self._report_item_error(
                request.parent_id, Outcome.ERROR, detail, Reason.REQUEST_SERIALIZATION
            )
            if not self._shutdown_state.error:
                self._shutdown_state.record_error(WebatlasError(detail))
            return False
        if is_queued:
            self._worker.on_request_queued(is_urgent=parent is None)
        return is_queued

    async def _on_engine_started(self) -> None:
        """Join the crawl. The engine reads `start()` only afterwards."""
        engine = self._crawler.engine
        if self._shutdown_state.error:
            await engine.close_spider_async(reason="error", error=True)
            return
        scrapy_patches.add_request_finished_hook(engine, self._dispatcher.on_request_finished)
        if isinstance(downloader := engine.downloader, Downloader):  # The add-on uses Scrapy's.
            callbacks = (*get_components(self._crawler).item_callbacks, ignore_response)
            scrapy_patches.install_request_fast_path(engine, downloader.download, callbacks)
        self._worker_task = asyncio.create_task(self._run_worker())
        self._stop_watcher = asyncio.create_task(self._watch_for_stop())
        while not self._worker.is_joined and not self._worker_task.done():
            await asyncio.sleep(0.002)
        if self._worker.is_joined:
            self._feeds.attach_exporter(
                self._adapter.get_feed_start_time(self._worker.session.state)
            )
            if self._feeds.has_unstreamed_slots and self._worker.mode is CrawlMode.WEB:
                logger.warning(
                    "A feed that is uploaded or post-processed lacks the items of a process that "
                    "is killed. Its pages stay in the data directory, for `webatlas export`"
                )
            early_requests, self._early_requests = self._early_requests or [], None
            for request in early_requests:
                self._enqueue(request, is_start=True)
        elif self._shutdown_state.error:
            await engine.close_spider_async(reason="error", error=True)
        else:  # There is no run to join, so `start()` must not run.
            await engine.close_spider_async(reason="finished")

    async def _run_worker(self) -> None:
        try:
            await self._adapter.open()
            await self._worker.run()
        except Exception as error:
            self._shutdown_state.record_error(error)

    async def _watch_for_stop(self) -> None:
        # Poll, because the engine waits for its downloads before it signals that it is closing.
        engine = self._crawler.engine
        while engine.state in (EngineState.STARTING, EngineState.RUNNING):
            if self._shutdown_state.error and engine.running:
                await engine.close_spider_async(reason="error", error=True)
            await asyncio.sleep(0.05)
        self._stop_worker()

    def _stop_worker(self) -> None:
        self._worker.stop()
        if self._worker_task and not self._worker.is_joined and not self._worker_task.cancelling():
            self._worker_task.cancel()

    async def _stop_crawling(self) -> None:
        self._feeds.skip_empty_feeds_if_detached()
        if self._worker_task:
            self._stop_worker()
            if not self._worker.mode.drains_on_stop:
                await asyncio.wait([self._worker_task])

    async def _on_spider_closed(self, reason: str) -> None:
        """Leave the crawl. This is later than `close`, so that it follows the feeds' uploads."""
        worker, shutdown_state = self._worker, self._shutdown_state
        try:
            await self._feeds.wait_until_stored()
        except WebatlasError as error:
            shutdown_state.record_error(error)
        is_finished = not shutdown_state.error and self._adapter.is_finished(
            reason, not self.has_pending_requests()
        )
        if self._worker_task:
            await self._prepare_exit(is_finished, self._worker_task)
            worker.allow_exit(is_finished and not shutdown_state.error)
            await asyncio.wait([self._worker_task])
        else:
            await worker.state_store.redis.aclose()
        shutdown_state.status = worker.heartbeat.status
        try:
            await self._adapter.close(reason, shutdown_state.status if is_finished else None)
            if count := self._dispatcher.unloadable_count:
                raise WebatlasError(f"requests that could not be deserialized: {count}")
        except WebatlasError as error:
            shutdown_state.record_error(error)
        if shutdown_state.error:
            self._crawler.stats.set_value("finish_reason_error", True)  # for the exit status

    async def _prepare_exit(self, is_finished: bool, worker_task: asyncio.Task[None]) -> None:
        """A hook that runs after the spider has closed, and before the worker leaves the crawl."""

    def _on_item_dropped(self, item: Any, response: Any, exception: Exception) -> None:
        if isinstance(item, PageItem):
            detail = f"a pipeline dropped the item: {exception}"
            self._report_item_error(
                _get_request_id(response), Outcome.DROPPED, detail, Reason.PIPELINE_DROPPED
            )

    def _on_error(self, response: Any, failure: Failure) -> None:
        detail = f"a pipeline or callback failed: {failure.value!r}"
        self._report_item_error(
            _get_request_id(response), Outcome.ERROR, detail, Reason.SPIDER_ERROR
        )

    def _report_item_error(
        self, request_id: int | None, outcome: Outcome, detail: str, reason: Reason
    ) -> None:
        detail = detail[:300].encode(errors="replace").decode()
        self._dispatcher.on_item_error(request_id, Rejection(outcome, detail, reason))


def _get_request_id(response: Any) -> int | None:
    """For an errback, `response` is a failure. For `start()` it is None."""
    request = getattr(response, "request", None)
    return request.id if request else None
