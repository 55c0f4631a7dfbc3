"""The scheduler that the add-on installs."""

import asyncio
from typing import Self

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import Deferred

from webatlas.core.errors import WebatlasError
from webatlas.crawler.engine.addon.factory import create_addon_worker
from webatlas.crawler.engine.addon.identity import resolve_crawl_name
from webatlas.crawler.engine.dependencies import create_state_store
from webatlas.crawler.engine.scheduler import Scheduler
from webatlas.crawler.engine.shutdown import exit_on_error
from webatlas.crawler.frontier.state_store import CrawlStateStore


class AddonScheduler(Scheduler):
    """A `Scheduler` that also creates the worker for an add-on spider."""

    _state_store: CrawlStateStore

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        assert crawler.spider
        scheduler = super().from_crawler(crawler)
        with exit_on_error():
            # A spider's callback may block the event loop, which must not cause a Redis timeout.
            scheduler._state_store = create_state_store(
                crawler.settings, crawler.spider, socket_timeout=60
            )
        return scheduler

    def open(self, spider: Spider) -> Deferred[None]:
        return deferred_from_coro(self._create_worker(spider))

    def __len__(self) -> int:
        return super().__len__() + self._dispatcher.local_backlog

    def has_pending_requests(self) -> bool:
        return self._recovery.has_pending_requests()

    async def _create_worker(self, spider: Spider) -> None:
        settings, state_store, error = self._crawler.settings, self._state_store, None
        if not settings.get("WEBATLAS_NAME"):
            try:
                with state_store.redis.translate_errors():
                    await state_store.redis.open()
                    name = await resolve_crawl_name(
                        state_store, settings["WEBATLAS_ARGUMENT_DIGEST"]
                    )
                state_store = CrawlStateStore(state_store.redis, name, state_store.seeds_key)
            except WebatlasError as redis_error:
                error = redis_error
        with exit_on_error():
            self._recovery = create_addon_worker(self._crawler, state_store)
        super().open(spider)
        if error:
            self._shutdown_state.record_error(error)

    async def _prepare_exit(self, is_finished: bool, worker_task: asyncio.Task[None]) -> None:
        if is_finished and self._worker.is_drained and (name := self._recovery.lost_attribute):
            message = (
                f"items may be missing, since another process exited with unsaved state ({name}). "
                "The next run starts afresh"
            )
            self._shutdown_state.record_error(WebatlasError(message))
            is_finished = False
        await self._recovery.leave_crawl(is_finished, worker_task)
