"""The inferred tree: the most probable parents that together leave no cycle."""

import numpy as np

from webatlas.core.utils.arrays import Array
from webatlas.mapper.tree.candidates import ParentCandidates
from webatlas.mapper.tree.disjoint_set import DisjointSet
from webatlas.mapper.tree.model import PAGINATION_EVIDENCE, ROOT_CHOICE, ParentChoice
from webatlas.mapper.tree.scoring import (
    calibrate_probabilities,
    load_tree_model,
    predict_probabilities,
)
from webatlas.mapper.tree.site_graph import SiteGraph

# The first of these features that a selected pair has determines its displayed evidence.
_EVIDENCE_LABELS = {
    "continues": PAGINATION_EVIDENCE,
    "breadcrumb": "breadcrumb",
    "unmarked trail": "breadcrumb",
    "up link": "up link",
    "category": "category link",
    "open menu item": "open menu item",
    "breadcrumb elsewhere": "another page's breadcrumb",
    "in main menu": "main menu",
    "nested in a menu": "nested menu",
    "listed": "listed by its parent",
    "nested under": "nested list",
    "section number": "section number",
    "open submenu": "section menu",
    "listed below": "heading of its list",
    "heading names it": "section heading",
    "folder": "URL folder",
    "linked": "linked from its parent",
    "links back": "links to its parent",
    "name extends": "URL",
    "folder above": "URL folder",
}


def infer_tree(site: SiteGraph) -> list[ParentChoice]:
    candidates = ParentCandidates(site)
    model = load_tree_model()
    probabilities = predict_probabilities(candidates, model.rounds)
    rows = select_spanning_rows(candidates, probabilities, site.size)
    labels = [*_EVIDENCE_LABELS.values(), "no better parent"]
    has_feature = [candidates.features[name][rows] > 0 for name in _EVIDENCE_LABELS]
    evidence = np.argmax([*has_feature, np.ones(len(rows), bool)], axis=0)
    choices = [ROOT_CHOICE] * site.size
    columns = [column[rows] for column in (candidates.child, candidates.parent, candidates.order)]
    columns += [calibrate_probabilities(probabilities[rows], *model.calibration).round(3), evidence]
    for child, parent, order, confidence, label_index in zip(
        *(c.tolist() for c in columns), strict=True
    ):
        choices[child] = ParentChoice(parent, order, labels[label_index], confidence)
    return choices


def select_spanning_rows(
    candidates: ParentCandidates, probabilities: Array, page_count: int
) -> Array:
    """Select one candidate row per child, most probable first, skipping those that form a cycle.

    The root is a candidate of every page and closes none, so the result is always a tree.
    """
    disjoint_set = DisjointSet(page_count)
    has_parent = [False] * page_count
    rows = []
    order = np.argsort(-probabilities.round(6), stable=True)
    # Memory views yield Python ints lazily; lists of them would need hundreds of megabytes.
    children, parents = candidates.child[order].data, candidates.parent[order].data
    for row, child, parent in zip(order.data, children, parents, strict=True):
        if not has_parent[child] and disjoint_set.merge_sets(child, parent):
            has_parent[child] = True
            rows.append(row)
            if len(rows) == page_count - 1:
                break
    return np.array(rows, np.int64)
