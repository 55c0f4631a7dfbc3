"""Detects that Redis has rolled back, after a restart from a snapshot or a failover.

Each worker counts the messages with links that it sends to each shard, and the shard stores that
count. Only that worker increments it, so later writes by other workers cannot hide a rollback.
"""

import json
from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct

from webatlas.crawler.frontier.state_store import CrawlState, CrawlStateStore


class Checkpoint(Struct):
    """A state that Redis is known to have reached. Its field names are stored."""

    epoch: str
    run: int
    attempt: int
    revision: int
    sender: str
    send_counts: list[int]  # by shard


class Rollback(Enum):
    """Which part of the crawl is older than a checkpoint."""

    STATE = auto()
    SHARD = auto()


async def detect_rollback(
    state_store: CrawlStateStore, checkpoints: Sequence[Checkpoint], compares_shards: bool
) -> Rollback | None:
    """Compare Redis with `checkpoints`, which must have been read before this call.

    With `compares_shards`, each shard's record of a sender's counts is a checkpoint too. That
    covers a worker that crashed along with its data directory.
    """
    state = await state_store.get_state()
    if not state.epoch:
        return None  # The crawl is missing, which joining detects.
    if any(_is_state_older(state, checkpoint) for checkpoint in checkpoints):
        return Rollback.STATE
    expected = [(c.sender, c.send_counts) for c in checkpoints if c.epoch == state.epoch]
    if compares_shards and state.shards > 1:
        for counts_by_sender in await _read_send_counts(state_store, state):
            expected += counts_by_sender.items()
    # Counts only increase, so activity since the expected counts were read is no false positive.
    actual = await _read_send_counts(state_store, state)
    for sender, counts in expected:
        for shard, count in enumerate(counts):
            if count > actual[shard].get(sender, [0] * state.shards)[shard]:
                return Rollback.SHARD
    return None


async def invalidate_frontier(state_store: CrawlStateStore, rollback: Rollback) -> None:
    """Make the crawl look lost, so that it is rebuilt. Call it within `acquire_join_lock()`."""
    state = await state_store.get_state()
    await state_store.run_on_shards(state.shards, "delete", "epoch")
    if rollback is Rollback.STATE:  # Its run and policy are outdated too.
        await state_store.publish_update(epoch="", run=0)


def _is_state_older(state: CrawlState, checkpoint: Checkpoint) -> bool:
    if checkpoint.epoch == state.epoch:
        return state.revision < checkpoint.revision
    # Each new epoch increments `attempt`.
    return (state.run, state.attempt) <= (checkpoint.run, checkpoint.attempt)


async def _read_send_counts(
    state_store: CrawlStateStore, state: CrawlState
) -> list[dict[str, list[int]]]:
    rows = await state_store.run_on_shards(state.shards, "hgetall", "sendings")
    return [{sender: json.loads(text) for sender, text in row.items()} for row in rows]
