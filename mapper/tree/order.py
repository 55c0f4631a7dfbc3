"""Sorts siblings in the site's order, but moves sections ahead of minor pages."""

from collections import Counter

import numpy as np

from webatlas.mapper.tree.model import ParentChoice, compute_subtree_sizes
from webatlas.mapper.tree.site_graph import SiteGraph

_MIN_SECTION_SIZE = 10  # pages
_MIN_SIBLING_COUNT = 30  # siblings


def sort_pages(site: SiteGraph, choices: list[ParentChoice]) -> list[int]:
    """Return the pages so that each comes after the siblings that it should follow."""
    parents = [choice.parent for choice in choices]
    sizes = compute_subtree_sizes(parents)
    sections = [page for page, size in enumerate(sizes) if size >= _MIN_SECTION_SIZE]
    promoted = _find_promoted_sections(sections, parents, site.root)
    utility_pages, section_menu_end = _find_utility_pages(site, choices, sizes)

    def get_sort_key(page: int) -> tuple[float, ...]:
        order = choices[page].order
        is_deferred = page in utility_pages and order < section_menu_end
        position = section_menu_end if is_deferred else order
        # Where the site gives no order, large sections go first. Then page 2 precedes page 10.
        return (
            page not in promoted,
            position,
            is_deferred,
            order,
            -sizes[page],
            len(site.urls[page]),
        )

    return sorted(range(site.size), key=get_sort_key)


def _find_utility_pages(
    site: SiteGraph, choices: list[ParentChoice], sizes: list[int]
) -> tuple[set[int], float]:
    """Find the home page's menus such as "Search, Cart, Contact", whose pages have no children.

    Return their pages, and the order at which the menus of the site's sections end.
    """
    is_site_wide = (site.inlinks > max(2, site.size / 2)) & ~site.is_archive
    entries = site.home_entries[is_site_wide[site.target[site.home_entries]]]
    menus: dict[int, list[int]] = {}
    for page, menu in zip(site.target[entries].tolist(), site.block[entries].tolist(), strict=True):
        if choices[page].parent == site.root:
            menus.setdefault(menu, []).append(page)
    sections = {
        page
        for page in np.flatnonzero(is_site_wide & site.in_menu).tolist()
        if choices[page].parent == site.root and sizes[page] >= _MIN_SECTION_SIZE
    }
    main_menu_pages = sections.union(
        *(pages for pages in menus.values() if sections.intersection(pages))
    )
    leaf_menus = (pages for pages in menus.values() if all(sizes[page] == 1 for page in pages))
    return set[int]().union(*leaf_menus), max(
        (choices[page].order for page in main_menu_pages), default=0
    )


def _find_promoted_sections(sections: list[int], parents: list[int], root: int) -> set[int]:
    """Return the few sections among many leaf siblings, except among the root's children."""
    sibling_counts, section_counts = Counter(parents), Counter(parents[page] for page in sections)
    return {
        page
        for page in sections
        if parents[page] != root
        and sibling_counts[parents[page]]
        >= max(_MIN_SIBLING_COUNT, 5 * section_counts[parents[page]])
    }
