"""The result of comparing two crawls: successors, added pages and the state of redirects."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from webatlas.core.errors import WebatlasError
from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.rows import Node
from webatlas.core.parsing.urls import get_request_target
from webatlas.crawler.recovery.scope_rules import iter_redirect_entries
from webatlas.reports.compare.crawl_view import CrawlView
from webatlas.reports.compare.matching import match_pages
from webatlas.storage.derived.aliases import is_url

LOW_CONFIDENCE_THRESHOLD = 0.8  # Rows below this confidence count as "unsure".

_PERMANENT_REDIRECT_STATUSES = (301, 308)


class MatchRow(Struct):
    """One old URL and its successor in the new crawl."""

    old: str
    new: str | None
    reason: str
    confidence: float
    change: str  # One of: kept, readdressed, moved, merged, dropped.
    old_title: str
    new_title: str | None
    old_parent: str | None
    new_parent: str | None
    # The remaining fields are set if the new crawl requested the old URL.
    redirect: str | None  # One of: right, temporary, wrong, missing, unneeded, gone, unmatched.
    now: str | None  # The final URL after redirects.
    statuses: list[int | None]  # Of the old URL, then of each hop.


class AddedRow(Struct):
    """A new page that is not the successor of any old page."""

    url: str
    title: str
    parent: str | None


class Comparison:
    """Matches the pages of the `old` crawl to those of the `new` crawl."""

    def __init__(self, old: CrawlView, new: CrawlView) -> None:
        for name, crawl in (("old", old), ("new", new)):
            if not crawl.pages:
                raise WebatlasError(f"the {name} crawl has no pages to compare")
        self.old, self.new = old, new
        self.matches = match_pages(old, new)

    @cached_property
    def rows(self) -> list[MatchRow]:
        """One row per old page in tree order, followed by one row per alias."""
        old = self.old
        rows = [self._create_row(node.url, old.get_page_index(node.url)) for node in old.nodes]
        tree_urls = {node.url for node in old.nodes}
        for url, index in self.iter_old_urls():
            if url not in tree_urls and (entry := old.catalogue.get_entry(url)) and entry.has_page:
                rows.append(self._create_row(url, index))
        return rows

    def iter_old_urls(self) -> Iterator[tuple[str, int]]:
        """Yield every URL that resolved to an old page, redirects included, with the page index."""
        for url in filter(is_url, self.old.addresses):
            if (index := self.old.get_page_index(url)) >= 0:
                yield url, index

    def get_successor(self, index: int) -> Node | None:
        return (
            self.new.pages[new_index] if (new_index := self.matches[index].new_index) >= 0 else None
        )

    def added(self) -> Iterator[AddedRow]:
        """Yield the new pages that are not the successor of any old page."""
        matched_indexes = {page_match.new_index for page_match in self.matches}
        for index, node in enumerate(self.new.pages):
            if index not in matched_indexes:
                yield AddedRow(node.url, node.label, node.parent)

    def summary(self) -> dict[str, int]:
        """Return the counts by change and redirect verdict, and those of added and unsure pages."""
        counts = Counter(row.change for row in self.rows)
        counts["added"] = sum(1 for _ in self.added())
        counts["unsure"] = sum(row.confidence < LOW_CONFIDENCE_THRESHOLD for row in self.rows)
        counts.update(f"redirect {row.redirect}" for row in self.rows if row.redirect)
        return dict(counts)

    def _create_row(self, url: str, index: int) -> MatchRow:
        page, page_match, successor = (
            self.old.pages[index],
            self.matches[index],
            self.get_successor(index),
        )
        return MatchRow(
            url,
            successor.url if successor else None,
            page_match.reason,
            page_match.confidence,
            self._classify_change(url, index),
            page.label,
            successor.label if successor else None,
            page.parent,
            successor.parent if successor else None,
            *self._classify_redirect(url, page_match.new_index),
        )

    def _classify_change(self, url: str, index: int) -> str:
        page_match = self.matches[index]
        if page_match.new_index < 0:
            return "dropped"
        if page_match.is_merged:
            return "merged"
        parent = self.old.parents[index]
        while parent >= 0 and self.matches[parent].new_index in (-1, page_match.new_index):
            parent = self.old.parents[parent]  # A dropped or merged parent does not imply a move.
        if parent >= 0 and self.matches[parent].new_index != self.new.parents[page_match.new_index]:
            return "moved"
        return (
            "kept"
            if get_request_target(url)
            == get_request_target(self.new.pages[page_match.new_index].url)
            else "readdressed"
        )

    def _classify_redirect(
        self, url: str, successor_index: int
    ) -> tuple[str | None, str | None, list[int | None]]:
        """Return the verdict, final URL and statuses of the new crawl's response for `url`."""
        redirect_chain = list(iter_redirect_entries(self.new.catalogue, url))
        if not redirect_chain or redirect_chain[0].visit.status is None:
            return None, None, []
        statuses, last_entry = [entry.visit.status for entry in redirect_chain], redirect_chain[-1]
        final_url = last_entry.visit.redirect_target or last_entry.url
        has_redirect, final_index = (
            final_url != url or len(redirect_chain) > 1,
            self.new.get_page_index(final_url),
        )
        if (
            not has_redirect
            and not last_entry.has_page
            and last_entry.outcome is not Outcome.CHECKED
        ):
            if not last_entry.visit.is_gone:
                return None, None, statuses  # A failure or a bot challenge is inconclusive.
            verdict = "missing" if successor_index >= 0 else "gone"
        elif successor_index < 0:
            verdict = "unmatched"
        elif final_index != successor_index:
            verdict = "wrong" if has_redirect else "missing"
        elif not has_redirect:
            verdict = "unneeded"
        else:
            hop_statuses = (
                entry.visit.status for entry in redirect_chain if entry.visit.redirect_target
            )
            verdict = (
                "right"
                if all(status in _PERMANENT_REDIRECT_STATUSES for status in hop_statuses)
                else "temporary"
            )
        return verdict, final_url, statuses
