"""Reads the data directory's records, to rebuild a lost frontier or to plan a refresh."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike

import msgspec
from msgspec.structs import replace

from webatlas.core.models.outcomes import (
    BROKEN_OUTCOMES,
    PAGE_OUTCOMES,
    SUSPENDED_OUTCOMES,
    Outcome,
)
from webatlas.core.models.queued_request import NO_METADATA, QueuedRequest, RequestMetadata
from webatlas.core.models.visit import Run, Visit
from webatlas.core.parsing.documents.reader import extract_pdf_links
from webatlas.core.parsing.html import PageLinks, parse_page_links
from webatlas.core.parsing.markup import HTML_TYPES, PDF_TYPE, parse_media_type
from webatlas.core.parsing.sitemaps import SitemapError, parse_sitemap
from webatlas.core.parsing.urls import compute_url_id, get_host
from webatlas.crawler.frontier.failed_requests import FAILURE_OUTCOMES, create_failure_report
from webatlas.crawler.frontier.messages import FrontierLink, PageCountReport, Report
from webatlas.crawler.policy.checks import (
    create_page_checks,
    get_redirect_check,
    iter_stylesheet_checks,
)
from webatlas.crawler.policy.discovery import (
    follows_redirect,
    iter_sitemap_requests,
    select_links_to_follow,
)
from webatlas.crawler.policy.options import Policy
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.policy.scope_rule import ScopeRule
from webatlas.crawler.recovery.revisits import SECONDS_PER_DAY, is_revisit_due
from webatlas.crawler.recovery.scope_rules import iter_redirect_entries, load_scope_rules
from webatlas.storage.repository.catalogue import Catalogue, DamagedRecordError, Entry, Partition
from webatlas.storage.repository.data_directory import DataDirectory

_MAX_REPORTED_HOSTS = 5
_SUSPENSION_MESSAGES = {
    Outcome.DOUBTED: "disappeared or changed at once. The stored versions are retained until "
    "the change has lasted four days or a refresh is run with --believe",
    Outcome.CHALLENGE: "returned a bot challenge; the stored versions are retained",
    Outcome.SIGN_IN: "required a sign-in; the stored versions are retained",
    Outcome.SHELL: "were empty without JavaScript; the stored versions are retained",
}
_TERMINAL_OUTCOMES = frozenset({Outcome.CRASH, Outcome.TOO_LONG, Outcome.REMOVED})


class StoredCrawlHistory:
    """Implements `CrawlHistory` on the catalogue of a data directory."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._data_directory = DataDirectory(path)
        # By run id. A closed catalogue retains its listing of the clusters, which is costly.
        self._sitemap_catalogues: dict[int, Catalogue] = {}
        self._sitemap_lock = threading.Lock()

    def is_empty(self) -> bool:
        return self._data_directory.is_empty()

    def get_last_run(self) -> Run | None:
        with Catalogue(self._data_directory) as catalogue:
            return next(reversed(catalogue.list_runs()), None)

    def load_scope_rules(self) -> list[ScopeRule]:
        with Catalogue(self._data_directory) as catalogue:
            return load_scope_rules(catalogue)

    def load_seed_columns(self) -> dict[str, dict[str, str]]:
        with Catalogue(self._data_directory) as catalogue:
            return catalogue.load_seed_columns()

    def get_removal_marker(self) -> str:
        return self._data_directory.get_removal_marker()

    def describe_unavailable_pages(self, run: int) -> list[str]:
        with Catalogue(self._data_directory) as catalogue:
            rows = [
                row
                for partition in catalogue.iter_partitions()
                for row in partition.count_unavailable_pages(run, _SUSPENSION_MESSAGES)
            ]
        lines = [
            f"{host}: {count:,} of its pages {_SUSPENSION_MESSAGES[outcome]}"
            for count, host, outcome in sorted(rows, reverse=True)[:_MAX_REPORTED_HOSTS]
        ]
        if len(rows) > _MAX_REPORTED_HOSTS:
            lines.append("More hosts are affected: see `last_outcome` in `webatlas export pages`")
        return lines

    def has_failed_stored_page(self, run: int) -> bool:
        with Catalogue(self._data_directory) as catalogue:
            return any(
                partition.count_unavailable_pages(run, BROKEN_OUTCOMES)
                for partition in catalogue.iter_partitions()
            )

    def describe_seed_failure(self, rules: list[ScopeRule]) -> str:
        with Catalogue(self._data_directory) as catalogue:
            for rule in rules[:100]:
                for entry in iter_redirect_entries(catalogue, rule.url):
                    if entry.latest.detail and entry.latest.outcome is not Outcome.REDIRECT:
                        return f"{entry.url}: {entry.latest.detail}"
        return "`webatlas export pages` lists what happened"

    def find_modified_pages(
        self, pages: list[tuple[str, float | None]], run: Run
    ) -> list[QueuedRequest]:
        queued_requests = []
        catalogue = self._sitemap_catalogues.setdefault(run.id, Catalogue(self._data_directory))
        with self._sitemap_lock, catalogue:
            for url, lastmod in pages:
                entry = catalogue.get_entry(url) if lastmod else None
                if entry and lastmod and entry.latest.time < lastmod and entry.latest.run < run.id:
                    is_planned = _is_due_in_run(catalogue.get_history(url), run)
                    if not is_planned and entry.latest.outcome not in SUSPENDED_OUTCOMES:
                        queued_requests.append(_create_queued_request(entry))
        return queued_requests

    def iter_frontier_entries(
        self, run: Run, scope: Scope, with_links: bool
    ) -> Iterator[FrontierLink | Report | dict[str, int]]:
        stats: Counter[str] = Counter()
        with Catalogue(self._data_directory) as catalogue:
            for partition in catalogue.iter_partitions():
                for host in partition.list_hosts():
                    yield from self._restore_host(partition, host, run, scope, stats)
            yield dict(stats)
            # Links come last, so that every known URL is already marked as seen.
            for seed in catalogue.list_seeds():
                yield _to_frontier_link(QueuedRequest(seed, metadata=RequestMetadata(seed=True)))
            recent_keys: set[tuple[str, int]] = set()
            for entry in catalogue.iter_entries() if with_links else ():
                if len(recent_keys) > 100_000:
                    recent_keys.clear()
                with suppress(SitemapError, DamagedRecordError):
                    for queued_request in iter_outlink_requests(catalogue, entry, scope):
                        key = queued_request.url, queued_request.metadata.check
                        if (
                            queued_request.metadata.seed
                            or queued_request.metadata.sitemap
                            or key not in recent_keys
                        ):
                            recent_keys.add(key)
                            yield _to_frontier_link(queued_request)

    def _restore_host(
        self, partition: Partition, host: str, run: Run, scope: Scope, stats: Counter[str]
    ) -> Iterator[FrontierLink | Report]:
        page_count, due_links = 0, []
        probe_urls = _select_probe_pages(partition, host, run) if run.refresh == "due" else []
        for entry in partition.iter_entries(host):
            page_count += entry.has_page
            latest, queued_request = entry.latest, _create_queued_request(entry)
            if entry.outcome is Outcome.HANDLED:
                continue  # A spider's custom request does not mark the plain URL as seen.
            if latest.check and not scope.policy.check:
                continue
            if entry.has_page and scope.check_scope(entry.url, entry.visit.seed):
                # The variant bypasses the seen set, so that the URL is recorded as filtered.
                yield _to_frontier_link(queued_request, f" ruled out {run.written}")
            elif entry.url in probe_urls or _should_requeue(partition, entry, run):
                due_links.append(
                    (queued_request.depth, entry.url, _to_frontier_link(queued_request))
                )
                continue
            if latest.outcome in FAILURE_OUTCOMES:
                yield create_failure_report(queued_request, latest)
            if run.refresh and latest.run < run.id and _is_gone_or_redirected(entry):
                continue
            yield host, False, queued_request.compute_fingerprint(), ""
            if latest.run == run.id:
                stats.update(_compute_visit_stats(latest))
        yield PageCountReport(host, page_count)
        ranks = self._load_page_ranks(host) if due_links and run.refresh else {}
        due_links.sort(key=lambda row: (-ranks.get(row[1], 0.0), row[0]))
        yield from (link for *_, link in due_links)

    def _load_page_ranks(self, host: str) -> dict[str, float]:
        from webatlas.storage.derived.reader import Results

        with Results(self._data_directory) as results:
            return results.page_ranks(host)


def _should_requeue(partition: Partition, entry: Entry, run: Run) -> bool:
    latest = entry.latest
    if entry.outcome is Outcome.REMOVED:
        return False
    if latest.outcome in SUSPENDED_OUTCOMES or entry.outcome is Outcome.MISSING:
        return True
    if (
        latest.run == run.id
        and latest.status == 200
        and latest.outcome in (Outcome.DROPPED, Outcome.ERROR)
    ):
        return not run.finished  # A pipeline dropped the body, and its links are needed again.
    if not run.refresh or latest.run >= run.id or latest.outcome in _TERMINAL_OUTCOMES:
        return False
    if run.refresh == "all" or entry.visit.sitemap:
        return True
    return entry.outcome is not Outcome.EVICTED and _is_due_in_run(
        partition.get_history(entry.url), run
    )


def _is_due_in_run(history: list[Visit], run: Run) -> bool:
    # Use `run.written`, since run ids stay in the future once a clock has been set ahead.
    return is_revisit_due(
        history, run.written, msgspec.convert(run.policy, Policy).max_age * SECONDS_PER_DAY
    )


def _select_probe_pages(partition: Partition, host: str, run: Run) -> list[str]:
    """Return the pages that are fetched with the due pages, to test the host's availability.

    The shallowest page is one. If only that is due, the next is too, because a server's default
    page cannot be distinguished from a new home page without it.
    """
    shallowest: list[tuple[int, int, str, int]] = []
    due_urls: list[str] = []
    for entry in partition.iter_entries(host):
        if entry.has_page:
            if len(due_urls) < 2 and _should_requeue(partition, entry, run):
                due_urls.append(entry.url)
            key = (entry.visit.depth, len(entry.url), entry.url, entry.latest.run)
            shallowest = sorted([*shallowest, key])[:2]
    if not due_urls:
        return []
    probe_count = 2 if due_urls == [shallowest[0][2]] else 1
    return [url for *_, url, last_run in shallowest[:probe_count] if last_run < run.id]


def _is_gone_or_redirected(entry: Entry) -> bool:
    """Such a URL is not marked as seen, so that a new link or redirect to it fetches it again."""
    return entry.visit.is_gone or bool(entry.visit.location)


def _create_queued_request(entry: Entry) -> QueuedRequest:
    visit = entry.visit
    digest = visit.digest if entry.outcome is not Outcome.MISSING else ""
    metadata = RequestMetadata(
        seed=visit.seed, sitemap=visit.sitemap, digest=digest, scripts=visit.scripts
    )
    if digest and visit.outcome in PAGE_OUTCOMES:
        metadata = replace(
            metadata,
            etag=visit.etag,
            last_modified=visit.last_modified,
            robots_tag=visit.robots_tag,
        )
    if visit.check:
        metadata = RequestMetadata(check=visit.check)
    if entry.outcome is Outcome.TRAP:
        metadata = replace(metadata, suspect=True, postponed=True)
    if entry.latest.outcome in SUSPENDED_OUTCOMES:
        metadata = replace(metadata, recorded=entry.latest.compute_outcome_hash())
    referrer = bytes.fromhex(visit.referrer)
    return QueuedRequest(
        entry.url, visit.depth, referrer, NO_METADATA if metadata == NO_METADATA else metadata
    )


def _to_frontier_link(queued_request: QueuedRequest, variant: str = "") -> FrontierLink:
    return (
        get_host(queued_request.url),
        False,
        queued_request.compute_fingerprint(variant),
        queued_request.encode(),
    )


def _compute_visit_stats(visit: Visit) -> dict[str, int]:
    counts = {f"outcome/{visit.outcome}": 1}
    if visit.status:
        counts[f"status/{visit.status}"] = 1
    if visit.digest:
        counts[f"bytes/{parse_media_type(visit.content_type)}"] = visit.size
    return counts


def iter_outlink_requests(
    catalogue: Catalogue, entry: Entry, scope: Scope
) -> Iterator[QueuedRequest]:
    """Yield the requests that the visit of `entry` added to the frontier."""
    visit, referrer = entry.visit, compute_url_id(entry.url)
    if follows_redirect(visit, scope):
        metadata = RequestMetadata(seed=visit.seed, sitemap=visit.sitemap)
        yield QueuedRequest(visit.redirect_target, visit.depth, referrer, metadata)
    elif visit.redirect_target and (check := get_redirect_check(visit, scope)):
        yield QueuedRequest(
            visit.redirect_target, visit.depth, referrer, RequestMetadata(check=check)
        )
    if visit.check:
        yield from iter_stylesheet_checks(visit, [])
    elif entry.outcome is Outcome.SITEMAP:
        sitemap = parse_sitemap(entry.url, catalogue.read_body(visit) or b"")
        yield from iter_sitemap_requests(visit, sitemap, scope)
    elif entry.has_page or (visit.links and not visit.digest):
        links = _extract_followed_links(catalogue, visit, scope)
        for url in links:
            if scope.contains_url(url, get_host(url)):
                yield QueuedRequest(url, visit.depth + 1, referrer)
        if scope.policy.check and entry.has_page:
            yield from create_page_checks(visit, catalogue.read_body(visit) or b"", links, scope)


def _extract_followed_links(catalogue: Catalogue, visit: Visit, scope: Scope) -> list[str]:
    if visit.links is not None:
        return visit.links
    page = None
    if parse_media_type(visit.content_type) in HTML_TYPES:
        page = parse_page_links(visit.url, catalogue.read_body(visit) or b"", visit.content_type)
    elif parse_media_type(visit.content_type) == PDF_TYPE:
        page = PageLinks.from_links(extract_pdf_links(visit.url, catalogue.read_body(visit) or b""))
    return select_links_to_follow(visit, page, scope)
