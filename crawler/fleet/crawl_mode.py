"""The two kinds of crawl that a worker can run."""

from enum import Enum, auto


class CrawlMode(Enum):
    """`WEB` runs a `WebSpider`. `ADDON` runs any other spider through `webatlas.Addon`."""

    WEB = auto()
    ADDON = auto()

    @property
    def uses_priority(self) -> bool:
        """Whether a host's queue is sorted by `Request.priority` instead of being FIFO."""
        return self is CrawlMode.ADDON

    @property
    def drains_on_stop(self) -> bool:
        """Whether a stopping worker waits for all downloads, and for its spider to close."""
        return self is CrawlMode.ADDON
