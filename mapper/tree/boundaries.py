"""Divide the pages of a group of hosts into sites.

Directories are the units. Those that share a template (the same links in the same slots, or the
same style sheets) are one site. A set of directories without a home page then joins the site that
links to it. Links are never sufficient to join two sites with different templates.
"""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from webatlas.core.utils.arrays import Array, pack_keys, select_top_rows
from webatlas.mapper.tree.disjoint_set import DisjointSet
from webatlas.mapper.tree.page_graph import PageGraph
from webatlas.mapper.tree.paths import get_url_directory, iter_ancestor_paths
from webatlas.mapper.tree.templates import MIN_SITE_SIZE, TemplateFeatures, Templates

_USER_DIRECTORY = re.compile(r"/(?:~|%7E)([^/]+)", re.I)
_MAX_DIRECTORIES = 5000  # only the largest are tried, which bounds the work
_NEIGHBOR_COUNT = 3  # a part is compared with those that it has the most links with
# Fractions of a part's pages that are linked from another part.
_LOW_LINK_RATIO, _MAJORITY_LINK_RATIO, _HIGH_LINK_RATIO = 0.3, 0.5, 0.85

type Pairs = Iterable[tuple[int, int]]


def split_into_sites(graph: PageGraph) -> list[Array]:
    """Return the sorted page indexes of each site."""
    directories, unit, parent_units = _assign_directories(graph.urls)
    if len(directories) == 1:
        return [np.arange(len(unit), dtype=np.int32)]
    features, disjoint_set = TemplateFeatures(graph), DisjointSet(len(directories))

    def merge_pairs(pairs: Pairs) -> Array:
        for first, second in pairs:
            if not _has_different_owners(directories[first], directories[second]):
                disjoint_set.merge_sets(first, second)
        return np.array([disjoint_set.find_root(number) for number in range(len(directories))])

    representatives = merge_pairs(_find_template_pairs(Templates(features, unit), parent_units))
    parts = Templates(features, representatives[unit])
    site = merge_pairs(
        [
            *_find_translation_pairs(parts),
            *_iter_dependent_pairs(parts, directories, representatives, parent_units),
        ]
    )[unit]
    pages = np.argsort(site, stable=True).astype(np.int32)
    return np.split(pages, np.flatnonzero(np.diff(site[pages])) + 1)


def _has_different_owners(first: str, second: str) -> bool:
    """Return whether two directories of one host differ in their user directory (`/~name/`)."""
    if first.partition("/")[0] != second.partition("/")[0]:
        return False
    return _USER_DIRECTORY.findall(first)[:1] != _USER_DIRECTORY.findall(second)[:1]


def _assign_directories(urls: list[str]) -> tuple[list[str], Array, Array]:
    """Return the candidate directories, each page's index into them, and each one's parent."""
    page_directories = [get_url_directory(url) for url in urls]
    chains = {
        directory: [directory, *iter_ancestor_paths(directory)]
        for directory in set(page_directories)
    }
    sizes = Counter[str]()
    for directory, count in Counter(page_directories).items():
        for ancestor in chains[directory]:
            sizes[ancestor] += count
    large_directories = [directory for directory, size in sizes.items() if size >= MIN_SITE_SIZE]
    large_directories.sort(key=lambda directory: (-sizes[directory], directory))
    eligible = {*large_directories[:_MAX_DIRECTORIES], *(chain[-1] for chain in chains.values())}
    unit_by_directory = {
        directory: next(ancestor for ancestor in chain if ancestor in eligible)
        for directory, chain in chains.items()
    }
    directories = sorted(set(unit_by_directory.values()))
    unit_index = {directory: index for index, directory in enumerate(directories)}
    parent_units = [
        next(
            (
                unit_index[parent_path]
                for parent_path in iter_ancestor_paths(unit_directory)
                if parent_path in unit_index
            ),
            -1,
        )
        for unit_directory in directories
    ]
    return (
        directories,
        np.array([unit_index[unit_by_directory[directory]] for directory in page_directories]),
        np.array(parent_units),
    )


def _find_top_neighbors(weights: csr_array, count: int) -> tuple[Array, Array]:
    """Pair each row with the `count` other columns in which it has the highest values."""
    coo_matrix = weights.tocoo()
    is_off_diagonal = coo_matrix.row != coo_matrix.col
    left, right = coo_matrix.row[is_off_diagonal], coo_matrix.col[is_off_diagonal]
    rows = select_top_rows(left, pack_keys(coo_matrix.data[is_off_diagonal], -right), count)
    return left[rows], right[rows]


def _find_template_pairs(units: Templates, parent_units: Array) -> Pairs:
    """Pair the nested or linked units that have the same menus or style sheets."""
    left, right = _find_top_neighbors(
        units.linked_page_counts + units.linked_page_counts.T, _NEIGHBOR_COUNT
    )
    nested_units = np.flatnonzero(parent_units >= 0)
    left, right = (
        np.concatenate([left, nested_units]),
        np.concatenate([right, parent_units[nested_units]]),
    )
    is_similar = units.compute_overlap(units.menus, left, right) >= 0.5
    is_similar |= units.compute_overlap(units.styles, left, right) > 0.5
    # Sites that link to each other from every page have their home pages in common, but no more.
    is_similar |= units.compute_overlap(units.menu_targets, left, right, min_shared=5) >= 0.5
    return zip(left[is_similar].tolist(), right[is_similar].tolist(), strict=True)


def _find_translation_pairs(parts: Templates) -> Pairs:
    """Pair the parts that have menus of their own, but one layout and links from page to page."""
    left, right = _find_top_neighbors(
        parts.linked_page_counts.minimum(parts.linked_page_counts.T), _NEIGHBOR_COUNT
    )
    if not len(left):
        return []
    mutual_links = np.minimum(
        parts.linked_page_counts[left, right], parts.linked_page_counts[right, left]
    )
    is_similar = mutual_links >= np.maximum(
        3, _LOW_LINK_RATIO * np.minimum(parts.size[left], parts.size[right])
    )
    is_similar &= parts.compute_overlap(parts.layout, left, right, min_shared=2) >= 0.5
    return zip(left[is_similar].tolist(), right[is_similar].tolist(), strict=True)


def _iter_dependent_pairs(
    parts: Templates, directories: list[str], representatives: Array, parent_units: Array
) -> Pairs:
    """Pair each dependent part with exactly one other, so that it never joins two sites."""
    links = parts.linked_page_counts.tocoo()
    linked_counts = dict(
        zip(pack_keys(links.row, links.col).tolist(), links.data.tolist(), strict=True)
    )
    targets, sources = _find_top_neighbors(parts.linked_page_counts.T.tocsr(), 1)
    main_source = dict(zip(targets.tolist(), sources.tolist(), strict=True))
    has_styles = parts.styles.sum(axis=1) > 0
    hosts = [directory.partition("/")[0] for directory in directories]
    top_units: dict[int, int] = {}
    for unit in sorted(range(len(directories)), key=lambda unit: directories[unit].count("/")):
        top_units.setdefault(int(representatives[unit]), unit)

    def get_linked_ratio(source: int, part: int) -> float:
        """Return the fraction of the pages of `part` that `source` links to."""
        return float(linked_counts.get((source << 32) + part, 0) / parts.size[part])

    for part, top_unit in top_units.items():
        parent_part = (
            int(representatives[parent_units[top_unit]]) if parent_units[top_unit] >= 0 else None
        )
        if parent_part is not None:
            # Plain pages have no template to compare, so mutual links decide.
            is_unstyled = not (has_styles[part] or has_styles[parent_part])
            is_mutual = get_linked_ratio(parent_part, part) and get_linked_ratio(part, parent_part)
            if get_linked_ratio(parent_part, part) >= _HIGH_LINK_RATIO or (
                is_unstyled and is_mutual
            ):
                yield part, parent_part
                continue
        if parts.has_home[part]:
            continue
        source, is_small = main_source.get(part), parts.size[part] < MIN_SITE_SIZE
        if source is None:
            if parent_part is not None and (is_small or not has_styles[part]):
                yield part, parent_part
        elif hosts[source] == hosts[top_unit]:
            if get_linked_ratio(source, part) >= _MAJORITY_LINK_RATIO or not has_styles[part]:
                yield part, source
        elif get_linked_ratio(source, part) >= _MAJORITY_LINK_RATIO and not is_small:
            yield part, source
