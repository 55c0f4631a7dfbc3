"""The template of a set of pages: the links, slots and style sheets that most of them have."""

import numpy as np
from scipy.sparse import csr_array

from webatlas.core.parsing.urls import get_host
from webatlas.core.utils.arrays import Array, assign_group_ids, expand_ranges, pack_keys
from webatlas.mapper.tree.page_graph import PageGraph

MIN_SITE_SIZE = 5  # With fewer pages, the template cannot be distinguished from the content.


def _build_binary_matrix(rows: Array, columns: Array, height: int, width: int) -> csr_array:
    """Return a matrix with 1 at each (row, column) coordinate."""
    coordinates = rows.astype(np.int32), columns.astype(np.int32)
    matrix: csr_array = csr_array(
        (np.ones(len(rows), np.int32), coordinates), shape=(height, width)
    )
    matrix.data[:] = 1  # Duplicate coordinates were summed.
    return matrix


class TemplateFeatures:
    """The features of each page and block, as sparse matrices. A mention is a target in a slot."""

    def __init__(self, graph: PageGraph) -> None:
        page_count, block_count = len(graph.urls), len(graph.entry_start) - 1
        occurrence_page, _ = expand_ranges(
            graph.page_block_start[:-1], np.diff(graph.page_block_start)
        )
        block, _ = expand_ranges(graph.entry_start[:-1], np.diff(graph.entry_start))
        mention, slot = (
            assign_group_ids(pack_keys(graph.slot, graph.target)),
            assign_group_ids(graph.slot),
        )
        self.has_markup = graph.has_markup
        self.mention_target = np.zeros(mention.max(initial=0) + 1, np.int32)
        self.mention_target[mention] = graph.target
        self.page_blocks = _build_binary_matrix(
            occurrence_page, graph.page_blocks, page_count, block_count
        )
        self.mentions = _build_binary_matrix(block, mention, block_count, len(self.mention_target))
        self.targets = _build_binary_matrix(block, graph.target, block_count, page_count)
        self.slots = _build_binary_matrix(block, slot, block_count, slot.max(initial=0) + 1)
        # Unrelated hosts share the style sheets of public CDNs, so those count within a host only.
        hosts = set(map(get_host, graph.urls))
        stylesheet_ids: dict[tuple[str, str], int] = {}
        style_set_ids: dict[tuple[str, tuple[str, ...]], int] = {}
        page_styles = zip(map(get_host, graph.urls), graph.styles, strict=True)
        set_by_page = np.array(
            [style_set_ids.setdefault(style_key, len(style_set_ids)) for style_key in page_styles]
        )
        references = [
            (
                number,
                stylesheet_ids.setdefault(
                    (url, "" if get_host(url) in hosts else host), len(stylesheet_ids)
                ),
            )
            for (host, urls), number in style_set_ids.items()
            for url in urls
        ]
        self.style_sets = _build_binary_matrix(
            np.arange(page_count), set_by_page, page_count, len(style_set_ids)
        )
        set_indexes, sheet_indexes = np.array(references, np.int32).reshape(-1, 2).T
        self.stylesheets = _build_binary_matrix(
            set_indexes, sheet_indexes, len(style_set_ids), len(stylesheet_ids) + 1
        )


class Templates:
    """The template of each part in `part_by_page`, and the links between the parts."""

    def __init__(self, features: TemplateFeatures, part_by_page: Array) -> None:
        part_count, page_count = part_by_page.max() + 1, len(part_by_page)
        members = _build_binary_matrix(part_by_page, np.arange(page_count), part_count, page_count)
        part_blocks = members @ features.page_blocks
        self.size = np.bincount(part_by_page)
        self._html_page_counts = np.bincount(part_by_page, features.has_markup)
        self._is_small = self._html_page_counts < MIN_SITE_SIZE
        self.menus = self._select_majority_features(part_blocks @ features.mentions)
        self.layout = self._select_majority_features(part_blocks @ features.slots)
        self.styles = self._select_majority_features(
            members @ features.style_sets @ features.stylesheets
        )
        # linked_page_counts[a, b] is the number of pages of b that are linked from a.
        self.linked_page_counts = (
            (part_blocks @ features.targets).astype(bool).astype(np.int32) @ members.T
        ).tocsr()
        part, mention = self.menus.nonzero()
        self.menu_targets = _build_binary_matrix(
            part, features.mention_target[mention], part_count, page_count
        )
        is_internal = part_by_page[features.mention_target[mention]] == part
        self.has_home = (np.bincount(part, is_internal, part_count) > 0) & ~self._is_small

    def _select_majority_features(self, counts: csr_array) -> csr_array:
        coo_matrix = counts.tocoo()
        is_common = 2 * coo_matrix.data >= self._html_page_counts[coo_matrix.row]
        return _build_binary_matrix(
            coo_matrix.row[is_common], coo_matrix.col[is_common], *counts.shape
        )

    def compute_overlap(
        self, features: csr_array, left: Array, right: Array, min_shared: int = 1
    ) -> Array:
        """Return for each pair the fraction of the smaller template that the other also has.

        An overlap of fewer than `min_shared` features counts as 0.
        """
        shared = features[left].multiply(features[right]).sum(axis=1)
        sizes, is_small = features.sum(axis=1), self._is_small
        min_sizes = np.select(
            [is_small[left] & ~is_small[right], is_small[right] & ~is_small[left]],
            [sizes[right], sizes[left]],
            np.minimum(sizes[left], sizes[right]),
        )
        ratios: Array = (shared >= min_shared) * shared / np.maximum(min_sizes, 1)
        return ratios
