"""Each page's candidate parents, with the features that the model scores."""

import re
from itertools import zip_longest

import numpy as np
from scipy.sparse.csgraph import dijkstra

from webatlas.core.utils.arrays import (
    Array,
    assign_group_ids,
    compute_group_max,
    find_rows,
    pack_keys,
    select_top_rows,
    sort_unique,
    sum_by_group,
    take_rows,
    unpack_keys,
)
from webatlas.mapper.tree.links import LinkTable
from webatlas.mapper.tree.pagination import find_first_pages
from webatlas.mapper.tree.signals import (
    Signal,
    compress_features,
    compute_backlink_signal,
    compute_declaration_signal,
    compute_listing_signal,
    compute_menu_signal,
    compute_url_signal,
)
from webatlas.mapper.tree.site_graph import SiteGraph

_MAX_CANDIDATES_PER_SIGNAL = 12  # candidates that one kind of evidence may propose for a page
_MAX_PAIRS = 800_000  # that it may propose for a whole site, to bound memory
_CATEGORY_PATH = re.compile(r"[-/?&_](?:cat|[ck]at[eé]gor\w*|collections?)[-/=_]")


class ParentCandidates:
    """One row per (child, parent) pair, sorted by child. Every page but the root has some."""

    def __init__(self, site: SiteGraph) -> None:
        self.page_count = site.size
        first_page = find_first_pages(site)
        links = LinkTable(site, first_page)
        listing_signal = compute_listing_signal(site, links)
        menu_signal = compute_menu_signal(site)
        signals = [
            listing_signal,
            menu_signal,
            compute_backlink_signal(site, links, listing_signal),
            compute_declaration_signal(site, first_page),
            compute_url_signal(site, listing_signal),
        ]
        del links  # the largest table, which only the signals need
        may_be_parent = site.has_markup & (first_page == np.arange(site.size))
        may_be_parent[site.root] = True
        per_signal = min(_MAX_CANDIDATES_PER_SIGNAL, max(3, _MAX_PAIRS // site.size))
        proposed_pairs = []
        for signal in signals:
            child, parent = unpack_keys(signal.pairs)
            rows = np.flatnonzero((child != parent) & (child != site.root) & may_be_parent[parent])
            rows = rows[select_top_rows(child[rows], signal.scores[rows], per_signal)]
            proposed_pairs.append(signal.pairs[rows])
        self.pairs = sort_unique(np.concatenate(proposed_pairs))
        self.child, self.parent = unpack_keys(self.pairs)
        self.features: dict[str, Array] = {}
        self.peers: dict[str, Array] = {}
        for signal in signals:
            rows = find_rows(signal.pairs, self.pairs)
            self._add_features(
                {name: take_rows(values, rows) for name, values in signal.features.items()}
            )
            self.peers |= {
                name: take_rows(groups, rows, -1) for name, groups in signal.peers.items()
            }
        self._add_features(self._compute_page_features(site))
        self._add_features(self._compute_shortcut_features(site))
        self._add_features(self._compute_submenu_features(site))
        self.order = self._compute_sibling_order(site, listing_signal, menu_signal)

    def _add_features(self, features: dict[str, Array]) -> None:
        self.features |= compress_features(features)

    def _compute_page_features(self, site: SiteGraph) -> dict[str, Array]:
        """Compare the child and the parent by depth, popularity and URL."""
        child, parent = self.child, self.parent
        clicks = np.minimum(
            dijkstra(site.build_click_graph(), indices=[site.root])[0, : site.size], 99
        )
        directories = site.directory
        self.peers["same folder"] = assign_group_ids(pack_keys(directories[child], parent))
        is_archive = site.is_archive
        is_category = np.array(
            [bool(_CATEGORY_PATH.search(path_key)) for path_key in site.path_keys]
        )
        depth = np.array([path_key.count("/") for path_key in site.path_keys])
        path_parent = site.path_parent
        in_section = (path_parent[child] >= 0) & (path_parent[child] != site.root)
        section = np.where(in_section, path_parent[child], -2)
        is_copy = (site.original >= 0) & (site.original != np.arange(site.size))
        is_copy &= site.original != site.root
        is_listed = self.features["listed"] | (self.features["nested under"] > 0.5)
        has_parent = site.in_menu | is_category | (np.bincount(child, is_listed, site.size) > 0)
        common_segments = _count_common_segments(site.path_keys, child, parent)
        return {
            "parent is nearer": clicks[parent] < clicks[child],
            "parent is further": clicks[parent] > clicks[child],
            "parent has a place": has_parent[parent] | (parent == site.root),
            "parent is an archive": is_archive[parent],
            "parent is a category": is_category[parent],
            "archive under its item": (is_archive | is_category)[child]
            & ~is_archive[parent]
            & (is_archive[child] | ~is_category[parent])
            & self.features["links back"]
            & (path_parent[child] != parent)
            & (parent != site.root),
            "folder links to it": self.features["folder"] & self.features["linked"],
            "links to its folder": self.features["folder"] & self.features["links back"],
            **self._compute_competitor_features(site, is_category),
            "parent is a copy": is_copy[parent],
            "parent's URL is deeper": depth[parent] > depth[child],
            "same folder": directories[parent] == directories[child],
            "outside the section": in_section
            & (section != parent)
            & (section != path_parent[parent])
            & (section != take_rows(path_parent, path_parent[parent], -1)),
            "child is its folder": path_parent[parent] == child,
            "closest URL": (common_segments == compute_group_max(child, common_segments))
            / np.sqrt(sum_by_group(assign_group_ids(pack_keys(child, common_segments)))),
        }

    def _compute_competitor_features(self, site: SiteGraph, is_category: Array) -> dict[str, Array]:
        """Compare the pages that list a child by their URLs: a subcategory extends its parent's."""
        child, parent, path_parent = self.child, self.parent, site.path_parent
        links_to_page = self.features["linked"] & ~self.features["link to fragment"]
        listing = self.features["listed"] | (links_to_page & is_category[parent])
        rows = np.flatnonzero(listing)
        is_broader, is_narrower = np.zeros((2, len(child)), bool)
        ancestor = parent[rows]
        for _ in range(3):
            ancestor = take_rows(path_parent, ancestor, -1)
            competitors = find_rows(self.pairs, pack_keys(child[rows], ancestor))
            is_listed = (
                take_rows(listing, competitors)
                & (ancestor != site.root)
                & (ancestor != path_parent[child[rows]])
            )
            is_broader[competitors[is_listed]] = is_narrower[rows[is_listed]] = True
        leaves = np.flatnonzero(listing & is_category[parent] & ~is_broader)
        name_rank = np.argsort(sorted(range(site.size), key=lambda page: site.labels[page].lower()))
        is_first = np.zeros(len(child), bool)
        is_first[leaves[select_top_rows(child[leaves], -name_rank[parent[leaves]])]] = True
        return {
            "a subfolder lists it": is_broader,
            "narrowest folder that lists it": is_narrower & ~is_broader,
            # Of a post's several categories, blogs name the first by name as its own.
            "first category by name": is_first,
        }

    def _compute_shortcut_features(self, site: SiteGraph) -> dict[str, Array]:
        """Detect shortcuts: links to a page that already has a parent in its own directory."""
        child, parent, features = self.child, self.parent, self.features
        directory_links = sum_by_group(
            child, features["folder links to it"] | features["links to its folder"]
        )
        is_featured = features["linked"] & (directory_links > 0)
        return {
            "featured outside": is_featured & features["outside the section"],
            "featured at home": is_featured & (parent == site.root),
            "only link outside": features["only link"] & features["outside the section"],
            "main menu and no trail": features["in main menu"] * features["names no parent"],
        }

    def _compute_submenu_features(self, site: SiteGraph) -> dict[str, Array]:
        """Favour the head or an item of the open submenu as the parent of a page that shows it."""
        child, features = self.child, self.features
        head = np.full(site.size, -1)
        head[child[features["open submenu"]]] = self.parent[features["open submenu"]]
        items = sort_unique(pack_keys(site.head, site.target)[site.repeats > 2])
        in_submenu = (head[child] >= 0) & (
            find_rows(items, pack_keys(head[child], self.parent)) >= 0
        )
        return {
            "in the open submenu": in_submenu,
            "off the open submenu": (head[child] >= 0) & ~in_submenu & ~features["open submenu"],
            "menu and URL agree": (in_submenu | features["open submenu"]) & features["menu folder"],
        }

    def _compute_sibling_order(
        self, site: SiteGraph, listing_signal: Signal, menu_signal: Signal
    ) -> Array:
        """Order children as the home page or a menu does, or else as their parent does."""
        assert listing_signal.order is not None and menu_signal.order is not None
        in_menu = take_rows(menu_signal.order, find_rows(menu_signal.pairs, self.pairs), -1)
        on_page = take_rows(listing_signal.order, find_rows(listing_signal.pairs, self.pairs), -1)
        home_order = np.full(site.size, -1)
        home_order[site.target[site.home_entries]] = np.arange(len(site.home_entries))
        on_home_page = np.where(self.parent == site.root, home_order[self.child], -1)
        by_menu = (self.features["in main menu"] > 0) | (self.features["nested in a menu"] > 0)
        # Tag, author and month archives are sorted after the site's sections.
        is_root_archive = (self.parent == site.root) & site.is_archive[self.child]
        trailing = [self.features["continues"], is_root_archive]
        conditions = [*trailing, on_home_page >= 0, by_menu, on_page >= 0, in_menu >= 0]
        return pack_keys(
            np.select(conditions, [6, 5, 0, 1, 2, 3], 4),
            np.select(conditions, [0, 0, on_home_page, in_menu, on_page, in_menu]),
        )


def _count_common_segments(path_keys: list[str], child: Array, parent: Array) -> Array:
    """Count the leading path segments that each `child` and `parent` have in common."""
    common_segments = np.zeros(len(child), np.int32)
    is_equal = np.ones(len(child), bool)
    for segments in zip_longest(*(path_key.split("/")[:12] for path_key in path_keys)):
        id_by_segment = {segment: number for number, segment in enumerate(segments)} | {None: -1}
        segment_ids = np.array(list(map(id_by_segment.__getitem__, segments)), np.int32)
        is_equal &= (segment_ids[child] == segment_ids[parent]) & (segment_ids[child] >= 0)
        common_segments += is_equal
        if not is_equal.any():
            break
    return common_segments
