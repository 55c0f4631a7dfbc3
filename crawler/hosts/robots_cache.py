"""Fetches and applies a host's robots.txt. That request also serves as a health check."""

import time

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.robots import Robots
from webatlas.core.parsing.urls import get_origin, get_request_target, resolve_url
from webatlas.crawler.download.failures import Failure
from webatlas.crawler.download.robots import Download, fetch_robots
from webatlas.crawler.hosts.host_state import HostState, OriginState
from webatlas.crawler.hosts.throttle import MAX_RETRY_AFTER_SECONDS, HostThrottle
from webatlas.crawler.policy.scope import Scope

_ROBOTS_TTL_SECONDS = 24 * 3600
_UNAVAILABLE_TTL_SECONDS = 600
# Seconds between attempts. A host that has never responded gets only the first four retries.
_RETRY_DELAYS = (1, 2, 4, 8, 16, 32, 60)
_PROBE_INTERVAL, _MAX_FAILURE_COUNT = 3, 30  # in consecutive page failures
_MAX_TIMEOUT_COUNT = 4  # among those failures; each one takes `DOWNLOAD_TIMEOUT`


class RobotsCache:
    """Caches robots.txt per scheme in `HostState`, and marks failing origins as unavailable."""

    def __init__(
        self,
        host_state: HostState,
        throttle: HostThrottle,
        scope: Scope,
        download: Download,
    ) -> None:
        self._host_state = host_state
        self._throttle = throttle
        self._scope = scope
        self._download = download
        self._failure_count_at_probe = 0

    def is_stale(self, url: str) -> bool:
        origin = self._host_state.origins.get(url[:5])
        return origin is None or origin.expires < time.time()

    async def refresh_robots(self, queued_request: QueuedRequest) -> list[str | None]:
        """Make one attempt to fetch robots.txt for `queued_request`. Return its sitemap URLs."""
        url = get_origin(queued_request.url) + "/robots.txt"
        origin = self._host_state.origins.setdefault(url[:5], OriginState())
        result = await fetch_robots(url, self._download, self._scope.obeys_robots(url))
        if isinstance(result, Robots):
            origin.robots, origin.failures = result, 0
            origin.set_rejection(None)
            origin.expires, origin.has_answered = time.time() + _ROBOTS_TTL_SECONDS, True
            if self._scope.obeys_robots(url):
                self._throttle.crawl_delay = result.delay
                self._throttle.delay_next_request(self._throttle.get_delay(0))
            return [resolve_url(url, sitemap) for sitemap in result.sitemaps]
        origin.failures += max(result.attempt_cost, 1)
        self._host_state.trouble = result.detail
        is_permanent = not result.attempt_cost or result.retry_after > MAX_RETRY_AFTER_SECONDS
        if is_permanent or origin.failures > self._get_max_retries(origin, queued_request):
            self._mark_unavailable(origin, result)
        else:
            self._throttle.delay_next_request(
                max(_RETRY_DELAYS[origin.failures - 1], result.retry_after)
            )
        return []

    def check_url(self, url: str) -> Rejection | None:
        """Return a rejection if robots.txt disallows `url` or its origin is unavailable."""
        origin = self._host_state.origins[url[:5]]
        if origin.refusal or not origin.robots:
            return origin.get_rejection()
        if not self._scope.obeys_robots(url):
            return None
        if origin.robots.delay > self._throttle.crawl_delay:
            self._throttle.crawl_delay = origin.robots.delay
        if origin.robots.allows(get_request_target(url)):
            return None
        return Rejection(Outcome.ROBOTS, "robots.txt disallows it", Reason.ROBOTS_DISALLOWED)

    def record_page_failure(self, url: str, failure: Failure) -> None:
        origin, failure_count = self._host_state.origins[url[:5]], self._host_state.failures
        if (
            failure.retry_after > MAX_RETRY_AFTER_SECONDS
            or failure_count >= _MAX_FAILURE_COUNT
            or self._host_state.timeouts >= _MAX_TIMEOUT_COUNT
        ):
            self._mark_unavailable(origin, failure)
        elif (
            failure_count
            and not failure_count % _PROBE_INTERVAL
            and failure_count != self._failure_count_at_probe
        ):
            # A few failed pages do not prove that the host is down, so refetch robots.txt.
            self._failure_count_at_probe, origin.expires = failure_count, 0

    def _get_max_retries(self, origin: OriginState, queued_request: QueuedRequest) -> int:
        if origin.has_answered:
            return len(_RETRY_DELAYS)
        # Many hosts serve only one scheme.
        has_other_scheme = any(other.has_answered for other in self._host_state.origins.values())
        return 0 if queued_request.metadata.guessed else 1 if has_other_scheme else 4

    def _mark_unavailable(self, origin: OriginState, failure: Failure) -> None:
        outcome = Outcome.BLOCKED if failure.outcome is Outcome.BLOCKED else Outcome.DEFERRED
        origin.set_rejection(failure.to_rejection(outcome))
        origin.expires = time.time() + max(_UNAVAILABLE_TTL_SECONDS, failure.retry_after)
        origin.failures = self._host_state.failures = self._host_state.timeouts = 0
