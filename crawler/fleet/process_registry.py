"""Records in Redis what each process of an add-on crawl holds only in its memory."""

import time
from collections.abc import Collection
from enum import IntEnum
from itertools import batched

import msgspec

from webatlas.crawler.frontier.state_store import CrawlStateStore

_BATCH_SIZE = 5000


class StateChange(IntEnum):
    """How a process's in-memory state has changed since its first callback."""

    NONE = 0
    MINOR = 1  # as a counter or a set of seen values does, so resuming may lose items
    MAJOR = 2  # as a work list does, so other processes cannot complete the crawl either


class ProcessRecord(msgspec.Struct):
    """The value for one process in the hash `NAME:{crawl}:processes:EPOCH`."""

    deadline: float = 0  # by Redis's clock; after it, the process counts as gone
    has_provisional_entries: bool = False
    has_local_requests: bool = False
    state_change: StateChange = StateChange.NONE
    changed_name: str = ""  # the attribute that caused `state_change`


class ProcessRegistry:
    """The process records, provisional entries and `spider.state` of the frontier `epoch`.

    A provisional entry is a request that was acknowledged while some of its output was only in
    its process's memory. If the process exits before it removes the entry, the request is repeated.
    """

    def __init__(self, state_store: CrawlStateStore, epoch: str = "") -> None:
        self.epoch = epoch
        self._state_store = state_store

    async def get_records(self) -> dict[str, ProcessRecord]:
        texts = await self._state_store.redis.client.hgetall(self._get_key("processes"))
        return {key: msgspec.json.decode(text, type=ProcessRecord) for key, text in texts.items()}

    async def save_record(self, process_id: str, record: ProcessRecord) -> None:
        client = self._state_store.redis.client
        await client.hset(self._get_key("processes"), process_id, msgspec.json.encode(record))
        await self.update_active_time()

    async def update_active_time(self) -> None:
        await self._state_store.redis.client.set(self._get_key("active-time"), time.time())

    async def delete_record(self, process_id: str) -> None:
        client = self._state_store.redis.client
        await client.unlink(self._get_key(f"provisional:{process_id}"))
        await client.hdel(self._get_key("processes"), process_id)

    async def get_idle_seconds(self) -> float:
        """Return the time since a process of an unfinished run was active, or 0 if unknown."""
        active_time = await self._state_store.redis.client.get(self._get_key("active-time"))
        return time.time() - float(active_time) if active_time else 0

    async def clear_active_time(self) -> None:
        await self._state_store.redis.client.unlink(self._get_key("active-time"))

    async def add_entries(self, process_id: str, entries: Collection[str]) -> None:
        key = self._get_key(f"provisional:{process_id}")
        for batch in batched(entries, _BATCH_SIZE, strict=False):
            await self._state_store.redis.client.sadd(key, *batch)

    async def remove_entries(self, process_id: str, entries: Collection[str]) -> None:
        key = self._get_key(f"provisional:{process_id}")
        for batch in batched(entries, _BATCH_SIZE, strict=False):
            await self._state_store.redis.client.srem(key, *batch)

    async def sample_entries(self, process_id: str) -> list[str]:
        key = self._get_key(f"provisional:{process_id}")
        return list(await self._state_store.redis.client.srandmember(key, _BATCH_SIZE))

    async def get_spider_state(self) -> dict[str, str]:
        return dict(await self._state_store.redis.client.hgetall(self._get_key("spider-state")))

    async def update_spider_state(
        self, entries: dict[str, str], deleted_fields: Collection[str]
    ) -> dict[str, str]:
        """Set `entries` and remove `deleted_fields`. Return the entries that this replaced."""
        client, key = self._state_store.redis.client, self._get_key("spider-state")
        fields = [*entries, *deleted_fields]
        previous_entries = await client.hmget(key, fields)
        if entries:
            await client.hset(key, mapping=entries)
        if deleted_fields:
            await client.hdel(key, *deleted_fields)
        return {field: text for field, text in zip(fields, previous_entries, strict=True) if text}

    async def delete_keys(self) -> None:
        for process_id in await self.get_records():
            await self.delete_record(process_id)
        await self._state_store.redis.client.unlink(
            self._get_key("active-time"), self._get_key("spider-state")
        )

    def _get_key(self, name: str) -> str:
        return self._state_store.get_key(f"{name}:{self.epoch}")
