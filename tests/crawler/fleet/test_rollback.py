"""A Redis that rolls back, by any amount and on any shard, loses no page."""

import asyncio
import random
import sys
from contextlib import aclosing
from types import SimpleNamespace

import pytest
import redis

from tests.support.servers import make_html, make_tree_routes, wait_until
from webatlas.core.models.queued_request import QueuedRequest, compute_request_fingerprint
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.fleet import joining
from webatlas.crawler.fleet.checkpoint_store import CheckpointStore
from webatlas.crawler.fleet.worker_session import WorkerSession
from webatlas.crawler.frontier import shards
from webatlas.crawler.frontier.connection import RedisConnection
from webatlas.crawler.frontier.messages import Acknowledgement, HostRelease
from webatlas.crawler.frontier.shards import (
    CrawlNotFoundError,
    DesynchronizedError,
    Frontier,
    LeaseRequest,
)
from webatlas.crawler.frontier.state_store import CrawlStateStore
from webatlas.crawler.hosts.link_scheduler import LinkScheduler
from webatlas.crawler.policy.options import Policy
from webatlas.crawler.policy.scope import Scope

URLS = [f"http://host{number % 7}.org/{number}" for number in range(60)]
# Each page has one inbound link, so a link that is lost is a page that is lost.
LINKS = {url: URLS[2 * number + 1 : 2 * number + 3] for number, url in enumerate(URLS)}


def add_url(frontier, url, is_queued=True):
    entry = QueuedRequest(url).encode() if is_queued else ""
    frontier.add_link(get_host(url), compute_request_fingerprint(url), entry)


class SimulatedWorker:
    """A real `Frontier` and `WorkerSession`, with the set `stored_urls` as the data directory."""

    def __init__(self, state_store, shard_count, stored_urls, data_path):
        self.state_store, self.shard_count, self.stored_urls = state_store, shard_count, stored_urls
        self.frontier, scope = Frontier(state_store.redis, "web", ""), Scope(Policy())
        self.session = WorkerSession(
            self.rebuild_if_lost,
            "directory",
            state_store,
            self.frontier,
            scope,
            LinkScheduler(self.frontier, scope, None, None),
            None,
            SimpleNamespace(select_run=lambda run: None),
            CheckpointStore(data_path, "", "web"),
        )
        self.sent_urls = set()  # like `RecentLinks`
        self.is_joined = False

    async def rebuild_if_lost(self, last_state):
        state_store = self.state_store
        state = await state_store.get_state()
        if not await joining.is_frontier_intact(state_store, state):
            state.epoch, state.attempt = random.randbytes(6).hex(), state.attempt + 1
            state.run, state.shards = 1, self.shard_count
            await state_store.delete_frontier()
            await state_store.run_on_shards(state.shards, "set", "epoch", state.epoch)
            frontier = Frontier(state_store.redis, "web", state.epoch, state.shards)
            for url in {URLS[0], *(link for page in self.stored_urls for link in LINKS[page])}:
                add_url(frontier, url, is_queued=url not in self.stored_urls)
            await frontier.flush()
            await frontier.exchange(LeaseRequest(leave=True))
            await joining.publish_state(state_store, state)
        return await state_store.get_state()

    async def run_step(self):
        """Do one exchange and its fetches. Return whether the crawl is drained."""
        frontier = self.frontier
        try:
            if not self.is_joined:
                if await self.session.join_crawl():
                    self.sent_urls.clear()
                await frontier.exchange(LeaseRequest())
                await self.session.save_checkpoint()
                self.is_joined = True
            await self.session.refresh_state()
            _, assignments = await frontier.exchange(LeaseRequest(host_count=2))
            for lease in (assignment.lease for assignment in assignments):
                for entry in lease.entries:
                    self.stored_urls.add(url := QueuedRequest.decode(lease.host, entry).url)
                    for link in sorted(set(LINKS[url]) - self.sent_urls):
                        self.sent_urls.add(link)
                        add_url(frontier, link)
                    frontier.add_report(Acknowledgement(lease.host, entry, "stored"))
                frontier.add_report(HostRelease(lease.host, 0))
            counts = frontier.sum_counts()
            if counts.queued or counts.leased or not frontier.is_flushed:
                return False
            await self.session.verify_checkpoints()
        except CrawlNotFoundError, DesynchronizedError:
            self.is_joined = False
        return self.is_joined


def take_snapshot(client, pattern):
    return {key: client.dump(key) for key in client.keys(pattern)}


def restore_snapshot(client, pattern, snapshot):
    client.delete("absent", *client.keys(pattern))
    for key, value in snapshot.items():
        client.restore(key, 0, value)


def expire_leases(client):
    for key in client.keys("web:*:workers"):
        for worker_id in client.zrange(key, 0, -1):
            client.zadd(key, {worker_id: 0})


@pytest.mark.parametrize("shard_count", [1, 3])
@pytest.mark.parametrize("seed", range(8))
async def test_no_url_is_lost_under_random_rollbacks_and_crashes(
    start_redis, tmp_path, monkeypatch, seed, shard_count
):
    rng, server, stored_urls = random.Random(seed), start_redis(), set()
    client = redis.Redis.from_url(server.url)
    monkeypatch.setattr(shards, "_REPLAY_SECONDS", 0 if seed % 4 else 3600)
    # One Redis rolls back as a whole. In a cluster, each hash slot can do so by itself.
    slots = ["*"] if shard_count == 1 else [*range(shard_count), "crawl"]
    snapshots = {f"web:{{{slot}}}:*": [] for slot in slots}
    async with aclosing(RedisConnection(server.url)) as connection:
        await connection.open()

        def create_worker():
            state_store = CrawlStateStore(connection, "web")
            return SimulatedWorker(state_store, shard_count, stored_urls, tmp_path)

        workers = [create_worker(), create_worker()]
        for _ in range(60):
            await rng.choice(workers).run_step()
            pattern, event = rng.choice(list(snapshots)), rng.random()
            if event < 0.3:
                snapshots[pattern].append(take_snapshot(client, pattern))
            elif event < 0.45 and snapshots[pattern]:
                restore_snapshot(client, pattern, rng.choice(snapshots[pattern]))
            elif event < 0.5:
                workers[rng.randrange(2)] = create_worker()
        async with asyncio.timeout(60):
            while not await workers[0].run_step():
                expire_leases(client)
    assert stored_urls == set(URLS)


@pytest.mark.slow
def test_live_worker_recovers_links_older_than_its_replay_log(cli, serve_site, start_redis):
    server, routes = start_redis(), make_tree_routes(40, fan_out=40)
    listing = routes["/"]
    routes |= {"/": make_html("Home", "/list"), "/list": lambda _: server.client.save() and listing}
    site = serve_site(routes)
    worker = cli.start_crawl(site.url, "--redis", server.url, delay=0.2)
    wait_until(lambda: len(site.requested) > 32)  # at least 6 s after the snapshot
    server.kill()
    server.start()
    assert "rolled back" in cli.wait_for_exit(worker).stderr
    cli.assert_stored(site)
    assert site.requested.count("/list") == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a loopback address for each site")
def test_next_run_recovers_seed_that_redis_lost_while_no_worker_ran(cli, serve_site, start_redis):
    server = start_redis()
    first, second = serve_site(make_tree_routes(2)), serve_site(make_tree_routes(20))
    cli.crawl(first.url, "--redis", server.url)
    server.client.save()
    worker = cli.start_crawl(second.url, "--redis", server.url, delay=0.2)
    wait_until(lambda: len(second.requested) > 2)
    worker.kill()
    server.kill()
    server.start()
    cli.crawl("--redis", server.url)
    cli.assert_stored(first, second)
