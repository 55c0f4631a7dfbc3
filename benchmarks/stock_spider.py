"""The `stock` peer of crawl.py: Scrapy and scrapy-redis, configured as their manuals describe.

scrapy runspider stock_spider.py -a seeds=FILE -a out=FILE -s REDIS_URL=URL
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import zstandard
from scrapy.http import Response
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule


class StockSpider(CrawlSpider):
    """Follows all links on the seed hosts and appends each body to a zstd file."""

    name = "stock"
    rules = (Rule(LinkExtractor(), callback="parse_start_url", follow=True),)
    custom_settings = {  # noqa: RUF012
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "ROBOTSTXT_OBEY": True,
        "CONCURRENT_REQUESTS": 64,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
        "DOWNLOAD_DELAY": 0,
        "LOG_LEVEL": "WARNING",
        # Both would listen on a port.
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }

    def __init__(self, seeds: str, out: str) -> None:
        super().__init__()
        self.start_urls = Path(seeds).read_text().split()
        self.allowed_domains = [urlsplit(url).hostname or "" for url in self.start_urls]
        self._out = zstandard.open(out, "wb")

    def parse_start_url(self, response: Response, **_: Any) -> Iterator[dict[str, str | None]]:
        self._out.write(response.body)
        yield {"url": response.url, "title": response.css("title::text").get()}

    def closed(self, reason: str) -> None:
        self._out.close()
