"""The Python API, also used by the CLI and the web app. See docs/python-api.md."""

# Without this, `inspect.signature` fails on names that are imported only under `TYPE_CHECKING`.
from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Self

from webatlas.core.models.rows import Finding, Link, Node, Site, Source
from webatlas.reports.lookup.pages import Page, find_node, find_page, find_site, parse_page_url
from webatlas.storage.build_settings import BuildSettings
from webatlas.storage.derived.reader import Results
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory

if TYPE_CHECKING:
    from webatlas.app.operations.build import BuildReport
    from webatlas.app.operations.compact.compaction import CompactionReport
    from webatlas.mapper.stages.stages import ProgressCallback
    from webatlas.reports.compare.comparison import Comparison
    from webatlas.reports.exports.exporter import Output
    from webatlas.reports.exports.tables import Tables
    from webatlas.search import Answer, Keyword, Searcher
    from webatlas.storage.repository.verify import Verification


class Atlas:
    """A view of a data directory as of opening or the last `refresh`. Not thread-safe.

    URL arguments are normalized like user input, so the scheme is optional. A `site` argument is
    the site's host or the URL of any of its pages.
    """

    def __init__(self, path: str | os.PathLike[str], store: str | None = None) -> None:
        self.data_directory = DataDirectory.open(path, store)
        self.catalogue = Catalogue(self.data_directory, is_snapshot=True)
        self.results = Results(self.data_directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.catalogue.close()
        self.results.close()

    def refresh(self) -> bool:
        """Load new crawl records and build results. Return whether there were any."""
        return self.catalogue.update() | self.results.refresh()

    def get(self, url: str) -> Page | None:
        """Return the stored page for `url`, following redirects."""
        return find_page(self.catalogue, self.results, url)

    def pages(self, site: str | None = None, cluster: str | None = None) -> Iterator[Page]:
        """Yield the stored pages. Bodies are read lazily."""
        return self.tables(site, cluster).iter_stored_pages()

    def links(self, url: str) -> list[Link]:
        """Return the outlinks of the page at `url`, or an empty list if it is not stored."""
        page = self.get(url)
        return page.links if page else []

    def backlinks(self, url: str) -> Iterator[str]:
        """Yield the URLs of the pages that link to `url`, even if `url` is broken."""
        self.results.require_build()
        return self.results.iter_backlinks(parse_page_url(url))

    def sources(self, cluster: str | None = None) -> Iterator[Source]:
        """Yield the registered domains by descending rank."""
        return self.tables(cluster=cluster).sources()

    def sites(self, cluster: str | None = None) -> Iterator[Site]:
        """Yield the sites, largest first."""
        return self.tables(cluster=cluster).sites()

    def tree(self, url: str | None = None) -> Iterator[Node]:
        """Yield the subtree at `url`, or the trees of all sites, in preorder."""
        return (
            self.results.iter_nodes(find_node(self.results, url).url)
            if url
            else self.tables().tree()
        )

    def audit(self, site: str, kind: str | None = None) -> Iterator[Finding]:
        """Yield the audit findings of `site`, optionally only those of one `kind`."""
        return self.results.iter_findings(find_site(self.results, site).url, kind, max_pages=None)

    def tables(self, site: str | None = None, cluster: str | None = None) -> Tables:
        """Return the tables of `webatlas export`, each as a method that yields typed rows."""
        from webatlas.reports.exports.tables import Tables

        selected_site = find_site(self.results, site) if site else None
        return Tables(self.catalogue, self.results, selected_site, cluster)

    def export(
        self,
        table: str,
        output: Output,
        format: str | None = None,
        site: str | None = None,
        cluster: str | None = None,
        **options: bool | int | str,
    ) -> None:
        """Write `table` to a path or binary file. `options` go to its `Tables` method."""
        from webatlas.reports.exports.exporter import export_table

        export_table(self.tables(site, cluster), table, output, format, options)

    def compare(self, new: Atlas, site: str | None = None) -> Comparison:
        """Match each page of this crawl, or of one of its sites, to its successor in `new`."""
        from webatlas.reports.compare.comparison import Comparison
        from webatlas.reports.compare.crawl_view import CrawlView

        old = CrawlView(self.catalogue, self.results, self.tables(site).site)
        return Comparison(old, CrawlView(new.catalogue, new.results))

    def search(
        self,
        query: str,
        limit: int = 10,
        offset: int = 0,
        cluster: str | None = None,
        *,
        under: str | None = None,
        duplicates: bool = False,
    ) -> Answer:
        """Search the index, optionally only the subtree at the URL `under`.

        Duplicate pages are collapsed into one hit unless `duplicates` is true.
        """
        return self._searcher.search(
            query, limit, offset, cluster, under=under, duplicates=duplicates
        )

    def keyword(self, word: str, limit: int = 100, offset: int = 0) -> Keyword:
        """Return the clusters and pages that contain `word`, with frequencies."""
        return self._searcher.search_keyword(word, limit, offset)

    def build(
        self,
        method: str | None = None,
        workers: int | None = None,
        dask: str | None = None,
        progress: ProgressCallback | None = None,
        index: str | None = None,
    ) -> BuildReport:
        """Bring sites, trees, ranks, the search index and the maps up to date."""
        from webatlas.app.operations.build import run_build

        self.results.close()  # An open reader would prevent deletion of the old results.
        try:
            return run_build(self.data_directory, method, workers, dask, progress, index=index)
        finally:
            self.refresh()

    def set_text_rules(
        self,
        keep: str | None = None,
        drop: str | None = None,
        include_noindex: bool | None = None,
        host: str | None = None,
    ) -> None:
        """Override main content extraction for `host`, or for all hosts that have no rules.

        `keep` and `drop` are CSS selectors. `None` leaves a rule unchanged, and "" clears a
        selector. The next build applies the rules to the search index.
        """
        settings = self.results.settings = BuildSettings.load(self.data_directory)
        settings.update_text_rules(host, keep=keep, drop=drop, include_noindex=include_noindex)
        settings.save(self.data_directory)

    def compact(self, quota: int | dict[str, int] | None = None) -> list[CompactionReport]:
        """Reclaim disk space.

        `quota` is a size in bytes for every cluster, or sizes by cluster with "*" as the default.
        """
        from webatlas.app.operations.compact.compaction import compact_clusters

        self.results.close()  # Compaction may run a build; see `build`.
        try:
            return compact_clusters(self.data_directory, quota)
        finally:
            self.refresh()

    def remove(self, url_or_host: str, dry_run: bool = False) -> list[str]:
        """Permanently delete a page and its duplicates, or a host. Return the affected URLs."""
        from webatlas.app.operations.compact.removal import apply_removal, plan_removal

        with Catalogue(self.data_directory) as catalogue:  # Later records may contain copies.
            removal = plan_removal(catalogue, url_or_host)
        if not dry_run:
            self.close()  # An open reader would prevent deletion of the old files.
            try:
                apply_removal(self.data_directory, removal)
            finally:
                self.refresh()
        return removal.urls

    def verify(self) -> Verification:
        """Check the integrity of every stored record."""
        from webatlas.storage.repository.verify import verify_store

        return verify_store(self.data_directory)

    @cached_property
    def _searcher(self) -> Searcher:
        from webatlas.search import Searcher

        return Searcher(self.data_directory, self.results)
