"""Reports Scrapy's statistics to Redis, where they are summed over all processes of a crawl."""

from collections import Counter

from scrapy.crawler import Crawler

_COUNTER_NAMES = {
    "item_scraped_count": "items",
    "retry/count": "scrapy/retries",
    "downloader/response_bytes": "scrapy/bytes",
}
_STATUS_PREFIX = "downloader/response_status_count/"


class StatsReporter:
    """Converts the running totals of `crawler.stats` to increments of the crawl's counters."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._reported: Counter[str] = Counter()

    def collect_increments(self) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for key, value in self._crawler.stats.get_stats().items():
            if key.startswith(_STATUS_PREFIX):
                totals[f"scrapy/status/{key.removeprefix(_STATUS_PREFIX)}"] = int(value)
            elif key in _COUNTER_NAMES:
                totals[_COUNTER_NAMES[key]] = int(value)
        increments, self._reported = totals - self._reported, totals
        return increments
