"""One site's pages and links, numbered from 0."""

from collections.abc import Collection, Mapping
from functools import cached_property
from posixpath import commonpath

import numpy as np
from scipy.sparse import csr_array

from webatlas.core.utils.arrays import (
    Array,
    assign_group_ids,
    expand_ranges,
    find_rows,
    pack_keys,
    select_top_rows,
    sum_by_group,
)
from webatlas.extraction.outline.layout import hash_text
from webatlas.extraction.outline.model import CATEGORY, FRAGMENT, IN_LIST, IN_PROSE, INCIDENTAL
from webatlas.mapper.tree.labels import compute_labels
from webatlas.mapper.tree.page_graph import PageGraph
from webatlas.mapper.tree.paths import (
    ARCHIVE_PATH,
    compute_path_key,
    get_url_directory,
    iter_ancestor_paths,
)


class SiteGraph:
    """The part of a `PageGraph` that belongs to one site.

    An occurrence is a block on a page. An entry is a link in a block, shared by all occurrences.
    """

    def __init__(self, graph: PageGraph, pages: Array, seeds: Collection[str]) -> None:
        page_indexes = pages.tolist()
        local_index = {page: number for number, page in enumerate(page_indexes)}
        self.size = len(pages)
        self.urls = [graph.urls[page] for page in page_indexes]
        self.url_lengths = np.array([len(url) for url in self.urls], np.int32)
        self.path_keys = [compute_path_key(url) for url in self.urls]
        directory_ids: dict[str, int] = {}
        self.directory = np.array(
            [
                directory_ids.setdefault(get_url_directory(url), len(directory_ids))
                for url in self.urls
            ]
        )
        self.directory_names = list(directory_ids)
        self.titles = [graph.titles[page] for page in page_indexes]
        self.breadcrumbs = [
            [
                local_index[ancestor]
                for ancestor in graph.breadcrumbs[page]
                if ancestor in local_index
            ]
            for page in page_indexes
        ]
        self.has_markup = graph.has_markup[pages]
        self.original = find_rows(pages, graph.original[pages])
        self.up = find_rows(pages, graph.up[pages])
        self.category = find_rows(pages, graph.category[pages])

        starts = graph.page_block_start[pages]
        self.occurrence_page, rows = expand_ranges(
            starts, graph.page_block_start[pages + 1] - starts
        )
        blocks, self.occurrence_block = np.unique(graph.page_blocks[rows], return_inverse=True)
        self.block_count = len(blocks)

        starts = graph.entry_start[blocks]
        block, rows = expand_ranges(starts, graph.entry_start[blocks + 1] - starts)
        target = find_rows(pages, graph.target[rows])
        is_internal = target >= 0
        self.block, self.target, rows = block[is_internal], target[is_internal], rows[is_internal]
        self.slot = assign_group_ids(graph.slot[rows])
        self.head = find_rows(pages, graph.head[rows])
        self.traits = graph.traits[rows].astype(np.int16)
        self.text = graph.text[rows]
        # The number of pages with the entry's exact block, and with its link in the same slot.
        self.block_page_count = np.bincount(self.occurrence_block, minlength=len(blocks)).astype(
            np.int32
        )[self.block]
        self.repeats = sum_by_group(
            assign_group_ids(pack_keys(self.slot, self.target)), self.block_page_count
        )
        self.inlinks = np.bincount(self.target, self.block_page_count, self.size)
        in_menu = (self.repeats > max(2, self.size / 4)) & (self.block_page_count > 2)
        in_menu &= (self.traits & IN_LIST > 0) | (sum_by_group(self.block) > 2)
        self.in_menu = np.bincount(self.target, in_menu, self.size) > 0

        self.root = self._select_home_page(graph.entry_pages, seeds)
        self.headings = [graph.headings[page] for page in page_indexes]
        self.labels = compute_labels(self.urls, self.titles, self.headings, self.root)
        self.label_hashes = np.array([hash_text(label) for label in self.labels])

    @cached_property
    def pages_by_inlinks(self) -> list[int]:
        """The pages, with the most linked last."""
        pages: list[int] = np.argsort(self.inlinks, stable=True).tolist()
        return pages

    @cached_property
    def page_by_path(self) -> dict[str, int]:
        """The page for each path key. Of several, the one with the most inlinks is used."""
        return {self.path_keys[page]: page for page in self.pages_by_inlinks}

    @cached_property
    def path_parent(self) -> Array:
        """For each page, the nearest page whose URL contains its own, or -1."""
        has_markup, page_by_path = self.has_markup.tolist(), self.page_by_path
        parents = [-1] * self.size
        for page, path_key in enumerate(self.path_keys):
            for ancestor in iter_ancestor_paths(path_key):
                if ancestor in page_by_path and has_markup[page_by_path[ancestor]]:
                    parents[page] = page_by_path[ancestor]
                    break
        return np.array(parents, np.int32)

    @cached_property
    def is_archive(self) -> Array:
        """For each page, whether its URL is that of a tag, an author or a date."""
        return np.array([bool(ARCHIVE_PATH.search(path_key)) for path_key in self.path_keys])

    @cached_property
    def home_entries(self) -> Array:
        """The home page's best link to each page, menus included, from the top down."""
        blocks = self.occurrence_block[self.occurrence_page == self.root]
        starts = np.searchsorted(self.block, blocks)
        _, entries = expand_ranges(starts, np.searchsorted(self.block, blocks, "right") - starts)
        excluded_traits = IN_PROSE | FRAGMENT | CATEGORY | INCIDENTAL
        entries = entries[self.traits[entries] & excluded_traits == 0]
        rows = select_top_rows(self.target[entries], self.traits[entries] & IN_LIST)
        best_entries: Array = entries[np.sort(rows)]
        return best_entries

    def expand_entries(self, mask: Array) -> tuple[Array, Array]:
        """Return the (occurrence, entry) indexes of every occurrence of the entries in `mask`."""
        entries = np.flatnonzero(mask).astype(np.int32)
        bounds = np.searchsorted(self.block[entries], np.arange(self.block_count + 1))
        occurrence, rows = expand_ranges(
            bounds[self.occurrence_block], np.diff(bounds)[self.occurrence_block]
        )
        return occurrence, entries[rows]

    def build_click_graph(self) -> csr_array:
        """Return the links with each block as a node of its own, so that a menu counts once."""
        sources = np.concatenate([self.occurrence_page, self.size + self.block])
        targets = np.concatenate([self.size + self.occurrence_block, self.target])
        node_count = self.size + self.block_count
        coordinates = sources.astype(np.int32), targets.astype(np.int32)
        return csr_array((np.ones(len(sources)), coordinates), shape=(node_count, node_count))

    def _select_home_page(self, entry_pages: Mapping[str, str], seeds: Collection[str]) -> int:
        """Choose the page at the top of the site's URLs, else a seed, else the most linked."""
        paths: dict[str, list[str]] = {}
        for path_key in self.path_keys:
            path = path_key.partition("?")[0]
            paths.setdefault(path.partition("/")[0], []).append(path)
        top_paths = set(map(commonpath, paths.values()))
        home_urls = {
            entry_pages[path_key] for path_key in (*top_paths, *paths) if path_key in entry_pages
        }
        inlinks, has_markup = self.inlinks.tolist(), self.has_markup.tolist()
        is_duplicate = ((self.original >= 0) & (self.original != np.arange(self.size))).tolist()

        def compute_penalty(page: int) -> tuple[float, ...]:
            url, path_key = self.urls[page], self.path_keys[page]
            is_top_level = path_key in top_paths or url in home_urls
            return (
                not has_markup[page],
                not is_top_level,
                not is_top_level and url not in seeds,
                0 if url in home_urls else path_key.count("/"),
                is_duplicate[page],
                -inlinks[page],
                len(url),
            )

        return min(range(self.size), key=compute_penalty)
