"""Extends the delay of Scrapy's download slots to all processes of a crawl."""

from collections.abc import Awaitable, Callable

from scrapy import Request
from scrapy.core.downloader import Downloader, Slot
from scrapy.http import Response

from webatlas.crawler.frontier.rate_limiter import Permit, RateLimiter
from webatlas.crawler.policy.scope import Scope

_MAX_PERMIT_TIMEOUT_SECONDS = 1.0


class SharedThrottle:
    """Applies the `DOWNLOAD_DELAY` of the process that joined last to every process."""

    def __init__(
        self, downloader: Downloader, rate_limiter: RateLimiter, scope: Scope, own_delay: float
    ) -> None:
        self._downloader = downloader
        self._rate_limiter = rate_limiter
        self._scope = scope
        self._own_delay = own_delay
        self._default_delays = {own_delay}  # A slot with another got it from AutoThrottle.

    async def download_with_permit(
        self, download: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        """Call `download` with a permit. This wraps the handlers, so a cache hit skips it."""
        name = request.meta.get("download_slot", "")
        slot = self._downloader.slots.get(name)
        if not slot or not (delay := self._update_delay(slot, name)):
            return await download(request)
        # As in Scrapy, a slow response does not block the next request for long.
        permit = Permit(str(name), delay, timeout_seconds=min(delay, _MAX_PERMIT_TIMEOUT_SECONDS))
        async with self._rate_limiter.acquire_permit(permit):
            return await download(request)

    def _update_delay(self, slot: Slot, name: str) -> float:
        """Return the delay for `slot`, which adopts the crawl's delay if it has a default one."""
        crawl_delay = self._scope.policy.delay
        if not self._rate_limiter.is_open or name in self._downloader.per_slot_settings:
            return slot.delay
        if slot.delay in self._default_delays:
            self._default_delays.add(crawl_delay)
            slot.delay = crawl_delay
        return slot.delay if crawl_delay == self._own_delay else max(slot.delay, crawl_delay)
