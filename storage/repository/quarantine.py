"""Quarantine: if a site or a section loses its pages all at once, the loss needs confirmation.

It is derived from the records, so it depends neither on the worker nor on how the run ended.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Visit
from webatlas.core.parsing.urls import get_request_target

CONFIRMATION_RUN_COUNT = 3
CONFIRMATION_SECONDS = 3.5 * 24 * 3600  # longer than a weekend

# This many lost pages are suspect if they are half of a path prefix, or all have one response.
_MIN_SECTION_PAGES = 5
# Lost pages anywhere on a host are suspect if they reach both this count and this ratio.
_MIN_HOST_PAGES, _MIN_HOST_RATIO = 50, 0.05

# The crawl's own rules cause these, so they are no evidence of a failure.
_UNREQUESTED_OUTCOMES = frozenset({Outcome.FILTERED, Outcome.ROBOTS, Outcome.DEPTH})

type QuarantineKey = tuple[str, int]
"""The URL and run ID of a quarantined visit."""


class _PageState(NamedTuple):
    digest: str
    title: str | None
    is_noindex: bool
    is_catch_all: bool


def quarantine_visit(visit: Visit) -> Visit:
    """Return a copy of `visit` with the outcome `doubted`, which does not replace the page."""
    description = visit.location or visit.detail or f"the page “{visit.title or ''}”"
    detail = f"much of its site changed at once, so this is not confirmed yet: {description}"
    reason = visit.reason or Reason.MASS_CHANGE
    return replace(
        visit, outcome=Outcome.DOUBTED, detail=detail, reason=reason, digest="", location=""
    )


def find_quarantined_visits(
    visits: Iterable[Visit], earlier: Collection[QuarantineKey], first_run: int
) -> set[QuarantineKey]:
    """Return the quarantined visits among the time-ordered `visits` of one host.

    Runs before `first_run` are not evaluated again: their results are taken from `earlier`.
    """
    pages: dict[str, _PageState] = {}  # the confirmed state of each URL
    streaks: dict[str, tuple[float, int]] = {}  # by URL: quarantine start time and run count
    quarantined: set[QuarantineKey] = set()
    for run, group in groupby(visits, key=lambda visit: visit.run):
        final_visits, provisional = _collect_final_visits(group)
        if run < first_run:
            suspect = {url for url in final_visits if (url, run) in earlier}
        else:
            suspect = _find_suspect_urls(pages, final_visits, provisional) if provisional else set()
        for url, visit in final_visits.items():
            since, run_count = streaks.pop(url, (visit.time, 0))
            since, run_count = min(since, visit.time), run_count + 1
            is_confirmed = (
                run_count >= CONFIRMATION_RUN_COUNT and visit.time - since >= CONFIRMATION_SECONDS
            )
            if url in suspect and not is_confirmed:
                streaks[url] = since, run_count
                quarantined.add((url, run))
            elif visit.digest:
                pages[url] = _create_page_state(visit)
            elif visit.outcome is not Outcome.UNCHANGED:
                pages.pop(url, None)
    return quarantined


def _collect_final_visits(visits: Iterable[Visit]) -> tuple[dict[str, Visit], set[str]]:
    """Return the last conclusive visit of each URL in a run, and the provisional URLs."""
    final_visits, provisional = {}, set()
    for visit in visits:
        if visit.provisional and visit.outcome not in _UNREQUESTED_OUTCOMES:
            provisional.add(visit.url)
        if visit.is_decisive or visit.outcome is Outcome.UNCHANGED:
            if visit.outcome in (Outcome.EVICTED, Outcome.REMOVED):
                provisional.discard(visit.url)
            final_visits[visit.url] = visit
    return final_visits, provisional


def _create_page_state(visit: Visit) -> _PageState:
    return _PageState(visit.digest, visit.title, visit.outcome is Outcome.NOINDEX, visit.catch_all)


def _find_suspect_urls(
    pages: dict[str, _PageState], final_visits: dict[str, Visit], provisional: set[str]
) -> set[str]:
    revisited = {
        url: final_visits[url] for url in provisional if url in pages and url in final_visits
    }
    lost: set[str] = set()
    groups: dict[str, dict[str, str]] = {}  # by shared new value: each URL's previous value
    for url, visit in revisited.items():
        before = pages[url]
        if _is_loss(before, visit):
            lost.add(url)
        if visit.location:
            groups.setdefault(visit.location.partition("?")[0], {})[url] = url
        elif visit.digest and visit.title != before.title:
            groups.setdefault(f"title {visit.title}", {})[url] = before.title or ""
        elif visit.digest and visit.digest != before.digest:
            groups.setdefault(visit.digest, {})[url] = before.digest
    suspect: set[str] = set()
    for urls in groups.values():
        if (previous_count := len(set(urls.values()))) > 1:
            lost.update(urls)
            suspect.update(urls if previous_count >= _MIN_SECTION_PAGES else ())
        elif len(urls) == 1:
            lost.difference_update(url for url in urls if _has_moved(url, pages, final_visits))
    suspect.update(_select_in_failing_sections(lost, revisited))
    failed = {url for url in provisional - final_visits.keys() if url in pages}
    suspect.update(_select_default_pages(pages, revisited, lost, failed))
    return suspect | set(_iter_replacement_urls(suspect, pages, final_visits))


def _select_default_pages(
    pages: dict[str, _PageState], revisited: dict[str, Visit], lost: set[str], failed: set[str]
) -> set[str]:
    """Return the pages that were replaced while those around them were `lost` or `failed`.

    A server without its site returns a default page for `/`, and an error for the other URLs. If
    nothing else is left of the host, the result includes the `lost` pages.
    """
    edited = {
        url
        for url, visit in revisited.items()
        if visit.digest and visit.digest != pages[url].digest and url not in lost
    }
    retitled = {
        url
        for url in edited
        if not revisited[url].title or revisited[url].title != pages[url].title
    }
    is_whole_host = len(lost) + len(retitled) == len(revisited)
    if retitled and is_whole_host and len(retitled) <= len(lost) + len(failed):
        return lost | retitled
    prefixes = _find_failing_prefixes(lost, revisited) if edited else set()
    return {
        url
        for url in edited
        if get_request_target(url) in prefixes
        or (url in retitled and not prefixes.isdisjoint(_iter_path_prefixes(url)))
    }


def _iter_replacement_urls(
    suspect: set[str], pages: dict[str, _PageState], final_visits: dict[str, Visit]
) -> Iterator[str]:
    """Yield new pages that `suspect` URLs redirect to or resemble, such as /maintenance.html."""
    targets = Counter(final_visits[url].location for url in suspect)
    titles = Counter(final_visits[url].title for url in suspect if final_visits[url].digest)
    for url, visit in final_visits.items() if suspect else ():
        if url not in pages and visit.digest and (targets[url] > 1 or titles[visit.title] > 1):
            yield url


def _is_loss(before: _PageState, visit: Visit) -> bool:
    if not visit.digest:
        return visit.outcome is not Outcome.UNCHANGED
    is_replaced = visit.catch_all and not before.is_catch_all and visit.digest != before.digest
    return is_replaced or (visit.outcome is Outcome.NOINDEX and not before.is_noindex)


def _has_moved(url: str, pages: dict[str, _PageState], final_visits: dict[str, Visit]) -> bool:
    """Return whether `url` redirects to a page that has its previous title."""
    target_visit, before = final_visits.get(final_visits[url].location), pages[url]
    return bool(
        target_visit and target_visit.digest and before.title and target_visit.title == before.title
    )


def _select_in_failing_sections(lost: set[str], revisited: Collection[str]) -> set[str]:
    is_whole_host = len(lost) == len(revisited)
    if is_whole_host or len(lost) >= max(_MIN_HOST_PAGES, _MIN_HOST_RATIO * len(revisited)):
        return lost
    prefixes = _find_failing_prefixes(lost, revisited)
    return {url for url in lost if not prefixes.isdisjoint(_iter_path_prefixes(url))}


def _find_failing_prefixes(lost: set[str], revisited: Collection[str]) -> set[str]:
    if len(lost) < _MIN_SECTION_PAGES:
        return set()
    losses = Counter(prefix for url in lost for prefix in _iter_path_prefixes(url))
    totals = Counter(
        prefix for url in revisited for prefix in _iter_path_prefixes(url) if prefix in losses
    )
    return {
        f for f, count in losses.items() if count >= _MIN_SECTION_PAGES and 2 * count >= totals[f]
    }


def _iter_path_prefixes(url: str) -> Iterator[str]:
    """Yield `/`, `/a/` and `/a/b/` for `/a/b?c`: a script with many queries is a section too."""
    path = get_request_target(url).partition("?")[0].removesuffix("/") + "/"
    return (path[: index + 1] for index, character in enumerate(path) if character == "/")
