"""Joins an add-on spider to its crawl, by continuing the current run or starting a new one."""

import asyncio
import logging
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.crawler.fleet import joining
from webatlas.crawler.fleet.journal import Journal
from webatlas.crawler.fleet.process_registry import ProcessRegistry
from webatlas.crawler.fleet.queue_editing import retry_failures
from webatlas.crawler.frontier.shards import get_shard_key
from webatlas.crawler.frontier.state_store import CrawlState, CrawlStateStore

logger = logging.getLogger(__name__)

RESUME_TIMEOUT_SECONDS = 1800  # shorter than the interval of an hourly job


@dataclass
class AddonJoinOptions:
    """The settings that determine whether an add-on worker resumes or restarts its crawl."""

    persists: bool  # The seen set persists between runs.
    flushes: bool  # Restart even if the last run is unfinished.
    retries_failed: bool
    job_marker: Path | None  # a file in JOBDIR; if it is missing, the job is new
    bloom: int
    consumes_seeds: bool  # The spider pops its seeds from Redis, so a restart would lose them.
    joins_only: bool
    delay: float  # `DOWNLOAD_DELAY`, which the other processes adopt
    resume_timeout: float  # seconds; an older interrupted run is not resumed


async def join_crawl(
    state_store: CrawlStateStore,
    journal: Journal,
    options: AddonJoinOptions,
    last_state: CrawlState | None,
) -> CrawlState:
    """Like `joining.join_crawl`, but requests exist only in Redis, so they cannot be restored."""
    state = await state_store.get_state()
    is_intact = await joining.is_frontier_intact(state_store, state)
    if last_state:
        if not is_intact or state.epoch != last_state.epoch:
            raise WebatlasError(
                f"Redis has lost the crawl {state_store.name!r}, which is therefore not finished. "
                "Run the spider again to restart it"
            )
        return state
    if state.run and not state.is_guest:
        raise UsageError(f"{state_store.name!r} names another kind of crawl: set WEBATLAS_NAME")
    if not is_intact and (last_run := journal.get_last_run()) and not last_run.finished:
        logger.warning("Redis has lost the unfinished crawl %r: restarting it", state_store.name)
    is_only_worker = await joining.is_only_worker(state_store)
    registry = ProcessRegistry(state_store, state.epoch)
    is_new_job = bool(options.job_marker and not options.job_marker.exists())
    flushes = (options.flushes or is_new_job) and not options.joins_only
    restart_cause = (
        "" if state.finished or flushes else await _find_restart_cause(registry, options)
    )
    starts_run = not is_intact or (
        bool(state.finished or flushes or restart_cause)
        and not options.retries_failed
        and not await _has_live_worker(state_store)
    )
    if starts_run and options.joins_only:
        raise WebatlasError(
            f"WEBATLAS_JOIN_ONLY is set, but the crawl {state_store.name!r} must start afresh: "
            f"{restart_cause or 'Redis has no unfinished queue'}"
        )
    if not starts_run:
        logger.info(
            "%s the crawl %r", "Resuming" if is_only_worker else "Joining", state_store.name
        )
        if options.retries_failed:
            await retry_failures(state_store, state)
        if is_only_worker or options.retries_failed:
            await joining.requeue_suspended_urls(state_store, state, is_new_run=False)
    else:
        if restart_cause:
            logger.warning(
                "Starting the interrupted crawl %r afresh: %s. JOBDIR and SCHEDULER_PERSIST always "
                "resume",
                state_store.name,
                restart_cause,
            )
        state.run = max(int(time.time() * 1000), state.run + 1)
        state.is_guest, state.finished = True, False
        if is_intact and options.persists and not flushes:
            await joining.requeue_suspended_urls(state_store, state, is_new_run=True)
        else:
            await joining.reset_frontier(state_store, state, options.bloom)
            await registry.delete_keys()
        await state_store.delete_cookies()
        state.preparing = False
        await joining.publish_state(state_store, state)
    await state_store.publish_update(policy=msgspec.json.encode({"delay": options.delay}).decode())
    if options.job_marker:
        options.job_marker.parent.mkdir(parents=True, exist_ok=True)
        options.job_marker.touch()
    return await state_store.get_state()


async def _find_restart_cause(registry: ProcessRegistry, options: AddonJoinOptions) -> str:
    """Return why resuming the unfinished run could lose items, or "" if it may resume."""
    if options.persists or options.consumes_seeds:
        return ""
    for record in (await registry.get_records()).values():
        if record.state_change:
            return f"a process exited with unsaved state ({record.changed_name})"
    idle_seconds = await registry.get_idle_seconds()
    if idle_seconds > options.resume_timeout and not options.joins_only:
        return f"it stopped {idle_seconds:.0f} s ago, which exceeds WEBATLAS_RESUME_TIMEOUT"
    return ""


async def _has_live_worker(state_store: CrawlStateStore) -> bool:
    """Wait until a worker renews its lease, or all leases expire. A killed worker's is valid."""
    key = get_shard_key(state_store.name, 0, "workers")

    async def get_leases() -> set[tuple[str, float]]:
        now_ms = await state_store.get_server_time() * 1000
        rows = await state_store.redis.client.zrangebyscore(key, now_ms, "+inf", withscores=True)
        return {(worker, deadline) for worker, deadline in rows}

    leases = initial_leases = await get_leases()
    while leases and leases <= initial_leases:
        await asyncio.sleep(0.05)
        leases = await get_leases()
    return bool(leases)
