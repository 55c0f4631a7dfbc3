"""Opens local feed files for a crawl that is resumed, or shared by several processes.

A file with items of the same crawl is never overwritten: it is appended to if its format allows,
and otherwise a numbered file is created. A hidden manifest lists the numbered files.
"""

import asyncio
import csv
import fcntl
import logging
import mmap
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from scrapy.extensions.feedexport import FeedSlot, FileFeedStorage

from webatlas.crawler.engine import scrapy_patches

logger = logging.getLogger(__name__)

# Matched by name, as importing the exporters would slow the start of crawls that have no feed.
_LINES, _JSON, _CSV, _XML = (f"{base}ItemExporter" for base in ("JsonLines", "Json", "Csv", "Xml"))


class FeedFiles:
    """Chooses, locks and resumes the file of each local feed."""

    def __init__(self, crawl_start_time: float) -> None:
        """Files modified since `crawl_start_time`, a Unix time, belong to this crawl."""
        self._crawl_start_time = crawl_start_time

    async def start_exporting(self, slot: FeedSlot, storage: FileFeedStorage) -> None:
        path = Path(storage.path)
        is_conflict = (
            storage.write_mode == "xb" and path.exists() and not self._belongs_to_crawl(path)
        )
        if is_conflict or (path.exists() and not path.is_file()):
            await slot.start_exporting()
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if overwrites := storage.write_mode == "wb":
            self._delete_stale_files(path)
        file, retained_size = self._open_file(slot, path, overwrites)
        if "postprocessing" in slot.feed_options:
            # The output is valid only once it is closed, so a crash must leave none of it.
            spool = TemporaryFile(dir=path.parent)  # noqa: SIM115
            reader = os.fdopen(os.dup(spool.fileno()), "rb")  # A plug-in may close `spool`.
            scrapy_patches.wrap_feed_store(storage, partial(_copy_spool, reader, file))
            file = spool
        scrapy_patches.set_feed_file(storage, file)
        await slot.start_exporting()
        if retained_size:
            logger.info("Appending to %s, which contains earlier items of this crawl", file.name)
            file.flush()
            file.truncate(retained_size)  # Remove the header that the exporter just wrote again.
            _resume_exporter(slot.exporter, _get_exporter_name(slot), file.name)

    def _delete_stale_files(self, requested_path: Path) -> None:
        """Delete the numbered files of earlier crawls, unless a process is writing to them."""
        if not (manifest_path := _get_manifest_path(requested_path)).exists():
            return
        with manifest_path.open("a+") as manifest:
            fcntl.flock(manifest, fcntl.LOCK_EX)
            numbers = _read_numbers(manifest)
            for number in numbers.copy():
                path = _get_numbered_path(requested_path, number)
                with suppress(FileNotFoundError, BlockingIOError), path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if not self._belongs_to_crawl(path):
                        path.unlink()
                if not path.exists():
                    numbers.remove(number)
            manifest.truncate(0)
            manifest.writelines(f"{number}\n" for number in numbers)

    def _open_file(
        self, slot: FeedSlot, requested_path: Path, overwrites: bool
    ) -> tuple[IO[bytes], int]:
        """Return a file to append to, and the size of the existing feed that it continues."""
        if opened := self._try_open_file(slot, requested_path, overwrites):
            return opened
        with _get_manifest_path(requested_path).open("a+") as manifest:
            fcntl.flock(manifest, fcntl.LOCK_EX)
            numbers = _read_numbers(manifest)
            for number in count(2):
                path = _get_numbered_path(requested_path, number)
                if path.exists() and number not in numbers:
                    continue  # The file is not a part of this feed.
                if opened := self._try_open_file(slot, path, overwrites):
                    break
            if number not in numbers:
                manifest.write(f"{number}\n")
        logger.warning("%s contains other items of this crawl; writing to %s", requested_path, path)
        assert opened
        return opened

    def _try_open_file(
        self, slot: FeedSlot, path: Path, overwrites: bool
    ) -> tuple[IO[bytes], int] | None:
        file, retained_size = path.open("a+b"), 0
        is_shareable = _get_exporter_name(slot) == _LINES
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # Another process is writing.
            is_usable = is_shareable
        else:
            belongs_to_crawl, terminator = self._belongs_to_crawl(path), _get_item_terminator(slot)
            is_usable = not belongs_to_crawl or bool(terminator)
            if belongs_to_crawl and terminator:
                retained_size = _find_last_item_end(file, terminator)
            if is_usable and (belongs_to_crawl or overwrites):
                file.seek(file.truncate(retained_size))
        if not is_usable:
            file.close()
            return None
        fcntl.flock(file, fcntl.LOCK_SH)
        return file, 0 if is_shareable else retained_size

    def _belongs_to_crawl(self, path: Path) -> bool:
        return (
            path.exists()
            and path.stat().st_size > 0
            and path.stat().st_mtime >= self._crawl_start_time
        )


def get_numbered_name(file_name: str, number: int) -> str:
    """Insert `number` before the suffixes, as in `items.2.csv.gz`."""
    stem, dot, suffixes = file_name.partition(".")
    return f"{stem}.{number}{dot}{suffixes}"


def _get_numbered_path(path: Path, number: int) -> Path:
    return path.with_name(get_numbered_name(path.name, number))


def _get_manifest_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.parts")


def _read_numbers(manifest: IO[str]) -> list[int]:
    manifest.seek(0)
    return [int(word) for word in manifest.read().split() if word.isdecimal()]


async def _copy_spool(
    reader: IO[bytes], destination: IO[bytes], store: Callable[[IO[bytes]], Any], spool: IO[bytes]
) -> None:
    store(spool)

    def copy_and_sync() -> None:
        with reader, destination:
            reader.seek(0)
            shutil.copyfileobj(reader, destination)
            destination.flush()
            os.fsync(destination.fileno())

    await asyncio.to_thread(copy_and_sync)


def _get_exporter_name(slot: FeedSlot) -> str | None:
    """Return the name of the built-in exporter whose raw output is in the file, or None."""
    encoding = slot.feed_options["encoding"] or "utf-8"
    if "postprocessing" in slot.feed_options or not "}".encode(encoding).endswith(b"}"):
        return None
    names = (base.__name__ for base in slot.exporters[slot.format].__mro__)
    return next((name for name in names if name in (_LINES, _JSON, _CSV, _XML)), None)


def _get_item_terminator(slot: FeedSlot) -> bytes | None:
    element = slot.feed_options["item_export_kwargs"].get("item_element", "item")
    terminators: dict[str | None, bytes] = {
        _LINES: b"\n",
        _CSV: b"\n",
        _JSON: b"}",
        _XML: f"</{element}>".encode(),
    }
    return terminators.get(_get_exporter_name(slot))


def _find_last_item_end(file: IO[bytes], terminator: bytes) -> int:
    """Return the end offset of the last complete item. A footer or partial item may follow."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return offset + len(terminator) if (offset := content.rfind(terminator)) >= 0 else 0


def _resume_exporter(exporter: Any, exporter_name: str | None, path: str) -> None:
    if exporter_name == _JSON:
        exporter.first_item = False
    elif exporter_name == _CSV and exporter.include_headers_line:
        exporter.include_headers_line = False
        if not exporter.fields_to_export:
            with open(path, encoding=exporter.encoding, newline="") as text:
                exporter.fields_to_export = next(csv.reader(text, exporter.csv_writer.dialect))
