"""The base class of host sessions. A session lasts for one worker's lease on one host."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from webatlas.core.models.queued_request import QueuedRequest
from webatlas.crawler.frontier.group_commit import GroupCommit
from webatlas.crawler.frontier.messages import HostAssignment, IsolationReport, Lease
from webatlas.crawler.hosts.fetcher import Fetcher
from webatlas.crawler.hosts.link_scheduler import LinkScheduler
from webatlas.crawler.hosts.recorder import OutcomeRecorder
from webatlas.crawler.hosts.request_buffer import RequestBuffer


class SessionClosedError(Exception):
    """Ends a session. Requests that were not fetched return to the host's queue."""


@dataclass(frozen=True, kw_only=True)
class SessionDependencies:
    """The objects that all host sessions of one worker share."""

    fetcher: Fetcher
    link_scheduler: LinkScheduler
    recorder: OutcomeRecorder
    commits: GroupCommit
    request_exchange: Callable[[], None]
    max_concurrency: int  # requests in flight to one host


class BaseHostSession(ABC):
    """Buffers a host's leased requests, and processes them until the session closes."""

    def __init__(self, assignment: HostAssignment, dependencies: SessionDependencies) -> None:
        self.host = assignment.lease.host
        self.started = time.monotonic()
        self.is_closing = False
        self._fetcher = dependencies.fetcher
        self._link_scheduler = dependencies.link_scheduler
        self._recorder = dependencies.recorder
        self._commits = dependencies.commits
        self._request_exchange = dependencies.request_exchange
        self._buffer = RequestBuffer(assignment.lease)
        self._active_requests: list[QueuedRequest] = []
        self._fetch_tasks = asyncio.TaskGroup()
        self._waiter: asyncio.Future[None] | None = None

    @property
    def backlog(self) -> int:
        return self._buffer.backlog

    @abstractmethod
    async def run(self) -> None:
        """Process the host's requests, and then release the host."""

    @abstractmethod
    def request_refill(self, are_links_sent: bool) -> int:
        """Return how many requests to lease in this exchange."""

    def add_lease(self, lease: Lease) -> None:
        self._buffer.add_lease(lease)
        self._wake()

    def close(self) -> None:
        self.is_closing = True
        self._wake()

    @abstractmethod
    async def _get_next_request(self) -> QueuedRequest: ...

    @abstractmethod
    async def _process_request(self, queued_request: QueuedRequest) -> None: ...

    async def _process_requests(self) -> None:
        async with self._fetch_tasks:
            with suppress(SessionClosedError):
                while True:
                    await self._process_request(await self._get_next_request())

    @asynccontextmanager
    async def _isolate_request(self, queued_request: QueuedRequest) -> AsyncIterator[None]:
        """Block other requests and notify Redis, so a crash is attributed to `queued_request`."""
        async with self._fetcher.isolate_requests() as is_isolated:
            if not is_isolated:
                raise SessionClosedError
            self._commits.add_report(IsolationReport(self.host, queued_request.entry))
            await self._commits.wait_until_confirmed()
            yield
            await self._commits.wait_until_confirmed()

    async def _wait_for_change(self, timeout: float | None = None) -> None:
        """Wait until a fetch ends, a lease arrives, the session closes or `timeout` expires."""
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        # Timers have 1 ms resolution, and one that fired early would have to be set again.
        timer = None if timeout is None else loop.call_later(timeout + 0.001, self._wake)
        await self._waiter
        if timer:
            timer.cancel()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
