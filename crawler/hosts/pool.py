"""Manages a worker's leased hosts, and balances their number across workers."""

import asyncio
import math
import time
from collections.abc import Callable

from webatlas.crawler.frontier.messages import HostAssignment, Lease
from webatlas.crawler.frontier.shards import Frontier, LeaseRequest
from webatlas.crawler.hosts.base_session import BaseHostSession
from webatlas.crawler.hosts.fetcher import Fetcher
from webatlas.crawler.policy.options import Policy

_MAX_LEASED_HOSTS = 2000
_MAX_HOSTS_PER_EXCHANGE = 64
_TIME_SLICE_SECONDS = 30  # how long a host stays leased while other hosts are waiting


class HostPool:
    """Runs one session for each leased host, and decides how many hosts to lease or release."""

    def __init__(
        self,
        create_session: Callable[[HostAssignment, int], BaseHostSession],
        frontier: Frontier,
        fetcher: Fetcher,
        concurrency: int,
        on_empty: Callable[[], None],
        uses_priority: bool = False,
    ) -> None:
        self.error: BaseException | None = None  # raised by a session; it must stop the worker
        self._create_session = create_session
        self._frontier = frontier
        self._fetcher = fetcher
        self._concurrency = concurrency or _MAX_LEASED_HOSTS
        self._on_empty = on_empty
        self._uses_priority = uses_priority
        self._sessions: dict[str, BaseHostSession] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._refill_hosts: list[str] = []
        self._is_stopping = False
        self._rebalanced_at = 0.0

    @property
    def size(self) -> int:
        return len(self._sessions)

    def get_backlogs(self) -> list[tuple[int, str]]:
        return [(session.backlog, host) for host, session in self._sessions.items()]

    def create_lease_request(self, policy: Policy, is_paused: bool) -> LeaseRequest:
        """Return the hosts and entries to lease next, and close the sessions of surplus hosts."""
        has_capacity, allowance = (
            self._has_capacity(is_paused),
            self.compute_host_allowance(is_paused),
        )
        if time.monotonic() - self._rebalanced_at > 1:
            self._release_surplus_hosts(-allowance, has_capacity)
        are_links_sent = self._frontier.exchanges_to_flush <= 1
        refills = [
            (host, count)
            for host, session in self._sessions.items()
            if (count := session.request_refill(are_links_sent))
        ]
        self._refill_hosts = [host for host, _ in refills]
        # A small first batch limits the requests suspected after a crash. It grows when exhausted.
        batch_size = (
            1 if self._uses_priority or policy.order == "depth" else 4 if policy.delay else 32
        )
        return LeaseRequest(
            refills, max(allowance, 0), batch_size, self.size if has_capacity else -1
        )

    def compute_host_allowance(self, is_paused: bool) -> int:
        """Return how many hosts to lease or, if negative, to release."""
        frontier = self._frontier
        allowance = _MAX_HOSTS_PER_EXCHANGE if self._has_capacity(is_paused) else 0
        if frontier.min_peer_host_count >= 0:
            fair_share = math.ceil(
                (self.size + frontier.min_peer_host_count + sum(frontier.ready_host_counts)) / 2
            )
            allowance = min(allowance, fair_share - self.size)
        return allowance

    def add_leases(
        self, refills: list[Lease], assignments: list[HostAssignment], attempt: int
    ) -> None:
        """Apply the reply to the last `create_lease_request`."""
        leases = {lease.host: lease for lease in refills}
        for host in self._refill_hosts:
            if session := self._sessions.get(host):
                session.add_lease(leases.get(host) or Lease(host, [], [], 0))
        for assignment in assignments:
            session = self._sessions[assignment.lease.host] = self._create_session(
                assignment, attempt
            )
            if self._is_stopping:
                session.close()
            task = asyncio.create_task(self._run_session(session))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def stop(self) -> None:
        """Close all sessions. Each releases its host when its in-flight requests have finished."""
        self._is_stopping = True
        for session in self._sessions.values():
            session.close()
        self._fetcher.stop()

    async def abort_sessions(self) -> None:
        """Cancel all sessions. Their requests stay leased, so they are fetched later."""
        self._frontier.lease_deadline = 0
        for task in self._tasks:
            task.cancel()
        self._fetcher.abort_downloads()
        self._sessions.clear()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _run_session(self, session: BaseHostSession) -> None:
        try:
            await session.run()
        except ExceptionGroup as group:
            self.error = self.error or group.exceptions[0]
        self._sessions.pop(session.host, None)
        if not self._sessions:
            self._on_empty()

    def _has_capacity(self, is_paused: bool) -> bool:
        if self._is_stopping or is_paused or self.size >= _MAX_LEASED_HOSTS:
            return False
        return min(self._fetcher.load, self.size) < self._concurrency

    def _release_surplus_hosts(self, surplus: int, has_capacity: bool) -> None:
        now = self._rebalanced_at = time.monotonic()
        open_sessions = [session for session in self._sessions.values() if not session.is_closing]
        if not has_capacity:
            overdue = sum(now - session.started > _TIME_SLICE_SECONDS for session in open_sessions)
            surplus = max(surplus, min(overdue, sum(self._frontier.ready_host_counts)))
        for session in open_sessions[: max(surplus - (self.size - len(open_sessions)), 0)]:
            session.close()
