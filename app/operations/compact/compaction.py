"""Compacts a data directory, one cluster at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from webatlas.app.operations.compact.quota import select_lowest_ranked
from webatlas.core.errors import UsageError
from webatlas.reports.changes.edits import create_tombstone_builder
from webatlas.storage.derived.reader import Results
from webatlas.storage.repository.compactor import Compactor, open_compactor
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.verify import IntegrityProblem

ALL_CLUSTERS = "*"


@dataclass(slots=True)
class CompactionReport:
    """The result of compacting one cluster."""

    cluster: str
    before: int  # Bytes, like `after` and `quota`.
    after: int = 0
    quota: int | None = None
    reclaimed: int = 0  # Bodies of old versions and of deleted or evicted pages.
    evicted: list[str] = field(default_factory=list)
    # Damaged byte ranges. Their `segment` is the file that they were moved to.
    set_aside: list[IntegrityProblem] = field(default_factory=list)
    crawling: bool = False  # A crawl was running, so no body was removed.

    @property
    def is_over_quota(self) -> bool:
        return self.quota is not None and self.after > self.quota


def compact_clusters(
    data_directory: DataDirectory,
    quota: int | Mapping[str, int] | None = None,
    progress: Callable[[CompactionReport], object] | None = None,
) -> list[CompactionReport]:
    """Recompress every cluster and reclaim unused space.

    `quota` is a size in bytes for every cluster, or sizes by cluster with "*" as the default.
    If the build was current, it is updated afterwards, which removes the evicted pages from it.
    """
    quotas = {ALL_CLUSTERS: quota} if isinstance(quota, int) else dict(quota or {})
    for name, size in quotas.items():
        if name != ALL_CLUSTERS and name not in data_directory.list_clusters():
            raise UsageError(f"there is no cluster {name!r} in {data_directory.path}")
        if size <= 0:
            raise UsageError("a quota must be more than 0 bytes")
    was_current, reports = _is_build_current(data_directory), []
    with open_compactor(data_directory, create_tombstone_builder(data_directory)) as compactor:
        for cluster in data_directory.list_clusters():
            report = CompactionReport(cluster, compactor.get_cluster_size(cluster))
            report.quota = quotas.get(cluster, quotas.get(ALL_CLUSTERS))
            _rewrite_cluster(compactor, report)
            while urls := _select_pages_to_evict(data_directory, compactor, report):
                compactor.evict_pages(cluster, urls)
                report.evicted += urls
                _rewrite_cluster(compactor, report)
            report.crawling = compactor.was_crawling
            reports.append(report)
            if progress:
                progress(report)
    if (
        was_current
        and not _is_build_current(data_directory)
        and not any(report.crawling for report in reports)
    ):
        from webatlas.app.operations.build.builder import run_build  # Slow to import.

        run_build(data_directory)
    return reports


def _is_build_current(data_directory: DataDirectory) -> bool:
    with Results(data_directory) as results:
        return results.is_built and not results.stale()


def _rewrite_cluster(compactor: Compactor, report: CompactionReport) -> None:
    result = compactor.rewrite_cluster(report.cluster)
    report.reclaimed += result.reclaimed_count
    report.set_aside += result.problems
    report.after = compactor.get_cluster_size(report.cluster)


def _select_pages_to_evict(
    data_directory: DataDirectory, compactor: Compactor, report: CompactionReport
) -> list[str]:
    if not report.quota or not report.is_over_quota or compactor.is_crawling():
        return []
    with Results(data_directory) as results:
        partitions = compactor.iter_partitions(report.cluster)
        return select_lowest_ranked(
            partitions, results, report.cluster, report.after - report.quota
        )
