"""Per-host politeness delay, backoff and concurrency."""

import time

from webatlas.core.models.reasons import Reason
from webatlas.crawler.download.failures import Failure
from webatlas.crawler.hosts.host_state import HostState

MAX_CRAWL_DELAY_SECONDS = 60.0
MAX_RETRY_AFTER_SECONDS = 600.0

_SLOW_RESPONSE_SECONDS = 1.5
_MAX_SLOWDOWN_SECONDS = 30.0
_MAX_BACKOFF_SECONDS = 8.0


class HostThrottle:
    """Computes a host's next request time and concurrency. `delay` is the configured minimum."""

    def __init__(self, host_state: HostState, max_concurrency: int) -> None:
        self.next_request_time = 0.0  # on the monotonic clock
        self.crawl_delay = 0.0
        self._host_state = host_state
        self._max_concurrency = max_concurrency
        self._concurrency = 1
        self._backed_off_at = 0.0

    def get_delay(self, delay: float) -> float:
        return max(delay, min(self.crawl_delay, MAX_CRAWL_DELAY_SECONDS), self._host_state.slowdown)

    def get_concurrency(self, delay: float) -> int:
        return 1 if self.get_delay(delay) else self._concurrency

    def increase_concurrency(self) -> None:
        self._concurrency = min(self._concurrency + 1, self._max_concurrency)

    def delay_next_request(self, seconds: float) -> None:
        self.next_request_time = max(self.next_request_time, time.monotonic() + seconds)

    def record_success(self, delay: float, latency: float) -> None:
        """Reset the failure count. A `latency` of 1.5 s or more sets the backoff, up to 30 s."""
        host_state = self._host_state
        host_state.failures = host_state.timeouts = 0
        if latency >= _SLOW_RESPONSE_SECONDS:
            host_state.slowdown, self._concurrency = min(latency, _MAX_SLOWDOWN_SECONDS), 1
        elif host_state.slowdown:
            host_state.slowdown = host_state.slowdown / 2 if host_state.slowdown > 0.1 else 0.0
        if effective_delay := self.get_delay(delay):
            self.delay_next_request(effective_delay)

    def record_failure(
        self, delay: float, failure: Failure, started: float, is_retry: bool
    ) -> None:
        host_state = self._host_state
        # Back off only if the request `started` after the last backoff. If `is_retry`, do not
        # increment the failure count or double the delay.
        if failure.triggers_backoff and started >= self._backed_off_at:
            self._backed_off_at, self._concurrency = time.monotonic(), 1
            host_state.failures += not is_retry
            host_state.timeouts += failure.reason is Reason.TIMEOUT and not is_retry
            backoff = min(host_state.slowdown * (1 if is_retry else 2), _MAX_BACKOFF_SECONDS)
            host_state.slowdown, host_state.trouble = max(backoff, 0.5), failure.detail
        retry_after = failure.retry_after if failure.retry_after <= MAX_RETRY_AFTER_SECONDS else 0
        self.delay_next_request(max(self.get_delay(delay), retry_after))
