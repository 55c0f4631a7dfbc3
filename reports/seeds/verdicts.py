"""Computes a verdict for each seed: whether its site was crawled completely, and if not, why."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache

from msgspec import Struct

from webatlas.core.models.outcomes import (
    FETCHED_OUTCOMES,
    PAGE_OUTCOMES,
    SUSPENDED_OUTCOMES,
    Outcome,
)
from webatlas.core.models.reasons import PROXY_REASONS
from webatlas.core.models.visit import Visit
from webatlas.core.parsing.sitemaps import SitemapError
from webatlas.crawler.policy.scope import Scope, ScopeArea, compute_site_key, iter_enclosing_areas
from webatlas.crawler.recovery.crawl_history import iter_outlink_requests
from webatlas.crawler.recovery.scope_rules import iter_redirect_entries, load_scope_rules
from webatlas.reports.seeds.attribution import SeedAttribution
from webatlas.storage.repository.catalogue import Catalogue, DamagedRecordError, Entry


class Verdict(StrEnum):
    """The overall result of crawling one seed's site."""

    COMPLETE = "complete"
    CAPPED = "capped"
    ROBOTS = "robots"
    BLOCKED = "blocked"
    DEAD = "dead"
    PARKED = "parked"
    NEEDS_SCRIPT = "needs-script"
    UNFINISHED = "unfinished"


class SeedRow(Struct):
    """A row of the `seeds` table: one seed, its verdict and its page counts."""

    seed: str
    verdict: Verdict
    detail: str | None
    final_url: str
    pages: int
    noindex: int
    held: int
    traps: list[str]
    columns: dict[str, str]


_VERDICT_BY_OUTCOME = {
    Outcome.ROBOTS: Verdict.ROBOTS,
    Outcome.PARKED: Verdict.PARKED,
    Outcome.SHELL: Verdict.NEEDS_SCRIPT,
    **dict.fromkeys((Outcome.CHALLENGE, Outcome.SIGN_IN, Outcome.BLOCKED), Verdict.BLOCKED),
    **dict.fromkeys((Outcome.ERROR, Outcome.DEFERRED, Outcome.SOFT_404), Verdict.DEAD),
    **dict.fromkeys((Outcome.DOUBTED, Outcome.CRASH, Outcome.MISSING), Verdict.UNFINISHED),
    **dict.fromkeys(
        (Outcome.BUDGET, Outcome.DEPTH, Outcome.FILTERED, Outcome.TYPE, Outcome.TOO_LARGE),
        Verdict.CAPPED,
    ),
}
_REJECTION_STATUSES = frozenset({401, 403, 429, 451})
_PAGES_PER_TOLERATED_ERROR = 10  # Up to one error per this many pages does not affect a verdict.
_MAX_PAGES_IF_DISALLOWED = 3  # A site with more stored pages does not count as disallowed.


@dataclass
class _AreaStats:
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    traps: Counter[str] = field(default_factory=Counter)
    rejected_count: int = 0
    has_pending_links: bool = False  # The area has a link that has not been requested yet.


def iter_seed_rows(catalogue: Catalogue, reads_pages: bool = True) -> Iterator[SeedRow]:
    """Yield one row per seed.

    For an unfinished crawl, `reads_pages` must be true to detect which sites are complete.
    """
    attribution = SeedAttribution(catalogue)
    stats_by_area = _collect_area_stats(catalogue, attribution, reads_pages)
    for seed, areas in attribution.areas.items():
        stats = _AreaStats()
        for area in areas:
            stats.outcomes += stats_by_area[area].outcomes
            stats.traps += stats_by_area[area].traps
            stats.rejected_count += stats_by_area[area].rejected_count
            stats.has_pending_links |= stats_by_area[area].has_pending_links
        final_entry = next(reversed([*iter_redirect_entries(catalogue, seed)]), None)
        page_count = sum(stats.outcomes[outcome] for outcome in PAGE_OUTCOMES)
        verdict, detail = _classify_entry_page(final_entry, page_count) or _classify_site(
            stats, page_count
        )
        yield SeedRow(
            seed=seed,
            verdict=verdict,
            detail=detail or None,
            final_url=final_entry.url if final_entry else seed,
            pages=page_count,
            noindex=stats.outcomes[Outcome.NOINDEX],
            held=sum(stats.outcomes[outcome] for outcome in SUSPENDED_OUTCOMES),
            traps=[pattern for pattern, _ in stats.traps.most_common(20)],
            columns=attribution.columns.get(seed, {}),
        )


def _collect_area_stats(
    catalogue: Catalogue, attribution: SeedAttribution, reads_pages: bool
) -> dict[ScopeArea, _AreaStats]:
    is_finished = all(run.finished for run in catalogue.list_runs()[-1:])
    checks_links = reads_pages and not is_finished
    areas = {area for areas in attribution.areas.values() for area in areas}
    stats_by_area = {
        area: _AreaStats(has_pending_links=not is_finished and not reads_pages) for area in areas
    }
    subdivided_sites = {key for key, path_prefix in areas if len(path_prefix) > 1}
    scope = Scope(attribution.policy, load_scope_rules(catalogue) if checks_links else ())
    is_known = lru_cache(maxsize=100_000)(lambda url: catalogue.get_entry(url) is not None)

    def iter_enclosing_stats(url: str) -> Iterator[_AreaStats]:
        return filter(None, map(stats_by_area.get, iter_enclosing_areas(url)))

    def record_entry(entry: Entry) -> None:
        for stats in () if entry.visit.check else iter_enclosing_stats(entry.url):
            stats.outcomes[entry.outcome] += 1
            stats.rejected_count += entry.outcome is Outcome.CHALLENGE or entry.visit.status in (
                403,
                429,
            )
            if entry.outcome is Outcome.TRAP and entry.visit.trap_pattern:
                stats.traps[entry.visit.trap_pattern] += 1
            if checks_links and not stats.has_pending_links:
                with suppress(SitemapError, DamagedRecordError):
                    outlinks = iter_outlink_requests(catalogue, entry, scope)
                    stats.has_pending_links = not all(is_known(request.url) for request in outlinks)

    for partition in catalogue.iter_partitions():
        for host in partition.list_hosts():
            # Ordinary pages are only counted, unless their links or paths are needed.
            remaining_count = partition.count_urls(host)
            for entry in partition.iter_entries(
                host, checks_links or compute_site_key(host) in subdivided_sites
            ):
                record_entry(entry)
                remaining_count -= 1
            for stats in iter_enclosing_stats(f"http://{host}/"):
                stats.outcomes[Outcome.STORED] += max(remaining_count, 0)
    return stats_by_area


def _classify_entry_page(final_entry: Entry | None, page_count: int) -> tuple[Verdict, str] | None:
    """Return the verdict and detail that the seed's final page implies, or `None` if it is fine."""
    if final_entry is None:
        return Verdict.UNFINISHED, "it has not been fetched yet"
    visit = final_entry.latest
    if visit.outcome in FETCHED_OUTCOMES and final_entry.has_page:
        if final_entry.visit.nofollow and page_count == 1:
            return Verdict.ROBOTS, "its first page is marked nofollow"
        return None
    if visit.outcome in (Outcome.REDIRECT, Outcome.SOFT_REDIRECT):
        return Verdict.UNFINISHED, f"{visit.redirect_target} has not been fetched yet"
    outcome = final_entry.outcome if visit.outcome in FETCHED_OUTCOMES else visit.outcome
    verdict = _classify_failure(visit) or _VERDICT_BY_OUTCOME.get(outcome)
    return (verdict, visit.detail or str(outcome)) if verdict else None


def _classify_failure(visit: Visit) -> Verdict | None:
    if visit.status in _REJECTION_STATUSES or visit.is_rate_limited:
        return Verdict.BLOCKED
    # An error of the configured proxy is not an error of the site.
    is_proxy_error = visit.outcome is Outcome.DEFERRED and visit.reason in PROXY_REASONS
    return Verdict.UNFINISHED if is_proxy_error else None


def _classify_site(stats: _AreaStats, page_count: int) -> tuple[Verdict, str]:
    outcomes = stats.outcomes

    def exceeds_tolerance(count: int) -> bool:
        return count > 1 and count * _PAGES_PER_TOLERATED_ERROR > page_count

    if stats.has_pending_links:
        return Verdict.UNFINISHED, "the crawl was stopped"
    if count := outcomes[Outcome.BUDGET] + outcomes[Outcome.DEPTH]:
        return Verdict.CAPPED, f"a limit on pages or depth excluded {count:,} of its URLs"
    if exceeds_tolerance(count := stats.rejected_count):
        return Verdict.BLOCKED, f"{count:,} URLs were rejected or returned a bot check"
    if exceeds_tolerance(count := outcomes[Outcome.DEFERRED]):
        return Verdict.UNFINISHED, f"{count:,} URLs failed, and the next run retries them"
    if (count := outcomes[Outcome.SHELL]) > page_count:
        return Verdict.NEEDS_SCRIPT, f"{count:,} pages are empty until their scripts have run"
    if page_count <= _MAX_PAGES_IF_DISALLOWED and (count := outcomes[Outcome.ROBOTS]) > page_count:
        return Verdict.ROBOTS, f"robots.txt disallows {count:,} URLs, and little else is linked"
    return Verdict.COMPLETE, ""
