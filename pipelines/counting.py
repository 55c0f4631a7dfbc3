"""Counts scraped items, with less overhead than Scrapy's `item_scraped` signal."""

from typing import Any, Self

from scrapy.crawler import Crawler
from scrapy.statscollectors import StatsCollector


class CountingPipeline:
    """Increments `item_scraped_count` for each item that passed all other pipelines."""

    def __init__(self, stats: StatsCollector) -> None:
        self._stats = stats

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler.stats)

    def process_item(self, item: Any) -> Any:
        self._stats.inc_value("item_scraped_count")
        return item
