"""The rows of each table, for the whole crawl or one site or cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache, partial
from itertools import chain, repeat
from math import inf
from typing import Any

import msgspec

from webatlas.core.errors import UsageError
from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.rows import (
    FINDING_DESCRIPTIONS,
    MAX_SAMPLE_PAGES,
    Finding,
    Link,
    Node,
    Site,
    Source,
)
from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.urls import get_host
from webatlas.reports.exports.filters import DocumentFilter
from webatlas.reports.exports.host_links import HostLink, aggregate_host_links
from webatlas.reports.exports.rows import (
    AssetRow,
    AuditRow,
    ChangeRow,
    ChunkRow,
    DocumentRow,
    PageRow,
    RunRow,
)
from webatlas.reports.lookup.pages import Page
from webatlas.reports.seeds.attribution import SeedAttribution
from webatlas.reports.seeds.verdicts import SeedRow, iter_seed_rows
from webatlas.storage.derived.reader import Results
from webatlas.storage.repository.catalogue import Catalogue, Entry


@dataclass
class Tables:
    """The export tables. Tables of stored data need no build, but a build fills in more columns.

    `cluster` selects pages by storage cluster, and sites and sources by top-level domain.
    """

    catalogue: Catalogue
    results: Results
    site: Site | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.cluster is not None:
            self.cluster = self.cluster.lower().lstrip(".")
            known_clusters = sorted(
                {*self.catalogue.data_directory.list_clusters(), *self.catalogue.list_tlds()}
            )
            if self.cluster not in known_clusters:
                raise UsageError(
                    f"there is no cluster {self.cluster!r}, only: {' '.join(known_clusters)}"
                )

    def iter_entries(self) -> Iterator[Entry]:
        if not self.site:
            return self.catalogue.iter_entries(self.cluster)
        entries = (
            self.catalogue.get_entry(node.url) for node in self.results.iter_nodes(self.site.url)
        )
        return (entry for entry in entries if entry and self.cluster in (None, entry.cluster))

    def iter_stored_pages(self, entries: Iterable[Entry | None] | None = None) -> Iterator[Page]:
        for entry in self.iter_entries() if entries is None else entries:
            if entry and entry.has_page:
                yield Page(self.catalogue, self.results, entry)

    def pages(self) -> Iterator[PageRow]:
        for entry in self.iter_entries():
            visit = entry.visit
            page = next(self.iter_stored_pages([entry]), None)
            node = page.node if page else None
            page_node = node if node and node.url == entry.url else None
            metadata = page.indexed_metadata if page and not page.is_html else None
            yield PageRow(
                url=entry.url,
                outcome=entry.outcome,
                status=visit.status,
                title=metadata.title if metadata else visit.title,
                cluster=entry.cluster,
                content_type=visit.content_type or None,
                size=visit.size if visit.digest else None,
                digest=visit.digest or None,
                fetched=_to_datetime(visit.time),
                depth=visit.depth,
                referrer=self.catalogue.find_referrer(visit),
                detail=visit.detail or None,
                location=visit.location or None,
                duplicate_of=entry.duplicate_of,
                checked=_to_datetime(entry.latest.time),
                last_outcome=entry.latest.outcome,
                last_status=entry.latest.status,
                last_detail=entry.latest.detail or None,
                similar_to=page_node.similar_to if page_node else None,
                alias_of=node.url if node and not page_node else None,
                site=node.site if node else None,
                rank=page_node.rank if page_node else None,
            )

    def seeds(self) -> Iterator[SeedRow]:
        for row in iter_seed_rows(self.catalogue):
            is_in_cluster = self.cluster in (None, get_cluster(get_host(row.final_url)))
            if is_in_cluster and self._is_in_site(row.final_url):
                yield row

    def links(self, by: str = "page") -> Iterator[Link] | Iterator[HostLink]:
        if by not in ("page", "host"):
            raise UsageError(f"links are listed by page or by host, not by {by!r}")
        pages: Iterable[Page] = self.iter_stored_pages()
        if by == "host" and self.site:  # Tree order interleaves the site's hosts.
            pages = self.iter_stored_pages(
                sorted(self.iter_entries(), key=lambda entry: get_host(entry.url))
            )
        links = (link for page in pages for link in page.links)
        return aggregate_host_links(links, self.catalogue) if by == "host" else links

    def sites(self) -> Iterator[Site]:
        self.results.require_build()
        if self.site:
            return iter([self.site] if self.cluster in (None, self.site.cluster) else [])
        return self.results.iter_sites(cluster=self.cluster)

    def tree(self) -> Iterator[Node]:
        return (node for site in self.sites() for node in self.results.iter_nodes(site.url))

    def sources(self) -> Iterator[Source]:
        self.results.require_build()
        sources = self.results.iter_sources(self.cluster)
        return (s for s in sources if not self.site or s.source == self.site.source)

    def audit(self, all_pages: bool = False, kind: str | None = None) -> Iterator[AuditRow]:
        """Yield each finding once per referring page.

        A finding on more than `MAX_SAMPLE_PAGES` pages yields one row, unless `all_pages` is true.
        """
        if kind not in (None, *FINDING_DESCRIPTIONS):
            raise UsageError(
                f"there is no kind {kind!r}: choose from {', '.join(FINDING_DESCRIPTIONS)}"
            )
        return (
            row
            for site in self.sites()
            for finding in self.results.iter_findings(
                site.url, kind, None if all_pages else MAX_SAMPLE_PAGES
            )
            for row in _iter_audit_rows(finding)
        )

    def assets(self, all_pages: bool = False) -> Iterator[AssetRow]:
        from webatlas.reports.exports.assets import iter_asset_rows  # Slow to import.

        max_referrers = inf if all_pages else MAX_SAMPLE_PAGES
        return (
            row
            for site in self.sites()
            for row in iter_asset_rows(self.catalogue, self.results, site.url, max_referrers)
        )

    def documents(
        self,
        markdown: bool = False,
        changed: bool = False,
        since: int | None = None,
        workers: int = 1,
        **filters: Any,
    ) -> Iterator[DocumentRow]:
        """Yield the indexable pages, without aliases and mirrors.

        With `changed` or `since`, yield only added and changed pages. `workers` processes convert
        the text to Markdown. `filters` are the fields of `DocumentFilter`.
        """
        entries = None
        if changed or since is not None:
            entries = (self.catalogue.get_entry(row.url) for row in self.changes(since))
        documents = self._iter_documents(
            self.iter_stored_pages(entries), self._create_filter(filters)
        )
        if not markdown:
            return (document for document, _ in documents)
        from webatlas.reports.exports.markdown import convert_to_markdown, to_single_row

        return convert_to_markdown(documents, to_single_row, workers)

    def chunks(
        self,
        max_chars: int = 2000,
        changed: bool = False,
        since: int | None = None,
        workers: int = 1,
        **filters: Any,
    ) -> Iterator[ChunkRow]:
        """Yield the passages of all documents or, with `changed` or `since`, only the changes."""
        from webatlas.reports.exports.chunks import (
            MIN_CHUNK_LENGTH,
            iter_changed_chunks,
            iter_chunk_rows,
        )
        from webatlas.reports.exports.markdown import convert_to_markdown, to_single_row

        if max_chars < MIN_CHUNK_LENGTH:
            raise UsageError(f"--max-chars must be at least {MIN_CHUNK_LENGTH}")
        document_filter = self._create_filter(filters)
        if not changed and since is None:
            documents = self._iter_documents(self.iter_stored_pages(), document_filter)
            return convert_to_markdown(
                documents, partial(iter_chunk_rows, max_length=max_chars), workers
            )
        from webatlas.reports.changes.feed import iter_changes

        def get_document(url: str) -> DocumentRow | None:
            matching_documents = self._iter_documents(
                self.iter_stored_pages([self.catalogue.get_entry(url)]), document_filter
            )
            return next(convert_to_markdown(matching_documents, to_single_row, workers=1), None)

        feed = (
            change
            for change in iter_changes(self.catalogue, since)
            if self.cluster in (None, change.cluster) and self._is_in_site(change.url)
        )
        return iter_changed_chunks(
            self.catalogue, feed, get_document, max_chars, is_filtered=bool(filters)
        )

    def changes(self, since: int | None = None, moved: bool = False) -> Iterator[ChangeRow]:
        """Yield the change feed. With `moved`, add the pages whose parent changed."""
        # Slow to import.
        from webatlas.reports.changes.feed import iter_changes, resolve_baseline_run

        rows: Iterator[ChangeRow] = (
            ChangeRow(
                url=change.url,
                change=change.kind,
                reason=change.reason,
                title=change.title,
                location=change.location,
                duplicate_of=change.duplicate_of,
                surviving_copy=change.surviving_copy,
                run=change.run,
                time=_to_datetime(change.time),
            )
            for change in iter_changes(self.catalogue, since)
            if self.cluster in (None, change.cluster)
        )
        if moved:
            self.results.require_build()
            rows = self._merge_moves(rows, resolve_baseline_run(self.catalogue, since))
        return (row for row in rows if self._is_in_site(row.url))

    def runs(self) -> Iterator[RunRow]:
        for run in self.catalogue.list_runs():
            policy = msgspec.json.encode(run.policy).decode()
            started = _to_datetime(min(run.id / 1000, run.written or inf))
            yield RunRow(run.id, started, run.name, run.refresh or None, len(run.seeds), policy)

    @cached_property
    def _seed_attribution(self) -> SeedAttribution:
        return SeedAttribution(self.catalogue)

    def _create_filter(self, filters: dict[str, Any]) -> DocumentFilter:
        document_filter = DocumentFilter(**filters)
        if document_filter.unique:
            self.results.require_build()
        return document_filter

    def _iter_documents(
        self, pages: Iterator[Page], document_filter: DocumentFilter
    ) -> Iterator[tuple[DocumentRow, Page]]:
        attribution = self._seed_attribution
        get_node = lru_cache(maxsize=20_000)(self.results.node)

        def get_section_path(node: Node | None) -> list[str]:
            labels = []
            while node and node.parent and (node := get_node(node.parent)):
                labels.append(node.label)
            return labels[::-1]

        for page in pages:
            url, entry, node = page.url, page.entry, page.node
            if (
                node and node.url != url and page.indexed_metadata
            ) or not document_filter.accepts_page(page):
                continue
            content = page.content
            source = self.results.get_source_by_url(url)
            document = DocumentRow(
                url=url,
                title=page.title,
                description=content.description,
                keywords=content.keywords,
                author=content.author,
                language=content.language,
                published=content.published or None,
                kind=content.kind,
                text=content.text,
                section_path=get_section_path(node),
                site=node.site if node else None,
                cluster=entry.cluster,
                rank=node.rank if node else None,
                source_rank=source.rank if source else None,
                content_type=page.content_type,
                digest=entry.visit.digest,
                fetched=_to_datetime(entry.visit.time),
                run=entry.visit.run,
                duplicate_of=page.duplicate_of,
                similar_to=node.similar_to if node else None,
                error=content.error or None,
                seed=(seed := attribution.find_seed(url)),
                seed_columns=attribution.columns.get(seed or "", {}),
            )
            yield document, page

    def _merge_moves(self, rows: Iterator[ChangeRow], since: int) -> Iterator[ChangeRow]:
        moves = {
            node.url: (node, old_parent) for node, old_parent in self.results.iter_moves(since)
        }
        for row in rows:
            if (move := moves.pop(row.url, None)) and row.change == "changed":
                row.old_parent, row.new_parent = move[1], move[0].parent
            yield row
        for url, (node, old_parent) in moves.items():
            if node.outcome != Outcome.NOINDEX and self._is_in_cluster(url):
                row = ChangeRow(url, "moved", node.evidence, node.title)
                row.old_parent, row.new_parent = old_parent, node.parent
                yield row

    def _is_in_cluster(self, url: str) -> bool:
        if self.cluster is None:
            return True
        entry = self.catalogue.get_entry(url)
        return entry is not None and entry.cluster == self.cluster

    def _is_in_site(self, url: str) -> bool:
        if not self.site:
            return True
        node = self.results.node(url)
        # A deleted page is not in any tree, so fall back to its host.
        return node.site == self.site.url if node else get_host(url) in self.site.hosts


def _iter_audit_rows(finding: Finding) -> Iterator[AuditRow]:
    pages = finding.pages if len(finding.pages) == finding.count else finding.pages[:1]
    shared_fields = finding.site, finding.kind, finding.url, finding.detail, finding.related
    for page, text in zip(pages or [""], chain(finding.texts, repeat("")), strict=False):
        yield AuditRow(*shared_fields, page or None, finding.count, text or None, finding.statuses)


def _to_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(int(timestamp), UTC)
