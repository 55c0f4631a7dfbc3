"""Variants of Scrapy's log formatter, stats and signal manager with less per-page overhead."""

from typing import Any, Self

from pydispatch import dispatcher
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.corestats import CoreStats
from scrapy.logformatter import LogFormatter
from scrapy.signalmanager import SignalManager


class QuietFormatter(LogFormatter):
    """Omits the log line for each response and item, since the records contain that data."""

    def crawled(self, *_: Any, **__: Any) -> Any:
        return None

    def scraped(self, *_: Any, **__: Any) -> Any:
        return None


class QuietStats(CoreStats):
    """Uses no per-page signals. `CountingPipeline` and `Downloader` count items and responses."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        stats = super().from_crawler(crawler)
        crawler.signals.disconnect(stats.item_scraped, signals.item_scraped)
        crawler.signals.disconnect(stats.response_received, signals.response_received)
        return stats


class QuietSignals(SignalManager):
    """Skips signals that have no receivers."""

    def send_catch_log(self, signal: Any, **arguments: Any) -> list[tuple[Any, Any]]:
        return super().send_catch_log(signal, **arguments) if _has_receivers(signal) else []

    async def send_catch_log_async(self, signal: Any, **arguments: Any) -> list[tuple[Any, Any]]:
        return (
            await super().send_catch_log_async(signal, **arguments)
            if _has_receivers(signal)
            else []
        )


def _has_receivers(signal: Any) -> bool:
    return any(
        signal in receivers or dispatcher.Any in receivers
        for receivers in dispatcher.connections.values()
    )
