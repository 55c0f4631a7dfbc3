"""Compaction: the only code that deletes data from the clusters.

`webatlas.app.operations.compact` selects the pages to evict.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from zlib import crc32

from webatlas.core.errors import WebatlasError
from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Run, Visit
from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.urls import get_host
from webatlas.storage.repository.catalogue import HOST_REMOVED_DETAIL, Catalogue, Entry, Partition
from webatlas.storage.repository.data_directory import DataDirectory, lock_directory
from webatlas.storage.repository.deletion import delete_paths
from webatlas.storage.repository.inventory import BodyKey
from webatlas.storage.repository.leases import (
    COMPACTOR_ROLE,
    WRITER_ROLE,
    BucketLease,
    acquire_exclusive_lease,
)
from webatlas.storage.repository.records import Record
from webatlas.storage.repository.repack import RepackResult, TombstoneBuilder, repack_segments
from webatlas.storage.repository.segment_transaction import SegmentTransaction
from webatlas.storage.repository.segments import (
    is_being_written,
    is_compacted,
    open_segment,
    remove_temporary_files,
)

_SMALL_SEGMENT_BYTES = 1 << 18
_CLUSTER_KEY = attrgetter("cluster")


@contextmanager
def open_compactor(
    data_directory: DataDirectory, build_tombstone: TombstoneBuilder
) -> Iterator[Compactor]:
    """Yield a `Compactor` once the exclusive compaction lock is acquired."""
    remote = data_directory.remote
    with (
        lock_directory(data_directory.clusters),
        acquire_exclusive_lease(remote.bucket, COMPACTOR_ROLE)
        if remote
        else nullcontext() as lease,
    ):
        remove_temporary_files(data_directory)
        yield Compactor(data_directory, build_tombstone, lease)


class Compactor:
    """Rewrites clusters, and evicts or removes pages. Use `open_compactor` to create one."""

    def __init__(
        self,
        data_directory: DataDirectory,
        build_tombstone: TombstoneBuilder,
        lease: BucketLease | None,
    ) -> None:
        self._lease = lease  # None unless the clusters are in a bucket
        self._data_directory = data_directory
        self._build_tombstone = build_tombstone
        self._catalogue = Catalogue(data_directory)
        self._last_runs: dict[str, Run] = {}  # by crawl name; these may still be resumed
        self._directories_by_run: dict[int, set[str]] = {}
        self._closed_segments: set[Path] = set()
        for partition in self.iter_partitions():
            self._read_runs(partition)
        self._segments_to_purge: set[Path] = set()  # may contain the text of removed pages
        self.was_crawling = False  # the last result of `is_crawling`
        self.is_crawling()

    def iter_partitions(self, cluster: str | None = None) -> Iterator[Partition]:
        """Yield the partitions with records in `cluster`, each open until the next iteration."""
        for tld in self._catalogue.list_tlds(cluster):
            with self._catalogue.open_partition(tld) as partition:
                yield partition

    def get_cluster_size(self, cluster: str) -> int:
        return sum(self._data_directory.get_segment_sizes([cluster]).values())

    def is_crawling(self) -> bool:
        """Return whether any segment of any cluster has a writer."""
        if self._lease:
            self.was_crawling = self._lease.has_other_owners(WRITER_ROLE)
            return self.was_crawling
        paths = (
            p
            for name in self._data_directory.list_clusters()
            for p in self._data_directory.list_segments(name)
        )
        # A killed writer can leave an empty file.
        self.was_crawling = any(not self._is_closed(path) and path.stat().st_size for path in paths)
        return self.was_crawling

    def rewrite_cluster(self, cluster: str) -> RepackResult:
        """Recompress a cluster and, unless a crawl is running, drop the bodies that are unused."""
        total = RepackResult()
        with _translate_errors(cluster):
            for partition in self.iter_partitions(cluster):
                if inputs := self._select_segments_to_rewrite(partition, cluster):
                    find_unused = partial(self._find_unused_bodies, partition)
                    result = repack_segments(
                        self._data_directory, partition, inputs, find_unused, self._build_tombstone
                    )
                    total.reclaimed_count += result.reclaimed_count
                    total.problems += result.problems
        return total

    def evict_pages(self, cluster: str, urls: list[str]) -> None:
        """Record `urls` as evicted, so that the next `rewrite_cluster` drops their bodies."""
        self._data_directory.update_removal_marker()
        with _translate_errors(cluster):
            for tld, group in groupby(sorted(urls, key=_get_tld), _get_tld):
                with self._catalogue.open_partition(tld) as partition:
                    entries = sorted(
                        filter(None, map(partition.get_entry, group)), key=_CLUSTER_KEY
                    )
                # A duplicate is evicted with its original, even if it is in another cluster.
                for entry_cluster, pages in groupby(entries, _CLUSTER_KEY):
                    with SegmentTransaction(
                        self._data_directory, entry_cluster, tld
                    ) as transaction:
                        for entry in pages:
                            transaction.append(Record(_create_eviction_visit(entry)))

    def remove_pages(self, urls: list[str], is_whole_host: bool) -> list[str]:
        """Permanently remove `urls` of one top-level domain. Only the URLs themselves remain.

        Return the files that may contain their text and could not be deleted.
        """
        tld, detail = _get_tld(urls[0]), HOST_REMOVED_DETAIL if is_whole_host else "it was removed"
        reason = Reason.HOST_REMOVED if is_whole_host else Reason.URL_REMOVED
        # An ID between two runs puts it in the change feed both now and after the next run.
        run = max((run.id for run in self._last_runs.values()), default=0) + 1
        self._data_directory.update_removal_marker()
        with _translate_errors(tld), self._catalogue.open_partition(tld) as partition:
            with SegmentTransaction(self._data_directory, tld, tld) as transaction:
                for url in urls:
                    visit = Visit(
                        url, Outcome.REMOVED, run, time.time(), detail=detail, reason=reason
                    )
                    transaction.append(Record(visit))
            # Dictionaries contain fragments of pages, so they are purged too.
            names = partition.inventory.find_host_segments(set(map(get_host, urls)))
            dictionaries = {
                path: _hash_dictionary(self._data_directory, path)
                for path in partition.get_segment_sizes()
            }
            affected_hashes = {
                dictionaries[path] for path in dictionaries if path.name in names
            } - {0}
            self._segments_to_purge = {
                p for p in dictionaries if p.name in names or dictionaries[p] in affected_hashes
            }
            remaining = delete_paths((self._data_directory.dictionaries / tld).glob("*.zdict"))
            for cluster in {tld, *(path.parent.name for path in dictionaries)}:
                self.rewrite_cluster(cluster)
                remaining += delete_paths([self._data_directory.damaged / cluster])
            partition.update()
            partition.inventory.vacuum_database()
        return remaining

    def _select_segments_to_rewrite(self, partition: Partition, cluster: str) -> list[Path]:
        """Return the closed segments that are uncompacted, damaged or contain garbage."""
        sizes = self._data_directory.get_segment_sizes([cluster], partition.tld)
        closed = [path for path in sizes if self._is_closed(path)]
        partition.update()  # Index all that was written before the segments were closed.
        selected = partition.inventory.find_segments_with_garbage(
            closed, self._find_unused_bodies(partition)
        )
        selected.update(
            path for path in closed if not is_compacted(path) or path in self._segments_to_purge
        )
        if selected:  # Merge small segments, or each run would add one more.
            selected.update(path for path in closed if sizes[path] < _SMALL_SEGMENT_BYTES)
        return sorted(selected)

    def _find_unused_bodies(self, partition: Partition) -> set[BodyKey]:
        self._read_runs(partition)
        runs = self._last_runs.values()
        unfinished = [run.id for run in runs if not self._is_complete(run)]
        unused = partition.inventory.find_unused_bodies([run.id for run in runs], unfinished)
        # A running crawl may refer to a body that it has just superseded.
        if not unused or self.is_crawling():
            return set()
        # The same applies, in any cluster, to a crawl that ended since this compaction began.
        if partition.update(self._data_directory.list_clusters_by_tld().get(partition.tld, ())):
            return self._find_unused_bodies(partition)
        return unused

    def _is_closed(self, path: Path) -> bool:
        if path not in self._closed_segments and not is_being_written(self._data_directory, path):
            self._closed_segments.add(path)
        return path in self._closed_segments

    def _is_complete(self, run: Run) -> bool:
        """Whether `run` is finished, and the visits of all its data directories are merged here."""
        return run.finished and len(self._directories_by_run[run.id] - {""}) >= run.directory_count

    def _read_runs(self, partition: Partition) -> None:
        for run in partition.iter_runs():
            self._directories_by_run.setdefault(run.id, set()).add(run.directory)
            last = self._last_runs.get(run.name, run)
            self._last_runs[run.name] = max(last, run, key=lambda run: (run.id, run.written))


def _hash_dictionary(data_directory: DataDirectory, segment: Path) -> int:
    with open_segment(data_directory, segment) as reader:
        return crc32(reader.dictionary or b"")


def _get_tld(url: str) -> str:
    return get_cluster(get_host(url))


def _create_eviction_visit(entry: Entry) -> Visit:
    page, last = entry.visit, entry.latest
    return Visit(
        entry.url,
        Outcome.EVICTED,
        # Just after the last visit, and in its run: any later visit must supersede this one.
        run=last.run,
        time=last.time + 1e-5,
        depth=page.depth,
        referrer=page.referrer,
        seed=page.seed,
        detail="the cluster was over its quota",
        reason=Reason.QUOTA_EXCEEDED,
        title=page.title,
        cluster=page.cluster,
    )


@contextmanager
def _translate_errors(cluster: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise WebatlasError(f"cannot compact {cluster} ({error}); no page is lost") from error
