"""The Scrapy add-on, which is enabled with `ADDONS = {"webatlas.Addon": 0}`."""

import os
from typing import Self

from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from webatlas.core.errors import UsageError
from webatlas.crawler import settings as defaults
from webatlas.crawler.engine.addon.identity import compute_argument_digest
from webatlas.crawler.engine.addon.scheduler import AddonScheduler
from webatlas.crawler.engine.components import has_components, is_crawling
from webatlas.crawler.engine.reactor import reject_unsupported_reactor
from webatlas.crawler.engine.shutdown import exit_on_error

_REPLACEABLE_SCHEDULERS = ("scrapy.core.scheduler.Scheduler", "scrapy_redis.scheduler.Scheduler")


class Addon:
    """Replaces a spider's scheduler with the shared frontier. Other components are unchanged."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def update_settings(self, settings: BaseSettings) -> None:
        if has_components(self._crawler) or not is_crawling(self._crawler, self._crawler.spider):
            # A `WebSpider` has a worker already, and commands like `scrapy shell` join no crawl.
            return
        if reject_unsupported_reactor(self._crawler):
            return
        with exit_on_error():
            scheduler = load_object(settings["SCHEDULER"])
            name = f"{scheduler.__module__}.{scheduler.__qualname__}"
            if name not in _REPLACEABLE_SCHEDULERS:
                raise UsageError(f"webatlas.Addon is a scheduler too: remove SCHEDULER = {name!r}")
            settings.set(
                "WEBATLAS_ARGUMENT_DIGEST", compute_argument_digest(self._crawler), "addon"
            )
        if name.startswith("scrapy_redis"):
            is_lifo = "Lifo" in str(settings.get("SCHEDULER_QUEUE_CLASS"))
            queue = f"scrapy.squeues.{'Lifo' if is_lifo else 'Fifo'}MemoryQueue"
            settings.set("SCHEDULER_MEMORY_QUEUE", queue, "addon")
        settings.set("SCHEDULER", AddonScheduler, settings.maxpriority())
        for setting in ("WEBATLAS_DATA", "WEBATLAS_STORE", "WEBATLAS_PIPELINES"):
            settings.set(setting, getattr(defaults, setting), "default")
        if not settings.get("REDIS_HOST") and (url := os.environ.get("REDIS_URL")):
            settings.set("REDIS_URL", url, "default")
