"""The trees that audit tools draw, for comparison with the inferred one."""

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from webatlas.core.utils.arrays import Array
from webatlas.mapper.tree.model import ROOT_CHOICE, ParentChoice
from webatlas.mapper.tree.site_graph import SiteGraph

# The approximate fraction of pages to which these methods assign the correct parent.
_CONFIDENCE = 0.3


def build_mutual_link_tree(site: SiteGraph) -> list[ParentChoice]:
    """Build a breadth-first tree from the home page over reciprocal links."""
    graph = site.build_click_graph().astype(bool)
    links = graph[: site.size, site.size :] @ graph[site.size :, : site.size]
    _, parents = breadth_first_order(links.multiply(links.T), site.root)
    return _create_choices(site, parents, "mutual link")


def build_click_tree(site: SiteGraph) -> list[ParentChoice]:
    """Put each page on its shortest click path from the home page."""
    _, predecessors = breadth_first_order(site.build_click_graph(), site.root)
    blocks = predecessors[: site.size]
    return _create_choices(
        site, np.where(blocks < 0, -1, predecessors[np.maximum(blocks, 0)]), "click path"
    )


def build_directory_tree(site: SiteGraph) -> list[ParentChoice]:
    """Put each page under the nearest page whose URL contains its own."""
    return _create_choices(site, site.path_parent, "URL folder")


def _create_choices(site: SiteGraph, parents: Array, evidence: str) -> list[ParentChoice]:
    fallback = ParentChoice(site.root, 0, "no better parent", 0.0)
    choices = [
        ParentChoice(parent, 0, evidence, _CONFIDENCE) if parent >= 0 else fallback
        for parent in parents.tolist()
    ]
    choices[site.root] = ROOT_CHOICE
    return choices
