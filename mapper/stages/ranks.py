"""Source and page ranks, both computed by personalized PageRank to resist link farms.

A page or a domain gets no base rank for existing, so adding more of them gains a farm nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from webatlas.core.parsing.urls import get_host
from webatlas.mapper.stages.graph import Graph, IndexArray, load_page_graph
from webatlas.mapper.stages.stages import Job, JobContext
from webatlas.storage.derived.ranks import add_ranks
from webatlas.storage.derived.trees import iter_node_urls, load_addresses

DAMPING = 0.85
UNREACHABLE_WEIGHT = 0.1  # total initial rank of unreachable pages; the home page has 1

type FloatArray = NDArray[np.float64]


class RankInput(NamedTuple):
    """The input for ranking the pages of one source."""

    hosts: list[str]  # of one source
    groups: list[str]  # the host groups whose trees contain its pages
    home_url: str | None  # the page at which its rank starts


def compute_source_ranks(graph: Graph, is_seed: NDArray[np.bool_]) -> FloatArray:
    """Rank sources by the links between them. Each seed starts with 1, and any other with 0."""
    initial_ranks = is_seed if is_seed.any() else np.ones(len(is_seed))
    return _propagate_ranks(graph, initial_ranks.astype(np.float64), _compute_link_weights(graph))


def _compute_link_weights(graph: Graph) -> FloatArray:
    """Discount the outgoing links of a ring with no incoming links, even if it has seeds.

    A ring is a strongly connected component of sources. If nothing links into a ring of n,
    and it links out to m < n others, each of those links counts (m / n)².
    """
    component_count, component = connected_components(graph, connection="strong")
    sources, targets = graph.nonzero()
    is_external = component[sources] != component[targets]

    def count_neighbors(inside: IndexArray, outside: IndexArray) -> NDArray[np.intp]:
        pairs = np.unique(np.stack((component[inside[is_external]], outside[is_external])), axis=1)
        return np.bincount(pairs[0], minlength=component_count)

    out_degrees, in_degrees = count_neighbors(sources, targets), count_neighbors(targets, sources)
    weights = np.where(in_degrees, 1.0, np.minimum(out_degrees / np.bincount(component), 1.0) ** 2)
    # Exempt the web's core: the ring with uneven in-degrees and the most external neighbours.
    inlinks = np.bincount(targets[~is_external], minlength=len(component))
    max_inlinks, min_inlinks = (
        np.zeros(component_count, np.intp),
        np.full(component_count, len(component)),
    )
    np.maximum.at(max_inlinks, component, inlinks)
    np.minimum.at(min_inlinks, component, inlinks)
    core_scores = (out_degrees + in_degrees) * (max_inlinks > 2 * min_inlinks)
    weights[(core_scores == core_scores.max()) & (core_scores > 0)] = 1.0
    return np.where(is_external, weights[component[sources]], 1.0)


def compute_page_ranks(graph: Graph, home_index: int) -> FloatArray:
    """Return ranks that sum to 1. Pages unreachable from `home_index` only rank each other."""
    is_reachable = np.zeros(graph.shape[0], np.bool_)
    is_reachable[breadth_first_order(graph, home_index, return_predecessors=False)] = True
    initial_ranks = np.where(
        is_reachable, 0.0, UNREACHABLE_WEIGHT / max(1, int((~is_reachable).sum()))
    )
    initial_ranks[home_index] = 1.0
    is_counted = np.repeat(is_reachable, np.diff(graph.indptr)) | ~is_reachable[graph.indices]
    ranks = _propagate_ranks(graph, initial_ranks, is_counted)
    ranks /= ranks.sum()
    return ranks


def round_ranks(ranks: FloatArray) -> list[float]:
    """Drop the digits that differ between processors."""
    return [float(f"{rank:.6g}") for rank in ranks.tolist()]


def write_ranks(context: JobContext, job: Job[RankInput]) -> int:
    """Rank one source's pages. Return how many it has."""
    hosts, groups, home_url = job.input
    urls, host_set = (
        (url for group in groups for url in iter_node_urls(context.draft, group)),
        set(hosts),
    )
    pages = sorted(url for url in urls if get_host(url) in host_set)
    if pages:
        index_by_url = {url: n for n, url in enumerate(pages)}
        graph = load_page_graph(
            context.draft, hosts, index_by_url, load_addresses(context.draft, groups), True
        )
        ranks = round_ranks(
            compute_page_ranks(graph, index_by_url[home_url or min(pages, key=len)])
        )
        add_ranks(context.pack, job.key, zip(pages, ranks, strict=True))
    return len(pages)


def _propagate_ranks(
    graph: Graph, initial_ranks: FloatArray, weights: FloatArray | NDArray[np.bool_]
) -> FloatArray:
    """Solve rank = `initial_ranks` + DAMPING * inflow. `weights` has one per link, in CSR order."""
    degrees = np.diff(graph.indptr)
    probabilities = np.repeat(DAMPING / np.maximum(degrees, 1), degrees)
    probabilities *= weights
    transition_matrix = csr_array((probabilities, graph.indices, graph.indptr), shape=graph.shape).T
    ranks, residual = initial_ranks.copy(), initial_ranks
    tolerance = 1e-7 * initial_ranks.sum()
    while residual.sum() > tolerance:
        residual = np.asarray(transition_matrix @ residual)
        ranks += residual
    return ranks
