"""The on-disk layout of build results in `derived/results/`.

Results come in *layers*: links, copies, trees, ranks and audits, each with a module. A layer has a
*part* for each host, group of hosts or source. A *pack* is an SQLite file with some parts of one
layer, and the *manifest* is an SQLite file that names the pack of every part.

Files are immutable once in use, and have unique names. A build ends by pointing `current` at its
manifest, so neither a crash nor copying another data directory over this one can mix two builds.
"""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from webatlas.core.errors import WebatlasError
from webatlas.core.utils.open_files import get_open_file_quota
from webatlas.storage.derived.manifest import FILE_PREFIX, Manifest
from webatlas.storage.derived.packs import Layer, PackWriter, open_database
from webatlas.storage.repository.data_directory import (
    DataDirectory,
    replace_atomically,
    sync_to_disk,
)

_POINTER_FILENAME = "current.1"  # the number is the schema version of the manifest and layers


def get_results_directory(data_directory: DataDirectory) -> Path:
    return (data_directory.derived / "results").absolute()


class Snapshot:
    """One manifest and its packs. It is empty if `name` is. Not thread-safe."""

    def __init__(self, directory: Path, name: str = "", manifest: Manifest | None = None) -> None:
        self.directory = directory
        self.name = name
        self.manifest = manifest or (
            Manifest.open(directory / name) if name else Manifest.create_empty()
        )
        self._packs: dict[str, sqlite3.Connection] = {}
        self._max_open_packs = get_open_file_quota(24, 96)
        self._pack_names: dict[tuple[str, str | None], str] = {}  # by layer and key
        self._lock_descriptor: int | None = None

    @classmethod
    def create_draft(cls, directory: Path) -> Self:
        """Start a new build, which no reader sees until `publish`."""
        return cls(directory, *Manifest.create(directory))

    @classmethod
    def open_current(cls, directory: Path) -> Self:
        """Open the last finished build, with a lock that stops later builds from deleting it."""
        attempted_name = ""
        while (name := read_current_name(directory)) not in ("", attempted_name):
            attempted_name = name
            with suppress(FileNotFoundError):
                descriptor = os.open(directory / name, os.O_RDONLY)
                fcntl.flock(descriptor, fcntl.LOCK_SH)
                if (directory / name).exists():
                    snapshot = cls(directory, name)
                    snapshot._lock_descriptor = descriptor
                    if snapshot._is_complete():
                        return snapshot
                    snapshot.close()
                else:
                    os.close(descriptor)
        return cls(directory)

    def close(self) -> None:
        while self._packs:
            self._packs.popitem()[1].close()
        self.manifest.close()
        if self._lock_descriptor is not None:
            fcntl.flock(self._lock_descriptor, fcntl.LOCK_UN)  # forked workers share the descriptor
            os.close(self._lock_descriptor)
            self._lock_descriptor = None

    def query(self, layer: Layer, key: str | None, sql: str, *parameters: object) -> Iterable[Any]:
        """Run `sql` on the pack that contains the part `key`, which is bound to `?1`."""
        if not (name := self._pack_names.get((layer.name, key))):
            if not (name := self.manifest.get_pack_name(layer, key)):
                return ()
            if len(self._pack_names) > 1000:
                self._pack_names.clear()
            self._pack_names[layer.name, key] = name
        try:
            return self._open_pack(name).execute(sql, (key, *parameters))
        except sqlite3.DatabaseError as error:
            raise WebatlasError(
                f"cannot read {self.directory / name} ({error}): delete it and run `webatlas build`"
                if read_current_name(self.directory) == self.name
                else f"cannot read a build that has been replaced ({error}): open the current one"
            ) from error

    def query_value(self, layer: Layer, key: str | None, sql: str, *parameters: object) -> Any:
        """Return the first value of the first row of `query`, or None."""
        return next((row[0] for row in self.query(layer, key, sql, *parameters)), None)

    def query_column(
        self, layer: Layer, key: str | None, sql: str, *parameters: object
    ) -> Iterator[Any]:
        """Yield the values of a `query` for one column."""
        return (value for (value,) in self.query(layer, key, sql, *parameters))

    def copy_part(self, key: str, pack: PackWriter) -> None:
        """Copy a part, with its summary, into a new pack of the same layer."""
        for table, column_count in pack.get_column_counts().items():
            rows = self.query(pack.layer, key, f"SELECT * FROM {table} WHERE key = ?1")
            pack.write_rows(f"INSERT INTO {table} VALUES ({', '.join('?' * column_count)})", rows)

    def load_summary[T](self, layer: Layer, key: str, summary_type: type[T]) -> T:
        blob = self.query_value(layer, key, "SELECT summary FROM summaries WHERE key = ?1")
        return msgspec.msgpack.decode(blob, type=summary_type)

    def publish(self) -> None:
        """Make this build the one that readers open."""
        self.manifest.commit()
        sync_to_disk(self.directory / self.name)
        sync_to_disk(self.directory)
        with replace_atomically(self.directory / _POINTER_FILENAME) as temporary_path:
            temporary_path.write_text(self.name)

    def _open_pack(self, name: str) -> sqlite3.Connection:
        pack = self._packs.pop(name, None) or open_database(self.directory / name)
        if len(self._packs) >= self._max_open_packs:
            del self._packs[next(iter(self._packs))]  # it closes with the last cursor on it
        self._packs[name] = pack
        return pack

    def _is_complete(self) -> bool:
        """Return whether all packs are intact. An interrupted copy may lack some."""
        try:
            packs = self.manifest.get_pack_sizes().items()
            return all(os.stat(f"{self.directory}/{name}").st_size == size for name, size in packs)
        except FileNotFoundError, sqlite3.DatabaseError:
            return False


def read_current_name(directory: Path) -> str:
    """Return the file name of the published manifest, or ""."""
    try:
        return Path((directory / _POINTER_FILENAME).read_text(errors="replace")).name
    except FileNotFoundError:
        return ""


def delete_unused_files(directory: Path) -> None:
    """Delete the files that no reader needs. The caller must have the build lock."""
    referenced_names = {_POINTER_FILENAME}
    current_manifest = read_current_name(directory)
    for path in directory.glob(f"{FILE_PREFIX}-*"):
        with path.open("r+b") as file:  # NFS locks only what is open for writing
            with suppress(BlockingIOError):
                if path.name != current_manifest:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
                    continue
            referenced_names.add(path.name)
            with suppress(sqlite3.DatabaseError), closing(Manifest.open(path)) as manifest:
                referenced_names.update(manifest.get_pack_sizes())
    for path in directory.iterdir():
        if path.name not in referenced_names:
            path.unlink(missing_ok=True)


def list_outdated_files(directory: Path) -> list[Path]:
    """Return the files that are not part of the last finished build, even if they are in use."""
    with closing(Snapshot.open_current(directory)) as snapshot:
        current_names = {_POINTER_FILENAME, snapshot.name, *snapshot.manifest.get_pack_sizes()}
    return [path for path in directory.iterdir() if path.name not in current_names]


@contextmanager
def acquire_build_lock(directory: Path, on_wait: Callable[[], object]) -> Iterator[None]:
    """Lock `directory`, calling `on_wait` if blocked. Delete unused files before and after."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WebatlasError(f"cannot write to {directory}: {error.strerror}") from error
    if not os.access(directory, os.W_OK):
        raise WebatlasError(f"cannot write to {directory}")
    descriptor = os.open(directory, os.O_RDONLY)  # Copying a directory could replace a lock file.
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        delete_unused_files(directory)  # left by a killed build
        try:
            yield
        except sqlite3.OperationalError as error:  # such as a full disk
            raise WebatlasError(f"cannot build in {directory.parent}: {error}") from error
        finally:
            delete_unused_files(directory)
    finally:
        os.close(descriptor)
