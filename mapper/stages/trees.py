"""Maps one group of hosts: its sites and their trees."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import dijkstra

from webatlas.core.models.rows import Node, Site
from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.urls import get_host
from webatlas.extraction.outline import Outline
from webatlas.mapper.stages.duplicates import HostGroup, iter_group_metadata, iter_tree_pages
from webatlas.mapper.stages.graph import load_page_graph
from webatlas.mapper.stages.stages import Job, JobContext
from webatlas.mapper.tree import PageInput, TreePosition, build_site_trees
from webatlas.storage.derived.aliases import collect_bare_hosts, is_url, resolve_alias
from webatlas.storage.derived.blobs import decode_blob
from webatlas.storage.derived.duplicates import load_duplicates
from webatlas.storage.derived.links import get_parsed_body, iter_target_urls
from webatlas.storage.derived.trees import (
    Move,
    add_addresses,
    add_moves,
    add_nodes,
    iter_all_moves,
    iter_group_nodes,
)
from webatlas.storage.derived.url_metadata import UrlMetadata


def write_tree(context: JobContext, job: Job[HostGroup]) -> list[Site]:
    """Build and store the trees of a host group. Return its sites."""
    group = job.input
    addresses, near_duplicates = load_duplicates(context.draft, job.key)
    add_addresses(context.pack, job.key, addresses)
    pages = {
        page.url: page
        for page in iter_tree_pages(iter_group_metadata(context.draft, group), addresses)
    }
    if not pages:
        return []
    for page in pages.values():  # The tree must not depend on these fields, and they use memory.
        page.sketch = b""
        page.digest = page.fingerprint = page.mirror_hash = page.body_hash = ""
    tree_positions = _sort_preorder(_compute_tree_positions(context, group, pages, addresses))
    depths = _write_nodes(context, job, tree_positions, pages, addresses, near_duplicates)
    _write_moves(
        context, job, {tree_position.url: tree_position.parent for tree_position in tree_positions}
    )
    return list(_iter_sites(group, tree_positions, depths, pages))


def _compute_tree_positions(
    context: JobContext, group: HostGroup, pages: dict[str, UrlMetadata], addresses: dict[str, str]
) -> list[TreePosition]:
    def create_page_input(page: UrlMetadata) -> PageInput:
        blob = get_parsed_body(context.draft, page.url, "outline")
        outline = decode_blob(blob, Outline) if blob else None
        return PageInput(page.url, page.title, outline, page.duplicate_of)

    known_hosts = collect_bare_hosts(addresses)
    referenced_urls = [
        url for host in group.sources for url in iter_target_urls(context.draft, host, known_hosts)
    ]
    referenced_urls += filter(is_url, addresses)
    aliases = {
        url: page
        for url in referenced_urls
        if url not in pages and (page := resolve_alias(url, addresses.get))
    }
    del referenced_urls
    seeds = sorted({page for seed in group.seeds if (page := resolve_alias(seed, addresses.get))})
    corrections = {
        resolve_alias(url, addresses.get) or url: resolve_alias(parent, addresses.get) or parent
        for url, parent in group.corrections
    }
    return build_site_trees(
        map(create_page_input, pages.values()), aliases, seeds, group.method, corrections
    )


def _sort_preorder(tree_positions: list[TreePosition]) -> list[TreePosition]:
    """Return each page before its children, with each page's children numbered from 0."""
    children: dict[str | None, list[TreePosition]] = {}
    for tree_position in sorted(
        tree_positions, key=lambda tree_position: (tree_position.position, tree_position.url)
    ):
        siblings = children.setdefault(tree_position.parent, [])
        siblings.append(
            tree_position._replace(position=len(siblings) if tree_position.parent else 0)
        )
    ordered = []
    stack = children.pop(None)[::-1]
    while stack:
        ordered.append(stack.pop())
        stack += children.pop(ordered[-1].url, [])[::-1]
    return ordered


def _write_nodes(
    context: JobContext,
    job: Job[HostGroup],
    tree_positions: list[TreePosition],
    pages: dict[str, UrlMetadata],
    addresses: dict[str, str],
    near_duplicates: dict[str, str],
) -> list[int]:
    """Store the trees. Return each page's depth."""
    index_by_url = {tree_position.url: index for index, tree_position in enumerate(tree_positions)}
    parents = [
        index_by_url[tree_position.parent] if tree_position.parent else -1
        for tree_position in tree_positions
    ]
    depths, sizes, children = [0] * len(parents), [1] * len(parents), Counter(parents)
    for index, parent in enumerate(parents):
        depths[index] = depths[parent] + 1 if parent >= 0 else 0
    for index in reversed(range(len(parents))):
        if parents[index] >= 0:
            sizes[parents[index]] += sizes[index]
    graph = load_page_graph(context.draft, job.input.sources, index_by_url, addresses)
    inlinks = np.bincount(graph.indices, minlength=len(parents)).tolist()
    roots = [index for index, parent in enumerate(parents) if parent < 0]
    distances = dijkstra(graph, indices=roots, unweighted=True, min_only=True).tolist()

    def create_node(index: int, tree_position: TreePosition) -> Node:
        page = pages[tree_position.url]
        return Node(
            url=tree_position.url,
            parent=tree_position.parent,
            site=tree_position.site,
            position=tree_position.position,
            label=tree_position.label,
            title=page.title,
            evidence=tree_position.evidence,
            confidence=float(tree_position.confidence),
            depth=depths[index],
            clicks=int(distances[index]) if distances[index] < np.inf else None,
            size=sizes[index],
            children=children[index],
            inlinks=inlinks[index],
            outcome=page.outcome,
            content_type=page.content_type,
            duplicate_of=page.duplicate_of,
            similar_to=near_duplicates.get(tree_position.url),
        )

    add_nodes(
        context.pack,
        job.key,
        (create_node(index, page_position) for index, page_position in enumerate(tree_positions)),
    )
    return depths


def _write_moves(context: JobContext, job: Job[HostGroup], parents: dict[str, str | None]) -> None:
    """Store each moved page's previous parent, for every run in which it moved."""
    previous, build_metadata = context.previous, context.draft.manifest.get_build_metadata()
    if previous.manifest.get_build_metadata().method != build_metadata.method:
        return
    for group in {previous.manifest.get_host_grouping(host).group for host in job.input.sources}:
        moves = [move for move in iter_all_moves(previous, group) if move.url in parents]
        moves += (
            Move(previous_node.url, build_metadata.run, previous_node.parent)
            for previous_node in iter_group_nodes(previous, group)
            if parents.get(previous_node.url, previous_node.parent) != previous_node.parent
        )
        add_moves(context.pack, job.key, moves)


def _iter_sites(
    group: HostGroup,
    tree_positions: list[TreePosition],
    depths: list[int],
    pages: dict[str, UrlMetadata],
) -> Iterator[Site]:
    starts = [index for index, depth in enumerate(depths) if not depth]
    for start, end in zip(starts, [*starts[1:], len(depths)], strict=True):
        root = tree_positions[start]
        host = get_host(root.url)
        hosts = {get_host(tree_position.url) for tree_position in tree_positions[start:end]}
        yield Site(
            url=root.url,
            title=pages[root.url].title or root.label,
            source=group.sources[host],
            cluster=get_cluster(host),
            hosts=sorted(hosts),
            mirrors=sorted(name for name, original in group.mirrors.items() if original in hosts),
            pages=end - start,
            depths=np.bincount(depths[start:end]).tolist(),
        )
