"""Tracks which items are durable in Scrapy's feeds, and keeps processes from overwriting them."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import IO, Any
from urllib.parse import urlsplit

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import (
    BlockingFeedStorage,
    FeedExporter,
    FeedSlot,
    FileFeedStorage,
    StdoutFeedStorage,
)
from scrapy.utils.defer import ensure_awaitable

from webatlas.core.errors import WebatlasError
from webatlas.crawler.engine import scrapy_patches
from webatlas.crawler.engine.feed_files import FeedFiles
from webatlas.crawler.engine.feed_uploads import FeedUploads
from webatlas.crawler.frontier.connection import RedisConnection


class DurableFeeds:
    """Patches Scrapy's `FeedExporter`.

    The items of a streamed slot are durable after `flush`. Those of an uploaded or post-processed
    slot are durable only once it is stored: see `are_slots_stored`.
    """

    def __init__(self, crawler: Crawler, create_connection: Callable[[], RedisConnection]) -> None:
        self.started_slot_count = 0
        self._crawler = crawler
        self._create_connection = create_connection
        self._exporter: FeedExporter | None = None
        self._unstored_slots: dict[FeedSlot, int] = {}  # to the index in the order of starting
        self._closed = asyncio.Event()

    def attach_exporter(self, crawl_start_time: float) -> None:
        """Feeds written since `crawl_start_time`, a Unix time, belong to this crawl."""
        self._exporter = self._crawler.get_extension(FeedExporter)
        if not self._exporter:
            return
        self._files = FeedFiles(crawl_start_time)
        self._uploads = FeedUploads(self._create_connection, crawl_start_time)
        self._crawler.signals.connect(self._on_exporter_closed, signals.feed_exporter_closed)
        scrapy_patches.add_feed_batch_hook(self._exporter, self._intercept_slot)
        for slot in self._exporter.slots:
            self._intercept_slot(slot)

    def skip_empty_feeds_if_detached(self) -> None:
        """Prevent a worker that never joined the crawl from truncating its feed files."""
        if not self._exporter and (exporter := self._crawler.get_extension(FeedExporter)):
            for slot in exporter.slots:
                slot.store_empty = False

    async def flush(self) -> None:
        for slot in self._exporter.slots if self._exporter else ():
            await _flush_slot(slot)

    @property
    def has_unstreamed_slots(self) -> bool:
        return self._exporter is not None and not all(map(_is_streamed, self._exporter.slots))

    def are_slots_stored(self, slot_count: int) -> bool:
        """Whether each of the first `slot_count` started slots is streamed or stored."""
        return next(iter(self._unstored_slots.values()), slot_count) >= slot_count

    async def wait_until_stored(self) -> None:
        """Wait for the exporter to close. Raise `WebatlasError` if it failed to store items."""
        if self._unstored_slots:
            await self._closed.wait()
        if formats := {slot.format for slot in self._unstored_slots if slot.itemcount}:
            raise WebatlasError(f"the {', '.join(sorted(formats))} feed could not be stored")

    def _on_exporter_closed(self) -> None:
        self._closed.set()

    def _intercept_slot(self, slot: FeedSlot) -> None:
        scrapy_patches.intercept_feed_start(slot, partial(self._start_exporting, slot))

    async def _start_exporting(self, slot: FeedSlot) -> None:
        self._unstored_slots[slot] = self.started_slot_count
        self.started_slot_count += 1
        if isinstance(slot.storage, FileFeedStorage) and _is_local(slot):
            await self._files.start_exporting(slot, slot.storage)
        else:
            if _needs_unique_uri(slot) and not _is_spooled(slot):
                slot.storage = await self._uploads.reserve_storage(slot)
            await slot.start_exporting()
        if _is_streamed(slot):
            del self._unstored_slots[slot]
        scrapy_patches.wrap_feed_store(slot.storage, partial(self._store_slot, slot))

    async def _store_slot(
        self, slot: FeedSlot, store: Callable[[IO[bytes]], Any], file: IO[bytes]
    ) -> None:
        await _flush_slot(slot)
        if _is_spooled(slot):  # Reserving this late leaves no unused number after a crash.
            storage = await self._uploads.reserve_storage(slot)
            store = store if storage is slot.storage else storage.store
        await ensure_awaitable(store(file))
        self._unstored_slots.pop(slot, None)


def _is_local(slot: FeedSlot) -> bool:
    """Whether `slot` writes to a file or stdout, with a storage that does not override `open`."""
    return type(slot.storage).open in (FileFeedStorage.open, StdoutFeedStorage.open)


def _is_streamed(slot: FeedSlot) -> bool:
    return _is_local(slot) and "postprocessing" not in slot.feed_options


def _is_spooled(slot: FeedSlot) -> bool:
    """Whether `slot` writes to a temporary file, and uses its URI only to upload that."""
    return type(slot.storage).open is BlockingFeedStorage.open and _needs_unique_uri(slot)


def _needs_unique_uri(slot: FeedSlot) -> bool:
    """False for a custom storage that appends or has no path, as for a database or a queue."""
    if _is_local(slot) or not urlsplit(slot.uri).path.strip("/"):
        return False
    return (
        isinstance(slot.storage, BlockingFeedStorage) or slot.feed_options.get("mode") != "append"
    )


async def _flush_slot(slot: FeedSlot) -> None:
    if slot.file and _is_streamed(slot) and not slot.file.closed:
        slot.file.flush()
        if isinstance(slot.storage, FileFeedStorage) and os.path.isfile(slot.storage.path):
            await asyncio.to_thread(_fsync_and_close, os.dup(slot.file.fileno()))


def _fsync_and_close(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
