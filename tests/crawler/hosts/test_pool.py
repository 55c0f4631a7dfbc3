"""`HostPool` leases as many hosts as a worker can serve, and shares them fairly with its peers."""

import asyncio
from types import SimpleNamespace

from webatlas.crawler.frontier.messages import HostAssignment, Lease
from webatlas.crawler.frontier.shards import Frontier
from webatlas.crawler.hosts.pool import HostPool
from webatlas.crawler.policy.options import Policy


class IdleSession:
    """A session that runs until it is closed, and then raises `error` if that is set."""

    def __init__(self, assignment, attempt):
        self.host = assignment.lease.host
        self.started = float("inf")
        self.is_closing = False
        self.refill_size = 0
        self.leases = []
        self.error = None
        self._closed = asyncio.Event()

    async def run(self):
        await self._closed.wait()
        if self.error:
            raise ExceptionGroup("session", [self.error])

    def request_refill(self, are_links_sent):
        return self.refill_size

    def add_lease(self, lease):
        self.leases.append(lease)

    def close(self):
        self.is_closing = True
        self._closed.set()


def create_pool(host_count, concurrency=100):
    """Return a pool that has leased `host_count` hosts, its sessions, and its frontier."""
    sessions, frontier = [], Frontier(None, "web", "epoch")
    fetcher = SimpleNamespace(load=host_count, stop=lambda: None, abort_downloads=lambda: None)

    def create_session(assignment, attempt):
        sessions.append(IdleSession(assignment, attempt))
        return sessions[-1]

    pool = HostPool(create_session, frontier, fetcher, concurrency, on_empty=lambda: None)
    leases = (Lease(f"host{n}.org", [], [], 0) for n in range(host_count))
    pool.add_leases([], [HostAssignment(lease, "", "", 0, 0) for lease in leases], attempt=0)
    return pool, sessions, frontier


async def test_hosts_are_requested_only_below_the_concurrency_limit_and_while_not_paused():
    pool, *_ = create_pool(3, concurrency=4)
    assert pool.create_lease_request(Policy(), is_paused=False).host_count == 64
    assert pool.create_lease_request(Policy(), is_paused=True).host_count == 0
    full_pool, *_ = create_pool(4, concurrency=4)
    assert full_pool.create_lease_request(Policy(), is_paused=False).host_count == 0


async def test_half_of_the_hosts_are_released_when_a_peer_has_none():
    pool, sessions, frontier = create_pool(10)
    frontier.min_peer_host_count = 0
    assert pool.create_lease_request(Policy(), is_paused=False).host_count == 0
    assert sum(session.is_closing for session in sessions) == 5
    await asyncio.sleep(0.01)
    assert pool.size == 5


async def test_session_gets_an_empty_lease_when_redis_omits_its_refill():
    pool, sessions, _ = create_pool(3)
    sessions[0].refill_size, sessions[1].refill_size = 8, 2
    lease_request = pool.create_lease_request(Policy(), is_paused=False)
    assert lease_request.refills == [("host0.org", 8), ("host1.org", 2)]
    refill = Lease("host0.org", ["0  /"], [], 0)
    pool.add_leases([refill], [], attempt=0)
    expected_leases = [[refill], [Lease("host1.org", [], [], 0)], []]
    assert [session.leases for session in sessions] == expected_leases


async def test_session_error_is_exposed_to_the_worker():
    pool, (session,), _ = create_pool(1)
    session.error = OSError("disk full")
    pool.stop()
    await asyncio.sleep(0.01)
    assert (pool.error, pool.size) == (session.error, 0)


async def test_aborting_sessions_invalidates_the_lease():
    pool, _, frontier = create_pool(2)
    frontier.lease_deadline = float("inf")
    await pool.abort_sessions()
    assert (pool.size, frontier.lease_deadline) == (0, 0)
