"""The `web` spider, which `webatlas crawl` runs."""

import logging
import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Self

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.visit import Visit
from webatlas.core.parsing.seeds import Seed, read_seeds
from webatlas.crawler import settings as defaults
from webatlas.crawler.engine.components import is_crawling
from webatlas.crawler.engine.factory import create_web_worker
from webatlas.crawler.engine.reactor import reject_unsupported_reactor
from webatlas.crawler.engine.shutdown import exit_on_error
from webatlas.crawler.items import PageItem
from webatlas.crawler.spiders.component_settings import install_components
from webatlas.crawler.spiders.conflicts import reject_conflicts

logger = logging.getLogger(__name__)

_PROCESS_SETTINGS = ("TWISTED_REACTOR_ENABLED", "ASYNCIO_EVENT_LOOP", "SPIDER_MODULES")


class WebSpider(Spider):
    """Crawls and stores whole sites. Subclass it to yield custom items or requests."""

    name = "web"
    seeds: str | Iterable[str | Seed] = ()
    """URLs or files of URLs. `-a seeds=` separates them with commas."""

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        """Apply webatlas's default settings, unless the project has set them."""
        super().update_settings(settings)
        for name in filter(str.isupper, dir(defaults)):
            if not settings.getpriority(name) and name not in _PROCESS_SETTINGS:
                settings.set(name, getattr(defaults, name), priority="project")

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = super().from_crawler(crawler, *args, **kwargs)
        if is_crawling(crawler, spider) and not reject_unsupported_reactor(crawler):
            with exit_on_error():
                reject_conflicts(spider, crawler.settings)
                install_components(crawler.settings)
                spider._create_worker(crawler)
        return spider

    async def start(self) -> AsyncIterator[Any]:
        """Yield nothing, since seeds are added directly to the frontier."""
        return
        yield

    def parse(self, response: Response, **kwargs: Any) -> Iterator[Any]:
        """Yield the `PageItem`. The pipelines store it and extract the links to follow."""
        if item := self._create_page_item(response):
            yield item

    def _create_page_item(self, response: Response) -> PageItem | None:
        """Create an item that is not stored, for `scrapy parse`. A crawl replaces this method."""
        return PageItem(Visit(response.url, Outcome.HANDLED, status=response.status), response)

    def _create_worker(self, crawler: Crawler) -> None:
        seed_values = [
            *(_split_seeds(self.seeds) if isinstance(self.seeds, str) else self.seeds),
            *self.start_urls,
        ]
        seeds, warnings = read_seeds(text for text in seed_values if isinstance(text, str))
        seeds += (seed for seed in seed_values if isinstance(seed, Seed))
        domains = getattr(self, "allowed_domains", None)
        options = {"scope": "domain", "allow_domains": tuple(domains)} if domains else {}
        components = create_web_worker(
            crawler, self, seeds, options, item_callbacks=[WebSpider.parse]
        )
        vars(self).update(_create_page_item=components.dispatcher.create_page_item)
        for warning in warnings:
            logger.warning("%s", warning)


def _split_seeds(seeds: str) -> list[str]:
    """Split at commas, except those inside a URL's path or query."""
    parts: list[str] = []
    for part in seeds.split(","):
        starts_new_seed = re.match(r"\s*(https?://|[\w-]+(\.[a-z][\w-]*)+(:\d+)?(/|$))", part, re.I)
        if (
            parts
            and re.search(r"://[^/]*/.", parts[-1])
            and not (starts_new_seed or os.path.exists(part))
        ):
            parts[-1] += "," + part
        elif part.strip():
            parts.append(part.strip())
    return parts
