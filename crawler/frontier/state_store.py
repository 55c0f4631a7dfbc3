"""Crawl-wide state in Redis: the run, policy, scope rules, shared cookies and pushed seeds."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Any

import msgspec
from redis.exceptions import LockError, RedisError

from webatlas.core.errors import UsageError
from webatlas.crawler.frontier.connection import UNAVAILABLE_ERRORS, RedisConnection
from webatlas.crawler.frontier.shards import get_shard_key
from webatlas.crawler.policy.scope_rule import ScopeRule

_LOCK_SECONDS = 5
_BATCH_SIZE = 1000


class CrawlState(msgspec.Struct):
    """The fields of the Redis hash `NAME:{crawl}:state`."""

    epoch: str = ""  # changes whenever the frontier is rebuilt; empty while there is none
    shards: int = 1
    bloom: int = 0
    run: int = 0
    refresh: str = ""
    policy: str = "{}"
    store: str = ""  # the bucket that stores the pages, if any
    launch: str = ""  # shared by the workers that one command started
    attempt: int = 0  # how often suspended URLs were requeued
    revision: int = 0
    finished: bool = False
    paused: bool = False
    preparing: bool = False
    is_guest: bool = False  # The crawl runs a user's spider through the add-on.


class CrawlStateStore:
    """Reads and updates the crawl-wide Redis keys of the crawl `name`."""

    def __init__(self, redis: RedisConnection, name: str, seeds_key: str | None = None) -> None:
        if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
            raise UsageError(f"the crawl name {name!r} may contain only letters, digits, . _ and -")
        self.redis = redis
        self.name = name
        self.seeds_key = seeds_key or f"{name}:start_urls"

    def get_key(self, key: str) -> str:
        return f"{self.name}:{{crawl}}:{key}"

    async def get_state(self) -> CrawlState:
        fields = await self.redis.client.hgetall(self.get_key("state"))
        return msgspec.convert(fields, CrawlState, strict=False)

    async def get_server_time(self) -> float:
        """Return the Redis server's Unix time, which all workers use as a common clock."""
        seconds, microseconds = await self.redis.client.time()
        return float(seconds + microseconds / 1e6)

    async def get_scope_rules(self, start: int = 0) -> list[ScopeRule]:
        texts = await self.redis.client.lrange(self.get_key("roots"), start, -1)
        return [ScopeRule.decode(text) for text in texts]

    async def publish_update(self, rules: Iterable[ScopeRule] = (), **fields: str | int) -> None:
        """Add the scope `rules` and set the state's `fields`, for all workers."""
        keys = [self.get_key("state"), self.get_key("roots"), self.get_key("root-set")]
        texts = {name: v if isinstance(v, str) else str(int(v)) for name, v in fields.items()}
        remaining = map(ScopeRule.encode, rules)
        while True:
            batch = list(islice(remaining, _BATCH_SIZE))
            message = msgspec.json.encode({"rules": batch, "fields": texts})
            await self.redis.run_script("publish_update", keys, message)
            if len(batch) < _BATCH_SIZE:
                return

    async def run_on_shards(
        self, shards: int, command: str, key: str, *arguments: Any
    ) -> list[Any]:
        """Run one command on the same key of every shard."""
        method = getattr(self.redis.client, command)
        keys = (get_shard_key(self.name, shard, key) for shard in range(shards))
        return [await method(key, *arguments) for key in keys]

    async def add_directory(self, run_id: int, directory_id: str) -> None:
        """Record that the run writes to a data directory, and forget those of earlier runs."""
        client, key = self.redis.client, self.get_key("run-directories")
        await client.zadd(key, {directory_id: run_id})
        await client.zremrangebyscore(key, 0, run_id - 1)

    async def count_directories(self, run_id: int) -> int:
        return int(await self.redis.client.zcount(self.get_key("run-directories"), run_id, run_id))

    async def delete_frontier(self) -> None:
        """Delete the frontier, but not the state, the scope rules or pending seeds."""
        client = self.redis.client
        keys = [self.get_key("folders"), self.get_key("claims"), self.get_key("pages")]
        async for key in client.scan_iter(match=f"{self.name}:{{[0-9]*", count=_BATCH_SIZE):
            keys.append(key)
            if len(keys) >= _BATCH_SIZE:
                await client.unlink(*keys)
                keys.clear()
        if keys:
            await client.unlink(*keys)

    @asynccontextmanager
    async def acquire_join_lock(self) -> AsyncIterator[None]:
        """Serialize joins. The lock expires after `_LOCK_SECONDS` if its owner crashes."""
        lock = self.redis.client.lock(self.get_key("joining"), timeout=_LOCK_SECONDS, sleep=0.02)

        async def renew_lock() -> None:
            with suppress(RedisError, *UNAVAILABLE_ERRORS):
                while True:
                    await asyncio.sleep(1)
                    await lock.reacquire()

        await lock.acquire()
        renewal_task = asyncio.create_task(renew_lock())
        try:
            yield
        finally:
            renewal_task.cancel()
            with suppress(LockError):
                await lock.release()

    async def is_join_locked(self) -> bool:
        return bool(await self.redis.client.exists(self.get_key("joining")))

    async def sync_cookies(
        self, changes: dict[str, str], since_version: int
    ) -> tuple[int, list[str]]:
        """Store encrypted `changes` by id. Return the version and others' newer changes."""
        message = msgspec.json.encode({"changes": changes, "since_version": since_version})
        version, remote_changes = await self.redis.run_script(
            "cookies", self._get_cookie_keys(), message
        )
        return version, remote_changes

    async def delete_cookies(self) -> None:
        await self.redis.client.unlink(*self._get_cookie_keys())

    def _get_cookie_keys(self) -> list[str]:
        return [self.get_key("cookies"), self.get_key("cookie-versions")]

    async def peek_seeds(self) -> tuple[str, list[bytes]]:
        """Return the Redis type of `seeds_key` and a batch of its entries, without removing them.

        Call `remove_seeds` after they are queued, so that a worker crash loses none.
        """
        key_type = await self.redis.client.type(self.seeds_key)
        command, *arguments = {
            "list": ("LRANGE", 0, _BATCH_SIZE - 1),
            "set": ("SRANDMEMBER", _BATCH_SIZE),
            "zset": ("ZREVRANGE", 0, _BATCH_SIZE - 1),
        }.get(key_type, (None,))
        if command is None:
            return key_type, []
        execute = self.redis.client.execute_command
        return key_type, await execute(command, self.seeds_key, *arguments, NEVER_DECODE=True)

    async def remove_seeds(self, key_type: str, entries: list[bytes]) -> None:
        pipeline = self.redis.client.pipeline(transaction=False)
        for entry in entries:
            if key_type == "list":
                pipeline.lrem(self.seeds_key, 1, entry)
            else:
                (pipeline.srem if key_type == "set" else pipeline.zrem)(self.seeds_key, entry)
        await pipeline.execute()
