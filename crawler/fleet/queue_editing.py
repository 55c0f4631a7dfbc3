"""Lists and retries a crawl's failed requests, and drops requests from its queues."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from itertools import chain

import msgspec

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.download.results import create_rejected_result
from webatlas.crawler.fleet.joining import create_frontier, create_run
from webatlas.crawler.fleet.process_registry import ProcessRegistry
from webatlas.crawler.frontier.failed_requests import FailedRequest
from webatlas.crawler.frontier.messages import DropCommand, RetryCommand, SuspendedRotation
from webatlas.crawler.frontier.shards import Frontier, LeaseRequest, get_shard_key
from webatlas.crawler.frontier.state_store import CrawlState, CrawlStateStore
from webatlas.storage.repository.writer import StoreWriter

_BATCH_SIZE = 1000
_DROPPED = Rejection(Outcome.FILTERED, "`webatlas drop` removed it", Reason.QUEUE_DROPPED)
_decode_failure = msgspec.json.Decoder(FailedRequest).decode


async def list_failures(state_store: CrawlStateStore, state: CrawlState) -> list[FailedRequest]:
    """Return the requests that ended in an error or were deferred, sorted by URL."""
    failures = {}  # HSCAN may repeat a field.
    for shard in range(state.shards):
        key = get_shard_key(state_store.name, shard, "failures")
        async for field, text in state_store.redis.client.hscan_iter(key, count=_BATCH_SIZE):
            failures[field] = _decode_failure(text)
    return sorted(failures.values(), key=lambda failure: (failure.url, failure.entry))


async def retry_failures(
    state_store: CrawlStateStore, state: CrawlState, pattern: re.Pattern[str] | None = None
) -> int:
    """Queue the failed requests whose URL matches `pattern`, and return their count.

    Call it within `acquire_join_lock()`.
    """
    failures = await list_failures(state_store, state)
    failures = [failure for failure in failures if not pattern or pattern.search(failure.url)]
    if not failures:
        return 0
    state.attempt += 1  # This resets the state of unavailable hosts.
    if state.is_guest:  # The next process resumes it, by the rule for an interrupted run.
        state.finished = False
        await ProcessRegistry(state_store, state.epoch).update_active_time()
    await state_store.publish_update(attempt=state.attempt, finished=state.finished)
    frontier = create_frontier(state_store, state)
    # Workers then reload the state before they use the requests.
    frontier.revision = (await state_store.get_state()).revision
    keys = {_get_request_key(QueuedRequest.decode(get_host(f.url), f.entry)) for f in failures}
    # Queue first: an interruption then duplicates a request instead of losing it.
    for failure in failures:
        frontier.add_report(RetryCommand(get_host(failure.url), failure.entry, failure.outcome))
    await frontier.flush()
    await _remove_suspended(
        state_store, frontier, lambda request: _get_request_key(request) in keys
    )
    await frontier.exchange(LeaseRequest(leave=True))
    return len(failures)


async def drop_requests(
    state_store: CrawlStateStore, state: CrawlState, pattern: re.Pattern[str], data_path: str
) -> int:
    """Remove the queued requests whose URL matches `pattern`, and return their count.

    A `web` crawl's URLs are recorded as `filtered`, so that each still has an outcome.
    """
    client, frontier = state_store.redis.client, create_frontier(state_store, state)
    read_range = client.zrange if state.is_guest else client.lrange
    matches_by_host = {}
    async for shard, host in _iter_queued_hosts(state_store, state):
        entries = await read_range(get_shard_key(state_store.name, shard, f"queue:{host}"), 0, -1)
        requests = (QueuedRequest.decode(host, entry) for entry in entries)
        if matches := [request for request in requests if pattern.search(request.url)]:
            matches_by_host[host] = matches
    dropped = list(chain.from_iterable(matches_by_host.values()))
    if dropped and not state.is_guest:
        with closing(StoreWriter(data_path, state.store or None)) as writer:
            writer.select_run(create_run(state_store, state))
            for request in dropped:
                writer.append(create_rejected_result(request, _DROPPED).visit)
            await writer.flush()
    for host, matches in matches_by_host.items():
        frontier.add_report(DropCommand(host, [request.entry for request in matches]))
        await frontier.flush()
    await frontier.exchange(LeaseRequest(leave=True))
    return len(dropped)


def _get_request_key(request: QueuedRequest) -> tuple[str, str]:
    return request.url, request.metadata.order


async def _iter_queued_hosts(
    state_store: CrawlStateStore, state: CrawlState
) -> AsyncIterator[tuple[int, str]]:
    """Yield the shard and name of each host that has a queue. Such a host is ready or leased."""
    client = state_store.redis.client
    for shard in range(state.shards):
        # Read `owner` twice, since a host may be leased or released between the commands.
        owner_key = get_shard_key(state_store.name, shard, "owner")
        hosts = set(await client.hkeys(owner_key))
        hosts.update(await client.zrange(get_shard_key(state_store.name, shard, "ready"), 0, -1))
        hosts.update(await client.hkeys(owner_key))
        for host in sorted(hosts):
            yield shard, host


async def _remove_suspended(
    state_store: CrawlStateStore, frontier: Frontier, is_removed: Callable[[QueuedRequest], bool]
) -> None:
    """Rotate each shard's suspended list once, in batches. Only the join lock's owner pops it."""
    client = state_store.redis.client
    for shard in range(len(frontier.counts)):
        key = get_shard_key(state_store.name, shard, "held")
        remaining_count = await client.llen(key)
        while remaining_count > 0:
            lines = await client.lrange(key, 0, min(remaining_count, _BATCH_SIZE) - 1)
            rows = [(line, *line.split(" ", 2)[1:]) for line in lines]
            removed_lines = [
                line for line, host, entry in rows if is_removed(QueuedRequest.decode(host, entry))
            ]
            frontier.add_report(SuspendedRotation(rows[0][1], len(lines), removed_lines))
            await frontier.flush()
            remaining_count -= len(lines)
