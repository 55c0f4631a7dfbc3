"""Writes new segments that stay invisible to readers until all are complete and durable."""

from pathlib import Path
from typing import Self

from webatlas.core.errors import WebatlasError
from webatlas.core.models.visit import Run
from webatlas.storage.repository.data_directory import DataDirectory, sync_to_disk
from webatlas.storage.repository.records import Record
from webatlas.storage.repository.segments import (
    DamagedRange,
    SegmentReader,
    SegmentWriter,
    get_dictionary_backup_path,
)
from webatlas.storage.repository.training import COMPRESSION_LEVEL

_MAX_SEGMENT_BYTES = 1 << 28
_BUFFER_BYTES = 1 << 23


class SegmentTransaction:
    """A context manager that commits the appended records unless the block raises."""

    def __init__(self, data_directory: DataDirectory, cluster: str, tld: str) -> None:
        self._data_directory = data_directory
        self._cluster = cluster
        self._tld = tld
        self._dictionary: bytes | None = None
        self._writer: SegmentWriter | None = None
        self._record_count = self._written_bytes = 0
        self._final_paths: dict[Path, Path] = {}  # by temporary path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if not error_type:
                self._finish_segment()
                self._commit_segments()
        finally:
            if self._writer:
                self._writer.close()
            for temporary_path in self._final_paths:
                temporary_path.unlink(missing_ok=True)

    def set_dictionary(self, dictionary: bytes | None) -> None:
        """Write subsequent records to a new segment, compressed with `dictionary`."""
        self._finish_segment()
        self._dictionary = dictionary

    def append(self, record: Record | Run) -> None:
        if self._writer is None:
            self._writer = SegmentWriter(
                self._data_directory,
                self._cluster,
                self._tld,
                self._dictionary,
                COMPRESSION_LEVEL,
                is_temporary=True,
            )
            self._final_paths[self._writer.path] = self._writer.final_path
            self._record_count = self._written_bytes = 0
        self._writer.append(record)
        self._record_count += 1
        if self._writer.size >= _MAX_SEGMENT_BYTES:
            self._finish_segment()
        elif self._writer.size - self._written_bytes >= _BUFFER_BYTES:
            self._writer.write(self._writer.drain_buffer())
            self._written_bytes = self._writer.size

    def _commit_segments(self) -> None:
        if remote := self._data_directory.remote:
            for temporary_path, final_path in self._final_paths.items():
                remote.upload_segment(temporary_path, final_path)
                get_dictionary_backup_path(final_path).unlink(missing_ok=True)
            return
        for temporary_path, final_path in self._final_paths.items():
            temporary_path.rename(final_path)
        sync_to_disk(self._data_directory.clusters / self._cluster)

    def _finish_segment(self) -> None:
        if not (writer := self._writer):
            return
        writer.write(writer.drain_buffer())
        writer.close()
        self._writer = None
        with SegmentReader(writer.path) as reader:
            valid_count = sum(
                not isinstance(record, DamagedRange) for _, _, record in reader.scan_records()
            )
        if valid_count != self._record_count:
            raise WebatlasError(f"{writer.path} failed verification, so nothing was replaced")
