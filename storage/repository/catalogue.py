"""The catalogue: an index of the clusters, with one partition for each top-level domain.

It is only a cache. Opening a partition brings it up to date with its segments, so it is correct
during and after a crawl, after `compact`, and after data directories were merged.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec

from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Run, Visit
from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.urls import get_host
from webatlas.core.utils.open_files import get_open_file_quota
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.partition import Entry, Partition, get_visit_cluster
from webatlas.storage.repository.records import Record
from webatlas.storage.repository.segments import DamagedRecordError
from webatlas.storage.repository.snapshot_partition import SnapshotPartition

__all__ = ["Catalogue", "DamagedRecordError", "Entry", "Partition", "get_visit_cluster"]

HOST_REMOVED_DETAIL = "`webatlas remove` took its host out"


class Catalogue:
    """All partitions, each opened when it is first needed.

    With `is_snapshot`, it shows only the records that existed at its creation or last `update`.
    """

    def __init__(self, data_directory: DataDirectory, is_snapshot: bool = False) -> None:
        self.data_directory = data_directory
        self._partitions: dict[str, Partition] = {}
        self._recent_tlds: list[str] = []  # the open partitions, most recently used first
        # A partition opens three files and its segments, and a process has several catalogues.
        self._max_open_count = get_open_file_quota(32, 128)
        self._max_reading_count = get_open_file_quota(128, 8)
        self._snapshot_sizes = self._get_sizes_by_tld() if is_snapshot else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._recent_tlds = []
        while self._partitions:
            self._partitions.popitem()[1].close()

    def list_tlds(self, cluster: str | None = None) -> list[str]:
        """Return the top-level domains that have records, or have some in `cluster`."""
        return sorted(
            tld
            for tld, clusters in self._clusters_by_tld.items()
            if not cluster or cluster in clusters
        )

    def get_partition(self, tld: str) -> Partition:
        if tld not in self._partitions:
            self._partitions[tld] = self.open_partition(tld)
        if self._recent_tlds[:1] != [tld]:
            recent = self._recent_tlds = [
                tld,
                *(other for other in self._recent_tlds if other != tld),
            ]
            if len(recent) > self._max_reading_count:
                self._partitions[recent[self._max_reading_count]].close_segments()
            if len(recent) > self._max_open_count:
                self._partitions[recent.pop()].close()
        return self._partitions[tld]

    def open_partition(self, tld: str) -> Partition:
        """Return an uncached partition that the caller must close, which limits open files."""
        clusters = self._clusters_by_tld.get(tld, ())
        if self._snapshot_sizes is None:
            return Partition(self.data_directory, tld, clusters)
        sizes = self._snapshot_sizes.get(tld, {})
        return SnapshotPartition(self.data_directory, tld, clusters, sizes)

    def iter_partitions(self, cluster: str | None = None) -> Iterator[Partition]:
        return map(self.get_partition, self.list_tlds(cluster))

    def update(self) -> bool:
        """Find new partitions, and update the open ones. Return whether any of those changed."""
        clusters_by_tld = self._clusters_by_tld = self.data_directory.list_clusters_by_tld()
        if (previous_sizes := self._snapshot_sizes) is not None:
            self.close()
            self._snapshot_sizes = self._get_sizes_by_tld()
            return self._snapshot_sizes != previous_sizes
        return (
            sum(
                self.get_partition(t).update(clusters_by_tld.get(t, ()))
                for t in list(self._partitions)
            )
            > 0
        )

    def get_entry(self, url: str) -> Entry | None:
        tld = get_cluster(get_host(url))
        if tld in self._clusters_by_tld or (self.data_directory.clusters / tld).is_dir():
            return self.get_partition(tld).get_entry(url)
        return None

    def iter_entries(self, cluster: str | None = None) -> Iterator[Entry]:
        for partition in self.iter_partitions(cluster):
            yield from (e for e in partition.iter_entries() if not cluster or e.cluster == cluster)

    def get_history(self, url: str) -> list[Visit]:
        return self._get_url_partition(url).get_history(url)

    def read_body(self, visit: Visit) -> bytes | None:
        return self._get_url_partition(visit.url).read_body(visit)

    def read_head(self, visit: Visit) -> bytes:
        return self._get_url_partition(visit.url).read_head(visit)

    def read_source(self, visit: Visit) -> Record | None:
        return self._get_url_partition(visit.url).read_source(visit)

    def find_referrer(self, visit: Visit) -> str | None:
        """Return the URL of the page, redirect or sitemap that led to `visit`."""
        return self.find_url_by_id(visit.referrer, hint_url=visit.url)

    def find_url_by_id(self, hex_id: str, hint_url: str) -> str | None:
        """Return the URL with the ID `hex_id`, searching the partition of `hint_url` first."""
        if not hex_id:
            return None
        if url := self._get_url_partition(hint_url).find_url_by_id(hex_id):
            return url
        tlds = dict.fromkeys([*self._recent_tlds, *self.list_tlds()])  # the open ones first
        return next(
            filter(None, (self.get_partition(t).find_url_by_id(hex_id) for t in tlds)), None
        )

    def list_runs(self) -> list[Run]:
        """Return the runs, oldest first, each with all the seeds that it was given."""
        runs: dict[int, Run] = {}
        seeds: dict[int, set[str]] = {}
        for run in (run for partition in self.iter_partitions() for run in partition.iter_runs()):
            if run.id not in runs or run.written > runs[run.id].written:
                runs[run.id] = run
            seeds.setdefault(run.id, set()).update(run.seeds)
        return [msgspec.structs.replace(runs[id], seeds=sorted(seeds[id])) for id in sorted(runs)]

    def list_seeds(self) -> list[str]:
        return sorted({seed for run in self.list_runs() for seed in run.seeds})

    def load_seed_columns(self) -> dict[str, dict[str, str]]:
        """Return the other cells in each seed's row of the last file that had any."""
        runs = (
            run
            for partition in self.iter_partitions()
            for run in partition.iter_runs()
            if run.columns
        )
        ordered = sorted(runs, key=lambda run: (run.id, run.written))
        return {seed: cells for run in ordered for seed, cells in run.columns.items()}

    def list_logins(self) -> list[tuple[str, str]]:
        """Return the name of each login and a seed that it was given with, oldest first."""
        runs = (
            run
            for partition in self.iter_partitions()
            for run in partition.iter_runs()
            if run.seeds
        )
        return [
            # Format 1 records only that a run had credentials.
            (login, seed)
            for run in sorted(runs, key=lambda run: (run.id, run.written))
            if (
                login := run.name
                if run.login is None and run.policy.get("needs_login")
                else run.login
            )
            for seed in run.seeds
        ]

    def list_removals(self) -> list[tuple[str, bool]]:
        """Return each permanently removed URL, and whether its whole host was removed."""
        visits = [
            visit
            for partition in self.iter_partitions()
            for visit in partition.list_removed_visits()
        ]
        hosts = {
            get_host(visit.url): visit.url
            for visit in visits
            if visit.reason is Reason.HOST_REMOVED
        }
        pages = (visit.url for visit in visits if get_host(visit.url) not in hosts)
        return [*((url, True) for url in hosts.values()), *((url, False) for url in pages)]

    @cached_property
    def _clusters_by_tld(self) -> dict[str, set[str]]:
        return self.data_directory.list_clusters_by_tld()

    def _get_sizes_by_tld(self) -> dict[str, dict[Path, int]]:
        return {
            tld: self.data_directory.get_segment_sizes(clusters, tld)
            for tld, clusters in self._clusters_by_tld.items()
        }

    def _get_url_partition(self, url: str) -> Partition:
        return self.get_partition(get_cluster(get_host(url)))
