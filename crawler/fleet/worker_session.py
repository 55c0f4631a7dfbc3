"""A worker's local copy of the crawl state: run, policy, scope and paused flag."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from webatlas.core.models.visit import Run
from webatlas.crawler.fleet import joining
from webatlas.crawler.fleet.checkpoint_store import CheckpointStore
from webatlas.crawler.frontier.checkpoints import Checkpoint, detect_rollback, invalidate_frontier
from webatlas.crawler.frontier.group_commit import GroupCommit
from webatlas.crawler.frontier.shards import (
    CrawlNotFoundError,
    DesynchronizedError,
    Frontier,
    LeaseRequest,
)
from webatlas.crawler.frontier.state_store import CrawlState, CrawlStateStore
from webatlas.crawler.hosts.link_scheduler import LinkScheduler
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.storage_protocols import RecordWriter
from webatlas.storage.repository.uploader import retry_while_unavailable

logger = logging.getLogger(__name__)

_MAX_UNSENT_LINKS = 100_000


class WorkerSession:
    """Joins the crawl, and synchronizes the worker's state and scope with Redis."""

    def __init__(
        self,
        join: Callable[[CrawlState | None], Awaitable[CrawlState]],
        directory_id: str,
        state_store: CrawlStateStore,
        frontier: Frontier,
        scope: Scope,
        link_scheduler: LinkScheduler,
        commits: GroupCommit,
        writer: RecordWriter,
        checkpoint_store: CheckpointStore,
    ) -> None:
        self.state = CrawlState()
        self._join = join
        self._directory_id = directory_id
        self._state_store = state_store
        self._frontier = frontier
        self._scope = scope
        self._link_scheduler = link_scheduler
        self._commits = commits
        self._writer = writer
        self._checkpoint_store = checkpoint_store
        self._verifies_all_workers = True  # on the next join
        self._verified_names: list[str] = []

    def may_fetch(self) -> bool:
        """Whether the lease is valid, the crawl is not paused, and there is no backpressure."""
        if (
            self.state.paused
            or self._writer.is_full
            or time.monotonic() > self._frontier.lease_deadline
        ):
            return False
        return (
            self._frontier.unsent_link_count + 20 * self._commits.pending_count < _MAX_UNSENT_LINKS
        )

    async def join_crawl(self) -> bool:
        """Join the crawl, within `acquire_join_lock()`. Return whether the epoch has changed."""
        last_state = self.state if self.state.run else None
        await self._invalidate_if_rolled_back()
        state = await self._join(last_state)
        is_new_epoch = state.epoch != self._frontier.epoch
        if is_new_epoch:
            self._link_scheduler.clear_recent_links()
            self._frontier.switch_epoch(state.epoch, state.shards, state.bloom)
        else:
            self._frontier.reset_session()
        # Publish the rules again, since a failover may have lost the newest.
        await self._state_store.publish_update(self._scope.rules)
        self._scope.reset(self._scope.policy)
        return is_new_epoch

    async def refresh_state(self) -> None:
        """Load the state and scope changes that other workers and the user have made."""
        state, scope = await self._state_store.get_state(), self._scope
        if state.epoch != self._frontier.epoch:
            raise CrawlNotFoundError
        if state.epoch == self.state.epoch and state.revision < self.state.revision:
            raise DesynchronizedError
        if state.revision == self.state.revision and (scope.rules or self.state.is_guest):
            return
        if state.paused and not self.state.paused:
            logger.warning("The crawl is paused; run `webatlas resume` to continue")
        self.state = state
        if (policy := joining.decode_policy(state)) != scope.policy:
            scope.reset(policy, scope.rules)
        scope.add_rules(await self._state_store.get_scope_rules(len(scope.rules)))
        self._frontier.revision = max(state.revision, self._frontier.revision)
        self._frontier.digest_set = f"{state.run}:{self._directory_id}"
        self._link_scheduler.run = self._create_run()
        self._writer.select_run(self._link_scheduler.run)

    async def publish_scope_rules(self) -> None:
        while rules := self._link_scheduler.new_scope_rules:
            count = len(rules)
            await self._state_store.publish_update(rules[:count])
            del rules[:count]
            await self.refresh_state()

    async def flush_links(self) -> None:
        """Send the pending scope rules and links. No other exchange may run concurrently."""
        await self.publish_scope_rules()
        for _ in range(self._frontier.exchanges_to_flush):
            await self._frontier.exchange(LeaseRequest())
            await self.publish_scope_rules()

    async def record_run(
        self,
        seeds: list[str] | None = None,
        login: str = "",
        columns: dict[str, dict[str, str]] | None = None,
    ) -> None:
        """Make the run's state, and any new seeds, durable."""
        run = self._create_run()
        run.seeds, run.login, run.columns = seeds or [], login, columns or {}
        if run.finished:
            run.directory_count = await self._state_store.count_directories(run.id)
        self._writer.write_run(run)
        await self._commits.commit()

    async def mark_finished(self, is_finished: bool) -> None:
        self.state.finished = is_finished
        await self.record_run()
        await self._state_store.publish_update(finished=is_finished)

    async def save_checkpoint(self) -> None:
        """Store what Redis has confirmed, so that later workers can detect its loss."""
        await self.refresh_state()
        checkpoint = self._create_checkpoint(self._frontier.confirmed_send_counts.copy())
        await retry_while_unavailable(
            partial(self._checkpoint_store.save_checkpoint, checkpoint, self._verified_names)
        )
        self._verified_names = []

    async def verify_checkpoints(self) -> None:
        """Raise `DesynchronizedError` if Redis has lost what any worker, live or not, sent it."""
        checkpoints = await retry_while_unavailable(self._checkpoint_store.load_checkpoints)
        if await detect_rollback(self._state_store, [*checkpoints.values()], compares_shards=True):
            self._verifies_all_workers = True
            raise DesynchronizedError

    async def _invalidate_if_rolled_back(self) -> None:
        """Invalidate the frontier if it lacks anything that this worker cannot replay.

        After a reconnect, the other workers are not verified, since they replay their own links.
        """
        checkpoints = []
        if self._frontier.epoch and self.state.epoch == self._frontier.epoch:
            checkpoints.append(self._create_checkpoint(self._frontier.unreplayable_send_counts))
        stored_checkpoints = {}
        if self._verifies_all_workers:
            stored_checkpoints = await retry_while_unavailable(
                self._checkpoint_store.load_checkpoints
            )
        checkpoints += stored_checkpoints.values()
        state_store = self._state_store
        if rollback := await detect_rollback(state_store, checkpoints, self._verifies_all_workers):
            logger.warning(
                "Redis has rolled back, as after a restart from a snapshot or a failover, so the "
                "queue of the crawl %r is discarded",
                state_store.name,
            )
            await invalidate_frontier(state_store, rollback)
        # The next checkpoint is later than these in the history of every shard.
        self._verified_names += stored_checkpoints
        self._verifies_all_workers = False

    def _create_run(self) -> Run:
        run = joining.create_run(self._state_store, self.state)
        run.directory = "" if self.state.store else self._directory_id
        return run

    def _create_checkpoint(self, send_counts: list[int]) -> Checkpoint:
        state, sender = self.state, self._frontier.sender_id
        return Checkpoint(
            state.epoch, state.run, state.attempt, state.revision, sender, send_counts
        )
