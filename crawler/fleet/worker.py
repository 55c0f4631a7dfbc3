"""The main loop of a crawl process."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from webatlas.crawler.fleet.crawl_mode import CrawlMode
from webatlas.crawler.fleet.heartbeat import Heartbeat
from webatlas.crawler.fleet.seed_injector import SeedInjector
from webatlas.crawler.fleet.worker_session import WorkerSession
from webatlas.crawler.frontier.connection import UNAVAILABLE_ERRORS, translate_transient_errors
from webatlas.crawler.frontier.group_commit import GroupCommit
from webatlas.crawler.frontier.rate_limiter import RateLimiter
from webatlas.crawler.frontier.shards import (
    CrawlNotFoundError,
    DesynchronizedError,
    Frontier,
    LeaseRequest,
)
from webatlas.crawler.frontier.state_store import CrawlStateStore
from webatlas.crawler.hosts.fetcher import Fetcher
from webatlas.crawler.hosts.pool import HostPool
from webatlas.crawler.policy.scope import Scope

logger = logging.getLogger(__name__)

_BUSY_SECONDS, _IDLE_SECONDS = 0.03, 0.1  # between exchanges, unless `exchange_due` is set
_UPDATE_SECONDS = 0.25  # between polls of the crawl state and new seeds
_GRACE_SECONDS = 2  # for active downloads to finish after `stop`


class SharedState(Protocol):
    """State that is synced before links are sent to Redis, and after requests are leased."""

    @property
    def has_changes(self) -> bool: ...

    async def sync(self) -> None: ...


@dataclass(kw_only=True, eq=False)
class Worker:
    """Exchanges links, reports and leases with Redis until it is stopped."""

    mode: CrawlMode
    state_store: CrawlStateStore
    frontier: Frontier
    rate_limiter: RateLimiter
    commits: GroupCommit
    scope: Scope
    session: WorkerSession
    seed_injector: SeedInjector | None  # None for an add-on spider, which yields all its requests
    pool: HostPool
    fetcher: Fetcher
    heartbeat: Heartbeat
    exchange_due: asyncio.Event  # set to request an immediate exchange
    waits_for_seeds: bool  # Keep running when the frontier is empty.
    joins_only: bool  # Never start a run.
    collect_stats: Callable[[], dict[str, int]]  # returns the increments since its last call
    shared_state: SharedState | None = None

    def __post_init__(self) -> None:
        self.is_drained = self.is_stopping = self.is_joined = False
        self._is_redis_unavailable = self._may_exit = self._finishes_run = False
        self._updated_at = self._stopped_at = 0.0
        self._added_count_when_empty = -1  # `ShardCounts.added` when the frontier was last empty

    async def run(self) -> None:
        """Crawl until `stop` is called, reconnecting after any Redis outage."""
        redis = self.state_store.redis
        self._commit_task = asyncio.create_task(self.commits.run())
        try:
            with redis.translate_errors():
                await redis.open()
                if self.joins_only and not await self._has_unfinished_run():
                    self.is_drained = True
                    return
                while outage := await self._crawl_until_outage():
                    await self._wait_for_redis(outage)
        finally:
            self._commit_task.cancel()
            await self.pool.abort_sessions()
            with suppress(Exception):  # Do not mask an exception that is already propagating.
                await self._leave_crawl()
                if self.is_drained:
                    await redis.rewrite_aof()
            self.rate_limiter.close()
            await redis.aclose()

    def stop(self) -> None:
        if not self.is_stopping:
            self.is_stopping, self._stopped_at = True, time.monotonic()
            self.pool.stop()
            self.exchange_due.set()

    def allow_exit(self, finishes_run: bool) -> None:
        """Allow a stopped worker to exit. `finishes_run` marks the run as finished."""
        self._may_exit, self._finishes_run = True, finishes_run
        self.exchange_due.set()

    def on_request_queued(self, is_urgent: bool) -> None:
        self.is_drained = False
        if is_urgent:
            self.exchange_due.set()

    async def _has_unfinished_run(self) -> bool:
        """Whether there is a run to join. With `waits_for_seeds`, wait until there is one."""
        while not (state := await self.state_store.get_state()).run or state.finished:
            if not self.waits_for_seeds:
                logger.warning("The crawl %r has no unfinished run to join", self.state_store.name)
                return False
            await asyncio.sleep(_UPDATE_SECONDS)
        return True

    async def _crawl_until_outage(self) -> Exception | None:
        """Join and crawl. Return None when stopped, or the error if Redis becomes unavailable."""
        while True:
            try:
                with translate_transient_errors():
                    await self._join_crawl()
                    while not await self._should_exit():
                        await self._exchange()
                        await self._wait_for_next_exchange()
                return None
            except (CrawlNotFoundError, DesynchronizedError, *UNAVAILABLE_ERRORS) as error:
                self.is_joined = False
                await self.pool.abort_sessions()
                await self.commits.commit()
                if isinstance(error, UNAVAILABLE_ERRORS):
                    return error
                logger.info("The worker's lease or epoch is no longer valid; rejoining the crawl")

    async def _wait_for_redis(self, outage: Exception) -> None:
        redis = self.state_store.redis
        if not self._is_redis_unavailable:
            logger.warning("Redis at %s is unavailable; waiting for it (%s)", redis.address, outage)
        self._is_redis_unavailable = True
        while not self.is_stopping:
            await asyncio.sleep(0.2)
            with suppress(*UNAVAILABLE_ERRORS):
                return await redis.reconnect()
        raise asyncio.CancelledError

    async def _join_crawl(self) -> None:
        async with self.state_store.acquire_join_lock():
            if await self.session.join_crawl() and self.seed_injector:
                self.seed_injector.reset()
            self.rate_limiter.reset()
            self._added_count_when_empty = -1
            await self.session.refresh_state()
            if self.seed_injector:
                await self.seed_injector.inject_seeds(is_joining=True)
            else:
                await self.session.record_run()
            # Register this worker, so that `is_only_worker` is false for the next to join.
            await self.frontier.exchange(LeaseRequest())
            await self.session.save_checkpoint()
        if self._is_redis_unavailable:
            logger.warning("Reconnected to Redis")
        self.is_joined, self._is_redis_unavailable = True, False

    async def _exchange(self) -> None:
        frontier, session = self.frontier, self.session
        is_update_due = time.monotonic() - self._updated_at > _UPDATE_SECONDS
        if is_update_due:
            self._updated_at = time.monotonic()
            await session.refresh_state()
            await self.heartbeat.publish_if_due()
            frontier.stats.update(self.collect_stats())
        if (is_update_due or self._has_seeds()) and await self._inject_seeds():
            self._updated_at = 0  # More seeds may be pending.
            self.exchange_due.set()
        await session.publish_scope_rules()
        while self.shared_state and self.shared_state.has_changes:
            await self.shared_state.sync()
        lease_request = self.pool.create_lease_request(self.scope.policy, session.state.paused)
        lease_request.every_shard = is_update_due or not self.fetcher.load
        refills, assignments = await frontier.exchange(lease_request)
        if self.shared_state and (refills or assignments):
            await self.shared_state.sync()
        revision = max(counts.revision for counts in frontier.counts)
        if revision > frontier.revision:  # The leased requests may depend on new scope rules.
            frontier.revision = revision
            await session.refresh_state()
        self.pool.add_leases(refills, assignments, session.state.attempt)
        await self.rate_limiter.sync()
        self.fetcher.wake_engine()
        if lease_request.every_shard:
            await self._check_drained()
        can_lease_hosts = (
            any(frontier.ready_host_counts)
            and self.pool.compute_host_allowance(session.state.paused) > 0
        )
        if can_lease_hosts or not frontier.is_flushed:
            self.exchange_due.set()

    async def _check_drained(self) -> None:
        """The crawl is drained if two consecutive checks find all shards empty and unchanged."""
        total, state = self.frontier.sum_counts(), self.session.state
        is_empty = not total.queued and not total.leased
        is_busy = self.pool.size or self.commits.pending_count or not self.frontier.is_flushed
        if not is_empty and state.finished:
            await self.session.mark_finished(False)
        if is_busy or not is_empty:
            self._added_count_when_empty, self.is_drained = -1, False
        elif self.seed_injector and not self.scope.rules:
            self.seed_injector.log_waiting()
        elif self._added_count_when_empty != total.added:
            # Between the two checks, verify that no seed is pending and no worker is joining.
            if not await self._inject_seeds() and not await self.state_store.is_join_locked():
                await self.session.verify_checkpoints()
                self._added_count_when_empty = total.added
                self.exchange_due.set()
        elif not self.waits_for_seeds:
            was_drained, self.is_drained = self.is_drained, not self._has_seeds()
            self.fetcher.wake_engine(self.is_drained and not was_drained)
        elif not state.finished:
            await self.session.mark_finished(True)

    def _has_seeds(self) -> bool:
        return bool(self.seed_injector and self.seed_injector.is_pending)

    async def _inject_seeds(self) -> bool:
        if has_injected := bool(self.seed_injector and await self.seed_injector.inject_seeds()):
            await self.session.save_checkpoint()
        return has_injected

    async def _should_exit(self) -> bool:
        if self._commit_task.done():
            self._commit_task.result()  # The task ends only with an exception.
        if self.pool.error:
            raise self.pool.error
        if self.mode.drains_on_stop and not self._may_exit:
            return False
        if self.is_stopping and time.monotonic() - self._stopped_at > _GRACE_SECONDS:
            await self.pool.abort_sessions()
        return self.is_stopping and not self.pool.size and not self.fetcher.load

    async def _wait_for_next_exchange(self) -> None:
        # An exchange's cost grows with the host count, so wait briefly to batch more work.
        if self.pool.size > 50:
            await asyncio.sleep(min(self.pool.size / 20_000, _BUSY_SECONDS))
        if not self.exchange_due.is_set():
            timer = asyncio.get_running_loop().call_later(
                _BUSY_SECONDS if self.pool.size else _IDLE_SECONDS, self.exchange_due.set
            )
            await self.exchange_due.wait()
            timer.cancel()
        self.exchange_due.clear()

    async def _leave_crawl(self) -> None:
        """Release all leases, so that other workers need not wait for them to expire."""
        with suppress(Exception):  # Continue even if the disk is full.
            await self.commits.commit()
        if not self.frontier.epoch:
            return
        with suppress(DesynchronizedError):
            await self.session.publish_scope_rules()
            if self.shared_state:
                await self.shared_state.sync()
            self.frontier.stats.update(self.collect_stats())
            await self.frontier.flush()
            await self.rate_limiter.sync()
        await self.frontier.release_all_leases()
        if self._finishes_run if self.mode.drains_on_stop else self.is_drained:
            await self.session.mark_finished(True)
        await self.heartbeat.unregister_worker()
        await self.session.save_checkpoint()
