"""The checks that can reject a queued request before robots.txt is consulted."""

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.queued_request import MAX_URL_LENGTH, QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.crawler.policy.options import Policy
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.policy.trap_detector import TrapDetector

ISOLATION_CRASH_COUNT = 2
"""A request that was leased during this many worker crashes is fetched in isolation."""

_MAX_CRASH_COUNT = 4


def check_crash_count(queued_request: QueuedRequest) -> Rejection | None:
    if queued_request.crash_count < _MAX_CRASH_COUNT:
        return None
    return Rejection(
        Outcome.CRASH, "workers crashed on this URL, twice in isolation", Reason.WORKER_CRASH
    )


def check_admission(
    queued_request: QueuedRequest, scope: Scope, trap_detector: TrapDetector
) -> Rejection | None:
    """Return why `queued_request` must not be fetched, or None if it is admitted."""
    policy, metadata = scope.policy, queued_request.metadata
    if queued_request.crash_count and (crash := check_crash_count(queued_request)):
        return crash
    if len(queued_request.url) > MAX_URL_LENGTH:
        return Rejection(
            Outcome.TOO_LONG,
            f"the URL is over {MAX_URL_LENGTH:,} characters long",
            Reason.URL_TOO_LONG,
        )
    if scope.is_removed(queued_request.url):
        return Rejection(Outcome.REMOVED, "removed by `webatlas remove`", Reason.URL_REMOVED)
    if metadata.check:  # Only URL and domain filters apply to checks, not scope, depth or traps.
        if not policy.check:
            return Rejection(Outcome.FILTERED, "--check is now off", Reason.CHECK_DISABLED)
        return scope.check_filters(queued_request.url, True)
    # A custom request from the spider may be out of scope intentionally.
    check_url = scope.check_filters if metadata.request else scope.check_scope
    if rejection := check_url(queued_request.url, metadata.seed or metadata.sitemap > 0):
        return rejection
    if 0 <= policy.max_depth < queued_request.depth:
        return Rejection(
            Outcome.DEPTH, f"it is {queued_request.depth} links from a seed", Reason.DEPTH_LIMIT
        )
    is_exempt = metadata.seed or metadata.sitemap or metadata.digest or metadata.request
    if policy.traps and not is_exempt:
        return trap_detector.check_request(queued_request)
    return None


def create_host_budget_rejection(policy: Policy) -> Rejection:
    return Rejection(
        Outcome.BUDGET,
        f"the host reached its limit of {policy.max_pages_per_host:,} pages",
        Reason.HOST_PAGE_LIMIT,
    )


def create_crawl_budget_rejection(policy: Policy) -> Rejection:
    return Rejection(
        Outcome.BUDGET,
        f"the crawl reached its limit of {policy.max_pages:,} pages",
        Reason.CRAWL_PAGE_LIMIT,
    )
