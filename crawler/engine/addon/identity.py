"""Names an add-on crawl. Processes share a crawl only if their spider arguments are equal."""

import logging
from collections.abc import Mapping, Set
from hashlib import sha256

from scrapy.crawler import Crawler

from webatlas.crawler.engine import scrapy_patches
from webatlas.crawler.frontier.state_store import CrawlStateStore

logger = logging.getLogger(__name__)

_JOB_ARGUMENTS = ("_job", "_version")  # scrapyd's
_MAX_DEPTH = 8


def compute_argument_digest(crawler: Crawler) -> str:
    """Return a digest of the project's name and the spider's arguments. Call it within `crawl`."""
    positional, keywords = scrapy_patches.get_spider_arguments(crawler)
    ignored_names = (*_JOB_ARGUMENTS, *crawler.settings.getlist("WEBATLAS_IGNORED_ARGUMENTS"))
    keywords = {name: value for name, value in keywords.items() if name not in ignored_names}
    text = describe_value([crawler.settings["BOT_NAME"], positional, keywords])
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]


async def resolve_crawl_name(state_store: CrawlStateStore, argument_digest: str) -> str:
    """Return the name of `state_store` for the first arguments that use it, else add a suffix."""
    client, key = state_store.redis.client, state_store.get_key("arguments")
    await client.set(key, argument_digest, nx=True)
    if await client.get(key) == argument_digest:
        return state_store.name
    name = f"{state_store.name[:51]}-{argument_digest}"
    logger.info("The crawl %r has other arguments, so this one is %r", state_store.name, name)
    return name


def describe_value(value: object, depth: int = _MAX_DEPTH) -> str:
    """Return a text that is equal in all processes: it has no addresses or hash-ordered sets."""
    if not depth:
        return type(value).__qualname__
    if isinstance(value, Mapping):
        return str(sorted(describe_value(pair, depth) for pair in value.items()))
    if isinstance(value, Set | list | tuple):
        parts = [describe_value(part, depth - 1) for part in value]
        return f"[{','.join(sorted(parts) if isinstance(value, Set) else parts)}]"
    if callable(value) and hasattr(value, "__qualname__"):
        return str(value.__qualname__)
    if isinstance(value, str | bytes) or " at 0x" not in repr(value):
        return repr(value)
    return type(value).__qualname__ + describe_value(getattr(value, "__dict__", {}), depth - 1)
