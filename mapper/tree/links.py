"""A site's page-to-page links and their features, excluding repeated menus."""

import re

import numpy as np

from webatlas.core.utils.arrays import (
    Array,
    assign_group_ids,
    compute_group_mean,
    find_rows,
    mark_run_starts,
    pack_keys,
    sort_unique,
    sum_by_group,
    unpack_keys,
)
from webatlas.extraction.outline import model as trait
from webatlas.mapper.tree.site_graph import SiteGraph

_TEMPLATE_PAGE_THRESHOLD = 30  # a link on more pages is part of the template
_MAX_LINKS = 2_000_000  # each costs about 200 bytes at the peak
_SMALL_BLOCK_SIZE = 8  # a block this small may point upwards even if many pages have it
_GENERIC_TEXT_THRESHOLD = 4  # An anchor text with this many targets is generic, such as "Next".
_SITEMAP_PATH = re.compile(r"/(?:site[-_]?map|plan-du-site|mapp?a-d[eo]l?-sit\w+|karta-sa[ijy]ta)$")


class LinkTable:
    """One row per link. The links of a later page of a listing count as its first page's."""

    def __init__(self, site: SiteGraph, first_page: Array) -> None:
        occurrence, entry = site.expand_entries(_select_link_entries(site))
        source_page = site.occurrence_page[occurrence]
        rows = np.flatnonzero(first_page[site.target[entry]] != first_page[source_page])
        # Page 2 of a listing comes after page 1 and before page 10.
        rows = rows[np.argsort(site.url_lengths[source_page[rows]], stable=True)]
        entry, occurrence = entry[rows], occurrence[rows]

        self.source = first_page[source_page[rows]]
        self.target = site.target[entry]
        # A text such as "Next" or "Print" sets a link apart from the others in its slot.
        self.is_generic = (
            _count_pages_per_group(assign_group_ids(pack_keys(site.slot, site.text)), site.target)[
                entry
            ]
            >= _GENERIC_TEXT_THRESHOLD
        )
        self.slot = assign_group_ids(
            pack_keys(site.slot[entry], site.text[entry] * self.is_generic)
        )
        self.traits = site.traits[entry]
        self.text = site.text[entry]
        self.repeats = _count_pages_per_group(
            assign_group_ids(pack_keys(site.slot[entry], self.target)), self.source
        )
        self.block_page_count = _count_pages_per_group(site.block[entry], self.source)
        self.is_first = mark_run_starts(occurrence)
        self.is_last = np.roll(self.is_first, -1)
        head = site.head[entry]
        self.is_nested = self.has_traits(trait.NESTED) & (head >= 0) & (head != self.source)
        self.is_nested &= head != self.target

        self.listing = assign_group_ids(pack_keys(self.source, self.slot))
        listed = sort_unique(pack_keys(self.listing, self.target)[~self.is_nested]) >> 32
        sizes = np.bincount(listed, minlength=len(entry))
        self.size = np.maximum(sizes[self.listing], 1).astype(np.float32)
        # Neighbours link to each other from the same slot; a parent and its child do not.
        reverse_listing = find_rows(
            sort_unique(pack_keys(self.source, self.slot)), pack_keys(self.target, self.slot)
        )
        self.is_reciprocal = (
            find_rows(
                sort_unique(pack_keys(self.listing, self.target)),
                pack_keys(reverse_listing, self.source),
            )
            >= 0
        )
        # Likewise, the items of a listing are unlike its page; related items are like theirs.
        self.slot_peer_ratio = compute_group_mean(self.slot, reverse_listing >= 0).astype(
            np.float32
        )
        self.slot_page_count = _count_pages_per_group(self.slot, self.source)
        self.slot_reciprocity = compute_group_mean(self.slot, self.is_reciprocal).astype(np.float32)
        self.slot_size = (1 / compute_group_mean(self.slot, 1 / self.size)).astype(np.float32)
        self.slot_repeats = (1 / compute_group_mean(self.slot, 1 / self.repeats)).astype(np.float32)
        self.is_listing_item = (
            ~self.has_traits(trait.IN_PROSE | trait.FRAGMENT | trait.INCIDENTAL)
            & ~(self.is_nested | self.is_reciprocal)
            & (self.block_page_count <= 3)
            & (
                self.repeats
                <= np.where(self.has_traits(trait.IN_NAVIGATION), 2, _TEMPLATE_PAGE_THRESHOLD)
            )
            & (self.slot_reciprocity < 0.4)
            & (self.slot_peer_ratio < 0.8)
        )
        self.is_from_overview = self._detect_overview_pages(site)[self.source]
        self.is_listing_item &= ~self.is_from_overview
        # A page's own print view, source or reviews: one link, from that page alone.
        self.is_companion = (
            self.is_listing_item & self.is_generic & (self.size == 1) & (self.repeats == 1)
        )
        self.is_listing_item &= self.slot_size > 1.3

    def has_traits(self, traits: int) -> Array:
        """Return a mask of the links that have any of `traits`."""
        mask: Array = self.traits & traits > 0
        return mask

    def _detect_overview_pages(self, site: SiteGraph) -> Array:
        """Mark site maps and indexes: pages that repeat the main menu or list most of the site."""
        source, target = unpack_keys(sort_unique(pack_keys(self.source, self.target)))
        out_degree = np.bincount(source, minlength=site.size)
        menu_out_degree = np.bincount(source, site.in_menu[target], site.size)
        repeats_menu = (menu_out_degree >= max(4, 0.7 * site.in_menu.sum())) & (
            out_degree > 1.5 * menu_out_degree
        )
        # A site's one large section also lists most of it, but no other page does.
        listed = sort_unique(
            pack_keys(self.source, self.target)[self.is_listing_item & (self.source != site.root)]
        )
        listing_counts = np.bincount(unpack_keys(listed)[1], minlength=site.size)
        is_listed_elsewhere = listing_counts[target] > (
            find_rows(listed, pack_keys(source, target)) >= 0
        )
        redundant_counts = np.bincount(
            source, is_listed_elsewhere & (site.path_parent[target] != source), site.size
        )
        is_overview: Array = repeats_menu | (
            redundant_counts > max(_TEMPLATE_PAGE_THRESHOLD, 0.5 * site.size)
        )
        is_overview |= np.array(
            [bool(_SITEMAP_PATH.search(path_key)) for path_key in site.path_keys]
        )
        is_overview[site.root] = False
        return is_overview


def _select_link_entries(site: SiteGraph) -> Array:
    """Mark the entries that become links: not the template's, nor the sidebars' of a huge site."""
    block_size = sum_by_group(site.block)
    selected: Array = (site.repeats <= max(3, site.size / 2)) & (
        (site.block_page_count <= 2)
        | (site.repeats <= _TEMPLATE_PAGE_THRESHOLD)
        | (block_size <= _SMALL_BLOCK_SIZE)
    )
    excess = site.block_page_count[selected].sum() - _MAX_LINKS
    if excess > 0:
        # A list on nearly every page contains siblings or related pages, so it is dropped first.
        links = np.bincount(site.slot, site.block_page_count * selected)
        pages = np.bincount(site.slot, site.block_page_count / block_size)
        sidebars = np.flatnonzero((pages > 0.5 * site.size) & (links > 3 * pages))
        sidebars = sidebars[np.argsort(-links[sidebars], stable=True)]
        is_dropped = np.cumsum(links[sidebars]) - links[sidebars] < excess
        selected &= ~np.isin(site.slot, sidebars[is_dropped])
    return selected


def _count_pages_per_group(groups: Array, pages: Array) -> Array:
    """Return for each row the number of different pages in its group."""
    counts = np.bincount(sort_unique(pack_keys(groups, pages)) >> 32)
    return counts[groups].astype(np.float32)
