"""Shares a worker's objects with the components that Scrapy instantiates itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from scrapy import Spider
from scrapy.crawler import Crawler

from webatlas.core.errors import UsageError
from webatlas.crawler.download.client import HttpClient
from webatlas.crawler.engine.dispatcher import Dispatcher
from webatlas.crawler.engine.feeds import DurableFeeds
from webatlas.crawler.engine.shutdown import ShutdownState
from webatlas.crawler.engine.spider_adapter import SpiderAdapter
from webatlas.crawler.fleet.worker import Worker
from webatlas.crawler.hosts.content_digests import ContentDigestSet
from webatlas.crawler.hosts.leased_hosts import LeasedHostRegistry
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.render.renderer import Renderer
from webatlas.crawler.storage_protocols import RecordWriter


@dataclass(frozen=True, kw_only=True)
class Components:
    """The worker's objects that Scrapy's scheduler, downloader and pipelines depend on."""

    worker: Worker
    dispatcher: Dispatcher
    adapter: SpiderAdapter
    feeds: DurableFeeds
    scope: Scope
    writer: RecordWriter  # stores pages
    leased_hosts: LeasedHostRegistry = field(default_factory=LeasedHostRegistry)
    digests: ContentDigestSet = field(default_factory=ContentDigestSet)
    renderer: Renderer | None = None
    client: HttpClient | None = None  # None for the add-on, which uses Scrapy's handlers
    item_callbacks: Sequence[object] = ()  # plain functions that yield only items
    shutdown_state: ShutdownState = field(default_factory=ShutdownState)


_COMPONENTS_ATTRIBUTE = "webatlas_components"  # set on the `Crawler`


def get_components(crawler: Crawler) -> Components:
    components: Components | None = getattr(crawler, _COMPONENTS_ATTRIBUTE, None)
    if components is None:
        raise UsageError("webatlas's components need a spider that subclasses webatlas.WebSpider")
    return components


def attach_components(crawler: Crawler, components: Components) -> None:
    setattr(crawler, _COMPONENTS_ATTRIBUTE, components)


def has_components(crawler: Crawler) -> bool:
    return hasattr(crawler, _COMPONENTS_ATTRIBUTE)


def is_crawling(crawler: Crawler, spider: Spider | None) -> bool:
    """Whether this is a crawl, as opposed to `scrapy shell`, `fetch`, `parse` or `check`.

    The shell creates its spider after the settings are frozen, and the others replace `start`.
    """
    if spider is None or crawler.settings.frozen:
        return False
    return not spider.start.__module__.startswith("scrapy.commands.")
