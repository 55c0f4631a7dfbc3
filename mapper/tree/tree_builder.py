"""Splits a group of hosts into sites, and runs the selected tree method on each."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain

from webatlas.mapper.tree.baselines import (
    build_click_tree,
    build_directory_tree,
    build_mutual_link_tree,
)
from webatlas.mapper.tree.boundaries import split_into_sites
from webatlas.mapper.tree.corrections import apply_corrections
from webatlas.mapper.tree.inferred import infer_tree
from webatlas.mapper.tree.labels import adjust_sibling_labels
from webatlas.mapper.tree.model import ROOT_CHOICE, PageInput, ParentChoice, TreePosition
from webatlas.mapper.tree.order import sort_pages
from webatlas.mapper.tree.page_graph import build_page_graph
from webatlas.mapper.tree.site_graph import SiteGraph

_TREE_BUILDERS: dict[str, Callable[[SiteGraph], list[ParentChoice]]] = {
    "inferred": infer_tree,
    "mutual": build_mutual_link_tree,
    "clicks": build_click_tree,
    "folders": build_directory_tree,
}
TREE_METHODS = tuple(_TREE_BUILDERS)
TREE_VERSION = 8  # Increment it when the same pages would produce a different tree.


def build_site_trees(
    pages: Iterable[PageInput],
    aliases: Mapping[str, str],
    seeds: Collection[str] = (),
    method: str = "inferred",
    corrections: Mapping[str, str] | None = None,
) -> list[TreePosition]:
    """Return the tree position of each page of a host group. The order of `pages` is irrelevant.

    `aliases` maps redirects and URL variants to the URLs of pages, and `corrections` maps
    pages to the parents that they must have.
    """
    if method not in _TREE_BUILDERS:
        raise ValueError(f"unknown method {method!r}: choose one of {', '.join(TREE_METHODS)}")
    stream = iter(pages)
    if (first := next(stream, None)) is None:
        return []
    graph = build_page_graph(chain([first], stream), aliases)
    seed_pages = {aliases.get(seed, seed) for seed in seeds}
    positions: list[TreePosition] = []
    for members in split_into_sites(graph):
        site = SiteGraph(graph, members, seed_pages)
        choices = _TREE_BUILDERS[method](site) if site.size > 1 else [ROOT_CHOICE]
        apply_corrections(choices, site.urls, corrections or {})
        positions += _iter_positions(site, choices)
    return positions


def _iter_positions(site: SiteGraph, choices: list[ParentChoice]) -> Iterator[TreePosition]:
    urls = site.urls
    child_counts = Counter[int]()
    labels = adjust_sibling_labels(site.labels, site.headings, choices)
    for page in sort_pages(site, choices):
        parent, _, evidence, confidence = choices[page]
        yield TreePosition(
            url=urls[page],
            parent=urls[parent] if parent >= 0 else None,
            site=urls[site.root],
            position=child_counts[parent],
            label=labels[page],
            evidence=evidence,
            confidence=confidence,
        )
        child_counts[parent] += 1
