"""Creates and connects the components of a `WebSpider` worker. See also addon/factory.py."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from scrapy import Spider, signals
from scrapy.crawler import Crawler

from webatlas.core.parsing.seeds import Seed
from webatlas.crawler.download.cipher import SecretCipher
from webatlas.crawler.download.client import HttpClient
from webatlas.crawler.download.cookies import CookieJarRegistry
from webatlas.crawler.download.logins import CredentialStore
from webatlas.crawler.download.network import Network
from webatlas.crawler.engine.components import Components, attach_components
from webatlas.crawler.engine.dependencies import (
    WorkerDependencies,
    create_data_directory,
    create_state_store,
)
from webatlas.crawler.engine.dispatcher import Dispatcher
from webatlas.crawler.engine.request_serializer import RequestSerializer
from webatlas.crawler.engine.web_adapter import WebSpiderAdapter
from webatlas.crawler.fleet import joining
from webatlas.crawler.fleet.crawl_mode import CrawlMode
from webatlas.crawler.fleet.joining import JoinOptions
from webatlas.crawler.fleet.seed_injector import SeedInjector
from webatlas.crawler.frontier.embedded import get_directory_id
from webatlas.crawler.hosts.content_digests import ContentDigestSet
from webatlas.crawler.hosts.leased_hosts import LeasedHostRegistry
from webatlas.crawler.hosts.session import HostSession, WebSessionDependencies
from webatlas.crawler.policy.options import Policy, read_policy_overrides, read_refresh_mode
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.recovery.crawl_history import StoredCrawlHistory
from webatlas.crawler.render.browser import find_browser_executable
from webatlas.crawler.render.renderer import Renderer
from webatlas.crawler.render.resource_loader import ResourceLoader
from webatlas.crawler.render.tab_pool import TabPool
from webatlas.storage.repository.writer import StoreWriter


def create_web_worker(
    crawler: Crawler,
    spider: Spider,
    seeds: Sequence[Seed],
    defaults: dict[str, Any],
    item_callbacks: Sequence[object],
) -> Components:
    """Create a worker for `spider`. `defaults` are `Policy` fields, which settings override."""
    settings, data_directory, cipher = (
        crawler.settings,
        create_data_directory(crawler.settings),
        SecretCipher(crawler.settings),
    )
    options, refresh = defaults | read_policy_overrides(settings), read_refresh_mode(settings)
    browser = find_browser_executable(options.get("render"))
    scope = Scope(Policy())
    state_store, is_named = (
        create_state_store(settings, spider),
        bool(settings.get("WEBATLAS_NAME")),
    )
    settings.set("WEBATLAS_NAME", state_store.name, settings.maxpriority())
    network, logins = Network(settings, scope), CredentialStore(settings, scope)
    jars = CookieJarRegistry(cipher, settings.getbool("COOKIES_ENABLED"))
    writer, history = (
        StoreWriter(data_directory, settings["WEBATLAS_STORE"]),
        StoredCrawlHistory(data_directory),
    )
    join_options = JoinOptions(
        options,
        refresh,
        settings.get("WEBATLAS_LAUNCH") or uuid4().hex,
        writer.store or get_directory_id(data_directory),
        store=writer.store,
        has_seeds=bool(seeds),
        waits_for_seeds=settings.getbool("WEBATLAS_WAIT"),
        has_secrets=logins.has_secrets,
        bloom=settings.getint("WEBATLAS_BLOOM"),
        needs_own_directory=spider.name != "web" and not is_named,
    )
    join = partial(joining.join_crawl, state_store, history, join_options)
    dependencies = WorkerDependencies(
        CrawlMode.WEB, crawler, state_store, scope, writer, history, jars, join
    )
    seed_injector = SeedInjector(
        state_store, dependencies.session, dependencies.link_scheduler, logins, history
    )
    for seed in seeds:
        seed_injector.add_seed(seed)

    def abort_downloads() -> None:
        downloader: Any = crawler.engine.downloader
        downloader.abort_downloads()

    leased_hosts, digests, client = (
        LeasedHostRegistry(),
        ContentDigestSet(),
        HttpClient(settings, network, logins, jars),
    )
    tabs = TabPool(browser, settings["USER_AGENT"]) if browser else None
    renderer = Renderer(
        tabs,
        ResourceLoader(client, network.dns, scope, dependencies.rate_limiter, leased_hosts),
        scope,
        leased_hosts,
    )
    crawler.signals.connect(renderer.close, signals.engine_stopped)
    serializer = RequestSerializer(spider, cipher)
    adapter = WebSpiderAdapter(
        settings, serializer, scope, seed_injector, dependencies.link_scheduler, history, renderer
    )
    dispatcher = Dispatcher(crawler, adapter, dependencies.session.may_fetch, abort_downloads)
    create_session = partial(
        HostSession,
        WebSessionDependencies(
            scope=scope,
            network=network,
            jars=jars,
            rate_limiter=dependencies.rate_limiter,
            fetcher=dispatcher,
            leased_hosts=leased_hosts,
            digests=digests,
            link_scheduler=dependencies.link_scheduler,
            recorder=dependencies.recorder,
            commits=dependencies.commits,
            request_exchange=dependencies.exchange_due.set,
            max_concurrency=settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN"),
        ),
    )
    worker = dependencies.create_worker(
        create_session,
        dispatcher,
        seed_injector=seed_injector,
        waits_for_seeds=join_options.waits_for_seeds,
    )
    components = Components(
        worker=worker,
        dispatcher=dispatcher,
        adapter=adapter,
        feeds=dependencies.feeds,
        scope=scope,
        writer=writer,
        leased_hosts=leased_hosts,
        digests=digests,
        renderer=renderer,
        client=client,
        item_callbacks=item_callbacks,
    )
    attach_components(crawler, components)
    return components
