"""Monitors and controls a crawl through Redis, from a worker or from another process."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path

import msgspec

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.core.models.crawl_status import (
    BusyHost,
    CrawlStatus,
    FailingHost,
    LostWorker,
    Rates,
    Totals,
    WorkerStatus,
)
from webatlas.core.models.outcomes import BROKEN_OUTCOMES, FETCHED_OUTCOMES, Outcome
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.frontier.connection import RedisConnection
from webatlas.crawler.frontier.embedded import EmbeddedRedis
from webatlas.crawler.frontier.shards import LEASE_SECONDS, compute_shard, get_shard_key
from webatlas.crawler.frontier.state_store import CrawlState, CrawlStateStore

HEARTBEAT_SECONDS = 1.0
LOST_WORKER_RETENTION_SECONDS = 600  # how long a crashed worker remains listed
MAX_LISTED_HOSTS = 10  # in each of the lists `busiest` and `failing`


class WorkerReport(msgspec.Struct):
    """One worker's entry in `NAME:workers`."""

    heartbeat: float  # Unix time on the Redis server
    pages: int
    rate: float
    byte_rate: float
    hosts: int
    busiest: list[tuple[int, str]]


async def get_status(state_store: CrawlStateStore) -> CrawlStatus:
    state = await require_state(state_store)
    totals: Counter[str] = Counter()
    for key in ("counts", "stats"):
        for fields in await state_store.run_on_shards(state.shards, "hgetall", key):
            totals.update({name: int(count) for name, count in fields.items()})

    def get_counts(prefix: str) -> dict[str, int]:
        matches = (
            item for item in totals.most_common() if item[0].startswith(prefix) and item[1] > 0
        )
        return {name.removeprefix(prefix): count for name, count in matches}

    now, client = await state_store.get_server_time(), state_store.redis.client
    entries = await client.hgetall(f"{state_store.name}:workers")
    reports = {
        id: msgspec.json.decode(text, type=WorkerReport) for id, text in sorted(entries.items())
    }
    live = {id: report for id, report in reports.items() if now - report.heartbeat < LEASE_SECONDS}
    recent_reports = [
        report for report in live.values() if now - report.heartbeat < 3 * HEARTBEAT_SECONDS
    ]
    busiest = sorted((pair for report in recent_reports for pair in report.busiest), reverse=True)
    failing = [
        (*msgspec.json.decode(text), host)
        for _, matches in await state_store.run_on_shards(
            state.shards, "hscan", "failing", 0, None, 200
        )
        for host, text in matches.items()
    ]
    hosts = await state_store.run_on_shards(state.shards, "zcard", "ready")
    hosts += await state_store.run_on_shards(state.shards, "hlen", "owner")
    outcomes = get_counts("outcome/")
    success_outcomes = {Outcome.HANDLED} if state.is_guest else FETCHED_OUTCOMES
    flags = {"preparing": state.preparing, "paused": state.paused, "finished": state.finished}
    # An add-on crawl also makes requests that are never queued, so Scrapy's counters are used.
    source = "scrapy/" if state.is_guest else ""
    statuses = get_counts(f"{source}status/")
    return CrawlStatus(
        name=state_store.name,
        state=next(
            (word for word, is_set in flags.items() if is_set), "running" if live else "stopped"
        ),
        run=state.run,
        refresh=state.refresh,
        totals=Totals(
            pages=sum(outcomes.get(outcome, 0) for outcome in success_outcomes),
            bytes=totals["scrapy/bytes"] if state.is_guest else sum(get_counts("bytes/").values()),
            requests=sum(statuses.values()),
            errors=sum(
                totals[f"outcome/{outcome}"] + totals[f"requeued/{outcome}"]
                for outcome in BROKEN_OUTCOMES | {Outcome.CRASH}
            ),
            retries=totals[f"{source}retries"],
            seen=totals["seen"],
            items=totals["items"],
            stored=totals["pages"],
        ),
        rates=Rates(
            pages=round(sum(report.rate for report in recent_reports), 1),
            bytes=sum(report.byte_rate for report in recent_reports),
        ),
        queued=totals["queued"],
        leased=totals["leased"],
        suspended=totals["held"],
        hosts=sum(hosts),
        outcomes=outcomes,
        statuses=statuses,
        content_types=get_counts("bytes/"),
        clusters=get_counts("cluster/"),
        workers=[
            WorkerStatus(
                id,
                round(now - report.heartbeat, 1),
                report.pages,
                report.rate * (report in recent_reports),
                report.hosts,
            )
            for id, report in live.items()
        ],
        lost_workers=[
            LostWorker(id, round(now - report.heartbeat, 1), report.pages)
            for id, report in reports.items()
            if id not in live and now - report.heartbeat < LOST_WORKER_RETENTION_SECONDS
        ],
        busiest=[BusyHost(host, count) for count, host in busiest[:MAX_LISTED_HOSTS]],
        failing=[
            FailingHost(host, count, detail)
            for count, detail, host in sorted(failing, reverse=True)[:MAX_LISTED_HOSTS]
        ],
    )


async def set_paused(is_paused: bool, state_store: CrawlStateStore) -> str:
    """Pause or resume the crawl, and return its name."""
    await require_state(state_store)
    await state_store.publish_update(paused=is_paused)
    return state_store.name


async def find_queued_request(
    url: str, state_store: CrawlStateStore
) -> tuple[str, QueuedRequest] | None:
    """Scan the host's entries for `url`. Return "leased" or "queued" and the request, or None."""
    host = get_host(url)
    crawl, client = await require_state(state_store), state_store.redis.client
    shard = compute_shard(host, crawl.shards)
    for state, name in (("leased", "leased"), ("queued", "queue")):
        key, start = get_shard_key(state_store.name, shard, f"{name}:{host}"), 0
        read = client.zrange if crawl.is_guest and name == "queue" else client.lrange
        while entries := await read(key, start, start + 4999):
            for queued_request in (QueuedRequest.decode(host, text) for text in entries):
                if queued_request.url == url:
                    return state, queued_request
            start += len(entries)
    return None


async def require_state(state_store: CrawlStateStore) -> CrawlState:
    state = await state_store.get_state()
    if not state.run:
        raise WebatlasError(
            f"no crawl named {state_store.name!r} in Redis at {state_store.redis.address}"
        )
    return state


async def get_all_statuses(redis: RedisConnection) -> list[CrawlStatus]:
    """Return the status of each crawl in Redis, sorted by name."""
    state_stores = [CrawlStateStore(redis, name) for name in await _list_crawl_names(redis)]
    return [await get_status(store) for store in state_stores if (await store.get_state()).run]


async def _list_crawl_names(redis: RedisConnection) -> list[str]:
    keys = redis.client.scan_iter(match="*:{crawl}:state", count=10_000)
    return sorted({key.partition(":")[0] async for key in keys})


async def _get_default_crawl_name(redis: RedisConnection) -> str:
    """Return `web`, unless Redis has no such crawl and exactly one other."""
    if await redis.client.exists(CrawlStateStore(redis, "web").get_key("state")):
        return "web"
    names = await _list_crawl_names(redis)
    if len(names) > 1:
        raise UsageError(f"choose a crawl with --name: {', '.join(names)}")
    return names[0] if names else "web"


def run_crawl_action[Result](
    data: str,
    redis_url: str | None,
    name: str | None,
    action: Callable[[CrawlStateStore], Awaitable[Result]],
    may_start: bool = False,
) -> Result:
    """Connect, run `action` on the crawl, and disconnect."""
    data_directory = Path(data).expanduser()
    if not redis_url and not (data_directory / "redis").is_dir():
        raise WebatlasError(f"no crawl has run in {data_directory}: pass --data or --redis")

    async def run() -> Result:
        redis = RedisConnection(redis_url or EmbeddedRedis(data_directory, may_start))
        async with aclosing(redis):
            with redis.translate_errors():
                await redis.open(timeout_seconds=0 if redis_url or not may_start else 60)
                return await action(
                    CrawlStateStore(redis, name or await _get_default_crawl_name(redis))
                )

    return asyncio.run(run())


def read_status(data: str, redis_url: str | None, name: str) -> CrawlStatus:
    """Return a crawl's status, without starting an embedded Redis for it."""
    return run_crawl_action(data, redis_url, name, get_status)


def read_all_statuses(data: str, redis_url: str | None) -> list[CrawlStatus]:
    """Like `read_status`, for every crawl in Redis."""
    return run_crawl_action(data, redis_url, "web", lambda store: get_all_statuses(store.redis))
