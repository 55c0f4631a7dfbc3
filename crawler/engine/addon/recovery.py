"""Makes a process's acknowledgements safe although some of their output is only in its memory.

Local requests, the items of unstored feeds and those that a pipeline holds are lost in a crash.
The requests that produced them are therefore recorded as provisional before they are acknowledged,
and the provisional requests of a process that is gone are queued again.
"""

import asyncio
import logging
import time
from collections import deque
from secrets import token_hex

from msgspec.structs import replace

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.queued_request import QueuedRequest, compute_request_fingerprint
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.engine.addon.local_requests import LocalRequests
from webatlas.crawler.engine.addon.spider_memory import SpiderMemory
from webatlas.crawler.engine.feeds import DurableFeeds
from webatlas.crawler.fleet.process_registry import ProcessRecord, ProcessRegistry, StateChange
from webatlas.crawler.fleet.worker import Worker
from webatlas.crawler.frontier.messages import Acknowledgement

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.5
_MAX_CHECK_RATIO = 0.02  # of the time, for checks of the spider's memory that can be postponed


class CrashRecovery:
    """A `SharedState`, so the worker syncs it before it sends links and acknowledgements."""

    worker: Worker  # It is created later, as it depends on this object.

    def __init__(
        self,
        registry: ProcessRegistry,
        memory: SpiderMemory,
        local_requests: LocalRequests,
        feeds: DurableFeeds,
        lease_seconds: float,
        persists: bool,
    ) -> None:
        self.lost_attribute = ""  # set if a process is gone after a `StateChange.MAJOR`
        self._registry = registry
        self._memory = memory
        self._local_requests = local_requests
        self._feeds = feeds
        self._lease_seconds = lease_seconds
        self._persists = persists
        self._process_id = token_hex(6)
        self._record = ProcessRecord()
        # In this order, a request is finished, unsaved, open or waiting, and then removable.
        self._finished: list[tuple[int, QueuedRequest]] = []  # with the count of started feed slots
        self._unsaved: list[str] = []
        self._open_roots: set[str] = set()  # finished requests that have local descendants
        self._waiting: deque[tuple[int, str]] = deque()  # for that many feed slots to be stored
        self._removable: deque[tuple[int, str, list[str]]] = deque()  # after that report number
        self._removal_count = 0
        self._has_warned = False
        self._adopted_process_ids: set[str] = set()  # while a batch of their entries is removable
        self._synced_counts = (0, 0)  # of reports and links
        self._next_heartbeat_time = self._next_check_time = self._next_save_time = 0.0
        self._drain_deadlines: dict[str, float] | None = None  # of peers, when the frontier drained
        self._are_peers_done = self._is_leaving = self._is_finished = self._has_left = False

    @property
    def has_changes(self) -> bool:
        frontier, now = self.worker.frontier, time.monotonic()
        return not self._has_left and (
            frontier.reports_added != self._synced_counts[0]
            or (frontier.links_added != self._synced_counts[1] and now > self._next_check_time)
            or now > self._next_heartbeat_time
        )

    def has_pending_requests(self) -> bool:
        """Whether requests may remain although the frontier is drained."""
        if not self.worker.is_drained:
            self._drain_deadlines, self._are_peers_done = None, False
            return True
        if self._local_requests:
            return True
        if self._drain_deadlines is None:
            self._request_heartbeat()
        return not self._are_peers_done

    def on_request_finished(self, queued_request: QueuedRequest) -> None:
        if self._local_requests.has_descendants(queued_request):
            self._open_roots.add(queued_request.entry)
            self._unsaved.append(_encode_entry(queued_request))
        else:
            self._finished.append((self._feeds.started_slot_count, queued_request))

    def on_descendant_finished(self, root: QueuedRequest) -> None:
        if root.entry in self._open_roots and not self._local_requests.has_descendants(root):
            self._open_roots.remove(root.entry)
            self._waiting.append((self._feeds.started_slot_count, _encode_entry(root)))

    def repeat_request(self, queued_request: QueuedRequest, **markers: object) -> None:
        """Queue a copy of an acknowledged request, once for each value of `markers`."""
        # The sort key stays, so that the children of the copy are recognized as duplicates.
        copy = queued_request.replace_metadata(request=queued_request.metadata.request | markers)
        entry = copy.encode()
        self.worker.frontier.add_link(get_host(copy.url), compute_request_fingerprint(entry), entry)
        self.worker.on_request_queued(is_urgent=False)

    async def leave_crawl(self, is_finished: bool, worker_task: asyncio.Task[None]) -> None:
        """Write the final record, after the feeds and pipelines have closed."""
        self._is_leaving, self._is_finished = True, is_finished
        while not self._has_left and not worker_task.done():
            self._request_heartbeat()
            await asyncio.wait([worker_task], timeout=0.01)

    async def sync(self) -> None:
        if not self.has_changes:
            return
        frontier, started = self.worker.frontier, time.monotonic()
        counts, is_leaving = (frontier.reports_added, frontier.links_added), self._is_leaving
        state_change = self._memory.detect_change()
        self._next_check_time = started + (time.monotonic() - started) / _MAX_CHECK_RATIO
        self._classify_finished_requests()
        is_heartbeat_due, record = (
            started > self._next_heartbeat_time,
            self._create_record(state_change),
        )
        if is_heartbeat_due or record != self._record:
            await self._save_record(record)
        if unsaved := self._unsaved.copy():
            await self._registry.add_entries(self._process_id, unsaved)
            del self._unsaved[: len(unsaved)]
        await self._remove_durable_entries()
        if is_leaving and not self._removal_count:
            await self._save_final_record()
        elif is_heartbeat_due:
            await self._check_peers()
            await self._save_state_if_due()
            self._next_heartbeat_time = time.monotonic() + _HEARTBEAT_SECONDS
        self._synced_counts = counts

    def _request_heartbeat(self) -> None:
        self._next_heartbeat_time = 0
        self.worker.exchange_due.set()

    def _is_durable(self, slot_count: int) -> bool:
        is_in_pipeline = self._memory.has_pipeline_state and not self._is_leaving
        return not is_in_pipeline and self._feeds.are_slots_stored(slot_count)

    def _classify_finished_requests(self) -> None:
        for slot_count, queued_request in self._finished:
            if not self._is_durable(slot_count):
                self._unsaved.append(entry := _encode_entry(queued_request))
                self._waiting.append((slot_count, entry))
        self._finished.clear()

    def _create_record(self, state_change: StateChange) -> ProcessRecord:
        record = ProcessRecord(
            has_provisional_entries=bool(self._open_roots or self._waiting or self._removal_count),
            has_local_requests=bool(self._local_requests),
            state_change=state_change,
            changed_name=self._memory.changed_name,
        )
        if self._local_requests.irreproducible_count:
            record.state_change, record.changed_name = StateChange.MAJOR, "unserializable requests"
        return record

    async def _save_record(self, record: ProcessRecord) -> None:
        deadline = await self.worker.state_store.get_server_time() + self._lease_seconds
        await self._registry.save_record(self._process_id, replace(record, deadline=deadline))
        self._record = record

    async def _save_final_record(self) -> None:
        await self._memory.save_state(is_final=True)
        record = self._create_record(self._memory.detect_change())
        await self._registry.save_record(self._process_id, record)
        if self._is_finished or not (record.has_provisional_entries or record.state_change):
            await self._registry.delete_record(self._process_id)
        if self._is_finished and not self.lost_attribute:
            await self._registry.clear_active_time()
        self._has_left = True

    async def _save_state_if_due(self) -> None:
        """A persistent crawl resumes even after a crash, so it needs a recent `spider.state`."""
        if self._persists and (started := time.monotonic()) > self._next_save_time:
            await self._memory.save_state(is_final=False)
            self._next_save_time = started + (time.monotonic() - started) / _MAX_CHECK_RATIO

    async def _remove_durable_entries(self) -> None:
        entries = []
        while self._waiting and self._is_durable(self._waiting[0][0]):
            entries.append(self._waiting.popleft()[1])
        if entries:
            self._schedule_removal(self._process_id, entries)
        while self._removable and self._removable[0][0] <= self.worker.frontier.reports_confirmed:
            _, process_id, entries = self._removable[0]
            await self._registry.remove_entries(process_id, entries)
            self._removable.popleft()
            self._removal_count -= 1
            self._adopted_process_ids.discard(process_id)

    def _schedule_removal(self, process_id: str, entries: list[str]) -> None:
        """Remove `entries` once all items so far are on disk, and all links so far in Redis."""
        self._removal_count += 1
        self.worker.commits.add_report(
            Acknowledgement("other.invalid", "", Outcome.HANDLED),  # It matches no entry.
            lambda number: self._removable.append((number, process_id, entries)),
        )
        self.worker.commits.request_flush()

    async def _check_peers(self) -> None:
        """Repeat the provisional requests of exited peers, and update `_are_peers_done`."""
        was_drained, records = self.worker.is_drained, await self._registry.get_records()
        records.pop(self._process_id, None)
        now = await self.worker.state_store.get_server_time() if records else 0
        if records and self._record.state_change is StateChange.MAJOR and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "This process has state that the crawl's other processes cannot see (%s). If "
                "callbacks depend on it, pass it in cb_kwargs or run a single process",
                self._record.changed_name,
            )
        previous_deadlines, are_done, self.lost_attribute = self._drain_deadlines or {}, True, ""
        for process_id, record in records.items():
            is_major = record.state_change is StateChange.MAJOR and not self._persists
            if record.deadline < now:
                self.lost_attribute = record.changed_name if is_major else self.lost_attribute
                if record.has_provisional_entries and not self._is_leaving:
                    are_done &= not await self._adopt_entries(process_id)
            elif record.has_provisional_entries or is_major:
                # A peer that has just crashed looks alive until its deadline, so await a heartbeat.
                has_heartbeat = (
                    previous_deadlines.get(process_id, record.deadline) < record.deadline
                )
                are_done &= has_heartbeat and not record.has_local_requests
        if was_drained and self.worker.is_drained:
            were_done = self._are_peers_done
            deadlines = {process_id: record.deadline for process_id, record in records.items()}
            self._drain_deadlines, self._are_peers_done = deadlines | previous_deadlines, are_done
            self.worker.fetcher.wake_engine(are_done and not were_done)
        else:
            self._drain_deadlines, self._are_peers_done = None, False

    async def _adopt_entries(self, process_id: str) -> bool:
        """Queue a batch of the provisional entries of `process_id`. Return whether it had any."""
        if process_id in self._adopted_process_ids:
            return True
        if entries := await self._registry.sample_entries(process_id):
            logger.info("Repeating %d requests whose output another process lost", len(entries))
            for entry in entries:
                self.repeat_request(_decode_entry(entry), repeat=process_id)
            self._adopted_process_ids.add(process_id)
            self._schedule_removal(process_id, entries)
        return bool(entries)


def _decode_entry(text: str) -> QueuedRequest:
    host, _, entry = text.partition(" ")
    return QueuedRequest.decode(host, entry)


def _encode_entry(queued_request: QueuedRequest) -> str:
    return f"{get_host(queued_request.url)} {queued_request.entry}"
