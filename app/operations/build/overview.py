"""Writes the cross-host data to the manifest: sources and their ranks, sites and host links."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from webatlas.app.operations.build.plan import BuildPlan
from webatlas.core.models.rows import Site, Source
from webatlas.core.parsing.domains import get_cluster, get_registered_domain_or_host
from webatlas.mapper.stages.ranks import compute_source_ranks, round_ranks
from webatlas.search import compute_rank_bucket
from webatlas.storage.derived.audits import AUDITS
from webatlas.storage.derived.blobs import compute_input_hash
from webatlas.storage.derived.duplicates import DUPLICATES
from webatlas.storage.derived.manifest import GroupRow, HostGrouping
from webatlas.storage.derived.ranks import RANKS
from webatlas.storage.derived.snapshot import Snapshot


def write_overview(draft: Snapshot, plan: BuildPlan, sites: Mapping[str, list[Site]]) -> None:
    """Add all sources, hosts, host groups and sites to the manifest of `draft`."""
    ranks = _write_sources(
        draft, plan, Counter(s.source for group_sites in sites.values() for s in group_sites)
    )
    manifest = draft.manifest
    anchor_hashes: dict[str, list[str]] = {}
    for host, summary in plan.hosts.items():
        grouping = HostGrouping(plan.group_by_host[host], get_registered_domain_or_host(host))
        manifest.add_host(host, grouping, plan.mirrors.get(host), summary.linking_page_counts)
        for bare_host, links_hash in (
            () if host in plan.mirrors else summary.followed_link_hashes.items()
        ):
            anchor_hashes.setdefault(bare_host, []).append(links_hash)
    for group, hosts in plan.groups.items():
        sources = sorted({get_registered_domain_or_host(host) for host in hosts})
        # The input hash of a source's ranks covers all of its trees.
        rank_hashes = [manifest.get_part_hash(RANKS, source) for source in sources]
        rank_buckets = [compute_rank_bucket(ranks.get(source, 0)) for source in sources]
        bare_hosts = plan.get_bare_hosts(group)
        structure_hash = compute_input_hash(
            rank_hashes, rank_buckets, [anchor_hashes.get(name) for name in bare_hosts]
        )
        manifest.add_group(
            GroupRow(
                group, bare_hosts, f"{structure_hash} {manifest.get_part_hash(DUPLICATES, group)}"
            )
        )
        findings = draft.load_summary(AUDITS, group, dict[str, dict[str, int]])
        for site in sites[group]:
            site.findings = findings.get(site.url, {})
            site.stamp = compute_input_hash(rank_hashes, manifest.get_part_hash(AUDITS, group))
            manifest.add_site(site)


def _write_sources(draft: Snapshot, plan: BuildPlan, site_counts: Counter[str]) -> dict[str, float]:
    """Rank and store the sources that have pages. Return their ranks."""
    names = sorted(
        {
            get_registered_domain_or_host(host)
            for host, summary in plan.hosts.items()
            if summary.page_count
        }
    )
    if not names:
        return {}
    graph = plan.build_source_graph(names)
    seed_sources = {
        get_registered_domain_or_host(plan.mirrors.get(host, host)) for host in plan.seeds
    }
    ranks = round_ranks(
        compute_source_ranks(graph, np.array([name in seed_sources for name in names]))
    )
    inlink_counts = np.bincount(graph.indices, minlength=len(names)).tolist()
    for name, rank, inlinks in zip(names, ranks, inlink_counts, strict=True):
        cluster, page_count = (
            get_cluster(plan.sources[name][0]),
            draft.load_summary(RANKS, name, int),
        )
        draft.manifest.add_source(
            Source(name, rank, cluster, page_count, site_counts[name], inlinks)
        )
    return dict(zip(names, ranks, strict=True))
