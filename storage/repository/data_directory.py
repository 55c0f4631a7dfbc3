"""The layout and format version of the data directory, and atomic file operations."""

import fcntl
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

import msgspec

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.storage.repository.mounts import reject_network_file_system

if TYPE_CHECKING:
    from webatlas.storage.repository.remote import RemoteClusters

FORMAT_VERSION = 3
SEGMENT_SUFFIX = ".warc.zst"
TEMPORARY_SUFFIX = ".draft"

# A segment contains the records of one top-level domain. Outside that domain's cluster, its name
# starts with the domain.
_TLD_PREFIX = re.compile(r"([a-z0-9_-]+)\.\d{14}-")
MAX_PATH_BYTES = 440  # SQLite's path limit is 504 bytes, and its files here add up to 63.


class DataDirectory:
    """A crawl's data. If bound to a store, the clusters are in that bucket and this is a cache."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if (length := len(os.fsencode(os.path.realpath(self.path)))) > MAX_PATH_BYTES:
            raise WebatlasError(
                f"the data directory's path is too long: {length:,} bytes, "
                f"of at most {MAX_PATH_BYTES}"
            )
        self.clusters = self.path / "clusters"
        self.dictionaries = self.path / "dictionaries"
        self.damaged = self.path / "damaged"
        self.derived = self.path / "derived"  # safe to delete: rebuilt from the clusters
        self.maps = self.path / "maps"
        self._format_file = self.path / "format.json"
        self._store_file = self.path / "store"

    @classmethod
    def open(cls, path: str | os.PathLike[str], store: str | None = None) -> DataDirectory:
        """Open an existing crawl. With a `store`, `path` is created if necessary."""
        data_directory = cls(path)
        if store and not data_directory._is_bound_to(store):
            if not data_directory._connect_store(
                parse_store_address(store)
            ).bucket.list_key_prefixes("clusters"):
                raise WebatlasError(f"no crawl in {store}: run `webatlas crawl --store`")
            data_directory._create_directories(store)
        if not data_directory._format_file.exists() and not data_directory.clusters.is_dir():
            raise WebatlasError(
                f"no crawl in {data_directory.path}: run `webatlas crawl`, or pass --data"
            )
        data_directory._check_format()
        return data_directory

    @classmethod
    def create(cls, path: str | os.PathLike[str], store: str | None = None) -> DataDirectory:
        """Open the data directory at `path` for writing, creating it if necessary."""
        data_directory = cls(path)
        data_directory._create_directories(store)
        with data_directory._translate_errors():
            data_directory._write_format()
        return data_directory

    @cached_property
    def remote(self) -> RemoteClusters | None:
        if not self._store_file.exists():
            return None
        return self._connect_store(parse_store_address(self._store_file.read_text().strip()))

    def list_clusters(self) -> list[str]:
        if self.remote:
            return self.remote.bucket.list_key_prefixes("clusters")
        with suppress(FileNotFoundError), os.scandir(self.clusters) as entries:
            return sorted(entry.name for entry in entries if entry.is_dir())
        return []

    def find_any_tld(self) -> str | None:
        """Return a top-level domain that has records."""
        tlds = (
            get_segment_tld(c, name)
            for c in self.list_clusters()
            for name in self._list_segment_names(c)
        )
        return next(tlds, None)

    def is_empty(self) -> bool:
        return self.find_any_tld() is None

    def compute_version(self) -> str:
        """Return a hash that changes whenever a record is added or removed."""
        sizes = [(path.name, size) for path, size in self.get_segment_sizes().items()]
        return blake2b(msgspec.msgpack.encode([sizes]), digest_size=12).hexdigest()

    def get_removal_marker(self) -> str:
        """Return the value that `update_removal_marker` last wrote, or ""."""
        with suppress(FileNotFoundError):
            if self.remote:
                return self.remote.bucket.get("last-removal").decode()
            return (self.path / "last-removal").read_text()
        return ""

    def update_removal_marker(self) -> None:
        """Record that page bodies are about to be deleted, so that the frontier is rebuilt."""
        self._write_format()
        self._save_file("last-removal", uuid4().hex.encode())

    def list_clusters_by_tld(self) -> dict[str, set[str]]:
        """Return the clusters with records of each top-level domain. This lists every cluster."""
        clusters: dict[str, set[str]] = {}
        names_by_cluster: Mapping[str, Iterable[str]] = (
            self.remote.list_all_segment_sizes()
            if self.remote
            else {cluster: self._list_segment_names(cluster) for cluster in self.list_clusters()}
        )
        for cluster, names in names_by_cluster.items():
            for name in names:
                if name.endswith(SEGMENT_SUFFIX):
                    clusters.setdefault(get_segment_tld(cluster, name), set()).add(cluster)
        return clusters

    def list_segments(self, cluster: str, tld: str | None = None) -> list[Path]:
        """Return a cluster's segments, or those of one top-level domain, in order of name."""
        names = (
            n
            for n in self._list_segment_names(cluster)
            if tld in (None, get_segment_tld(cluster, n))
        )
        return [self.clusters / cluster / name for name in sorted(names)]

    def get_segment_sizes(
        self, clusters: Iterable[str] | None = None, tld: str | None = None
    ) -> dict[Path, int]:
        """Return the size of each segment in these clusters, by default all."""
        if remote := self.remote:
            listings = (
                remote.list_all_segment_sizes()
                if clusters is None
                else {cluster: remote.list_segment_sizes(cluster) for cluster in clusters}
            )
            return {
                self.clusters / cluster / name: size
                for cluster in sorted(listings)
                for name, size in sorted(listings[cluster].items())
                if name.endswith(SEGMENT_SUFFIX) and tld in (None, get_segment_tld(cluster, name))
            }
        names = self.list_clusters() if clusters is None else sorted(clusters)
        while True:
            with suppress(FileNotFoundError):  # `compact` replaced a segment concurrently.
                return {
                    p: p.stat().st_size for name in names for p in self.list_segments(name, tld)
                }

    def _list_segment_names(self, cluster: str) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            remote = self.remote
            names = (
                remote.list_segment_sizes(cluster)
                if remote
                else os.listdir(f"{self.clusters}/{cluster}")
            )
            return [name for name in names if name.endswith(SEGMENT_SUFFIX)]
        return []

    def _create_directories(self, store: str | None) -> None:
        with self._translate_errors():
            self._check_format()
            self.path.mkdir(parents=True, exist_ok=True)
            reject_network_file_system(self.path)
            if store and not self._is_bound_to(store):
                self._bind_to_store(parse_store_address(store))
            self.clusters.mkdir(exist_ok=True)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WebatlasError(f"cannot write to {self.path}: {error.strerror}") from error

    def _is_bound_to(self, store: str) -> bool:
        return (
            self._store_file.exists()
            and self._store_file.read_text().strip() == parse_store_address(store)
        )

    def _bind_to_store(self, address: str) -> None:
        # Several workers may be doing this at once.
        if self._store_file.exists() and not self._is_bound_to(address):
            other = self._store_file.read_text().strip()
            raise UsageError(f"{self.path} is the cache of {other}: choose another --data")
        if any(self.clusters.glob(f"*/*{SEGMENT_SUFFIX}")):
            raise UsageError(
                f"{self.path} already contains pages: choose another --data. To move them, "
                f"copy {self.clusters} to {address}/clusters"
            )
        self.remote = self._connect_store(address)  # first, so that an invalid address is not saved
        write_atomically(self._store_file, f"{address}\n".encode())

    def _connect_store(self, address: str) -> RemoteClusters:
        from webatlas.storage.repository.bucket import Bucket  # deferred for a fast start-up
        from webatlas.storage.repository.remote import RemoteClusters

        bucket = Bucket(address)
        with suppress(FileNotFoundError):
            _check_format(bucket.get(self._format_file.name), address)
        return RemoteClusters(bucket, self.path)

    def _save_file(self, name: str, data: bytes) -> None:
        """Save a small file next to the clusters: in the bucket, or else locally."""
        if self.remote:
            self.remote.bucket.put(name, data)
        else:
            write_atomically(self.path / name, data)

    def _write_format(self) -> None:
        self._save_file(
            self._format_file.name, json.dumps({"format": FORMAT_VERSION}).encode() + b"\n"
        )

    def _check_format(self) -> None:
        with suppress(FileNotFoundError):
            _check_format(self._format_file.read_bytes(), str(self.path))


def parse_store_address(text: str) -> str:
    """Validate `text` and return `s3://BUCKET/PREFIX` without a trailing slash."""
    if not re.fullmatch(r"s3://[\w.-]+(/[^/?#@\s]+)*/?", text):
        # The message omits `text`, since it may contain credentials.
        raise UsageError(
            "a store is named s3://BUCKET/PREFIX. Its keys go in $AWS_ACCESS_KEY_ID and "
            "$AWS_SECRET_ACCESS_KEY, and a server other than Amazon's in $AWS_ENDPOINT_URL"
        )
    return text.removesuffix("/")


def _check_format(content: bytes, location: str) -> None:
    try:
        version = int(json.loads(content)["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise WebatlasError(f"{location}/format.json does not name a data format") from error
    if version > FORMAT_VERSION:
        raise WebatlasError(
            f"{location} has data format {version}, newer than this release's {FORMAT_VERSION}: "
            "upgrade webatlas"
        )


def get_segment_tld(cluster: str, segment_name: str) -> str:
    match = _TLD_PREFIX.match(segment_name)
    return match[1] if match else cluster


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` itself, because copying a directory over it could replace a lock file."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that durably replaces `path`, unless the block raises."""
    temporary_path = path.with_name(f".{path.name}.{uuid4().hex[:8]}{TEMPORARY_SUFFIX}")
    try:
        yield temporary_path
        sync_to_disk(temporary_path)
        temporary_path.replace(path)
        sync_to_disk(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_text_lines(path: Path) -> list[str]:
    """Return the lines of a user-edited UTF-8 file, or [] if it does not exist."""
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError:
        return []
    except UnicodeDecodeError as error:
        raise WebatlasError(f"{path} is not UTF-8 text") from error


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def sync_to_disk(path: Path) -> None:
    """Call fsync on the file or directory at `path`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
