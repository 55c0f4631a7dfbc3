"""Clusters in a bucket, identified by the paths that they would have in the data directory."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import IO

from webatlas.core.utils.batching import batch_by_size
from webatlas.core.utils.sizes import parse_size
from webatlas.storage.repository.bucket import PARALLEL_REQUESTS, Bucket

_REQUEST_COST_BYTES = 1 << 18  # Downloading this much takes about as long as one round trip.
_PREFETCH_BYTES = 1 << 26


class RemoteClusters:
    """Reads segments from a bucket. Frequently read ones go to `DATA/cache`, evicted by age."""

    def __init__(self, bucket: Bucket, data_path: Path) -> None:
        self.bucket = bucket
        self._data_path = data_path
        self._cache = data_path / "cache"
        self._max_cache_bytes = parse_size(os.environ.get("WEBATLAS_CACHE") or "4GB")
        self._free_bytes = 0  # known to be free in the cache
        self._sizes: dict[Path, int] = {}
        self._read_counts: Counter[Path] = Counter()

    def get_object_name(self, path: Path) -> str:
        return path.relative_to(self._data_path).as_posix()

    def list_segment_sizes(self, cluster: str) -> dict[str, int]:
        """List `cluster`, and delete the cached copies of segments that are no longer in it."""
        objects = self.bucket.list_objects(f"clusters/{cluster}")
        sizes = {name: info.size for name, info in objects.items() if "/" not in name}
        self._update_cache(cluster, sizes)
        return sizes

    def list_all_segment_sizes(self) -> dict[str, dict[str, int]]:
        """Return `list_segment_sizes` for every cluster, from a single listing."""
        clusters: dict[str, dict[str, int]] = {}
        for key, info in self.bucket.list_objects("clusters").items():
            cluster, _, name = key.partition("/")
            if name and "/" not in name:
                clusters.setdefault(cluster, {})[name] = info.size
        for cluster, sizes in clusters.items():
            self._update_cache(cluster, sizes)
        return clusters

    def upload_segment(self, source: Path, path: Path) -> None:
        with source.open("rb") as file:
            self.bucket.put(self.get_object_name(path), file)

    def download_segments(self, paths: Iterable[Path]) -> Iterator[IO[bytes]]:
        """Yield a temporary copy of each segment, fetching several at once."""
        batches = batch_by_size(
            paths, lambda path: self._sizes.get(path, 0), _PREFETCH_BYTES, 2 * PARALLEL_REQUESTS
        )
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as executor:
            for batch in batches:
                yield from executor.map(self._download_segment, batch)

    def read_range(self, path: Path, length: int, offset: int) -> bytes:
        """Read a byte range. The segment is cached once range requests cost as much as it does."""
        cache_path, size = self._cache / path.parent.name / path.name, self._sizes.get(path, 0)
        with suppress(FileNotFoundError), cache_path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), length, offset)
        self._read_counts[path] += 1
        should_cache = (
            0
            < size
            <= min(self._read_counts[path] * _REQUEST_COST_BYTES, self._max_cache_bytes // 2)
        )
        if not should_cache or not os.access(self._data_path, os.W_OK):
            return self.bucket.get_range(self.get_object_name(path), length, offset)
        del self._read_counts[path]
        self._reserve_cache_space(size)
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=cache_path.parent, prefix=".") as temporary:
            self.bucket.download(self.get_object_name(path), temporary)
            os.fsync(temporary.fileno())
            with suppress(FileExistsError, FileNotFoundError):  # a race with another process
                os.link(temporary.name, cache_path)
            return os.pread(temporary.fileno(), length, offset)

    def _update_cache(self, cluster: str, sizes: dict[str, int]) -> None:
        self._sizes |= {
            self._data_path / "clusters" / cluster / n: size for n, size in sizes.items()
        }
        for cache_path in (self._cache / cluster).glob("[!.]*"):
            with suppress(OSError):
                if cache_path.stat().st_size != sizes.get(cache_path.name):
                    cache_path.unlink()

    def _download_segment(self, path: Path) -> IO[bytes]:
        directory = self._data_path if os.access(self._data_path, os.W_OK) else None
        file = TemporaryFile(dir=directory)  # noqa: SIM115
        self.bucket.download(self.get_object_name(path), file)
        return file

    def _reserve_cache_space(self, size: int) -> None:
        if self._free_bytes < size:
            cache_files = []
            for cache_path in self._cache.glob("*/*"):
                with suppress(FileNotFoundError):
                    stat = cache_path.stat()
                    cache_files.append((stat.st_mtime, stat.st_size, cache_path))
            self._free_bytes = self._max_cache_bytes - sum(
                file_size for _, file_size, _ in cache_files
            )
            for _, file_size, cache_path in sorted(cache_files):
                if self._free_bytes >= max(size, self._max_cache_bytes // 8):
                    break
                cache_path.unlink(missing_ok=True)
                self._free_bytes += file_size
        self._free_bytes -= size
