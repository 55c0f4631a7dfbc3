"""Finds a host group's aliases and near-duplicates.

They are the tree's only dependency on page text, so most edits invalidate no later stage.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from webatlas.core.models.outcomes import INDEXABLE_OUTCOMES, Outcome
from webatlas.extraction.content.minhash import group_near_duplicates
from webatlas.mapper.stages.aliases import resolve_aliases
from webatlas.mapper.stages.stages import Job, JobContext
from webatlas.storage.derived.aliases import resolve_alias
from webatlas.storage.derived.duplicates import Duplicates, add_duplicates
from webatlas.storage.derived.links import iter_host_metadata
from webatlas.storage.derived.snapshot import Snapshot
from webatlas.storage.derived.url_metadata import UrlMetadata


class HostGroup(NamedTuple):
    """Hosts that may share a site, with their `www.` aliases and mirrors."""

    sources: dict[str, str]  # by host
    mirrors: dict[str, str]  # by mirror host: its original
    redirecting_hosts: list[str]  # other hosts that redirect here
    seeds: list[str]
    method: str
    corrections: list[tuple[str, str]]  # (page, parent) pairs from parents.txt


def write_duplicates(context: JobContext, job: Job[HostGroup]) -> str:
    """Store the aliases and near-duplicates of a host group, and return their hash."""
    group = job.input
    urls = list(iter_group_metadata(context.draft, group))
    urls += (
        f
        for host in group.redirecting_hosts
        for f in iter_host_metadata(context.draft, host)
        if f.location
    )
    addresses = resolve_aliases(urls, group.mirrors)
    near_duplicates = _find_near_duplicates(list(iter_tree_pages(iter(urls), addresses)))
    return add_duplicates(context.pack, job.key, Duplicates(addresses, near_duplicates))


def iter_group_metadata(snapshot: Snapshot, group: HostGroup) -> Iterator[UrlMetadata]:
    return (metadata for host in group.sources for metadata in iter_host_metadata(snapshot, host))


def iter_tree_pages(
    urls: Iterator[UrlMetadata], addresses: dict[str, str]
) -> Iterator[UrlMetadata]:
    """Yield the pages that are not aliases, with `duplicate_of` resolved to another such page."""
    for page in urls:
        if addresses.get(page.url) == page.url:
            original = page.duplicate_of and resolve_alias(page.duplicate_of, addresses.get)
            page.duplicate_of = original if original != page.url else None
            yield page


def _find_near_duplicates(pages: Collection[UrlMetadata]) -> dict[str, str]:
    """Group indexable and `noindex` pages separately, as text exports omit `noindex` pages."""
    near_duplicates: dict[str, str] = {}
    for outcomes in (INDEXABLE_OUTCOMES, {Outcome.NOINDEX}):
        sketches = [
            (p.url, p.sketch) for p in pages if p.outcome in outcomes and not p.duplicate_of
        ]
        near_duplicates |= group_near_duplicates(sketches) if len(sketches) > 1 else {}
    return near_duplicates
