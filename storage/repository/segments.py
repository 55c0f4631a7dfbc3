"""Segments: append-only `.warc.zst` files with one writer and one zstd frame per record."""

import fcntl
import mmap
import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Self
from uuid import uuid4

import zstandard

from webatlas.core.errors import WebatlasError
from webatlas.core.models.visit import Run
from webatlas.storage.repository import records
from webatlas.storage.repository.data_directory import (
    SEGMENT_SUFFIX,
    TEMPORARY_SUFFIX,
    DataDirectory,
    replace_atomically,
    sync_to_disk,
)
from webatlas.storage.repository.records import Record

_FRAME_MAGIC = b"\x28\xb5\x2f\xfd"
_DICTIONARY_MAGIC = b"\x5d\x2a\x4d\x18"
_MAX_RECORD_BYTES = 1 << 30
_MAX_DICTIONARY_BYTES = 1 << 24
_FASTEST_LEVEL = -1000  # zstd level for bodies that are already compressed
_COMPACTED_MARKER = "-packed-"

type _ReadBytes = Callable[[int, int], bytes]  # takes a length and an offset


class DamagedRecordError(WebatlasError):
    """A stored record cannot be decoded."""


@dataclass(slots=True)
class DamagedRange:
    """Bytes that are not a valid record. `is_truncated` marks a partial record at end of file."""

    reason: str
    is_truncated: bool = False


class SegmentWriter:
    """Writes a new segment, and locks it so that `is_being_written` detects the writer.

    `append` only buffers. `write`, which may run in another thread, stores the result of
    `drain_buffer`. `compact` sets `is_temporary`: readers then ignore the file until it is renamed
    to `final_path`.
    """

    def __init__(
        self,
        data_directory: DataDirectory,
        cluster: str,
        tld: str,
        dictionary: bytes | None = None,
        level: int = 1,
        is_temporary: bool = False,
    ) -> None:
        self._id_prefix = str(uuid4())[:23]
        now = time.strftime("%Y%m%d%H%M%S", time.gmtime())
        name = f"{now}{_COMPACTED_MARKER if is_temporary else '-'}{self._id_prefix}{SEGMENT_SUFFIX}"
        self.final_path = (
            data_directory.clusters / cluster / (name if tld == cluster else f"{tld}.{name}")
        )
        self.path = (
            Path(f"{self.final_path}{TEMPORARY_SUFFIX}") if is_temporary else self.final_path
        )
        self.size = 0
        self._record_count = 0
        self._frames: list[bytes] = []
        self._descriptor: int | None = None
        zstd_dictionary = zstandard.ZstdCompressionDict(dictionary) if dictionary else None
        self._compressor = zstandard.ZstdCompressor(level, zstd_dictionary, write_checksum=True)
        self._passthrough_compressor = zstandard.ZstdCompressor(_FASTEST_LEVEL, write_checksum=True)
        self._fast_compressor = (
            zstandard.ZstdCompressor(1, zstd_dictionary, write_checksum=True)
            if is_temporary
            else None
        )
        self._dictionary_frame = b""
        if dictionary:
            compressed = zstandard.ZstdCompressor(level, write_checksum=True).compress(dictionary)
            self._dictionary_frame = (
                _DICTIONARY_MAGIC + struct.pack("<I", len(compressed)) + compressed
            )
            self._buffer_frame(self._dictionary_frame)

    def append(self, record: Record | Run) -> None:
        self._record_count += 1
        data = records.encode_record(record, f"{self._id_prefix}-{self._record_count:012x}")
        is_encoded = isinstance(record, Record) and record.is_encoded
        frame = (self._passthrough_compressor if is_encoded else self._compressor).compress(data)
        # For poorly compressible data, a higher level can produce a larger frame.
        if self._fast_compressor and 3 * len(frame) > len(data):
            frame = min(frame, self._fast_compressor.compress(data), key=len)
        self._buffer_frame(frame)

    def drain_buffer(self) -> bytes:
        """Return the buffered frames and clear the buffer."""
        data, self._frames = b"".join(self._frames), []
        return data

    def write(self, data: bytes) -> None:
        """Append `data` to the file and wait until it is durable."""
        if self._descriptor is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            sync_to_disk(self.path.parent)
            sync_to_disk(self.path.parent.parent)
            if self._dictionary_frame:
                backup = get_dictionary_backup_path(self.final_path)
                backup.parent.mkdir(parents=True, exist_ok=True)
                backup.write_bytes(self._dictionary_frame)
                sync_to_disk(backup)
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[os.write(self._descriptor, remaining) :]
        os.fsync(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _buffer_frame(self, frame: bytes) -> None:
        self._frames.append(frame)
        self.size += len(frame)


def is_compacted(path: Path) -> bool:
    """Return whether `compact` wrote the segment at `path`."""
    return _COMPACTED_MARKER in path.name.removesuffix(SEGMENT_SUFFIX).rpartition(".")[2]


def get_dictionary_backup_path(segment: Path) -> Path:
    """Return the path of the backup of the dictionary of `segment`, which every record needs."""
    cluster = segment.parent
    return (
        DataDirectory(cluster.parent.parent).dictionaries / cluster.name / f"{segment.name}.spare"
    )


def count_compacted_bytes(data_directory: DataDirectory) -> tuple[int, int]:
    """Return the size of the compacted segments, and the size of all segments."""
    sizes = data_directory.get_segment_sizes()
    return sum(size for path, size in sizes.items() if is_compacted(path)), sum(sizes.values())


def remove_segments(data_directory: DataDirectory, paths: list[Path]) -> None:
    if remote := data_directory.remote:
        remote.bucket.delete(map(remote.get_object_name, paths))
        return
    for path in paths:
        path.unlink()
        get_dictionary_backup_path(path).unlink(missing_ok=True)
    for cluster in {path.parent for path in paths}:
        sync_to_disk(cluster)


def remove_temporary_files(data_directory: DataDirectory) -> None:
    """Delete the temporary files and dictionary backups that a killed `compact` left."""
    for directory in (data_directory.clusters, data_directory.dictionaries, data_directory.damaged):
        for temporary_path in directory.glob(f"*/*{TEMPORARY_SUFFIX}"):
            temporary_path.unlink()
    backups = set(
        data_directory.dictionaries.glob("*/*.spare")
    )  # listed first, as they are written last
    for backup in backups - set(
        map(get_dictionary_backup_path, data_directory.get_segment_sizes())
    ):
        backup.unlink()


def save_damaged_ranges(
    data_directory: DataDirectory, segment: Path, ranges: list[tuple[int, int]]
) -> Path:
    """Copy the `(offset, length)` `ranges` of `segment` to a new file, and return its path.

    The file starts with the segment's dictionary, which manual recovery would need.
    """
    directory = data_directory.damaged / segment.parent.name
    target = directory / f"{segment.name}.damaged"
    directory.mkdir(parents=True, exist_ok=True)
    with (
        open_segment(data_directory, segment) as reader,
        replace_atomically(target) as temporary_path,
        temporary_path.open("wb") as output,
    ):
        for start, length in [(0, reader.first_frame), *ranges]:
            output.write(reader.read_bytes(length, start) if length else b"")
    sync_to_disk(directory.parent)
    sync_to_disk(data_directory.path)
    return target


def is_being_written(data_directory: DataDirectory, path: Path) -> bool:
    if data_directory.remote:
        return False  # An upload is atomic.
    with path.open("rb") as file:
        # A writer locks its file before the first byte, so an empty one may be about to be locked.
        if not os.fstat(file.fileno()).st_size:
            return True
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def open_segment(data_directory: DataDirectory, path: Path) -> SegmentReader:
    """Return a reader for single records. For a bucket, it uses range requests."""
    return SegmentReader(
        path, partial(data_directory.remote.read_range, path) if data_directory.remote else None
    )


def iter_segment_readers(
    data_directory: DataDirectory, paths: list[Path]
) -> Iterator[SegmentReader]:
    """Yield readers that support `scan_records`, each open until the next iteration."""
    files = (
        data_directory.remote.download_segments(paths)
        if data_directory.remote
        else [None] * len(paths)
    )
    for path, file in zip(paths, files, strict=True):
        with SegmentReader(path, file) as reader:
            yield reader


class SegmentReader:
    """Reads a segment, even while it is being written. Not thread-safe.

    Its bytes come from `source`, by default the file at `path`. Only a file can be scanned.
    """

    def __init__(self, path: Path, source: IO[bytes] | _ReadBytes | None = None) -> None:
        self.path = path
        self.read_bytes: _ReadBytes
        if callable(source):
            self._file, self.read_bytes = None, source
        else:
            self._file = source or path.open("rb", buffering=0)
            self.read_bytes = partial(os.pread, self._file.fileno())
        # If the dictionary is damaged, `scan_records` starts at its bytes and reports them.
        self.dictionary, self.first_frame = _read_dictionary(self.read_bytes)
        if not self.dictionary:
            with suppress(FileNotFoundError), get_dictionary_backup_path(path).open("rb") as backup:
                self.dictionary, _ = _read_dictionary(partial(os.pread, backup.fileno()))
        zstd_dictionary = (
            zstandard.ZstdCompressionDict(self.dictionary) if self.dictionary else None
        )
        self._decompressor = zstandard.ZstdDecompressor(zstd_dictionary)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def read_record(self, offset: int, length: int, decodes_body: bool = True) -> Record | Run:
        try:
            return records.decode_record(
                self._decompress_frame(self.read_bytes(length, offset)), decodes_body
            )
        except ValueError as error:
            raise DamagedRecordError(
                f"the record at byte {offset} of {self.path} is damaged: run `webatlas verify`"
            ) from error

    def scan_records(
        self, offset: int = 0, decodes_bodies: bool = True
    ) -> Iterator[tuple[int, int, Record | Run | DamagedRange]]:
        """Yield the offset, length and content of each record and each damaged range."""
        assert self._file
        offset = max(offset, self.first_frame)
        if os.fstat(self._file.fileno()).st_size <= offset:
            return
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            released = 0
            while offset < len(data):
                record: Record | Run | DamagedRange
                try:
                    end = _find_frame_end(data, offset)
                    record = records.decode_record(
                        self._decompress_frame(data[offset:end]), decodes_bodies
                    )
                except (ValueError, EOFError) as error:
                    end = self._find_next_record(data, offset + 1)
                    record = DamagedRange(
                        str(error), isinstance(error, EOFError) and end == len(data)
                    )
                yield offset, end - offset, record
                offset = end
                if offset - released > 1 << 23:
                    data.madvise(mmap.MADV_DONTNEED)  # Otherwise the whole file counts toward RSS.
                    released = offset

    def _decompress_frame(self, frame: bytes) -> bytes:
        try:
            if not 0 <= zstandard.frame_content_size(frame) <= _MAX_RECORD_BYTES:
                raise ValueError("impossible record size")
            return self._decompressor.decompress(frame)
        except zstandard.ZstdError as error:
            raise ValueError(str(error)) from error

    def _find_next_record(self, data: mmap.mmap, offset: int) -> int:
        # A crawled file may itself contain frames, so a record must also have this segment's ID.
        id_prefix = f"<urn:uuid:{self.path.name.partition(SEGMENT_SUFFIX)[0][-23:]}".encode()
        while (offset := data.find(_FRAME_MAGIC, offset)) >= 0:
            try:
                if (
                    id_prefix
                    in self._decompress_frame(data[offset : _find_frame_end(data, offset)])[:100]
                ):
                    return offset
            except ValueError, EOFError:
                pass
            offset += 1
        return len(data)


def _read_dictionary(read_bytes: _ReadBytes) -> tuple[bytes | None, int]:
    """Return the dictionary at the start of a segment and its end offset, or (None, 0)."""
    header = read_bytes(8, 0)
    if len(header) < 8 or not header.startswith(_DICTIONARY_MAGIC):
        return None, 0
    compressed = read_bytes(min(struct.unpack("<I", header[4:])[0], _MAX_DICTIONARY_BYTES), 8)
    with suppress(zstandard.ZstdError):
        if 0 <= zstandard.frame_content_size(compressed) <= _MAX_DICTIONARY_BYTES:
            dictionary = zstandard.ZstdDecompressor().decompress(compressed, allow_extra_data=False)
            return dictionary, len(header) + len(compressed)
    return None, 0


def _find_frame_end(data: mmap.mmap, start: int) -> int:
    """Step over a frame's blocks (RFC 8878, section 3.1.1) without decompressing them."""
    header = data[start : start + 18]
    if not (_FRAME_MAGIC.startswith(header[:4]) or _DICTIONARY_MAGIC.startswith(header[:4])):
        # After a power failure, a file can end in zeros that were never written.
        raise ValueError("no frame starts here") if any(header) else EOFError("unwritten bytes")
    if len(header) == 18 and header.startswith(_FRAME_MAGIC):
        position = start + zstandard.frame_header_size(header)
        while position + 3 <= len(data):
            block = int.from_bytes(data[position : position + 3], "little")
            is_rle_block = (block >> 1) & 3 == 1
            position += 3 + (1 if is_rle_block else block >> 3)
            if block & 1:
                if position + 4 <= len(data):
                    return position + 4
                break
    raise EOFError("the record is truncated")
