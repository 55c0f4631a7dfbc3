"""Joins a worker to a crawl: resumes the run, starts a new one, or rebuilds the frontier."""

import asyncio
import time
from dataclasses import dataclass
from itertools import islice
from typing import Any
from uuid import uuid4

import msgspec

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.core.models.visit import Run
from webatlas.crawler.frontier.shards import Frontier, LeaseRequest, get_shard_key
from webatlas.crawler.frontier.state_store import CrawlState, CrawlStateStore
from webatlas.crawler.policy.options import PER_RUN_FIELDS, Policy
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.storage_protocols import CrawlHistory

_CLUSTER_SHARDS = 16
_RESTORE_BATCH_SIZE = 5000
_REFRESH_ORDER = ("", "due", "all")  # Each mode fetches all that the previous one does.


@dataclass
class JoinOptions:
    """The startup options that determine how a worker joins its crawl."""

    policy_overrides: dict[str, Any]  # the fields of `Policy` that the user set
    refresh: str
    launch_id: str
    directory_id: str  # identifies the data directory, or the bucket if one is used
    store: str
    has_seeds: bool
    waits_for_seeds: bool
    has_secrets: bool
    bloom: int
    needs_own_directory: bool = False  # Reject a data directory that another spider has used.


def decode_policy(state: CrawlState) -> Policy:
    return msgspec.json.decode(state.policy, type=Policy)


def create_run(state_store: CrawlStateStore, state: CrawlState) -> Run:
    policy = msgspec.json.decode(state.policy)
    return Run(
        state.run,
        state_store.name,
        state.refresh,
        policy,
        finished=state.finished,
        written=time.time(),
    )


def create_frontier(state_store: CrawlStateStore, state: CrawlState) -> Frontier:
    """Return a client for one maintenance operation on the frontier of `state`."""
    return Frontier(
        state_store.redis,
        state_store.name,
        state.epoch,
        state.shards,
        state.bloom,
        uses_priority=state.is_guest,
    )


async def join_crawl(
    state_store: CrawlStateStore,
    history: CrawlHistory,
    options: JoinOptions,
    last_state: CrawlState | None,
) -> CrawlState:
    """Prepare the crawl in Redis and return its state. Call it within `acquire_join_lock()`.

    `last_state` is the last state that a reconnecting worker read, or None on the first join.
    """
    state = await state_store.get_state()
    is_intact = await is_frontier_intact(state_store, state)
    if state.is_guest:
        raise UsageError(
            f"{state_store.name!r} names the crawl of another spider: choose another name"
        )
    if not state.run:
        last_run = None if last_state else await asyncio.to_thread(history.get_last_run)
        if last_run and last_run.name != state_store.name and options.needs_own_directory:
            raise UsageError(
                f"the data directory contains the crawl {last_run.name!r}: give this spider its "
                f"own WEBATLAS_DATA, or set WEBATLAS_NAME = {last_run.name!r} to continue it"
            )
        state = last_state or _create_state_from_run(last_run)
    if state.store not in ("", options.store):
        raise UsageError(
            f"the crawl {state_store.name!r} keeps its pages in {state.store}: "
            "pass that with --store, or choose another --name"
        )
    state.store = options.store
    previous_state = msgspec.structs.replace(state)
    is_new_launch = last_state is None and state.launch != options.launch_id
    if is_new_launch:
        if is_intact and state.finished and not options.waits_for_seeds and history.is_empty():
            raise WebatlasError(
                f"the crawl {state_store.name!r} is already finished in this Redis, but its pages "
                "are not in this data directory: pass its directory with --data, "
                "or choose another --name"
            )
        _apply_options(options, state)
    policy = decode_policy(state)
    if policy.needs_login and not options.has_secrets:
        raise UsageError("this run uses a login or a header, which every worker must be given")
    is_new_run = state.run != previous_state.run
    client, directories_key = state_store.redis.client, state_store.get_key("folders")
    # Queued requests contain digests of stored bodies, so eviction or removal invalidates them.
    directory_version = options.directory_id + await asyncio.to_thread(history.get_removal_marker)
    is_outdated = await client.smismember(
        directories_key, [options.directory_id, directory_version]
    ) == [1, 0]
    is_new_bloom = is_new_launch and options.bloom not in (0, state.bloom)
    is_new_refresh = is_new_run and bool(state.refresh)
    is_rebuilt = not is_intact or is_outdated or is_new_bloom or is_new_refresh
    # Links must be extracted again unless all in-scope links are known to have been processed.
    is_wider = policy.link_options != decode_policy(previous_state).link_options
    with_links = is_wider or not previous_state.finished
    if is_rebuilt:
        await reset_frontier(state_store, state, options.bloom)
        if previous_state.run:
            # The reset lost each host's last request time. Other workers also need time to
            # detect it and flush their records.
            await asyncio.sleep(max(policy.delay, 0 if previous_state.finished else 1))
    elif is_new_launch and (
        is_new_run or state.policy != previous_state.policy or await is_only_worker(state_store)
    ):
        await requeue_suspended_urls(state_store, state, is_new_run)
    is_restored = bool(await client.sismember(directories_key, options.directory_id))
    if policy.filters != decode_policy(previous_state).filters or not is_restored:
        await _restore_frontier(state_store, history, state, with_links, is_counted=is_restored)
        await client.sadd(directories_key, options.directory_id, directory_version)
    if not options.store:
        await state_store.add_directory(state.run, options.directory_id)
    if is_new_launch or is_rebuilt:
        state.preparing = False
        await publish_state(state_store, state)
    return await state_store.get_state()


async def is_frontier_intact(state_store: CrawlStateStore, state: CrawlState) -> bool:
    """Whether the frontier was fully built and every shard still has its epoch."""
    if not state.epoch or state.preparing:
        return False
    return set(await state_store.run_on_shards(state.shards, "get", "epoch")) == {state.epoch}


async def is_only_worker(state_store: CrawlStateStore) -> bool:
    workers_key = get_shard_key(state_store.name, 0, "workers")
    return not await state_store.redis.client.zcount(
        workers_key, await state_store.get_server_time() * 1000, "+inf"
    )


def _create_state_from_run(last_run: Run | None) -> CrawlState:
    if last_run is None:
        return CrawlState(finished=True)
    policy = msgspec.json.encode(last_run.policy).decode()
    return CrawlState(
        run=last_run.id, refresh=last_run.refresh, policy=policy, finished=last_run.finished
    )


def _apply_options(options: JoinOptions, state: CrawlState) -> None:
    """Update `state`: start a new run if needed, and apply the policy overrides in `options`."""
    policy_fields = msgspec.json.decode(state.policy)
    only_waits = (
        options.waits_for_seeds and not options.has_seeds and not options.refresh and state.run
    )
    is_wider_refresh = _REFRESH_ORDER.index(options.refresh) > _REFRESH_ORDER.index(state.refresh)
    if (state.finished and not only_waits) or is_wider_refresh:
        state.run = max(int(time.time() * 1000), state.run + 1)
        state.refresh, state.finished = options.refresh, False
        policy_fields = {
            name: value for name, value in policy_fields.items() if name not in PER_RUN_FIELDS
        }
        policy_fields["needs_login"] = options.has_secrets
    policy = msgspec.convert(policy_fields | options.policy_overrides, Policy)
    state.policy, state.launch = msgspec.json.encode(policy).decode(), options.launch_id


async def publish_state(state_store: CrawlStateStore, state: CrawlState) -> None:
    fields = msgspec.structs.asdict(state)
    del fields["revision"], fields["paused"]
    await state_store.publish_update(**fields)


async def reset_frontier(state_store: CrawlStateStore, state: CrawlState, bloom: int) -> None:
    """Delete the frontier, and start an empty one with a new epoch."""
    state.epoch, state.attempt = uuid4().hex[:12], state.attempt + 1
    state.shards = _CLUSTER_SHARDS if state_store.redis.is_cluster else 1
    state.bloom = bloom or state.bloom
    state.preparing = True  # If this worker crashes now, the next one repeats the reset.
    await publish_state(state_store, state)
    await state_store.run_on_shards(state.shards, "delete", "epoch")
    await state_store.delete_frontier()
    await state_store.run_on_shards(state.shards, "set", "epoch", state.epoch)


async def requeue_suspended_urls(
    state_store: CrawlStateStore, state: CrawlState, is_new_run: bool
) -> None:
    frontier = create_frontier(state_store, state)
    await frontier.exchange(LeaseRequest(requeue_count=1000))
    while frontier.sum_counts().suspended:
        await frontier.exchange(LeaseRequest(requeue_count=1000))
    await frontier.exchange(LeaseRequest(leave=True))
    state.attempt += 1
    if is_new_run:
        await state_store.run_on_shards(state.shards, "delete", "stats")
        await state_store.run_on_shards(state.shards, "delete", "failing")


async def _restore_frontier(
    state_store: CrawlStateStore,
    history: CrawlHistory,
    state: CrawlState,
    with_links: bool,
    is_counted: bool,
) -> None:
    if await asyncio.to_thread(history.is_empty):
        return
    await state_store.publish_update(await asyncio.to_thread(history.load_scope_rules))
    scope = Scope(decode_policy(state), await state_store.get_scope_rules())
    frontier = create_frontier(state_store, state)
    entries = history.iter_frontier_entries(create_run(state_store, state), scope, with_links)
    while batch := await asyncio.to_thread(list, islice(entries, _RESTORE_BATCH_SIZE)):
        for entry in batch:
            if isinstance(entry, tuple):
                host, front, fingerprint, queue_entry = entry
                frontier.add_link(host, fingerprint, queue_entry, front)
            elif isinstance(entry, dict):
                frontier.stats.update({} if is_counted else entry)
            else:
                frontier.add_report(entry)
        await frontier.flush()
    await frontier.exchange(LeaseRequest(leave=True))
