"""The interface through which host sessions send requests. `Dispatcher` implements it."""

from asyncio import Future
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from scrapy.http import Response

from webatlas.core.models.queued_request import QueuedRequest
from webatlas.crawler.download.failures import Failure
from webatlas.crawler.download.results import FetchResult
from webatlas.crawler.hosts.throttle import HostThrottle


class DownloadReport(NamedTuple):
    """The timing and any failure of one download, for throttling."""

    started: float  # on the monotonic clock
    latency: float
    failure: Failure | None


class FetchFutures(NamedTuple):
    """The futures of a submitted request. Both resolve to None if it is cancelled."""

    download: Future[DownloadReport | None]
    result: Future[FetchResult | None]  # resolves after the callbacks and pipelines


class Fetcher(Protocol):
    """Downloads requests and runs their callbacks and pipelines."""

    @property
    def load(self) -> int:
        """The number of requests that are in flight or waiting to be sent."""

    def is_saturated(self, backlog: float) -> bool:
        """Whether another connection would not help, given `backlog` requests per connection."""

    def submit_request(
        self,
        queued_request: QueuedRequest,
        throttle: HostThrottle | None,
        is_isolated: bool = False,
    ) -> FetchFutures:
        """Fetch `queued_request`. It is cancelled if `throttle` has a delay at its send time."""

    async def download(self, url: str, max_size: int) -> Response | Failure:
        """Download up to `max_size` bytes of a URL that is not queued, such as robots.txt."""

    def isolate_requests(self) -> AbstractAsyncContextManager[bool]:
        """Block all other requests. Yield True once none is in flight, or False after `stop`."""

    def wake_engine(self, is_drained: bool = False) -> None:
        """Make the engine recheck whether it can send requests or close the spider."""

    def stop(self) -> None:
        """Cancel the requests that have not been sent, and accept no more."""

    def abort_downloads(self) -> None:
        """Cancel all requests, including active downloads."""
