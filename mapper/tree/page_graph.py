"""A host group in compact form: pages are indexes, and a repeated link block is stored once."""

from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from struct import pack

import numpy as np

from webatlas.core.utils.arrays import Array, expand_ranges
from webatlas.mapper.tree.model import PageInput
from webatlas.mapper.tree.paths import compute_path_key

_BLOCK_COLUMNS = 5  # slot, target, head, traits, text


@dataclass
class PageGraph:
    """Pages and link blocks as arrays. Pages are sorted by URL, so the crawl order is irrelevant.

    In a column of page indexes, -1 means none.
    """

    urls: list[str]
    titles: list[str]
    headings: list[tuple[str, ...]]
    styles: list[tuple[str, ...]]
    breadcrumbs: list[tuple[int, ...]]
    entry_pages: dict[str, str]  # the redirect target of each directory without an index page
    has_markup: Array
    original: Array  # the page that this one copies, or names as canonical
    up: Array
    category: Array
    # The blocks of page p are page_blocks[page_block_start[p] : page_block_start[p + 1]].
    page_block_start: Array
    page_blocks: Array
    # The entries of block b are the rows from entry_start[b] to entry_start[b + 1].
    entry_start: Array
    slot: Array
    target: Array
    head: Array
    traits: Array
    text: Array


class _UrlIds(dict[str, int]):
    def __missing__(self, url: str) -> int:
        self[url] = url_id = len(self)
        return url_id


def build_page_graph(pages: Iterable[PageInput], aliases: Mapping[str, str]) -> PageGraph:
    """Build the graph in one pass over `pages`, without retaining their outlines."""
    url_ids = _UrlIds()
    blocks: dict[bytes, int] = {}
    interned_headings: dict[str, str] = {}
    style_sets: dict[tuple[str, ...], tuple[str, ...]] = {}
    rows = {}
    for url, title, outline, duplicate_of in pages:
        page_blocks = array("i")
        headings: tuple[str, ...] = ()
        styles: tuple[str, ...] = ()
        breadcrumb_ids: tuple[int, ...] = ()
        declared_urls: tuple[str | None, ...] = (duplicate_of, None, None)
        if outline is not None:
            target_ids = [*map(url_ids.__getitem__, outline.targets), -1]
            for block in outline.blocks:
                cells = [block.slot] * len(block.targets)
                cells += [target_ids[index] for index in block.targets + block.heads]
                cells += block.traits + block.texts
                packed = pack(f"{len(cells)}i", *cells)  # faster than `array`
                page_blocks.append(blocks.setdefault(packed, len(blocks)))
            headings = tuple(
                map(interned_headings.setdefault, outline.headings, outline.headings, strict=True)
            )
            styles = tuple(outline.styles)
            declarations = outline.declarations
            breadcrumb_ids = tuple(map(url_ids.__getitem__, declarations.breadcrumbs))
            declared_urls = (
                duplicate_of or outline.canonical,
                declarations.up,
                declarations.category,
            )
        attributes = (
            outline is not None,
            *(url_ids[target_url] if target_url else -1 for target_url in declared_urls),
        )
        rows[url] = (
            title,
            headings,
            style_sets.setdefault(styles, styles),
            breadcrumb_ids,
            attributes,
            page_blocks,
        )

    urls = sorted(rows)
    page_by_url = {url: page for page, url in enumerate(urls)}
    page_by_id = [page_by_url.get(aliases.get(url, url), -1) for url in url_ids] + [-1]
    id_to_page = np.array(page_by_id, np.int32)
    titles, all_headings, all_styles, all_breadcrumbs, all_attributes, all_page_blocks = zip(
        *map(rows.__getitem__, urls), strict=True
    )
    has_markup, original, up, category = np.array(all_attributes, np.int32).T
    block_indexes, entry_start, (slot, target, head, traits, text) = _unpack_blocks(
        list(blocks), np.frombuffer(b"".join(all_page_blocks), np.int32), id_to_page
    )
    return PageGraph(
        urls=urls,
        titles=list(titles),
        headings=list(all_headings),
        styles=list(all_styles),
        breadcrumbs=[
            tuple(map(page_by_id.__getitem__, breadcrumb_ids)) for breadcrumb_ids in all_breadcrumbs
        ],
        entry_pages={
            compute_path_key(url): aliases[url] for url in sorted(aliases) if url.endswith("/")
        },
        has_markup=has_markup.astype(bool),
        original=id_to_page[original],
        up=id_to_page[up],
        category=id_to_page[category],
        page_block_start=np.cumsum([0, *map(len, all_page_blocks)]),
        page_blocks=block_indexes,
        entry_start=entry_start,
        slot=slot,
        target=target,
        head=head,
        traits=traits,
        text=text,
    )


def _unpack_blocks(
    blocks: list[bytes], page_blocks: Array, id_to_page: Array
) -> tuple[Array, Array, list[Array]]:
    """Number the blocks by their first page, and keep the entries that lead to pages."""
    used, first = np.unique(page_blocks, return_index=True)
    order = used[np.argsort(first)]
    rank = np.zeros(len(blocks), np.int32)
    rank[order] = np.arange(len(order))
    blocks = [blocks[block] for block in order.tolist()]
    cells = np.frombuffer(b"".join(blocks), np.int32)
    sizes = np.array([len(block) // (4 * _BLOCK_COLUMNS) for block in blocks], np.int64)
    entry_block, rows = expand_ranges((np.cumsum(sizes) - sizes) * _BLOCK_COLUMNS, sizes)
    is_page_link = id_to_page[cells[rows + sizes[entry_block]]] >= 0
    entry_block, rows = entry_block[is_page_link], rows[is_page_link]
    columns = [cells[rows + sizes[entry_block] * column] for column in range(_BLOCK_COLUMNS)]
    columns[1:3] = id_to_page[columns[1]], id_to_page[columns[2]]
    return rank[page_blocks], np.searchsorted(entry_block, np.arange(len(blocks) + 1)), columns
