"""Selects the pages to evict from a cluster that exceeds its quota."""

from collections.abc import Iterable
from dataclasses import dataclass

from webatlas.core.parsing.domains import get_registered_domain_or_host
from webatlas.storage.derived.reader import Results
from webatlas.storage.repository.catalogue import Entry, Partition

_HISTORY_BYTES = 120  # Approximate size of the visit history that remains of an evicted page.


@dataclass(slots=True)
class _EvictionCandidate:
    """A body. All `urls` that share it are evicted together, so it has their highest priority."""

    priority: tuple[float, int, int]
    urls: list[str]
    freed_bytes: int


def select_lowest_ranked(
    partitions: Iterable[Partition], results: Results, cluster: str, excess_bytes: int
) -> list[str]:
    """Return the lowest-ranked URLs that free `excess_bytes`, or [] if that is impossible."""
    candidates = [
        candidate
        for partition in partitions
        for host in partition.list_hosts()
        for candidate in _list_candidates(partition, results, cluster, host)
    ]
    selected_urls: list[str] = []
    for candidate in sorted(candidates, key=lambda candidate: (candidate.priority, candidate.urls)):
        selected_urls += candidate.urls
        excess_bytes -= candidate.freed_bytes
        if excess_bytes <= 0:
            return selected_urls
    return []


def _list_candidates(
    partition: Partition, results: Results, cluster: str, host: str
) -> list[_EvictionCandidate]:
    sizes = partition.get_body_sizes(cluster, host)
    ranks = results.page_ranks(host)
    source = results.get_source(get_registered_domain_or_host(host))
    entries_by_digest: dict[str, list[Entry]] = {}
    for entry in partition.iter_entries(host):
        if entry.has_page and entry.visit.digest in sizes:
            entries_by_digest.setdefault(entry.visit.digest, []).append(entry)

    def compute_priority(entry: Entry) -> tuple[float, int, int]:
        # A source's rank is divided among its pages. Without ranks, the deepest are evicted first.
        rank = ranks.get(entry.url, 0.0) * source.rank if source else 0.0
        return rank, -entry.visit.depth, -len(entry.url)

    return [
        _EvictionCandidate(
            max(map(compute_priority, entries)),
            [entry.url for entry in entries],
            max(0, sizes[digest] - _HISTORY_BYTES * len(entries)),
        )
        for digest, entries in entries_by_digest.items()
    ]
