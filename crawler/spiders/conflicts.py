"""Rejects, at startup, the settings and spider features that a `WebSpider` would ignore."""

from scrapy import Spider
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.misc import load_object

from webatlas.core.errors import UsageError

_ADDON_HINT = (
    'use a plain Scrapy spider with ADDONS = {"webatlas.Addon": 0}, and WEBATLAS_KEEP_PAGES = True '
    "to store its pages"
)
# The scheduler, downloader, middlewares and extensions that read these are not in use.
_UNSUPPORTED_SETTING_PREFIXES = (
    *("SCHEDULER", "DUPEFILTER_CLASS", "REQUEST_FINGERPRINTER_CLASS", "JOBDIR", "DOWNLOAD_SLOTS"),
    *("AUTOTHROTTLE_ENABLED", "HTTPCACHE_ENABLED", "HTTPERROR_", "HTTPAUTH_", "REDIRECT_"),
    *("RETRY_HTTP_CODES", "RETRY_EXCEPTIONS", "RETRY_PRIORITY_ADJUST", "METAREFRESH_"),
    *("DEPTH_PRIORITY", "URLLENGTH_LIMIT", "REFERRER_POLIC", "STICKY_META_KEYS"),
    *("ROBOTSTXT_PARSER", "ROBOTSTXT_USER_AGENT", "COMPRESSION_ENABLED", "JSONVALIDATION_"),
    *("DOWNLOAD_BIND_ADDRESS", "DOWNLOAD_FAIL_ON_DATALOSS", "DOWNLOAD_TLS_", "DOWNLOADER_CLIENT"),
    "HTTPPROXY_",
)
_UNSUPPORTED_BASE_CLASSES = (
    "CrawlSpider",
    "SitemapSpider",
    "XMLFeedSpider",
    "CSVFeedSpider",
    "RedisMixin",
)


def reject_conflicts(spider: Spider, settings: BaseSettings) -> None:
    """Raise `UsageError` for an unsupported base class, attribute, setting or pipeline."""
    for base in type(spider).__mro__:
        if base.__name__ in _UNSUPPORTED_BASE_CLASSES:
            raise UsageError(f"a WebSpider cannot also be a {base.__name__}: {_ADDON_HINT}")
    for name in ("rules", "sitemap_urls", "redis_key", "http_user"):
        if getattr(spider, name, None):
            raise UsageError(f"a WebSpider would ignore `{name}`: {_ADDON_HINT}")
    ignored = [
        name
        for name, default in vars(default_settings).items()
        if (name.startswith(_UNSUPPORTED_SETTING_PREFIXES) or name == "DOWNLOADER")
        and _differs_from_default(settings, name, default)
    ]
    if ignored:
        names = ", ".join(ignored)
        raise UsageError(f"a WebSpider would ignore {names}: remove that, or {_ADDON_HINT}")
    for path, order in settings.getdict("ITEM_PIPELINES").items():
        bases = getattr(load_object(path), "__mro__", ()) if order is not None else ()
        if any(base.__name__ == "MediaPipeline" for base in bases):
            raise UsageError(f"under a WebSpider, {path} would ignore robots.txt: {_ADDON_HINT}")


def _differs_from_default(settings: BaseSettings, name: str, default: object) -> bool:
    if not settings.getpriority(name):
        return False
    if isinstance(default, bool):
        return settings.getbool(name) != default
    if isinstance(default, dict):
        return settings.getdict(name) != default
    return str(settings[name]) != str(default)
