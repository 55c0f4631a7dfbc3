"""Buffers one worker's records, and writes them to segments with a group commit."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import msgspec

from webatlas.core.errors import WebatlasError
from webatlas.core.models.visit import Run, Visit
from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.urls import get_host
from webatlas.core.utils.open_files import get_open_file_quota
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.dictionaries import get_dictionary_path
from webatlas.storage.repository.records import Record
from webatlas.storage.repository.segments import SegmentWriter
from webatlas.storage.repository.uploader import Uploader, retry_while_unavailable

_MAX_SEGMENT_BYTES = 256 * 1024 * 1024
_MAX_SEGMENT_SECONDS = 3600  # `compact` can only work on a segment that is closed
_MAX_BUFFERED_BYTES = 64 * 1024 * 1024
SYNC_SECONDS = 0.2
"""The `commit_seconds` of a local disk."""

_UPLOAD_SECONDS = 2.0  # each upload costs a request and leaves an object
# A flush uploads one object per segment. Each object must be justified by one of these amounts.
_SECONDS_PER_OBJECT, _RECORDS_PER_OBJECT, _BYTES_PER_OBJECT = 2, 50, 1 << 20
_MAX_UPLOAD_SECONDS = 60
_MAX_BUFFERED_RECORDS = 2500  # Fetching pauses at 5,000 unacknowledged requests.
_MAX_OPEN_DICTIONARIES = 16
_MAX_ROUTED_SEGMENTS = 256  # open segments in clusters that a pipeline selected
# A segment embeds its dictionary, so one is used only after this multiple of its size in bodies.
_DICTIONARY_BREAK_EVEN_RATIO = 4


class _Stage(IntEnum):
    """The write order. A revisit must not be durable before the body that it refers to."""

    BODIES = 0
    MIXED = 1  # a domain's plain segment in its own cluster, where bodies already come first
    REVISITS = 2


class _SegmentKey(NamedTuple):
    """What the records of one segment have in common."""

    cluster: str
    tld: str
    stage: _Stage = _Stage.MIXED
    dictionary: Path | None = None


type _Write = tuple[_Stage, SegmentWriter, bytes]


class StoreWriter:
    """Appends records to the data directory at `path`, which it creates. `flush` stores them."""

    def __init__(self, path: str | PathLike[str], store: str | None = None) -> None:
        self._data_directory = data_directory = DataDirectory.create(path, store)
        self._uploader = Uploader(data_directory.remote.bucket) if data_directory.remote else None
        self.store = data_directory.remote.bucket.address if data_directory.remote else ""
        self.commit_seconds = _UPLOAD_SECONDS if data_directory.remote else SYNC_SECONDS
        self._buffered_bytes = self._buffered_record_count = 0
        self._seedless_runs: list[Run] = []  # until `flush` has found a cluster for them
        self._run = Run(0, "")
        self._writers: dict[_SegmentKey, SegmentWriter] = {}
        self._closing_writers: list[tuple[_SegmentKey, SegmentWriter]] = []
        self._opened_at = time.monotonic()
        self._dictionary_sizes = {
            p: p.stat().st_size for p in data_directory.dictionaries.glob("*/*.zdict")
        }
        self._eligible_bytes: Counter[Path] = Counter()
        self._lock = asyncio.Lock()
        self._failure: WebatlasError | None = None

    @property
    def is_full(self) -> bool:
        return self._buffered_bytes > _MAX_BUFFERED_BYTES

    @property
    def is_flush_due(self) -> bool:
        """Whether the buffered records justify the requests that a periodic `flush` would make."""
        age_seconds = time.monotonic() - self._opened_at
        if (
            not self._uploader
            or age_seconds >= _MAX_UPLOAD_SECONDS
            or self._buffered_record_count >= _MAX_BUFFERED_RECORDS
            or self._buffered_bytes >= _MAX_BUFFERED_BYTES // 2
        ):
            return True
        return len(self._writers) <= (
            age_seconds / _SECONDS_PER_OBJECT
            + self._buffered_record_count / _RECORDS_PER_OBJECT
            + self._buffered_bytes / _BYTES_PER_OBJECT
        )

    def select_run(self, run: Run) -> None:
        """Assign subsequent visits to `run`, which another worker has recorded."""
        if run.id != self._run.id:
            self._rotate_all_segments()
        self._run = msgspec.structs.replace(run, seeds=[], columns={})

    def write_run(self, run: Run) -> None:
        """Record a run's state and new seeds. Later visits belong to it."""
        self.select_run(run)
        seeds: dict[str, list[str]] = {}
        for seed in run.seeds:
            seeds.setdefault(get_cluster(get_host(seed)), []).append(seed)
        if not seeds:
            self._seedless_runs.append(self._run)
        for tld, tld_seeds in seeds.items():
            columns = {seed: run.columns[seed] for seed in tld_seeds if seed in run.columns}
            record = msgspec.structs.replace(run, seeds=tld_seeds, columns=columns)
            self._get_writer(_SegmentKey(tld, tld)).append(record)

    def append(self, visit: Visit, head: bytes = b"", body: bytes | None = None) -> None:
        """Set the `run` and `time` of `visit`, and buffer its record."""
        visit.run, visit.time = self._run.id, time.time()
        if visit.provisional and self._run.policy.get("believe"):
            visit.provisional = False
        host = get_host(visit.url)
        tld = get_cluster(host)
        key = _SegmentKey(visit.cluster or tld, tld)
        if key.cluster != tld:
            key = key._replace(stage=_Stage.REVISITS if body is None else _Stage.BODIES)
        record = Record(visit, head, body)
        if body and self._dictionary_sizes and not record.is_encoded:
            key = self._select_dictionary(key, host, len(body))
        writer = self._get_writer(key)
        size = writer.size
        writer.append(record)
        self._buffered_bytes += writer.size - size
        self._buffered_record_count += 1

    async def flush(self) -> None:
        """Make all that was appended durable."""
        async with self._lock:
            if self._failure:
                raise self._failure  # A segment with a partial record must not grow.
            if self._seedless_runs:
                tld = await retry_while_unavailable(self._data_directory.find_any_tld)
                runs, self._seedless_runs = self._seedless_runs, []
                if tld:
                    for run in runs:
                        self._get_writer(_SegmentKey(tld, tld)).append(run)
            # An object cannot grow, so each flush to a bucket ends its segments.
            if self._uploader or time.monotonic() - self._opened_at > _MAX_SEGMENT_SECONDS:
                self._rotate_all_segments()
            routed = [key for key in self._writers if key.cluster != key.tld]
            self._rotate_segments(routed[:-_MAX_ROUTED_SEGMENTS])
            self._rotate_segments(list(self._writers)[get_open_file_quota(4, 4096) :])
            closing, self._closing_writers = self._closing_writers, []
            writers = sorted([*closing, *self._writers.items()], key=lambda pair: pair[0].stage)
            writes = [
                (key.stage, writer, data)
                for key, writer in writers
                if (data := writer.drain_buffer())
            ]
            flushed_bytes, self._buffered_record_count = self._buffered_bytes, 0
            try:
                await self._persist_writes(writes, {writer for _, writer in closing})
            except OSError as error:
                self._failure = WebatlasError(
                    f"cannot write to {self._data_directory.path}: {error.strerror}. "
                    "Nothing is lost: free disk space, then run the same command to resume"
                )
                raise self._failure from error
            except WebatlasError as error:
                self._failure = WebatlasError(
                    f"{error}. Nothing is lost: run the same command to resume"
                )
                raise self._failure from error
            self._buffered_bytes -= flushed_bytes
            for _, writer in closing:
                writer.close()

    def close(self) -> None:
        self._rotate_all_segments()
        for _, writer in self._closing_writers:
            writer.close()
        if self._uploader:
            self._uploader.close()

    async def _persist_writes(self, writes: list[_Write], closing: set[SegmentWriter]) -> None:
        if self._uploader and (remote := self._data_directory.remote):
            for _, stage in groupby(writes, key=lambda write: write[0]):
                await self._uploader.upload_segments(
                    {remote.get_object_name(w.path): data for _, w, data in stage}
                )
        elif writes:
            await asyncio.to_thread(_write_all, writes, closing)

    def _select_dictionary(
        self, default_key: _SegmentKey, host: str, body_size: int
    ) -> _SegmentKey:
        for path in (
            get_dictionary_path(self._data_directory, default_key.tld, name)
            for name in (host, None)
        ):
            if size := self._dictionary_sizes.get(path):
                self._eligible_bytes[path] += body_size
                key = _SegmentKey(default_key.cluster, default_key.tld, _Stage.BODIES, path)
                if key in self._writers:
                    return key
                has_capacity = (
                    sum(bool(t.dictionary) for t in self._writers) < _MAX_OPEN_DICTIONARIES
                )
                if (
                    has_capacity
                    and self._eligible_bytes[path] > size * _DICTIONARY_BREAK_EVEN_RATIO
                ):
                    return key
        return default_key

    def _get_writer(self, key: _SegmentKey) -> SegmentWriter:
        writer = self._writers.get(key)
        if writer and writer.size < _MAX_SEGMENT_BYTES:
            return writer
        if writer:
            self._rotate_segments([key])
        path = key.dictionary
        dictionary = path.read_bytes() if path and path.exists() else None
        writer = SegmentWriter(self._data_directory, key.cluster, key.tld, dictionary)
        writer.append(self._run)
        self._writers[key] = writer
        return writer

    def _rotate_segments(self, keys: Iterable[_SegmentKey]) -> None:
        """Schedule the segments of `keys` to be closed by the next `flush`."""
        self._closing_writers += [(key, self._writers.pop(key)) for key in keys]

    def _rotate_all_segments(self) -> None:
        self._rotate_segments(list(self._writers))
        self._opened_at = time.monotonic()
        self._eligible_bytes.clear()


def _write_all(writes: list[_Write], closing: set[SegmentWriter]) -> None:
    for _, writer, data in writes:
        writer.write(data)
        if writer in closing:  # At once, to stay within the limit of open files.
            writer.close()
