"""Finds the parents that pages declare in breadcrumbs, link relations and open menus."""

from collections import Counter
from itertools import pairwise

import numpy as np

from webatlas.core.utils.arrays import (
    Array,
    find_rows,
    mark_run_starts,
    pack_keys,
    select_top_rows,
    sort_unique,
    sum_by_group,
    take_rows,
)
from webatlas.extraction.outline.model import CURRENT, FRAGMENT, IN_PROSE
from webatlas.mapper.tree.site_graph import SiteGraph

_MAX_BREADCRUMB_LENGTH = 10


def find_declared_parents(site: SiteGraph) -> dict[str, Array]:
    """Return for each kind of declaration every page's parent, or -1."""
    breadcrumb_parents = [
        next((step for step in reversed(breadcrumbs) if step != page), -1)
        for page, breadcrumbs in enumerate(site.breadcrumbs)
    ]
    edge_counts = Counter(
        step for breadcrumbs in site.breadcrumbs for step in pairwise(breadcrumbs)
    )
    indirect_parents = np.full(site.size, -1)
    for (ancestor, descendant), _ in reversed(edge_counts.most_common()):
        indirect_parents[descendant] = ancestor
    breadcrumb_signals = {
        "breadcrumb": np.array(breadcrumb_parents),
        "unmarked trail": _detect_unmarked_breadcrumbs(site),
    }
    # A subcategory's breadcrumbs may skip steps that its URL and its posts' breadcrumbs both have.
    # Assume that the breadcrumbs of its sibling subcategories skip them too.
    path_parent = site.path_parent
    declared = {}
    for kind, parents in breadcrumb_signals.items():
        skips = (parents == site.root) & (path_parent >= 0)
        is_confirmed = sum_by_group(path_parent + 1, skips & (indirect_parents == path_parent)) > 0
        declared[kind] = np.where(skips & is_confirmed, path_parent, parents)
    declared["up link"] = site.up
    declared = {
        kind: _skip_placeholder_parents(site, parents) for kind, parents in declared.items()
    }
    # Where most pages declare their parent, the children of the home page often omit it.
    is_undeclared = np.all([parents < 0 for parents in declared.values()], axis=0)
    is_top_level = (
        is_undeclared
        & site.has_markup
        & (is_undeclared[site.has_markup].sum() < 0.25 * site.has_markup.sum())
    )
    is_top_level &= (site.path_parent < 0) | (site.path_parent == site.root)
    return declared | {
        "names no parent": np.where(is_top_level, site.root, -1),
        "breadcrumb elsewhere": indirect_parents,
        "category": site.category,
        "open menu item": _find_active_menu_parents(site),
        "open submenu": _find_active_submenu_parents(site),
    }


def _skip_placeholder_parents(site: SiteGraph, parents: Array) -> Array:
    """Skip a parent that only breadcrumbs link to, if only the grandparent lists its children."""
    child_counts = np.bincount(parents[parents >= 0], minlength=site.size)
    is_candidate = (child_counts >= 3) & (parents >= 0) & (site.inlinks <= 2 * child_counts + 2)
    grandparents = np.where(take_rows(is_candidate, parents), parents[parents], -1)
    if not (grandparents >= 0).any():
        return parents
    occurrence, entry = site.expand_entries((is_candidate | (grandparents >= 0))[site.target])
    links = sort_unique(pack_keys(site.occurrence_page[occurrence], site.target[entry]))
    pages = np.arange(site.size)

    def count_listed_children(listing_pages: Array) -> Array:
        listed = (grandparents >= 0) & (find_rows(links, pack_keys(listing_pages, pages)) >= 0)
        return np.bincount(parents[listed], minlength=site.size)

    is_placeholder = (count_listed_children(parents) == 0) & (
        count_listed_children(grandparents) > 0
    )
    is_placeholder &= find_rows(links, pack_keys(parents, pages)) < 0
    return np.where(take_rows(is_placeholder & is_candidate, parents), grandparents, parents)


def _detect_unmarked_breadcrumbs(site: SiteGraph) -> Array:
    """Find breadcrumbs by their shape: a page's trail is its parent's trail and that parent."""
    is_short = (sum_by_group(site.block) <= _MAX_BREADCRUMB_LENGTH) & (
        site.traits & (IN_PROSE | FRAGMENT) == 0
    )
    occurrence, entry = site.expand_entries(is_short)
    is_other_page = site.occurrence_page[occurrence] != site.target[entry]
    occurrence, entry = occurrence[is_other_page], entry[is_other_page]
    parents = np.full(site.size, -1)
    if not len(entry):
        return parents
    starts = np.flatnonzero(mark_run_starts(occurrence))
    lengths = np.diff(starts, append=len(entry))
    page, slot = site.occurrence_page[occurrence[starts]], site.slot[entry[starts]]
    first, last = site.target[entry[starts]], site.target[entry[starts + lengths - 1]]
    sums = np.add.reduceat(_hash_page_indexes(site.target[entry]), starts)
    order = np.argsort(pack_keys(page, slot))
    sorted_keys = pack_keys(page, slot)[order]
    parent_sums = take_rows(sums[order], find_rows(sorted_keys, pack_keys(last, slot)))
    # The first page of a trail has no trail, which distinguishes it from a menu's first item.
    is_consistent = (sums - _hash_page_indexes(last) == parent_sums) & (
        find_rows(sorted_keys, pack_keys(first, slot)) < 0
    )
    is_multi_step = lengths > 1
    support = sum_by_group(slot, is_consistent & is_multi_step)
    rows = np.flatnonzero(
        is_consistent & (support >= 3) & (support >= 0.8 * sum_by_group(slot, is_multi_step))
    )
    # Of two trails, prefer the more specific one, whose parent has fewer children.
    rows = rows[select_top_rows(page[rows], -sum_by_group(last[rows]))]
    parents[page[rows]] = last[rows]
    return parents


def _hash_page_indexes(pages: Array) -> Array:
    """Map pages to numbers whose sums rarely coincide."""
    hashes: Array = (pages.astype(np.int64) + 46_341) ** 2 % 1_000_003 + 1
    return hashes


def _find_active_menu_parents(site: SiteGraph) -> Array:
    """Return for each page the deepest menu item that it marks as open, or that item's head."""
    # An item that is open on nearly every page is only the theme's default.
    occurrence, entry = site.expand_entries(
        (site.traits & (CURRENT | FRAGMENT) == CURRENT) & (site.block_page_count < 0.9 * site.size)
    )
    page, target, head = site.occurrence_page[occurrence], site.target[entry], site.head[entry]
    is_self = target == page
    is_leaf = find_rows(sort_unique(pack_keys(page, head)), pack_keys(page, target)) < 0
    rows = select_top_rows(page, 4 * is_self + 2 * is_leaf + (head >= 0))
    parents = np.full(site.size, -1)
    parents[page[rows]] = np.where(is_self, head, target)[rows]
    return parents


def _find_active_submenu_parents(site: SiteGraph) -> Array:
    """Return for each page the head of its rarest submenu that is collapsed on other pages."""
    entries_with_head = np.flatnonzero((site.head >= 0) & (site.target != site.root))
    submenus = entries_with_head[
        np.unique(pack_keys(site.block, site.head)[entries_with_head], return_index=True)[1]
    ]
    page_counts = np.bincount(site.head[submenus], site.block_page_count[submenus], site.size)
    # A menu is on a page's neighbours too, unlike a table of contents.
    menus = submenus[
        (site.repeats[submenus] > 2) & (page_counts[site.head[submenus]] < 0.8 * site.size)
    ]
    # One that the home page shows too is only the theme's default.
    on_home_page = np.isin(
        site.block[submenus], site.occurrence_block[site.occurrence_page == site.root]
    )
    menus = menus[~np.isin(site.head[menus], site.head[submenus[on_home_page]])]
    mask = np.zeros(len(site.head), bool)
    mask[menus[sum_by_group(site.block[menus]) <= _MAX_BREADCRUMB_LENGTH]] = True
    occurrence, entry = site.expand_entries(mask)
    page, head = site.occurrence_page[occurrence], site.head[entry]
    rows = np.flatnonzero(page != head)
    rows = rows[select_top_rows(page[rows], -page_counts[head[rows]])]
    parents = np.full(site.size, -1)
    parents[page[rows]] = head[rows]
    return parents
