"""Detects the later pages of a paginated listing, so that the series counts as one page."""

import re
from collections import Counter

import numpy as np

from webatlas.core.parsing.index_files import strip_index_filename
from webatlas.core.utils.arrays import (
    Array,
    expand_ranges,
    find_rows,
    pack_keys,
    select_top_rows,
    sort_unique,
    sum_by_group,
)
from webatlas.extraction.outline.model import IN_NAVIGATION, IN_PROSE, NUMBER
from webatlas.mapper.tree.site_graph import SiteGraph

# Page number suffixes of a path key. Removing one gives the path key of the first page.
_PAGINATION_SUFFIXES = [
    re.compile(r"(?:/index)?[-_/,]?\d{1,5}$"),  # /news/2, /news-2, /news/index2
    re.compile(r"[-_/,][^-_/,?\d]{1,12}[-_/=:]?\d{1,5}$"),  # /news/page/2, /news-seite2
    re.compile(r"[?&][^&=]+=\d{1,5}$"),  # /list?topic=7&start=20
    re.compile(r"(?:\?|%3F).*"),  # /news?sort=date&page=2
]
_WORDS = re.compile(r"[^\W\d]+")
_NUMBERS = re.compile(r"\d+")
_MAX_EXTRA_WORDS = 3  # "Page 2 of 9"


def find_first_pages(site: SiteGraph) -> Array:
    """Return for each page the first page of its series: itself, unless it continues a listing."""
    url_pairs = _propose_by_url(site)
    pages, heads = np.concatenate([url_pairs, _propose_by_page_number(site)], axis=1)
    first = np.arange(site.size, dtype=np.int32)
    if not len(pages):
        return first
    listings, titles = _MainListings(site), _TitleMatcher(site)
    # A page of whole articles has no listing to compare, but its pager shows numbers.
    is_numbered = np.arange(len(pages)) >= url_pairs.shape[1]
    is_similar = (listings.has_shared_slot(pages, heads) | is_numbered) & ~listings.is_listed_by(
        heads, pages
    )
    is_similar &= _has_pager_link(site, pages, heads)
    # The first proposal for a page is the most specific one, so it is written last.
    for page, head in zip(
        pages[is_similar].tolist()[::-1], heads[is_similar].tolist()[::-1], strict=True
    ):
        if (
            page != site.root
            and titles.is_continuation(page, head)
            and _has_same_breadcrumbs(site, page, head)
        ):
            first[page] = head
    while not np.array_equal(first, next_first := first[first]):
        first = next_first
    return first


def _propose_by_url(site: SiteGraph) -> Array:
    """Propose pages whose URL is another's and a number or a query."""
    pairs = []
    for page, path_key in enumerate(site.path_keys):
        if path_key[-1:].isdigit() or "?" in path_key or "%3F" in path_key:
            for suffix in _PAGINATION_SUFFIXES:
                stem = suffix.sub("", path_key)
                head = site.page_by_path.get(strip_index_filename(stem), page)
                if len(site.urls[head]) < len(site.urls[page]):
                    pairs.append((page, head))
    return np.array(pairs, np.int32).reshape(-1, 2).T


def _propose_by_page_number(site: SiteGraph) -> Array:
    """Propose pages that a bare number leads to from a page with a shorter URL."""
    entries = np.flatnonzero((site.traits & NUMBER > 0) & (site.block_page_count <= 2))
    page_by_block = np.zeros(site.block_count, np.int32)
    page_by_block[site.occurrence_block] = site.occurrence_page
    sources, targets = page_by_block[site.block[entries]], site.target[entries]
    rank = pack_keys(site.url_lengths, np.arange(site.size))
    is_forward = rank[sources] < rank[targets]
    return np.stack([targets[is_forward], sources[is_forward]])


def _has_pager_link(site: SiteGraph, pages: Array, heads: Array) -> Array:
    """Return whether a pager links to each page. `story-1` is often unrelated to `story`."""
    is_proposed = np.zeros(site.size, bool)
    is_proposed[pages] = True
    occurrence, entry = site.expand_entries(is_proposed[site.target])
    source, target = site.occurrence_page[occurrence], site.target[entry]
    head_by_page = np.full(site.size, -1)
    head_by_page[pages[::-1]] = heads[::-1]
    is_same_series = (head_by_page[source] == head_by_page[target]) & (source != target)
    has_query = np.array(
        ["?" in site.path_keys[page] or "%3F" in site.path_keys[page] for page in pages]
    )
    has_link: Array = np.isin(pages, target[is_same_series]) | has_query
    return has_link | (
        find_rows(sort_unique(pack_keys(source, target)), pack_keys(heads, pages)) >= 0
    )


def _has_same_breadcrumbs(site: SiteGraph, page: int, head: int) -> bool:
    """Return whether the breadcrumbs of `page` and `head` are consistent with one listing."""
    return set(site.breadcrumbs[page]) - {page, head} == set(site.breadcrumbs[head]) - {page, head}


class _TitleMatcher:
    def __init__(self, site: SiteGraph) -> None:
        self._site = site
        self._title_counts = Counter(site.titles)
        matches_label = site.text == site.label_hashes[site.target]
        self._is_linked_by_label = np.bincount(site.target, matches_label, site.size) > 0

    def is_continuation(self, page: int, head: int) -> bool:
        """Return whether `page` has the title of `head`, possibly with a page number."""
        site = self._site
        title, head_title = site.titles[page], site.titles[head]
        if site.labels[page] == site.labels[head]:
            return True
        if self._is_linked_by_label[page]:
            return False
        if title == head_title:
            return self._title_counts[title] < site.size / 2  # else every page has it
        numbers, head_numbers = (set(_NUMBERS.findall(text)) for text in (title, head_title))
        words, head_words = (set(_WORDS.findall(text)) for text in (title, head_title))
        if head == site.root:  # its title often has a motto that the later pages drop
            head_words &= words
        return (
            head_numbers - {"1"} <= numbers
            and head_words <= words
            and len(words - head_words) <= (_MAX_EXTRA_WORDS if numbers - head_numbers else 0)
        )


class _MainListings:
    """Each page's main listing: its largest block that is neither repeated nor navigation."""

    def __init__(self, site: SiteGraph) -> None:
        self._site = site
        is_content = (site.traits & (IN_NAVIGATION | IN_PROSE | NUMBER) == 0) & (
            site.block_page_count <= 4
        )
        weight = np.bincount(site.block, is_content / np.sqrt(site.repeats), site.block_count)
        main = select_top_rows(site.occurrence_page, weight[site.occurrence_block])
        main = main[weight[site.occurrence_block[main]] > 0]
        slot_by_block = np.full(site.block_count, -1)
        slot_by_block[site.block] = site.slot
        self._main_slot = np.full(site.size, -2)
        self._main_slot[site.occurrence_page[main]] = slot_by_block[site.occurrence_block[main]]
        self._slots = sort_unique(
            pack_keys(site.occurrence_page, slot_by_block[site.occurrence_block])
        )
        starts = np.searchsorted(site.block, site.occurrence_block[main])
        listing_index, rows = expand_ranges(
            starts, np.searchsorted(site.block, site.occurrence_block[main], "right") - starts
        )
        has_multiple_links = sum_by_group(listing_index) > 1
        self._listed_pairs = sort_unique(
            pack_keys(site.occurrence_page[main][listing_index], site.target[rows])[
                has_multiple_links
            ]
        )

    def has_shared_slot(self, pages: Array, heads: Array) -> Array:
        """Return whether each page has links in the slot of its head's main listing."""
        return find_rows(self._slots, pack_keys(pages, self._main_slot[heads])) >= 0

    def is_listed_by(self, heads: Array, pages: Array) -> Array:
        """Return whether each page is an item of its head. A link back in that slot is a pager."""
        site = self._site
        in_main_slot = site.slot == self._main_slot[site.target]
        occurrence, entry = site.expand_entries(in_main_slot & np.isin(site.target, heads))
        reverse_pairs = sort_unique(pack_keys(site.target[entry], site.occurrence_page[occurrence]))
        pairs = pack_keys(heads, pages)
        is_listed: Array = (find_rows(self._listed_pairs, pairs) >= 0) & (
            find_rows(reverse_pairs, pairs) < 0
        )
        return is_listed
