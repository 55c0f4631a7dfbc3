"""Gives each upload of a crawl its own URI, since a remote storage replaces whole objects."""

import asyncio
import logging
import time
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from scrapy.extensions.feedexport import FeedSlot, FeedStorageProtocol, S3FeedStorage
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import build_from_crawler

from webatlas.crawler.engine.feed_files import get_numbered_name
from webatlas.crawler.frontier.connection import RedisConnection

logger = logging.getLogger(__name__)

_RETENTION_SECONDS = 400 * 86400  # of a URI's upload count
_LOCK_SECONDS = 60


class FeedUploads:
    """Counts the uploads to each URI in Redis. All but a crawl's first get a numbered URI."""

    def __init__(
        self, create_connection: Callable[[], RedisConnection], crawl_start_time: float
    ) -> None:
        self._create_connection = create_connection
        self._crawl_start_time = crawl_start_time

    async def reserve_storage(self, slot: FeedSlot) -> FeedStorageProtocol:
        """Return a storage that no other upload of the crawl uses, and update `slot.uri`."""
        redis = self._create_connection()  # A `WebSpider`'s worker has closed its own by now.
        try:
            with redis.translate_errors():
                await redis.open()
                number = await self._reserve_number(redis, slot)
        finally:
            await redis.aclose()
        if number == 1:
            return slot.storage
        storage, slot.uri = _create_storage(slot, number), _get_numbered_uri(slot.uri, number)
        logger.warning(
            "The feed's URI contains other items of this crawl; writing to %s",
            slot.uri.partition("?")[0].rpartition("/")[2],  # The rest may contain credentials.
        )
        return storage

    async def _reserve_number(self, redis: RedisConnection, slot: FeedSlot) -> int:
        # Crawls with different names may write to one URI, so the key has no crawl name.
        key = f"webatlas:feeds:{sha256(slot.uri.encode()).hexdigest()[:24]}"
        async with redis.client.lock(
            f"{key}:lock", timeout=_LOCK_SECONDS, raise_on_release_error=False
        ):
            upload_time, upload_count = (await redis.client.get(key) or "0 0").split()
            number = int(upload_count) + 1
            if float(upload_time) < self._crawl_start_time:
                for stale_number in range(2, number) if _overwrites(slot) else ():
                    await _remove_object(slot, stale_number)
                number = 1
            # This machine's clock may be behind that of the machine that started the crawl.
            now = max(time.time(), self._crawl_start_time)
            await redis.client.set(key, f"{now} {number}", ex=_RETENTION_SECONDS)
        return number


def _overwrites(slot: FeedSlot) -> bool:
    if mode := slot.feed_options.get("mode"):
        return bool(mode == "overwrite")
    return slot.feed_options.get("overwrite") is not False


def _get_numbered_uri(uri: str, number: int) -> str:
    location, separator, query = uri.partition("?")
    directory, slash, file_name = location.rpartition("/")
    return f"{directory}{slash}{get_numbered_name(file_name, number)}{separator}{query}"


def _create_storage(slot: FeedSlot, number: int) -> FeedStorageProtocol:
    uri = _get_numbered_uri(slot.uri, number)
    return build_from_crawler(type(slot.storage), slot.crawler, uri, feed_options=slot.feed_options)


async def _remove_object(slot: FeedSlot, number: int) -> None:
    """Delete a numbered object, or else make it empty: Scrapy's storages have no delete method."""
    storage = _create_storage(slot, number)
    if isinstance(storage, S3FeedStorage):
        from botocore.exceptions import ClientError  # an optional dependency

        try:
            await asyncio.to_thread(
                storage.s3_client.delete_object, Bucket=storage.bucketname, Key=storage.keyname
            )
        except ClientError as error:
            logger.info("Cannot delete %s, so it is made empty: %s", storage.keyname, error)
        else:
            return
    file: Any = await ensure_awaitable(storage.open(slot.spider))
    await ensure_awaitable(storage.store(file))
