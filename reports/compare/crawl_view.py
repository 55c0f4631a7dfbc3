"""One side of a comparison: the indexed list of a built crawl's pages, with links and aliases."""

from collections.abc import Iterator

import numpy as np

from webatlas.core.models.rows import Node, Site
from webatlas.core.parsing.domains import strip_www
from webatlas.extraction.content.reader import Content
from webatlas.mapper.stages.graph import Graph, load_page_graph
from webatlas.storage.derived.aliases import resolve_alias
from webatlas.storage.derived.links import iter_anchor_texts
from webatlas.storage.derived.reader import Results
from webatlas.storage.derived.trees import load_addresses
from webatlas.storage.repository.catalogue import Catalogue


class CrawlView:
    """The pages of a crawl, or only those of `site`. `pages` excludes duplicates."""

    def __init__(self, catalogue: Catalogue, results: Results, site: Site | None = None) -> None:
        results.require_build()
        self.catalogue = catalogue
        self._results = results
        sites = [site] if site else list(results.iter_sites())
        self.hosts = sorted({host for site in sites for host in site.hosts})
        groups = {
            results.snapshot.manifest.get_host_grouping(host).group or "" for host in self.hosts
        }
        self.addresses = load_addresses(results.snapshot, sorted(groups))
        self.nodes = [node for site in sites for node in results.iter_nodes(site.url)]
        urls = {node.url for node in self.nodes}
        self.pages = [node for node in self.nodes if node.duplicate_of not in urls]
        self._index_by_url = {node.url: index for index, node in enumerate(self.pages)}
        nearest_page_index: dict[str | None, int] = {None: -1}  # The page at or above each node.
        for node in self.nodes:
            nearest_page_index[node.url] = self._index_by_url.get(
                node.url, nearest_page_index[node.parent]
            )
        self.parents = np.array([nearest_page_index[node.parent] for node in self.pages], np.int32)
        for node in self.nodes:
            if node.duplicate_of in self._index_by_url:
                self._index_by_url[node.url] = self._index_by_url[node.duplicate_of]

    def get_page_index(self, url: str) -> int:
        """Return the index in `pages` of the page that `url` resolves to, or -1."""
        if url in self._index_by_url:
            return self._index_by_url[url]
        return self._index_by_url.get(resolve_alias(url, self.addresses.get) or "", -1)

    def iter_contents(self) -> Iterator[tuple[Node, Content]]:
        return ((node, self._results.get_content(node.url) or Content()) for node in self.pages)

    def load_link_graph(self) -> Graph:
        page_count = len(self.pages)
        graph = load_page_graph(
            self._results.snapshot, self.hosts, self._index_by_url, self.addresses
        )
        return graph[:page_count, :page_count]

    def load_anchor_texts(self) -> list[list[str]]:
        """Return the anchor texts of each page's inlinks."""
        texts_by_page: list[list[str]] = [[] for _ in self.pages]
        for host in self.hosts:
            for url, texts in iter_anchor_texts(self._results.snapshot, host, strip_www(host)):
                if (index := self.get_page_index(url)) >= 0:
                    texts_by_page[index] += filter(None, texts)
        return texts_by_page
