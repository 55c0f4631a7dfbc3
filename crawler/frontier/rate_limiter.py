"""Rate limits per host and IP address, and the page budget, shared by all workers."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from secrets import token_hex

import msgspec

from webatlas.crawler.frontier.shards import Frontier
from webatlas.crawler.frontier.state_store import CrawlStateStore
from webatlas.crawler.policy.scope import Scope

BUDGET_EXHAUSTED = -1
MAX_WAIT_MS = 10_000
"""If the wait is longer than this, nothing was reserved and the permit must be requested again."""

_RETRY_LATER = -2
_CLAIM_TIMEOUT_MS = 60_000


class Permit(msgspec.Struct, gc=False):
    """The limits that apply to one request. Each of `host`, `address` and `claim` may be empty."""

    host: str = ""
    delay: float = 0.0  # seconds between the end of this request and the next one to `host`
    is_owner: bool = False  # If this worker leases `host`, `delay` also applies to other workers.
    timeout_seconds: float = 5.0  # The permit expires after this time, in case its worker crashed.
    address: str = ""
    claim: str = ""  # a URL id that reserves one page of the crawl's page budget
    id: str = msgspec.field(default_factory=partial(token_hex, 6))


class RateLimiter:
    """Requests and releases permits in batches, through lua/rate_limiter.lua."""

    def __init__(
        self,
        state_store: CrawlStateStore,
        frontier: Frontier,
        scope: Scope,
        request_exchange: Callable[[], None],
    ) -> None:
        self._state_store = state_store
        self._frontier = frontier
        self._scope = scope
        self._request_exchange = request_exchange
        self._requests: list[tuple[Permit, asyncio.Future[int]]] = []
        self._released_permits: list[tuple[Permit, float]] = []
        self._released_claims: list[tuple[int, str]] = []
        self.is_open = False

    @property
    def is_budget_exhausted(self) -> bool:
        return 0 < self._scope.policy.max_pages <= self._frontier.page_count

    @asynccontextmanager
    async def acquire_permit(self, permit: Permit) -> AsyncIterator[None]:
        """Wait for `permit` and release it on exit. Outside a crawl, do not wait."""
        try:
            while self.is_open:
                wait_ms = await self.request_permit(permit)
                await asyncio.sleep(wait_ms / 1000)
                if wait_ms <= MAX_WAIT_MS:
                    break
            yield
        finally:
            self.release_permit(permit)

    def request_permit(self, permit: Permit) -> asyncio.Future[int]:
        """Return a future of the wait in ms or `BUDGET_EXHAUSTED`. Always call `release_permit`."""
        future: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._requests.append((permit, future))
        self._request_exchange()
        return future

    def release_permit(self, permit: Permit) -> None:
        """Mark the request as finished or cancelled, which starts the host's delay."""
        if permit.host and self.is_open:
            self._released_permits.append((permit, time.monotonic()))
            if self._requests:
                self._request_exchange()

    def release_claim(self, claim: str, report_number: int) -> None:
        """Release `claim` once Redis has confirmed the report with `report_number`."""
        self._released_claims.append((report_number, claim))

    def reset(self) -> None:
        """Open the limiter after a join. Report numbers change then, so all claims become due."""
        self.is_open = True
        self._released_claims = [(0, claim) for _, claim in self._released_claims]

    def close(self) -> None:
        self.is_open = False
        for _, future in self._requests:
            if not future.done():
                future.set_result(0)

    async def sync(self) -> None:
        """Send pending requests and releases to Redis, and resolve the granted futures."""
        policy, reports_confirmed = self._scope.policy, self._frontier.reports_confirmed
        released_claims = [
            claim for number, claim in self._released_claims if number <= reports_confirmed
        ]
        self._requests = [request for request in self._requests if not request[1].done()]
        if not self._requests and not self._released_permits and not released_claims:
            return
        requests, released_permits, self._released_permits, now = (
            self._requests.copy(),
            self._released_permits,
            [],
            time.monotonic(),
        )
        self._released_claims = [
            pair for pair in self._released_claims if pair[0] > reports_confirmed
        ]
        message = {
            "requested_permits": [permit for permit, _ in requests],
            "released_permits": [
                (permit, int((now - released_at) * 1000))
                for permit, released_at in released_permits
            ],
            "released_claims": released_claims,
            "page_count": self._frontier.page_count,
            "max_pages": policy.max_pages,
            "address_delay_ms": max(1, round(policy.address_delay * 1000)),
            "max_wait_ms": MAX_WAIT_MS,
            "claim_timeout_ms": _CLAIM_TIMEOUT_MS,
        }
        keys = [self._state_store.get_key("claims")]
        waits = await self._state_store.redis.run_script(
            "rate_limiter", keys, msgspec.json.encode(message)
        )
        for (_, future), wait_ms in zip(requests, waits, strict=True):
            # A permit with `_RETRY_LATER` is requested again in the next sync.
            if wait_ms != _RETRY_LATER and not future.done():
                future.set_result(wait_ms)
        self._requests = [request for request in self._requests if not request[1].done()]
