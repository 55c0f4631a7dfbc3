"""Publishes worker and crawl statistics to Redis."""

import os
import socket
import time
from uuid import uuid4

import msgspec

from webatlas.core.models.crawl_status import CrawlStatus
from webatlas.crawler.fleet.monitor import (
    HEARTBEAT_SECONDS,
    MAX_LISTED_HOSTS,
    WorkerReport,
    get_status,
)
from webatlas.crawler.frontier.state_store import CrawlStateStore
from webatlas.crawler.hosts.pool import HostPool
from webatlas.crawler.hosts.recorder import OutcomeRecorder


class Heartbeat:
    """Writes `NAME:workers` and `NAME:stats` once per `HEARTBEAT_SECONDS`."""

    def __init__(
        self, state_store: CrawlStateStore, pool: HostPool, recorder: OutcomeRecorder
    ) -> None:
        self.id = f"{socket.gethostname()}-{os.getpid()}-{uuid4().hex[:4]}"
        self.status: CrawlStatus | None = None  # of the whole crawl, as of the last heartbeat
        self._state_store = state_store
        self._pool = pool
        self._recorder = recorder
        self._last_sample = (0.0, 0, 0)

    async def publish_if_due(self) -> None:
        now, (last_time, last_page_count, last_byte_count) = time.monotonic(), self._last_sample
        if now - last_time < HEARTBEAT_SECONDS:
            return
        self._last_sample = (now, self._recorder.page_count, self._recorder.byte_count)
        state_store, backlogs = self._state_store, self._pool.get_backlogs()
        report = WorkerReport(
            await state_store.get_server_time(),
            self._recorder.page_count,
            round((self._recorder.page_count - last_page_count) / (now - last_time), 1),
            round((self._recorder.byte_count - last_byte_count) / (now - last_time)),
            len(backlogs),
            sorted(backlogs, reverse=True)[:MAX_LISTED_HOSTS],
        )
        await state_store.redis.client.hset(
            f"{state_store.name}:workers", self.id, msgspec.json.encode(report)
        )
        await self._publish_stats()

    async def unregister_worker(self) -> None:
        state_store = self._state_store
        await state_store.redis.client.hdel(f"{state_store.name}:workers", self.id)
        await self._publish_stats()

    async def _publish_stats(self) -> None:
        """Write the sums over all shards to `NAME:stats`, where redis-cli can read them."""
        state_store = self._state_store
        status = self.status = await get_status(state_store)
        fields = {"state": status.state, "run": status.run, "workers": len(status.workers)}
        fields |= status.frontier_counts | msgspec.to_builtins(status.totals)
        fields |= {"pages_per_second": status.rates.pages, "bytes_per_second": status.rates.bytes}
        groups = {
            "outcome": status.outcomes,
            "status": status.statuses,
            "bytes": status.content_types,
            "cluster": status.clusters,
        }
        for prefix, counts in groups.items():
            fields |= {f"{prefix}/{name}": count for name, count in counts.items()}
        client, key = state_store.redis.client, f"{state_store.name}:stats"
        # scrapy-redis's stats collector uses the same key, so its fields must not be deleted.
        prefixes = tuple(f"{prefix}/" for prefix in groups)
        if stale_fields := {
            name for name in await client.hkeys(key) if name.startswith(prefixes)
        } - {*fields}:
            await client.hdel(key, *stale_fields)
        await client.hset(key, mapping=fields)
        workers_key = f"{state_store.name}:workers"
        listed_ids = {w.id for w in status.workers} | {w.id for w in status.lost_workers}
        if await client.hlen(workers_key) > len(listed_ids):
            await client.hdel(workers_key, "", *set(await client.hkeys(workers_key)) - listed_ids)
