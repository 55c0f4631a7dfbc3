"""Configures the components that replace Scrapy's defaults for a `WebSpider`."""

from typing import Any

from scrapy.settings import BaseSettings, default_settings

from webatlas.core.utils.open_files import get_open_file_quota, raise_open_file_limit

_HTTP_HANDLER = "webatlas.crawler.engine.http_handler.HttpHandler"
_EXCLUDED_EXTENSIONS = ("TelnetConsole", "RemoteControl", "AutoThrottle", "CoreStats")


def install_components(settings: BaseSettings) -> None:
    """Replace the `_BASE` settings, so that a user's settings can still add or disable entries."""
    # Omitted instead of set to None, since Scrapy would still import them.
    extensions = {
        path: order
        for path, order in default_settings.EXTENSIONS_BASE.items()
        if not path.endswith(_EXCLUDED_EXTENSIONS)
    }
    handlers = dict.fromkeys([*default_settings.DOWNLOAD_HANDLERS_BASE, "ftps"])
    components: dict[str, Any] = {
        "SCHEDULER": "webatlas.crawler.engine.scheduler.Scheduler",
        "DOWNLOADER": "webatlas.crawler.engine.downloader.Downloader",
        "EXTENSIONS_BASE": extensions | {"webatlas.crawler.engine.quiet.QuietStats": 0},
        "ITEM_PIPELINES_BASE": settings.getdict("WEBATLAS_PIPELINES")
        | {"webatlas.pipelines.counting.CountingPipeline": 10_000},
        # The frontier and host sessions handle scope, robots.txt, retries, redirects and depth.
        "DOWNLOADER_MIDDLEWARES_BASE": {},
        "SPIDER_MIDDLEWARES_BASE": {},
        # Not in the `_BASE` list, which Scrapy changes when it runs without Twisted's reactor.
        "DOWNLOAD_HANDLERS": handlers
        | {"http": _HTTP_HANDLER, "https": _HTTP_HANDLER}
        | settings.getdict("DOWNLOAD_HANDLERS"),
    }
    settings.setdict(components, priority=settings.maxpriority())
    settings.set(
        "ITEM_PROCESSOR", "webatlas.crawler.engine.scrapy_patches.ItemProcessor", priority="default"
    )
    settings.set(
        "LOG_FORMATTER", "webatlas.crawler.engine.quiet.QuietFormatter", priority="default"
    )
    raise_open_file_limit()
    if (socket_count := get_open_file_quota(4, 1 << 16)) < settings.getint("CONCURRENT_REQUESTS"):
        settings.set("CONCURRENT_REQUESTS", socket_count, settings.maxpriority())
