"""Creates and connects the components of an add-on worker."""

from pathlib import Path

from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware

from webatlas.crawler.download.cipher import SecretCipher
from webatlas.crawler.download.cookies import CookieJarRegistry
from webatlas.crawler.engine import scrapy_patches
from webatlas.crawler.engine.addon.adapter import AddonSpiderAdapter
from webatlas.crawler.engine.addon.cookies import SharedCookies
from webatlas.crawler.engine.addon.dupefilter import DistributedDupeFilter
from webatlas.crawler.engine.addon.local_requests import LocalRequests
from webatlas.crawler.engine.addon.page_writer import AddonPageWriter
from webatlas.crawler.engine.addon.recovery import CrashRecovery
from webatlas.crawler.engine.addon.spider_memory import SpiderMemory
from webatlas.crawler.engine.addon.throttle import SharedThrottle
from webatlas.crawler.engine.components import Components, attach_components
from webatlas.crawler.engine.dependencies import (
    WorkerDependencies,
    create_data_directory,
)
from webatlas.crawler.engine.dispatcher import Dispatcher
from webatlas.crawler.engine.request_serializer import RequestSerializer
from webatlas.crawler.engine.value_serializer import ValueSerializer
from webatlas.crawler.fleet import addon_joining
from webatlas.crawler.fleet.addon_joining import RESUME_TIMEOUT_SECONDS, AddonJoinOptions
from webatlas.crawler.fleet.crawl_mode import CrawlMode
from webatlas.crawler.fleet.journal import Journal
from webatlas.crawler.fleet.process_registry import ProcessRegistry
from webatlas.crawler.fleet.worker import SharedState
from webatlas.crawler.frontier.messages import HostAssignment
from webatlas.crawler.frontier.shards import LEASE_SECONDS
from webatlas.crawler.frontier.state_store import CrawlState, CrawlStateStore
from webatlas.crawler.hosts.addon_session import AddonHostSession
from webatlas.crawler.hosts.base_session import SessionDependencies
from webatlas.crawler.policy.options import Policy
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.storage_protocols import RecordWriter
from webatlas.storage.repository.writer import StoreWriter


class _SharedStates:
    """Combines several `SharedState`s into one."""

    def __init__(self, *states: SharedState | None) -> None:
        self._states = [state for state in states if state]

    @property
    def has_changes(self) -> bool:
        return any(state.has_changes for state in self._states)

    async def sync(self) -> None:
        for state in self._states:
            await state.sync()


def create_addon_worker(crawler: Crawler, state_store: CrawlStateStore) -> CrashRecovery:
    """Create a worker for the crawler's spider, and attach it to Scrapy's standard engine."""
    settings, spider, engine = crawler.settings, crawler.spider, crawler.engine
    assert spider
    data_directory, cipher, scope = (
        create_data_directory(settings),
        SecretCipher(settings),
        Scope(Policy()),
    )
    page_store: RecordWriter | None = None
    if settings.getbool("WEBATLAS_KEEP_PAGES"):
        page_store = StoreWriter(data_directory, settings["WEBATLAS_STORE"])
    journal, job_directory = (
        Journal(data_directory, state_store.name, page_store),
        settings.get("JOBDIR"),
    )
    options = AddonJoinOptions(
        persists=bool(job_directory) or settings.getbool("SCHEDULER_PERSIST"),
        flushes=settings.getbool("SCHEDULER_FLUSH_ON_START"),
        retries_failed=settings.getbool("WEBATLAS_RETRY_FAILED"),
        job_marker=Path(job_directory, "webatlas") if job_directory else None,
        bloom=settings.getint("WEBATLAS_BLOOM"),
        consumes_seeds=hasattr(spider, "redis_key"),
        joins_only=settings.getbool("WEBATLAS_JOIN_ONLY"),
        delay=settings.getfloat("DOWNLOAD_DELAY"),
        resume_timeout=settings.getfloat("WEBATLAS_RESUME_TIMEOUT", RESUME_TIMEOUT_SECONDS),
    )
    registry, value_serializer = ProcessRegistry(state_store), ValueSerializer(spider, cipher)
    memory = SpiderMemory(crawler, registry, value_serializer)

    async def join(last_state: CrawlState | None) -> CrawlState:
        state = await addon_joining.join_crawl(state_store, journal, options, last_state)
        if not last_state:
            registry.epoch = state.epoch
            await memory.load_state()
        return state

    dependencies = WorkerDependencies(
        CrawlMode.ADDON,
        crawler,
        state_store,
        scope,
        journal,
        None,
        CookieJarRegistry(cipher, is_enabled=False),
        join,
    )
    page_writer = (
        AddonPageWriter(crawler, page_store, dependencies.link_scheduler) if page_store else None
    )
    serializer, local_requests = RequestSerializer(spider, cipher), LocalRequests()
    recovery = CrashRecovery(
        registry,
        memory,
        local_requests,
        dependencies.feeds,
        settings.getfloat("WEBATLAS_LEASE", LEASE_SECONDS),
        options.persists or options.consumes_seeds,
    )
    adapter = AddonSpiderAdapter(
        crawler,
        options,
        serializer,
        DistributedDupeFilter(crawler),
        dependencies.link_scheduler,
        page_writer,
        local_requests,
        recovery,
        memory,
        dependencies.recorder,
    )
    dispatcher = adapter.dispatcher = Dispatcher(crawler, adapter, dependencies.session.may_fetch)
    slots = settings.getdict("DOWNLOAD_SLOTS").values()
    host_concurrency = settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")
    host_concurrency = max([host_concurrency, *(slot.get("concurrency", 0) for slot in slots)])
    session_dependencies = SessionDependencies(
        fetcher=dispatcher,
        link_scheduler=dependencies.link_scheduler,
        recorder=dependencies.recorder,
        commits=dependencies.commits,
        request_exchange=dependencies.exchange_due.set,
        max_concurrency=min(
            host_concurrency, settings.getint("CONCURRENT_REQUESTS") or host_concurrency
        ),
    )

    def create_session(assignment: HostAssignment, attempt: int) -> AddonHostSession:
        delay = 0 if slots else scope.policy.delay
        return AddonHostSession(session_dependencies, delay, assignment, attempt)

    middleware = crawler.get_downloader_middleware(CookiesMiddleware)
    cookies = SharedCookies(middleware, state_store, value_serializer) if middleware else None
    worker = recovery.worker = dependencies.create_worker(
        create_session, dispatcher, shared_state=_SharedStates(cookies, recovery)
    )

    scrapy_patches.add_download_hook(engine, dispatcher.on_downloaded)
    throttle = SharedThrottle(engine.downloader, dependencies.rate_limiter, scope, options.delay)
    scrapy_patches.wrap_download_handlers(engine, throttle.download_with_permit)
    components = Components(
        worker=worker,
        dispatcher=dispatcher,
        adapter=adapter,
        feeds=dependencies.feeds,
        scope=scope,
        writer=page_store or journal,
    )
    attach_components(crawler, components)
    return recovery
