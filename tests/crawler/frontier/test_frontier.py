"""Tests for `Frontier` and its Lua scripts: invariants under failures, leases and memory use."""

import asyncio
import random
from collections import Counter
from contextlib import aclosing, asynccontextmanager

import msgspec
import pytest
from redis.exceptions import ConnectionError

from webatlas.core.models.queued_request import (
    QueuedRequest,
    RequestMetadata,
    compute_request_fingerprint,
)
from webatlas.core.parsing.urls import compute_url_id, get_host
from webatlas.crawler.frontier.connection import RedisConnection
from webatlas.crawler.frontier.messages import Acknowledgement, HostRelease
from webatlas.crawler.frontier.shards import (
    DesynchronizedError,
    Frontier,
    LeaseRequest,
    compute_shard,
    get_shard_key,
)
from webatlas.crawler.frontier.state_store import CrawlStateStore


@asynccontextmanager
async def open_connection(server, shards=1):
    async with aclosing(RedisConnection(server.url)) as redis:
        await redis.open()
        await CrawlStateStore(redis, "web").run_on_shards(shards, "set", "epoch", "e")
        yield redis


def add_url(frontier, url, depth=0):
    frontier.add_link(
        get_host(url),
        compute_request_fingerprint(url),
        QueuedRequest(url, depth, compute_url_id("referrer")).encode(),
    )


class UnreliableConnection:
    """A connection that loses requests, loses replies and runs scripts twice."""

    def __init__(self, redis, rng):
        self.redis, self.rng = redis, rng

    async def run_script(self, *arguments):
        random_value = self.rng.random()
        if random_value < 0.01:
            raise ConnectionError
        reply = await self.redis.run_script(*arguments)
        if random_value < 0.02:
            raise ConnectionError
        return await self.redis.run_script(*arguments) if random_value < 0.03 else reply


def expire_all_leases(client, shards):
    for key in (get_shard_key("web", shard, "workers") for shard in range(shards)):
        for worker in client.zrangebyscore(key, 1, "+inf"):  # 0 marks a clean exit.
            client.zadd(key, {worker: 1})


def check_invariants(client, hosts, shards, links, recorded):
    queued_urls, totals = Counter(), Counter()
    for host in hosts:
        shard = compute_shard(host, shards)
        queued = client.lrange(get_shard_key("web", shard, f"queue:{host}"), 0, -1)
        leased = client.lrange(get_shard_key("web", shard, f"leased:{host}"), 0, -1)
        owner = client.hget(get_shard_key("web", shard, "owner"), host)
        is_ready = client.zscore(get_shard_key("web", shard, "ready"), host) is not None
        assert is_ready == bool(queued and not owner)
        assert owner or not leased
        assert not owner or client.sismember(get_shard_key("web", shard, f"hosts:{owner}"), host)
        queued_urls.update(QueuedRequest.decode(host, entry).url for entry in queued + leased)
        totals.update(queued=len(queued), leased=len(leased))
    assert max(queued_urls.values(), default=1) == 1
    for name, total in totals.items():
        counts = (client.hget(get_shard_key("web", n, "counts"), name) for n in range(shards))
        assert sum(int(count or 0) for count in counts) == total
    # A URL that has left the frontier has a record, and its links are done or in the frontier.
    for url in recorded - set(queued_urls):
        assert all(link in recorded or link in queued_urls for link in links[url])
    return len(queued_urls)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "shards"), [(1, 1), (2, 1), (3, 3), (4, 3)])
def test_no_url_is_lost_or_duplicated_under_random_failures(start_redis, seed, shards):
    server, rng = start_redis(), random.Random(seed)
    hosts = [f"h{n}.example" for n in range(7)]
    urls = [f"http://{rng.choice(hosts)}/{n}" for n in range(250)]
    links = {
        url: [*urls[2 * n + 1 : 2 * n + 3], *rng.sample(urls, 2)] for n, url in enumerate(urls)
    }
    recorded = set()

    async def run_scenario():
        async with open_connection(server, shards) as redis:

            def create_worker():
                connection = UnreliableConnection(redis, rng)
                return Frontier(connection, "web", "e", shards, lease_seconds=3600), {}

            seed_frontier = Frontier(redis, "web", "e", shards)
            add_url(seed_frontier, urls[0])
            await seed_frontier.flush()
            workers = [create_worker() for _ in range(3)]
            for _ in range(20_000):
                worker_index = rng.randrange(len(workers))
                frontier, leased_entries = workers[worker_index]
                random_value = rng.random()
                if random_value < 0.01:
                    workers[worker_index] = create_worker()  # Simulate a crash of the old worker.
                elif random_value < 0.015:
                    expire_all_leases(server.client, shards)
                elif random_value < 0.1 and leased_entries:
                    host = rng.choice(sorted(leased_entries))
                    frontier.add_report(HostRelease(host, rng.choice((0, 5))))
                    del leased_entries[host]
                elif random_value < 0.7 and (
                    busy_hosts := sorted(host for host in leased_entries if leased_entries[host])
                ):
                    host = rng.choice(busy_hosts)
                    entry = leased_entries[host].pop(rng.randrange(len(leased_entries[host])))
                    queued_request = QueuedRequest.decode(host, entry)
                    if rng.random() < 0.1:
                        retry_entry = queued_request.replace_metadata(
                            attempts=queued_request.metadata.attempts + 1
                        ).encode()
                        frontier.add_report(
                            Acknowledgement(host, entry, "retry", requeued_entry=retry_entry)
                        )
                        continue
                    for link in links[queued_request.url]:
                        add_url(frontier, link)
                    recorded.add(queued_request.url)
                    frontier.add_report(Acknowledgement(host, entry, "stored", is_new_page=True))
                else:
                    lease_request = LeaseRequest(
                        [(host, 3) for host in leased_entries], host_count=2, batch_size=3
                    )
                    try:
                        refills, assignments = await frontier.exchange(lease_request)
                    except ConnectionError, DesynchronizedError:
                        frontier.reset_session()
                        leased_entries.clear()
                        continue
                    for lease in (*refills, *(assignment.lease for assignment in assignments)):
                        leased_entries.setdefault(lease.host, []).extend(lease.entries)
                    if not check_invariants(server.client, hosts, shards, links, recorded):
                        break
            observer = Frontier(redis, "web", "e", shards)
            await observer.exchange(LeaseRequest())
            return observer.sum_counts()

    total = asyncio.run(run_scenario())
    assert recorded == set(urls)
    assert (total.queued, total.leased, total.pages) == (0, 0, len(urls))


def test_host_is_not_leased_while_owned_or_delayed(start_redis):
    async def run_scenario():
        async with open_connection(start_redis()) as redis:
            first, second = Frontier(redis, "web", "e"), Frontier(redis, "web", "e")
            for path in "abc":
                add_url(first, f"http://a.example/{path}")
            await first.flush()
            await second.exchange(LeaseRequest())
            _, (assignment,) = await first.exchange(LeaseRequest(host_count=5, batch_size=2))
            assert [entry.split()[-1] for entry in assignment.lease.entries] == ["/a", "/b"]
            assert await second.exchange(LeaseRequest(host_count=5)) == ([], [])
            first.add_report(HostRelease("a.example", 60_000))
            await first.flush()
            second.ready_host_counts = [1]
            assert await second.exchange(LeaseRequest(host_count=5)) == ([], [])
            assert second.sum_counts()[:2] == (3, 0)

    asyncio.run(run_scenario())


def measure_memory(client, pattern):
    return sum(client.memory_usage(key, samples=0) for key in client.scan_iter(pattern, 1000))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bloom", "max_bytes_per_url", "max_false_positives"), [(0, 12, 0), (30_000, 3, 12)]
)
def test_seen_set_and_queues_stay_within_memory_limits(
    start_redis, bloom, max_bytes_per_url, max_false_positives
):
    server, count = start_redis(), 59_000
    urls = [
        f"https://www.u{n % 50}.edu/faculty/of/science/news/article-{n}.html" for n in range(count)
    ]

    async def run_scenario():
        async with open_connection(server) as redis:
            frontier = Frontier(redis, "web", "e", bloom=bloom)
            for url in urls + urls[::7]:
                add_url(frontier, url, depth=3)
            await frontier.flush()
            return frontier.sum_counts().queued

    assert 0 <= count - asyncio.run(run_scenario()) <= max_false_positives
    assert (
        measure_memory(server.client, "web:*:bloom:*" if bloom else "web:*:seen:*")
        <= max_bytes_per_url * count
    )
    assert measure_memory(server.client, "web:*:queue:*") <= 80 * count


@pytest.mark.parametrize("url", ["http://a.example/", "https://[::1]:8443/s?q=%20&r", "http://a/s"])
def test_queued_request_round_trips_through_encoding(url):
    for queued_request in (
        QueuedRequest(url),
        QueuedRequest(url, 12, compute_url_id(url), RequestMetadata(etag='W/"a b"', chain=["x"])),
    ):
        entry = queued_request.encode()
        assert QueuedRequest.decode(get_host(url), entry) == msgspec.structs.replace(
            queued_request, entry=entry
        )
