"""Source and page ranks, and their resistance to link farms."""

import networkx as nx
import numpy as np
import pytest

from tests.support.stored import make_page, store_run
from tests.support.webs import build_atlas, make_html, make_small_site
from webatlas.mapper.stages.graph import build_graph
from webatlas.mapper.stages.ranks import (
    DAMPING,
    UNREACHABLE_WEIGHT,
    compute_page_ranks,
    compute_source_ranks,
)
from webatlas.storage.derived.reader import Results


def build_matrix(graph):
    edges = np.array(list(graph.edges), np.int32).reshape(-1, 2)
    return build_graph(len(graph), edges[:, 0], edges[:, 1])


def compute_pagerank(graph, start):
    ranks = nx.pagerank(graph, DAMPING, start, max_iter=1000, tol=1e-12)
    return [ranks[node] for node in sorted(graph)]


def generate_graph(seed, size=60):
    return nx.gnp_random_graph(size, 0.05, seed, directed=True)


@pytest.mark.parametrize("seed", range(5))
def test_source_ranks_are_personalised_pagerank(seed):
    graph = generate_graph(seed)
    seeds = np.arange(60) % 3 == 0
    ranks = compute_source_ranks(build_matrix(graph), seeds)
    assert ranks / ranks.sum() == pytest.approx(
        compute_pagerank(graph, dict(enumerate(seeds))), abs=1e-6
    )


@pytest.mark.parametrize("seed", range(5))
def test_page_ranks_are_personalised_pagerank(seed):
    graph = generate_graph(seed)
    ranks = compute_page_ranks(build_matrix(graph), 0)
    reachable = nx.descendants(graph, 0) | {0}
    unreachable = set(graph) - reachable
    # Links from unreachable to reachable pages pass no rank, as if they led to a sink.
    for source, target in list(graph.edges):
        if source in unreachable and target in reachable:
            graph.remove_edge(source, target)
            graph.add_edge(source, 100 + target)
    start = {0: 1} | {node: UNREACHABLE_WEIGHT / len(unreachable) for node in unreachable}
    expected = np.array(compute_pagerank(graph, start)[:60])
    assert ranks == pytest.approx(expected / expected.sum(), abs=1e-6)


@pytest.mark.parametrize("seeded", [False, True])
@pytest.mark.parametrize(
    ("graph_seed", "size", "extra_links"), [(0, 50, 0), (1, 50, 100), (0, 500, 900)]
)
def test_ring_without_inlinks_barely_changes_target_rank(seeded, graph_seed, size, extra_links):
    graph = generate_graph(graph_seed)
    before = compute_source_ranks(build_matrix(graph), np.ones(60, bool))
    target = int(before.argmin())
    ring = range(60, 60 + size)
    nx.add_cycle(graph, ring)
    graph.add_edges_from(np.random.default_rng(1).choice(ring, (extra_links, 2)).tolist())
    graph.add_edges_from((member, target) for member in ring)
    after = compute_source_ranks(
        build_matrix(graph), np.array([n < 60 or seeded for n in range(len(graph))])
    )
    assert after[target] == pytest.approx(before[target], rel=0.02)


def test_page_farm_adds_no_more_rank_than_one_page():
    def compute_target_rank(farm):
        graph = generate_graph(1)
        graph.add_edge(0, 60)
        nx.add_path(graph, range(60, 60 + farm))
        graph.add_edges_from((n, 7) for n in range(60, 60 + farm))
        return compute_page_ranks(build_matrix(graph), 0)[7]

    assert compute_target_rank(10_000) <= compute_target_rank(1)


@pytest.mark.slow
def test_links_from_one_registered_domain_count_once(tmp_path):
    def compute_ranks(directory_name, subdomains, pages):
        target = ["http://target.org/p1"]
        records = make_small_site("http://target.org") + make_small_site(
            "http://fan.edu", links=target
        )
        for n in range(subdomains):
            records += make_small_site(f"http://s{n}.farm.com", links=target, size=pages)
        with build_atlas(
            tmp_path / directory_name, records, [record.visit.url for record in records]
        ) as atlas:
            return {source.source: source.rank for source in atlas.sources()}

    assert compute_ranks("small", 1, 1) == compute_ranks("large", 200, 2)


def test_unreachable_subdomains_do_not_increase_page_rank(tmp_path):
    farm = [
        make_page(f"http://s{n}.a.org/", make_html(f"{n}", ["http://a.org/p1"])) for n in range(30)
    ]
    with build_atlas(tmp_path, make_small_site("http://a.org") + farm) as atlas:
        ranks = atlas.results.page_ranks("a.org")
        assert ranks["http://a.org/p1"] == ranks["http://a.org/p2"] < ranks["http://a.org/"]
        assert len(ranks) == 5
        assert sum(node.rank for node in atlas.tree()) == pytest.approx(1, abs=1e-4)


def test_nofollow_links_pass_no_rank(tmp_path):
    body = '<a href="http://a.org/" rel=nofollow>a</a><a href="http://b.org/">b</a>'
    nofollow_page = make_page("http://shy.com/", make_html("Shy", ["http://a.org/"]), nofollow=True)
    records = [make_page("http://c.com/", body), nofollow_page]
    records += make_small_site("http://a.org") + make_small_site("http://b.org")
    with build_atlas(tmp_path, records) as atlas:
        ranks = {source.source: source.rank for source in atlas.sources()}
        assert ranks == {"a.org": 1, "b.org": 1.85, "c.com": 1, "shy.com": 1}
        assert list(atlas.backlinks("a.org"))[-2:] == ["http://c.com/", "http://shy.com/"]


def test_ranks_are_empty_before_build(tmp_path):
    with Results(store_run(tmp_path, make_small_site("http://a.org"))) as results:
        assert results.page_ranks("a.org") == {}
