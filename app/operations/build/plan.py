"""Plans a build: groups the hosts, and computes the input hash of each job.

The plan stores one summary per host and no per-page data. A *bare host* is a hostname without
`www.`, and a *group* is a set of hosts whose trees are inferred together.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from sys import intern

import numpy as np
from scipy.sparse.csgraph import connected_components

from webatlas.app.operations.build.audit import AuditInput
from webatlas.core.models.rows import Site
from webatlas.core.parsing.domains import get_registered_domain_or_host, strip_www
from webatlas.core.parsing.urls import get_host
from webatlas.mapper.stages.catalogue_scan import SpoolRange
from webatlas.mapper.stages.duplicates import HostGroup
from webatlas.mapper.stages.graph import Graph, build_graph
from webatlas.mapper.stages.hosts import HostSummary
from webatlas.mapper.stages.mirrors import find_mirrors
from webatlas.mapper.stages.ranks import RankInput
from webatlas.mapper.stages.stages import Job
from webatlas.mapper.tree.groups import group_hosts
from webatlas.storage.derived.blobs import compute_input_hash
from webatlas.storage.derived.duplicates import DUPLICATES
from webatlas.storage.derived.links import LINKS
from webatlas.storage.derived.snapshot import Snapshot


class BuildPlan:
    """Creates the jobs of each build stage from the host summaries in `draft`."""

    def __init__(
        self, draft: Snapshot, jobs: Mapping[str, Job[list[SpoolRange]]], seeds: Collection[str]
    ) -> None:
        self._jobs = jobs
        self.bare_hosts = _group_by_key((strip_www(host), host) for host in sorted(jobs))
        self.hosts = {host: self._load_summary(draft, host) for host in sorted(jobs)}
        self.seeds = _group_by_key((get_host(seed), seed) for seed in sorted(seeds))
        self.mirrors = find_mirrors(draft, self.hosts, self.seeds)
        self._primary_hosts = {
            bare_host: self._find_primary_host(bare_host) for bare_host in self.bare_hosts
        }
        self.groups = self._find_groups()
        self.group_by_host = {host: group for group, hosts in self.groups.items() for host in hosts}
        self.sources = _group_by_key(
            (get_registered_domain_or_host(host), host) for host in self.hosts
        )
        self._redirecting_hosts = _group_by_key(
            (bare_host, host)
            for host, summary in self.hosts.items()
            for bare_host in summary.redirect_counts
        )
        self.tree_hashes: dict[str, str] = {}

    def get_bare_hosts(self, group: str) -> list[str]:
        """Return the bare hosts of `group`, and those that redirect to one of them."""
        member_hosts = {strip_www(host) for host in self.groups[group]}
        return sorted(
            member_hosts
            | {
                strip_www(host)
                for name in member_hosts
                for host in self._redirecting_hosts.get(name, ())
            }
        )

    def iter_duplicate_jobs(
        self, method: str, version: str, corrections: Mapping[str, str]
    ) -> Iterator[Job[HostGroup]]:
        corrected_urls = _group_by_key((strip_www(get_host(url)), url) for url in corrections)
        for key, hosts in self.groups.items():
            redirecting_hosts = {
                host for name in self.get_bare_hosts(key) for host in self.bare_hosts[name]
            }
            group = HostGroup(
                sources={host: get_registered_domain_or_host(host) for host in hosts},
                mirrors={host: self.mirrors[host] for host in hosts if host in self.mirrors},
                redirecting_hosts=sorted(redirecting_hosts.difference(hosts)),
                seeds=[seed for host in hosts for seed in self.seeds.get(host, ())],
                method=method,
                corrections=[
                    (url, corrections[url])
                    for name in self.get_bare_hosts(key)
                    for url in corrected_urls.get(name, ())
                ],
            )
            host_hashes = [self._jobs[host].input_hash for host in hosts]
            redirect_hashes = [self.hosts[host].issues_hash for host in group.redirecting_hosts]
            yield Job(
                key,
                compute_input_hash(version, group, host_hashes, redirect_hashes),
                self._sum_weights(hosts),
                group,
            )

    def iter_tree_jobs(
        self, draft: Snapshot, duplicate_jobs: list[Job[HostGroup]], version: str
    ) -> Iterator[Job[HostGroup]]:
        for job in duplicate_jobs:
            structure_hashes = [self.hosts[host].structure_hash for host in job.input.sources]
            redirect_hashes = [self.hosts[host].issues_hash for host in job.input.redirecting_hosts]
            duplicates_hash = draft.load_summary(DUPLICATES, job.key, str)
            self.tree_hashes[job.key] = compute_input_hash(
                version, job.input, structure_hashes, redirect_hashes, duplicates_hash
            )
            yield job._replace(input_hash=self.tree_hashes[job.key])

    def iter_rank_jobs(self, sites: Iterable[Site]) -> Iterator[Job[RankInput]]:
        def get_sort_key(site: Site) -> tuple[object, ...]:
            # Page count has low priority, because a link farm would be the largest site.
            host = get_host(site.url)
            return strip_www(host) != site.source, host not in self.seeds, -site.pages, site.url

        home_urls = _group_by_key(
            (site.source, site.url) for site in sorted(sites, key=get_sort_key)
        )
        for source, hosts in self.sources.items():
            groups = sorted({self.group_by_host[host] for host in hosts})
            home_url = home_urls[source][0] if source in home_urls else None
            input_hash = compute_input_hash([self.tree_hashes[group] for group in groups], home_url)
            yield Job(
                source, input_hash, self._sum_weights(hosts), RankInput(hosts, groups, home_url)
            )

    def iter_audit_jobs(self, checks: tuple[str, ...]) -> Iterator[Job[AuditInput]]:
        issue_hashes = {
            bare_host: hashes
            for bare_host, hosts in self.bare_hosts.items()
            if any(hashes := [self.hosts[host].issues_hash for host in hosts])
        }
        if checks:  # Checked URLs may be on any host, so every audit depends on all hosts.
            global_hash = compute_input_hash(checks, issue_hashes)
            for key, hosts in self.groups.items():
                input_hash = compute_input_hash(self.tree_hashes[key], global_hash)
                yield Job(
                    key, input_hash, self._sum_weights(hosts), AuditInput(hosts, None, checks)
                )
            return
        transitive_hashes = {
            bare_host: compute_input_hash(
                hashes, [issue_hashes.get(other) for other in self._get_redirect_targets(bare_host)]
            )
            for bare_host, hashes in issue_hashes.items()
        }
        for key, hosts in self.groups.items():
            adjacent_hosts = {strip_www(host) for host in hosts}
            adjacent_hosts.update(
                *map(self._get_redirect_targets, adjacent_hosts),
                *(self.hosts[host].linking_page_counts for host in hosts),
            )
            hosts_with_issues = {
                bare_host: transitive_hashes[bare_host]
                for bare_host in adjacent_hosts
                if bare_host in transitive_hashes
            }
            input_hash = compute_input_hash(self.tree_hashes[key], hosts_with_issues)
            yield Job(
                key,
                input_hash,
                self._sum_weights(hosts),
                AuditInput(hosts, set(hosts_with_issues), checks),
            )

    def build_source_graph(self, names: list[str]) -> Graph:
        """Return the graph of followed links between the sources in `names`.

        A link to a mirror counts as a link to its original.
        """
        return _build_named_graph(
            names,
            (
                (get_registered_domain_or_host(host), get_registered_domain_or_host(target))
                for host, summary in self.hosts.items()
                if host not in self.mirrors
                for target in filter(
                    None, map(self._primary_hosts.get, summary.followed_link_hashes)
                )
            ),
        )

    def _load_summary(self, draft: Snapshot, host: str) -> HostSummary:
        """Load the summary of `host` without uncrawled target hosts, which dominate its size."""
        summary = draft.load_summary(LINKS, host, HostSummary)
        known_hosts = self.bare_hosts
        summary.linking_page_counts = {
            intern(name): n
            for name, n in summary.linking_page_counts.items()
            if name in known_hosts
        }
        summary.followed_link_hashes = {
            intern(name): s
            for name, s in summary.followed_link_hashes.items()
            if name in known_hosts
        }
        return summary

    def _find_primary_host(self, bare_host: str) -> str | None:
        """Return the host with pages that a link to `bare_host` resolves to."""
        redirect_counts: Counter[str] = Counter()
        for host in self.bare_hosts[bare_host]:
            redirect_counts.update(self.hosts[host].redirect_counts)
        del redirect_counts[bare_host]
        # A redirect-only host has moved if more than half of its redirects go to one host.
        moved_hosts = [
            name for name, count in redirect_counts.items() if 2 * count > redirect_counts.total()
        ]
        for name in (bare_host, *moved_hosts):
            if hosts := [
                host for host in self.bare_hosts.get(name, ()) if self.hosts[host].page_count
            ]:
                host = max(hosts, key=lambda host: self.hosts[host].page_count)
                return self.mirrors.get(host, host)
        return None

    def _find_groups(self) -> dict[str, list[str]]:
        page_counts = {
            h: s.page_count for h, s in self.hosts.items() if s.page_count and h not in self.mirrors
        }
        link_counts: dict[tuple[str, str], int] = {}
        for host in page_counts:
            for bare_host, count in self.hosts[host].linking_page_counts.items():
                if (
                    bare_host != strip_www(host)
                    and (target := self._primary_hosts[bare_host])
                    and target != host
                ):
                    link_counts[host, target] = max(count, link_counts.get((host, target), 0))
        host_sets = [
            *group_hosts(page_counts, link_counts),
            *self.bare_hosts.values(),
            *self.mirrors.items(),
        ]
        names = list(self.hosts)
        graph = _build_named_graph(
            names, ((hosts[0], host) for hosts in host_sets for host in hosts[1:])
        )
        labels = connected_components(graph, directed=False)[1]
        members = _group_by_key(zip(map(str, labels), names, strict=True))
        return {hosts[0]: hosts for hosts in members.values()}

    def _get_redirect_targets(self, bare_host: str) -> list[str]:
        return sorted(
            {
                target_host
                for host in self.bare_hosts[bare_host]
                for target_host in self.hosts[host].redirect_counts
            }
        )

    def _sum_weights(self, hosts: list[str]) -> int:
        return sum(self._jobs[host].weight for host in hosts)


def _group_by_key(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _build_named_graph(names: list[str], links: Iterable[tuple[str, str]]) -> Graph:
    index_by_name = {name: n for n, name in enumerate(names)}
    endpoints = np.fromiter((index_by_name[name] for link in links for name in link), np.int32)
    return build_graph(len(names), endpoints[::2], endpoints[1::2])
