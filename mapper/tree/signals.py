"""The kinds of evidence that propose a parent for a page.

Each `compute_*_signal` function returns a `Signal`: candidate (child, parent) pairs with features.
"""

import re
from typing import NamedTuple

import numpy as np

from webatlas.core.utils.arrays import (
    Array,
    assign_group_ids,
    compute_group_max,
    compute_group_mean,
    expand_ranges,
    find_rows,
    pack_keys,
    select_top_rows,
    sort_unique,
    sum_by_group,
    take_rows,
    unpack_keys,
)
from webatlas.extraction.outline import model as trait
from webatlas.mapper.tree.declarations import find_declared_parents
from webatlas.mapper.tree.links import LinkTable
from webatlas.mapper.tree.site_graph import SiteGraph

_MAX_COMPETING_LISTINGS = 4
_SECTION_NUMBER = re.compile(r"(?:[^\W\d]+\.?\s)?((?:\d+|[A-Z](?=\.))(?:\.\d+)*)\.?\s")


class Signal(NamedTuple):
    """The candidate pairs from one kind of evidence, with their features."""

    pairs: Array  # pack_keys(child, parent), sorted and distinct
    features: dict[str, Array]  # scaled to about 1; benchmarks/tree_priors.toml weighs them
    scores: Array  # a rough order, which decides the few pairs of a child that are worth scoring
    peers: dict[str, Array]  # groups of pairs that tend to be right or wrong together
    order: Array | None = None  # of a parent's children


def compress_features(features: dict[str, Array]) -> dict[str, Array]:
    """Keep features in two bytes or less, since a large site has millions of pairs."""
    return {
        name: values if values.dtype == bool else values.astype(np.float16)
        for name, values in features.items()
    }


def compute_listing_signal(site: SiteGraph, links: LinkTable) -> Signal:
    """Propose parents that link to the child, preferably from a dedicated listing."""
    scores = (
        4.0 * links.is_listing_item
        + links.has_traits(trait.LEADING)
        + links.has_traits(trait.IN_LIST | trait.IN_TABLE | trait.IN_HEADING)
        - 2 * links.has_traits(trait.FRAGMENT)
        - 2 * links.is_nested
        - links.has_traits(trait.IN_PROSE)
        + 4 * links.is_companion
        - 0.5 * np.log(links.repeats)
    )
    pairs = pack_keys(links.target, links.source)
    rows = select_top_rows(pairs, scores)
    pairs, child, parent = pairs[rows], links.target[rows], links.source[rows]
    is_listing_item, size = links.is_listing_item[rows], links.size[rows]
    listing = assign_group_ids(links.listing[rows])
    specificity = np.where(is_listing_item, -np.log(size), -np.inf)
    is_most_specific = is_listing_item & (specificity == compute_group_max(child, specificity))
    is_section_listing = is_listing_item & (parent != site.root)
    features = {
        "linked": np.ones(len(rows), bool),
        "only link": sum_by_group(child) == 1,
        "listed": is_listing_item,
        "tightest for its items": is_listing_item * compute_group_mean(listing, is_most_specific),
        "share of parent's links": sum_by_group(listing) / sum_by_group(parent),
        "link repeats": np.log(links.repeats[rows]) / 4,
        "slot echoes": links.slot_reciprocity[rows],
        "slot links peers": links.slot_peer_ratio[rows] ** 2,
        "listing spans the site": np.sqrt(size / site.size),
        "listed by a menu page": is_section_listing
        & site.in_menu[parent]
        & (links.slot_page_count[rows] > 2),
        "parent is an overview": links.is_from_overview[rows],
        "link nested deeper": links.is_nested[rows],
        "companion": links.is_companion[rows],
        "text is title": links.text[rows] == site.label_hashes[child],
        **_compute_nesting_features(site, pairs, is_listing_item, size, links.slot[rows]),
    }
    for name, bit in {
        "link leads": trait.LEADING,
        "link in list": trait.IN_LIST,
        "link in table": trait.IN_TABLE,
        "link in prose": trait.IN_PROSE,
        "link to fragment": trait.FRAGMENT,
        "link incidental": trait.INCIDENTAL,
    }.items():
        features[name] = links.has_traits(bit)[rows]
    peers = {"listing": listing, "slot": _group_link_roles(links, links.is_nested)[rows]}
    scores = scores[rows] + 2 * features["share of parent's links"] - 0.1 * np.log(size)
    return Signal(pairs, compress_features(features), scores, peers, rows.astype(np.int32))


def _compute_nesting_features(
    site: SiteGraph, pairs: Array, is_listing_item: Array, size: Array, slot: Array
) -> dict[str, Array]:
    """Compare the listings of each child: a section also lists the items of its subsections."""
    child, parent = unpack_keys(pairs)
    rows = np.flatnonzero(is_listing_item)
    rows = rows[select_top_rows(child[rows], -size[rows], _MAX_COMPETING_LISTINGS)]
    starts = np.searchsorted(child[rows], child)
    outer, competitors = expand_ranges(
        starts, np.searchsorted(child[rows], child, "right") - starts
    )
    inner = rows[competitors]
    is_broader = size[inner] < size[outer]
    outer, inner = outer[is_broader], inner[is_broader]
    parent_pairs = pack_keys(parent[inner], parent[outer])
    links_to_inner = take_rows(is_listing_item, find_rows(pairs, parent_pairs))
    links_to_inner |= find_rows(sort_unique(pack_keys(site.target, site.head)), parent_pairs) >= 0
    contains = is_listing_item[outer] & (
        sum_by_group(assign_group_ids(parent_pairs)) >= np.maximum(2, 0.8 * size[inner])
    )
    aggregates_inner = links_to_inner & contains & (slot[outer] == slot[inner])
    spans_inner = links_to_inner & contains & ~aggregates_inner
    refines = aggregates_inner & (parent[outer] != site.root)
    return {
        "listed through another": np.bincount(outer, links_to_inner, len(pairs)) > 0,
        "contains another listing": np.bincount(outer, aggregates_inner, len(pairs)) > 0,
        "spans another listing": np.bincount(outer, spans_inner, len(pairs)) > 0,
        "refines another listing": np.bincount(inner, refines, len(pairs)) > 0,
    }


def _group_link_roles(links: LinkTable, variant: Array) -> Array:
    """Group the links that have the same role throughout the site."""
    shape = links.traits & (trait.LEADING | trait.FRAGMENT | trait.IN_PROSE)
    return assign_group_ids(pack_keys(links.slot, shape + variant))


def compute_backlink_signal(site: SiteGraph, links: LinkTable, listing_signal: Signal) -> Signal:
    """Propose parents that the child links to, preferably from a dedicated template slot."""
    pairs = pack_keys(links.source, links.target)
    is_reciprocal = take_rows(
        listing_signal.features["listed"], find_rows(listing_signal.pairs, pairs)
    )
    roles = _group_link_roles(links, links.is_last)
    role_reciprocity = sum_by_group(roles, is_reciprocal) / (sum_by_group(roles) + 2)
    scores = (
        3 * role_reciprocity
        + is_reciprocal
        + 0.5 * links.is_last
        + 2 * links.has_traits(trait.CATEGORY)
        - 0.5 * np.log(links.size)
        - links.has_traits(trait.IN_PROSE | trait.FRAGMENT)
        - links.has_traits(trait.INCIDENTAL)
        - links.slot_reciprocity
    )
    rows = select_top_rows(pairs, scores)
    features = {
        "links back": np.ones(len(rows), bool),
        "role leads to listings": role_reciprocity[rows],
        "back block size": np.log(links.size[rows]) / 4,
        "back slot size": np.log(links.slot_size[rows]) / 4,
        "back slot repeats": np.log(links.slot_repeats[rows]) / 4,
        "back slot echoes": links.slot_reciprocity[rows],
        "lists the parent": links.is_listing_item[rows],
    }
    for name, bit in {
        "back in heading": trait.IN_HEADING,
        "back in prose": trait.IN_PROSE | trait.FRAGMENT,
        "back incidental": trait.INCIDENTAL,
        "back to category": trait.CATEGORY,
    }.items():
        features[name] = links.has_traits(bit)[rows]
    return Signal(
        pairs[rows], compress_features(features), scores[rows], {"back slot": roles[rows]}
    )


def compute_menu_signal(site: SiteGraph) -> Signal:
    """Propose the head of a list that contains the child, or the root for a site-wide menu."""
    is_site_wide = site.repeats > max(2, site.size / 2)
    is_top_level = is_site_wide & ((site.head < 0) | (site.head == site.root))
    head = np.where(is_top_level, site.root, site.head)
    # A menu heading that links to the current page is not a list head.
    is_self_link = is_site_wide & ~is_top_level & (site.block_page_count <= 2)
    rows = np.flatnonzero((head >= 0) & (head != site.target) & ~is_self_link)
    traits, child = site.traits[rows], site.target[rows]
    is_nested = (traits & trait.NESTED > 0) & ~is_top_level[rows]
    is_leading = (traits & (trait.LEADING | trait.FRAGMENT)) == trait.LEADING
    votes = np.sqrt(site.block_page_count[rows]) * np.where(is_leading, 1, 0.05)
    pairs, first, pair = np.unique(
        pack_keys(child, head[rows]), return_index=True, return_inverse=True
    )

    def compute_vote_ratio(mask: Array) -> Array:
        vote_sums = np.bincount(pair, votes * mask, len(pairs))
        ratios: Array = vote_sums / np.maximum(sum_by_group(child[first], vote_sums), 1)
        return ratios

    features = {
        "nested under": compute_vote_ratio(is_nested),
        "listed below": compute_vote_ratio(~is_nested & ~is_top_level[rows]),
        "in main menu": compute_vote_ratio(is_top_level[rows]),
        "nested in a menu": compute_vote_ratio(is_nested & (site.repeats[rows] > 3)),
    }
    best = select_top_rows(pair, votes)
    peers = {"menu slot": site.slot[rows[best]]}
    return Signal(pairs, features, sum(features.values(), np.zeros(len(pairs))), peers, rows[best])


def compute_declaration_signal(site: SiteGraph, first_page: Array) -> Signal:
    """Propose the parent that the child declares, or the first page of its listing."""
    pagination_parents = np.where(first_page != np.arange(site.size), first_page, -1)
    return _create_parent_signal(
        find_declared_parents(site) | {"continues": pagination_parents}, peer_feature="open submenu"
    )


def compute_url_signal(site: SiteGraph, listing_signal: Signal) -> Signal:
    """Propose parents whose URL, section number or name is a prefix of the child's."""
    path_parent = np.where(site.path_parent == site.root, -1, site.path_parent)
    return _create_parent_signal(
        {
            "folder": path_parent,
            "folder above": take_rows(path_parent, path_parent, -1),
            "folder hub": _find_directory_hubs(site, listing_signal),
            "menu folder": _find_menu_ancestors(site, path_parent),
            "section number": _find_section_number_parents(site),
            "name extends": _find_name_prefix_parents(site),
            "heading names it": _find_heading_parents(site),
            "root": np.full(site.size, site.root),
        },
        peer_feature="folder",
    )


def _find_directory_hubs(site: SiteGraph, listing_signal: Signal) -> Array:
    """Return, for a directory without an index page, the page that lists most of its others."""
    child, parent = unpack_keys(listing_signal.pairs)
    directory = site.directory
    is_same_directory = (directory[child] == directory[parent]) & (
        directory[child] != directory[site.root]
    )
    listed_counts = np.bincount(
        parent, is_same_directory * (listing_signal.features["listed"] + 0.1), site.size
    )
    hubs = select_top_rows(directory, listed_counts + site.inlinks / (site.inlinks + 1) / 10)
    covers = np.bincount(parent, is_same_directory, site.size)[hubs] >= 0.6 * (
        np.bincount(directory) - 1
    )
    hub = np.where(covers, hubs, -1)[directory]
    has_index_page = np.array([name in site.page_by_path for name in site.directory_names])[
        directory
    ]
    return np.where(has_index_page, -1, hub)


def _find_menu_ancestors(site: SiteGraph, path_parent: Array) -> Array:
    """Return the nearest page that contains each page's URL and is in a menu."""
    parents = path_parent
    while (is_unresolved := ~take_rows(site.in_menu, parents, True)).any():
        parents = np.where(is_unresolved, path_parent[parents], parents)
    return parents


def _find_section_number_parents(site: SiteGraph) -> Array:
    """Return the page titled "4.2 ..." for the page titled "4.2.1 ...", if there is just one."""
    numbers = [match[1] if (match := _SECTION_NUMBER.match(label)) else "" for label in site.labels]
    page_by_key: dict[str, int] = {}
    for page, number in enumerate(numbers):
        page_by_key[number] = -1 if number in page_by_key else page
    page_by_key[""] = -1
    return np.array([page_by_key.get(number.rpartition(".")[0], -1) for number in numbers])


def _find_name_prefix_parents(site: SiteGraph) -> Array:
    """Return the page at `/tools` for the page at `/tools-saws`."""
    parents = []
    for path_key in site.path_keys:
        stem = path_key[: max(path_key.rfind("-"), path_key.rfind("_"))]
        parents.append(site.page_by_path.get(stem, -1) if "/" not in path_key[len(stem) :] else -1)
    return np.array(parents)


def _find_heading_parents(site: SiteGraph) -> Array:
    """Return for each page the page whose label is the heading just above its own heading."""
    page_by_key = {site.labels[page]: page for page in site.pages_by_inlinks}
    names = (
        headings[index - 1] if label in headings and (index := headings.index(label)) else ""
        for label, headings in zip(site.labels, site.headings, strict=True)
    )
    parents = np.array([page_by_key.get(name, -1) if name else -1 for name in names])
    # A heading on half of the pages is the site's name.
    return np.where(sum_by_group(parents + 1) < site.size / 2, parents, -1)


def _create_parent_signal(parents: dict[str, Array], peer_feature: str) -> Signal:
    """Make a signal of arrays that each name at most one parent for every page.

    The pairs with `peer_feature` are peers, since a site follows that rule consistently or not.
    """
    keys = [
        pack_keys(np.flatnonzero(parent_indexes >= 0), parent_indexes[parent_indexes >= 0])
        for parent_indexes in parents.values()
    ]
    pairs = sort_unique(np.concatenate(keys))
    child, parent = unpack_keys(pairs)
    features = {name: parent_indexes[child] == parent for name, parent_indexes in parents.items()}
    peers = {peer_feature: features[peer_feature].astype(np.int8) - 1}
    return Signal(pairs, features, np.zeros(len(pairs)), peers)
