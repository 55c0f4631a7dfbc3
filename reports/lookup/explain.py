"""Implements `webatlas why`: a URL's outcome, the reason for it and its referrer chain."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from webatlas.core.errors import WebatlasError
from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Visit
from webatlas.core.parsing.urls import compute_url_id, get_host
from webatlas.crawler.fleet.journal import Journal
from webatlas.crawler.policy.options import Policy
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.recovery.scope_rules import load_scope_rules
from webatlas.reports.lookup.pages import find_exact_entry, parse_page_url
from webatlas.storage.repository.catalogue import Catalogue, Entry
from webatlas.storage.repository.data_directory import DataDirectory

# The message for each of these includes the HTTP status.
_STATUS_REASONS = frozenset({Reason.HTTP_STATUS, Reason.INVALID_REDIRECT, Reason.BOT_CHALLENGE})
_MAX_REFERRER_CHAIN_LENGTH = 20
_QUEUED_REASON = "it is in the frontier, and has no outcome yet"


class Explanation(msgspec.Struct):
    """The output of `webatlas why` for one URL."""

    url: str
    outcome: str  # An `Outcome`, or the state of a URL that has none yet.
    reason: str
    last_attempt: str = ""  # The latest visit, if `outcome` comes from an earlier one.
    path: list[str] = []  # The referrer chain, from the direct referrer back to a seed.


def explain_url(
    data_path: str, url_text: str, redis_url: str | None = None, name: str | None = None
) -> Explanation:
    """Explain `url_text` for the crawl or add-on spider called `name`.

    Without `name`, use the stored pages if there are any, or else the latest add-on spider.
    """
    directory = Path(data_path).expanduser()
    addon_spiders = Journal.list_crawl_names(directory)
    if name in addon_spiders or (
        addon_spiders and not name and DataDirectory(directory).is_empty()
    ):
        return _explain_addon_url(
            data_path, parse_page_url(url_text), redis_url, name or addon_spiders[0]
        )
    with Catalogue(DataDirectory.open(data_path)) as catalogue:
        url = parse_page_url(url_text)
        entry = find_exact_entry(catalogue, url_text)
        if entry:
            last_attempt = (
                ""
                if entry.latest is entry.visit
                else f"{entry.latest.outcome}, {_describe_visit(entry.latest)}"
            )
            return Explanation(
                entry.url,
                entry.outcome,
                _describe_entry(entry),
                last_attempt,
                _trace_referrers(catalogue, entry.url, entry.visit.referrer),
            )
        if frontier_match := _find_in_frontier(data_path, url, redis_url, name):
            state, queued_request = frontier_match
            path = _trace_referrers(catalogue, url, queued_request.referrer.hex())
            return Explanation(url, state, _QUEUED_REASON, path=path)
        runs = catalogue.list_runs()
        policy = msgspec.convert(runs[-1].policy if runs else {}, Policy)
        if not Scope(policy, load_scope_rules(catalogue)).contains_url(url, get_host(url)):
            return Explanation(url, "out of scope", f"the crawl's scope is `{policy.scope}`")
        return Explanation(url, "unknown", "no link that the crawl followed leads to it")


def _explain_addon_url(data_path: str, url: str, redis_url: str | None, name: str) -> Explanation:
    journal = Journal(Path(data_path).expanduser(), name)
    if visit := journal.find_latest_visit(compute_url_id(url).hex()):
        explanation, referrer = (
            Explanation(url, visit.outcome, _describe_visit(visit)),
            visit.referrer,
        )
    elif frontier_match := _find_in_frontier(data_path, url, redis_url, name):
        explanation, referrer = (
            Explanation(url, frontier_match[0], _QUEUED_REASON),
            frontier_match[1].referrer.hex(),
        )
    else:
        return Explanation(url, "unknown", f"the spider {name} has not requested it in this run")
    while (
        referrer
        and len(explanation.path) < _MAX_REFERRER_CHAIN_LENGTH
        and (visit := journal.find_latest_visit(referrer))
    ):
        if visit.url in explanation.path:
            break
        explanation.path.append(visit.url)
        referrer = visit.referrer
    return explanation


def _find_in_frontier(
    data_path: str, url: str, redis_url: str | None, name: str | None
) -> tuple[str, QueuedRequest] | None:
    # Slow to import.
    from webatlas.crawler.fleet.monitor import find_queued_request, run_crawl_action

    with suppress(WebatlasError):  # Without Redis, only the data directory is available.
        return run_crawl_action(
            data_path, redis_url, name, partial(find_queued_request, url), may_start=True
        )
    return None


def _describe_entry(entry: Entry) -> str:
    if entry.duplicate_of:
        return f"the same bytes as {entry.duplicate_of}; {_describe_visit(entry.visit)}"
    if entry.outcome == Outcome.MISSING:
        return "its body is damaged, or in a data directory that was not merged"
    return _describe_visit(entry.visit)


def _describe_visit(visit: Visit) -> str:
    status = f"HTTP {visit.status}" if visit.status else ""
    is_status_in_detail = visit.detail and visit.reason in _STATUS_REASONS
    details = [
        visit.detail,
        "" if is_status_in_detail else status,
        visit.location and f"it leads to {visit.location}",
        "a seed"
        if visit.seed
        else "named in robots.txt"
        if visit.sitemap and not visit.referrer
        else f"depth {visit.depth}",
        time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(visit.time)),
    ]
    return "; ".join(filter(None, details))


def _trace_referrers(catalogue: Catalogue, url: str, referrer_id: str) -> list[str]:
    path: list[str] = []
    referrer = catalogue.find_url_by_id(referrer_id, hint_url=url)
    while referrer and referrer not in path and len(path) < _MAX_REFERRER_CHAIN_LENGTH:
        path.append(referrer)
        entry = catalogue.get_entry(referrer)
        referrer = catalogue.find_referrer(entry.visit) if entry else None
    return path
