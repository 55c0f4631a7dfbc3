"""Reads the link database as a graph of the pages in trees."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from webatlas.storage.derived.aliases import collect_bare_hosts, resolve_alias
from webatlas.storage.derived.links import iter_host_urls, iter_target_sources
from webatlas.storage.derived.snapshot import Snapshot

type Graph = csr_array[np.float64, tuple[int, int]]
type IndexArray = NDArray[np.int32]


def build_graph(node_count: int, sources: IndexArray, targets: IndexArray) -> Graph:
    """Return the graph with these links, each once, and none from a node to itself."""
    is_not_self_link = sources != targets
    links = (sources[is_not_self_link], targets[is_not_self_link])
    # Build with the smallest dtype, then convert once to the dtype that scipy's algorithms need.
    graph = csr_array((np.ones(len(links[0]), np.bool_), links), shape=(node_count, node_count))
    return graph.astype(np.float64, copy=False)


def load_page_graph(
    snapshot: Snapshot,
    hosts: Collection[str],
    index_by_url: Mapping[str, int],
    addresses: Mapping[str, str],
    followed_only: bool = False,
) -> Graph:
    """Return the links among the pages in `index_by_url`, resolving redirects and aliases."""
    sources, targets = [np.empty(0, np.int32)], [0]
    known_hosts = collect_bare_hosts(addresses)
    for host in hosts:
        graph_indexes = np.array(
            [index_by_url.get(url, -1) for url in iter_host_urls(snapshot, host)], np.int32
        )
        for target, source_indexes in iter_target_sources(
            snapshot, host, known_hosts, followed_only
        ):
            if (
                target_index := index_by_url.get(resolve_alias(target, addresses.get) or "")
            ) is not None:
                sources.append(graph_indexes[np.frombuffer(source_indexes, np.int32)])
                targets.append(target_index)
    edge_sources = np.concatenate(sources)
    edge_targets = np.repeat(
        np.array(targets, np.int32), [len(source_indexes) for source_indexes in sources]
    )
    return build_graph(
        len(index_by_url), edge_sources[edge_sources >= 0], edge_targets[edge_sources >= 0]
    )
