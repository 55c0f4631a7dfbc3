"""Creates the objects that a worker needs in every `CrawlMode`."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from webatlas.core.errors import WebatlasError
from webatlas.core.parsing.urls import compute_url_id
from webatlas.crawler.download.cookies import CookieJarRegistry
from webatlas.crawler.engine.dispatcher import Dispatcher
from webatlas.crawler.engine.feeds import DurableFeeds
from webatlas.crawler.engine.stats import StatsReporter
from webatlas.crawler.fleet.checkpoint_store import CheckpointStore
from webatlas.crawler.fleet.crawl_mode import CrawlMode
from webatlas.crawler.fleet.heartbeat import Heartbeat
from webatlas.crawler.fleet.seed_injector import SeedInjector
from webatlas.crawler.fleet.worker import SharedState, Worker
from webatlas.crawler.fleet.worker_session import WorkerSession
from webatlas.crawler.frontier.connection import RedisConnection, get_redis_url
from webatlas.crawler.frontier.embedded import EmbeddedRedis, get_directory_id
from webatlas.crawler.frontier.group_commit import GroupCommit
from webatlas.crawler.frontier.messages import HostAssignment
from webatlas.crawler.frontier.rate_limiter import RateLimiter
from webatlas.crawler.frontier.shards import LEASE_SECONDS, Frontier
from webatlas.crawler.frontier.state_store import CrawlState, CrawlStateStore
from webatlas.crawler.hosts.base_session import BaseHostSession
from webatlas.crawler.hosts.link_scheduler import LinkScheduler
from webatlas.crawler.hosts.pool import HostPool
from webatlas.crawler.hosts.recorder import OutcomeRecorder
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.storage_protocols import CrawlHistory, RecordWriter


class WorkerDependencies:
    """Creates the frontier, group commit, rate limiter and other objects that any worker needs."""

    def __init__(
        self,
        mode: CrawlMode,
        crawler: Crawler,
        state_store: CrawlStateStore,
        scope: Scope,
        writer: RecordWriter,
        history: CrawlHistory | None,
        jars: CookieJarRegistry,
        join: Callable[[CrawlState | None], Awaitable[CrawlState]],
    ) -> None:
        settings = self._settings = crawler.settings
        self._state_store, self._scope, self._mode = state_store, scope, mode
        crawler.signals.connect(writer.close, signals.engine_stopped)
        self.feeds = DurableFeeds(crawler, partial(create_connection, settings))

        async def make_durable() -> None:
            await self.feeds.flush()
            await writer.flush()

        frontier = self._frontier = Frontier(
            state_store.redis,
            state_store.name,
            "",
            lease_seconds=settings.getfloat("WEBATLAS_LEASE", LEASE_SECONDS),
            uses_priority=self._mode.uses_priority,
        )
        self._stats_reporter = StatsReporter(crawler)
        self.exchange_due = asyncio.Event()
        self.commits = GroupCommit(
            make_durable,
            frontier,
            self.exchange_due.set,
            writer.commit_seconds,
            lambda: writer.is_flush_due,
        )
        self.rate_limiter = RateLimiter(state_store, frontier, scope, self.exchange_due.set)
        self.link_scheduler = LinkScheduler(frontier, scope, history, jars)
        self.recorder = OutcomeRecorder(writer, self.commits, self.rate_limiter)
        data_directory = create_data_directory(settings)
        directory_id = writer.store or get_directory_id(data_directory)
        self.session = WorkerSession(
            join,
            directory_id,
            state_store,
            frontier,
            scope,
            self.link_scheduler,
            self.commits,
            writer,
            CheckpointStore(data_directory, writer.store, state_store.name),
        )

    def create_worker(
        self,
        create_session: Callable[[HostAssignment, int], BaseHostSession],
        dispatcher: Dispatcher,
        *,
        seed_injector: SeedInjector | None = None,
        waits_for_seeds: bool = False,
        shared_state: SharedState | None = None,
    ) -> Worker:
        concurrency = self._settings.getint("CONCURRENT_REQUESTS")
        pool = HostPool(
            create_session,
            self._frontier,
            dispatcher,
            concurrency,
            self.commits.request_flush,
            self._mode.uses_priority,
        )
        return Worker(
            mode=self._mode,
            state_store=self._state_store,
            frontier=self._frontier,
            rate_limiter=self.rate_limiter,
            commits=self.commits,
            scope=self._scope,
            session=self.session,
            pool=pool,
            fetcher=dispatcher,
            heartbeat=Heartbeat(self._state_store, pool, self.recorder),
            exchange_due=self.exchange_due,
            seed_injector=seed_injector,
            waits_for_seeds=waits_for_seeds,
            joins_only=self._settings.getbool("WEBATLAS_JOIN_ONLY"),
            collect_stats=self._stats_reporter.collect_increments,
            shared_state=shared_state,
        )


def create_data_directory(settings: BaseSettings) -> Path:
    data_directory = Path(settings["WEBATLAS_DATA"]).expanduser()
    try:
        data_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WebatlasError(f"cannot write to {data_directory}: {error.strerror}") from error
    return data_directory


def create_connection(settings: BaseSettings, **params: Any) -> RedisConnection:
    address = get_redis_url(settings) or EmbeddedRedis(create_data_directory(settings))
    return RedisConnection(address, params | settings.getdict("REDIS_PARAMS"))


def create_state_store(settings: BaseSettings, spider: Spider, **params: Any) -> CrawlStateStore:
    name = settings.get("WEBATLAS_NAME") or _derive_crawl_name(spider.name)
    seeds_key = settings.get("REDIS_START_URLS_KEY", "") % {"name": name}
    return CrawlStateStore(create_connection(settings, **params), name, seeds_key)


def _derive_crawl_name(spider_name: str) -> str:
    """Return a name that is valid in Redis keys and paths, and unique to `spider_name`."""
    sanitized_name = re.sub(r"[^\w.-]|^\.", "_", spider_name, flags=re.ASCII)
    if sanitized_name == spider_name and len(sanitized_name) <= 64:
        return sanitized_name
    return f"{sanitized_name[:55]}-{compute_url_id(spider_name).hex()[:8]}"
