"""The read API for build results."""

from array import array
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Self

from webatlas.core.errors import WebatlasError
from webatlas.core.models.rows import FINDING_DESCRIPTIONS, Finding, Link, Node, Site, Source
from webatlas.core.parsing.domains import strip_www
from webatlas.core.parsing.urls import get_host
from webatlas.storage.build_settings import BuildSettings
from webatlas.storage.derived.aliases import compute_alias_key, is_url, resolve_alias
from webatlas.storage.derived.audits import iter_indexed_findings, iter_site_findings
from webatlas.storage.derived.blobs import decode_blob
from webatlas.storage.derived.links import (
    get_parsed_body,
    get_url_by_index,
    get_url_metadata,
    iter_targets_by_alias_key,
)
from webatlas.storage.derived.manifest import HostGrouping
from webatlas.storage.derived.ranks import get_page_rank, load_host_ranks
from webatlas.storage.derived.snapshot import Snapshot, get_results_directory, read_current_name
from webatlas.storage.derived.trees import (
    get_alias_target,
    get_node,
    get_node_index,
    get_node_url,
    iter_aliases,
    iter_child_nodes,
    iter_first_moves,
    iter_mirror_hosts,
    iter_subtree_nodes,
)
from webatlas.storage.repository.data_directory import DataDirectory

if TYPE_CHECKING:
    from webatlas.extraction.content.reader import Content
    from webatlas.extraction.outline import Outline

_HOST_CACHE_SIZE = 10_000


class Results:
    """The last finished build, unaffected by later ones until `refresh`.

    It is empty before any build. Not thread-safe.
    """

    def __init__(self, data_directory: DataDirectory) -> None:
        self.data_directory = data_directory
        self.settings = BuildSettings.load(data_directory)
        self.snapshot = Snapshot.open_current(get_results_directory(data_directory))
        self._host_cache: dict[str, HostGrouping] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the snapshot. The results are then empty until `refresh`."""
        self.snapshot.close()
        self.snapshot = Snapshot(self.snapshot.directory)
        self._host_cache.clear()

    @property
    def id(self) -> str:
        return self.snapshot.name

    @property
    def is_built(self) -> bool:
        return bool(self.id)

    def require_build(self) -> None:
        if not self.is_built:
            raise WebatlasError(
                f"{self.data_directory.path} is not mapped yet: run `webatlas build`"
            )

    def stale(self) -> bool:
        """Return whether records were added or removed since the build."""
        return (
            self.snapshot.manifest.get_build_metadata().segments
            != self.data_directory.compute_version()
        )

    def refresh(self) -> bool:
        """Switch to the newest build. Return whether it differs from the previous one."""
        self.settings = BuildSettings.load(self.data_directory)
        previous_id = self.id
        if read_current_name(self.snapshot.directory) != previous_id:
            self.snapshot.close()
            self.snapshot = Snapshot.open_current(self.snapshot.directory)
            self._host_cache.clear()
        return self.id != previous_id

    def count_pages_by_cluster(self) -> dict[str, int]:
        """Return the number of mapped pages in each cluster."""
        return self.snapshot.manifest.count_pages_by_cluster()

    def iter_sources(self, cluster: str | None = None) -> Iterator[Source]:
        """Yield the sources in descending order of rank."""
        return self.snapshot.manifest.iter_sources(cluster)

    def get_source(self, name: str) -> Source | None:
        return self.snapshot.manifest.get_source(name)

    def get_source_by_url(self, url: str) -> Source | None:
        """Return the source of a crawled URL, without the cost of loading the suffix list."""
        return self.get_source(self._get_host_grouping(get_host(url)).source or "")

    def iter_sites(self, source: str | None = None, cluster: str | None = None) -> Iterator[Site]:
        """Yield the sites, largest first."""
        return self.snapshot.manifest.iter_sites(source, cluster)

    def site(self, url: str) -> Site | None:
        """Return the site that contains the page at `url`."""
        node = self.node(url)
        return self.snapshot.manifest.get_site(node.site) if node else None

    def resolve(self, url: str) -> str | None:
        """Return the page in a tree that `url` is, redirects to, or is a copy of on a mirror."""
        return resolve_alias(url, self._get_alias_target)

    def node(self, url: str) -> Node | None:
        """Return the tree node that `url` resolves to."""
        if node := self._get_exact_node(url):
            return node
        page = self.resolve(url)
        return self._get_exact_node(page) if page else None

    def children(self, url: str, offset: int = 0, limit: int | None = None) -> list[Node]:
        """Return a page's children in the site's own order."""
        page = self.resolve(url) or url
        children = iter_child_nodes(self.snapshot, self._get_group(page), page, offset, limit)
        return list(map(self._attach_rank, children))

    def path(self, url: str) -> list[Node]:
        """Return the pages from the site's root down to `url`."""
        path = []
        node = self.node(url)
        while node:
            path.append(node)
            node = self._get_exact_node(node.parent) if node.parent else None
        return path[::-1]

    def iter_nodes(self, url: str | None = None) -> Iterator[Node]:
        """Yield the subtree at `url`, or every site, in preorder."""
        root_urls = [self.resolve(url)] if url else (site.url for site in self.iter_sites())
        for root_url in filter(None, root_urls):
            yield from map(
                self._attach_rank,
                iter_subtree_nodes(self.snapshot, self._get_group(root_url), root_url),
            )

    def get_rank(self, url: str) -> float:
        """Return the rank of a page in a tree, or 0 for any other URL."""
        return get_page_rank(self.snapshot, self._get_host_grouping(get_host(url)).source, url)

    def page_ranks(self, host: str) -> dict[str, float]:
        """Return the rank of each of a host's pages that is in a tree."""
        return load_host_ranks(self.snapshot, self._get_host_grouping(host).source, host)

    def get_content(self, url: str) -> Content | None:
        from webatlas.extraction.content.reader import Content

        blob = get_parsed_body(self.snapshot, url, "content")
        return decode_blob(blob, Content) if blob else None

    def get_links(self, url: str) -> list[Link]:
        """Return a page's links in document order, once for each target."""
        from webatlas.extraction.outline import Outline

        metadata = get_url_metadata(self.snapshot, url)
        blob = metadata and metadata.is_stored and get_parsed_body(self.snapshot, url, "outline")
        return (
            extract_links(url, decode_blob(blob, Outline), metadata.nofollow)
            if metadata and blob
            else []
        )

    def iter_backlinks(self, url: str) -> Iterator[str]:
        """Yield the pages that link to `url` and, unless it redirects, to its aliases."""
        metadata = get_url_metadata(self.snapshot, url)
        page = (
            None if metadata and not metadata.is_stored and metadata.location else self.resolve(url)
        )
        alias_keys: dict[str, list[str]] = {}
        for alias_key in sorted(
            {compute_alias_key(url), *(self._collect_alias_keys(page) if page else ())}
        ):
            for host in self.snapshot.manifest.list_linking_hosts(alias_key.partition("/")[0]):
                alias_keys.setdefault(host, []).append(alias_key)
        page_host = strip_www(get_host(page or url))
        for host in sorted(alias_keys, key=lambda host: (strip_www(host) != page_host, host)):
            page_indexes: set[int] = set()
            for alias_key in alias_keys[host]:
                for target, sources in iter_targets_by_alias_key(
                    self.snapshot, host, alias_key, "sources"
                ):
                    if target == url or (page and self.resolve(target) == page):
                        page_indexes.update(array("i", sources))
            for index in sorted(page_indexes):
                source = get_url_by_index(self.snapshot, host, index)
                if source not in (url, page) and self._get_alias_target(source) == source:
                    yield source

    def iter_anchor_texts(self, page: str) -> Iterator[str]:
        """Yield the texts of the links to a page in a tree, once for each host that uses them."""
        # Resolve only with the group's alias table, as when a whole group is indexed.
        get_target = partial(get_alias_target, self.snapshot, self._get_group(page))
        for alias_key in self._collect_alias_keys(page):
            for host in self.snapshot.manifest.list_linking_originals(alias_key.partition("/")[0]):
                for target, texts in iter_targets_by_alias_key(
                    self.snapshot, host, alias_key, "anchors"
                ):
                    if resolve_alias(target, get_target) == page:
                        yield from texts.split("\n")

    def iter_findings(
        self, site: str, kind: str | None = None, max_pages: int | None = 20
    ) -> Iterator[Finding]:
        """Yield the findings of `site`, most severe first, each with up to `max_pages` pages."""
        for finding_kind in [kind] if kind else FINDING_DESCRIPTIONS:
            yield from iter_site_findings(
                self.snapshot, self._get_group(site), site, finding_kind, max_pages
            )

    def iter_findings_with_rows(
        self, site: str, kind: str, max_pages: int
    ) -> Iterator[tuple[Finding, list[int]]]:
        """Yield findings, each with the indexes of its first pages in `iter_nodes(site)`."""
        group = self._get_group(site)
        root_index = get_node_index(self.snapshot, group, site)
        for finding, page_indexes in iter_indexed_findings(self.snapshot, group, site, kind):
            yield finding, [index - root_index for index in page_indexes[:max_pages]]

    def list_linking_pages(
        self, site: str, kind: str, finding_index: int, page_slice: slice
    ) -> list[str]:
        """Return a slice of the pages of item `finding_index` in `iter_findings(site, kind)`."""
        group = self._get_group(site)
        findings = islice(
            iter_indexed_findings(self.snapshot, group, site, kind),
            finding_index,
            finding_index + 1,
        )
        return [
            get_node_url(self.snapshot, group, index)
            for _, pages in findings
            for index in pages[page_slice]
        ]

    def iter_moves(self, since: int) -> Iterator[tuple[Node, str | None]]:
        """Yield each page whose parent changed after the run `since`, with its old parent."""
        for group in self.snapshot.manifest.list_groups():
            for url, _, old_parent in iter_first_moves(self.snapshot, group.key, since):
                if (node := self._get_exact_node(url)) and node.parent != old_parent:
                    yield node, old_parent

    def _get_host_grouping(self, host: str) -> HostGrouping:
        if host not in self._host_cache:
            if len(self._host_cache) > _HOST_CACHE_SIZE:
                self._host_cache.clear()
            self._host_cache[host] = self.snapshot.manifest.get_host_grouping(host)
        return self._host_cache[host]

    def _get_group(self, address: str) -> str | None:
        return self._get_host_grouping(
            get_host(address) if is_url(address) else address.partition("/")[0]
        ).group

    def _attach_rank(self, node: Node) -> Node:
        node.rank = self.get_rank(node.url)
        return node

    def _get_exact_node(self, url: str) -> Node | None:
        node = get_node(self.snapshot, self._get_group(url), url)
        return self._attach_rank(node) if node else None

    def _get_alias_target(self, address: str) -> str | None:
        return get_alias_target(self.snapshot, self._get_group(address), address)

    def _collect_alias_keys(self, page: str) -> set[str]:
        """Return the alias keys of all URLs that resolve to `page`."""
        group = self._get_group(page)
        addresses = iter_aliases(self.snapshot, group, page)
        alias_keys = {
            compute_alias_key(address) if is_url(address) else address for address in addresses
        }
        return alias_keys | {
            f"{mirror}/{path}"
            for bare_host, _, path in (alias_key.partition("/") for alias_key in alias_keys)
            for mirror in iter_mirror_hosts(self.snapshot, group, bare_host)
        }


def extract_links(url: str, outline: Outline, nofollow: bool) -> list[Link]:
    """Return one link for each target of the page at `url`, with its first anchor text."""
    texts: dict[str, str] = {}
    for target, text in outline.get_links():
        texts[target] = texts.get(target) or text
    nofollow_targets = outline.get_nofollow_targets()
    return [
        Link(url, target_url, text, nofollow or target_url in nofollow_targets)
        for target_url, text in texts.items()
    ]
