"""Rejects a Twisted reactor that does not run on asyncio."""

import logging

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.settings import BaseSettings
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.misc import load_object
from scrapy.utils.reactor import is_reactor_installed

logger = logging.getLogger(__name__)

_ASYNCIO_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"


def reject_unsupported_reactor(crawler: Crawler) -> bool:
    """Return whether the reactor is unsupported. If so, the spider closes with an error.

    An exception would end as an unhandled `Deferred`, whose tracebacks hide the message.
    """
    if _uses_asyncio(crawler.settings):
        return False
    logger.error(
        "webatlas needs asyncio: remove the TWISTED_REACTOR setting, and install no reactor "
        "other than %s",
        _ASYNCIO_REACTOR,
    )
    crawler.settings.set("FEED_STORE_EMPTY", False, "cmdline")  # Do not truncate the feeds.
    crawler.signals.connect(_close_spider, signals.spider_opened)
    return True


def _uses_asyncio(settings: BaseSettings) -> bool:
    if not settings.getbool("TWISTED_REACTOR_ENABLED"):
        return True
    reactor = settings["TWISTED_REACTOR"]
    if reactor and not issubclass(load_object(reactor), load_object(_ASYNCIO_REACTOR)):
        return False
    # `CrawlerProcess` installs its reactor only after it has loaded the add-ons.
    return is_asyncio_available() if is_reactor_installed() else bool(reactor)


def _close_spider() -> None:
    raise CloseSpider("unsupported_reactor", error=True)
