"""The client of the sharded frontier: it sends links and reports, and receives leases."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import md5
from typing import NamedTuple
from uuid import uuid4

import msgspec

from webatlas.core.parsing.domains import get_cluster
from webatlas.crawler.frontier.connection import RedisConnection
from webatlas.crawler.frontier.messages import (
    Acknowledgement,
    ExchangeRequest,
    FailureReport,
    FrontierLink,
    HostAssignment,
    Lease,
    PageCountReport,
    Report,
    ShardCounts,
)

LEASE_SECONDS = 10.0

_LEASE_MARGIN = 0.8  # the fraction of the lease time during which the worker may fetch
_MAX_LINKS_PER_EXCHANGE = 1000  # keeps each script to a few milliseconds
_MAX_REPORTS_PER_EXCHANGE = 500
# A Redis bitmap has at most 2^32 bits, and an id takes 20. A full filter is followed by another.
_MAX_BLOOM_CAPACITY = 200_000_000
_REPLAY_SECONDS = 5.0  # exceeds the usual lag of a replica or of the append-only file
_encode_json = msgspec.json.Encoder().encode


class CrawlNotFoundError(Exception):
    """Redis no longer contains the crawl that this worker joined."""


class DesynchronizedError(Exception):
    """The worker's lease expired, or Redis missed or repeated one of its messages."""


@dataclass
class LeaseRequest:
    """The hosts and entries that a worker requests in one exchange."""

    refills: list[tuple[str, int]] = field(default_factory=list)
    host_count: int = 0
    batch_size: int = 1
    leased_host_count: int = -1
    requeue_count: int = 0
    leave: bool = False
    every_shard: bool = True  # If false, contact only shards with something to send or lease.


class _SentBatch(NamedTuple):
    time: float
    links: list[FrontierLink]
    reports: list[Report]
    send_counts: list[int]  # A shard that stores its count has applied the batch.


@lru_cache(maxsize=8192)
def compute_shard(host: str, shards: int) -> int:
    return int.from_bytes(md5(host.encode(), usedforsecurity=False).digest()[:4]) % shards


def get_shard_key(name: str, shard: int, key: str) -> str:
    return f"{name}:{{{shard}}}:{key}"


class Frontier:
    """Buffers links and reports for `exchange`, which never sends a report before an earlier link.

    A URL is therefore acknowledged only after its links are in Redis, on any shard.
    """

    def __init__(
        self,
        redis: RedisConnection,
        name: str,
        epoch: str,
        shards: int = 1,
        bloom: int = 0,
        lease_seconds: float = LEASE_SECONDS,
        uses_priority: bool = False,
    ) -> None:
        self._uses_priority = uses_priority
        self._redis = redis
        self._name = name
        self._lease_seconds = lease_seconds
        self.switch_epoch(epoch, shards, bloom)

    def switch_epoch(self, epoch: str, shards: int, bloom: int) -> None:
        """Switch to the frontier of `epoch`, and discard all buffered links and reports."""
        self.epoch = epoch
        self.digest_set = ""
        self.revision = 0
        self.links_added = 0
        self.reports_added = 0
        self.reports_confirmed = 0
        self.lease_deadline = 0.0
        self.min_peer_host_count = -1
        self.page_count = 0  # pages stored by the whole crawl
        self.stats: Counter[str] = Counter()  # increments that the next exchange sends
        self.counts = [ShardCounts()] * shards
        self.ready_host_counts = [0] * shards
        self._keys = [get_shard_key(self._name, shard, "epoch") for shard in range(shards)]
        self._bloom = min(math.ceil(bloom / shards), _MAX_BLOOM_CAPACITY)
        self._links: deque[FrontierLink] = deque()
        self._reports: deque[tuple[int, Report]] = deque()
        self._replay_log: deque[_SentBatch] = deque()
        self._unreplayed_link_count = 0
        self._worker_id = uuid4().hex[:12]
        self.sender_id = self._worker_id
        self._send_counts = [1] * shards  # so that the first message is recorded in any case
        self.confirmed_send_counts = [0] * shards
        self.unreplayable_send_counts = [0] * shards  # A rollback below these loses links.
        self._former_worker_ids: list[str] = []
        self._sequence = [0] * shards

    @property
    def unsent_link_count(self) -> int:
        return len(self._links)

    @property
    def exchanges_to_flush(self) -> int:
        """The number of exchanges needed to send the buffered links."""
        return math.ceil(len(self._links) / _MAX_LINKS_PER_EXCHANGE)

    @property
    def is_flushed(self) -> bool:
        return not self._links and not self._reports

    def sum_counts(self) -> ShardCounts:
        return ShardCounts(*map(sum, zip(*self.counts, strict=True)))

    def add_link(self, host: str, fingerprint: str, entry: str, front: bool = False) -> None:
        self._links.append((host, front, fingerprint, entry))
        self.links_added += 1

    def add_report(self, report: Report, after_links: int | None = None) -> None:
        """Queue a report behind the first `after_links` links, by default all so far."""
        links = self.links_added if after_links is None else min(after_links, self.links_added)
        self._reports.append((links, report))
        self.reports_added += 1

    def reset_session(self) -> None:
        """Abandon all leases, and requeue the recent messages that Redis may have lost."""
        self._renew_worker_id()
        links = [link for batch in self._replay_log for link in batch.links]
        reports = [report for batch in self._replay_log for report in batch.reports]
        reports += [report for _, report in self._reports]
        self._replay_log.clear()
        self._links.extendleft(reversed(links))
        self._unreplayed_link_count = len(self._links)
        self._send_counts = [count + 1 for count in self._send_counts]
        # The other reports refer to leases, which are now invalid.
        replayable = [
            report
            for report in reports
            if isinstance(report, Acknowledgement | PageCountReport | FailureReport)
        ]
        self._reports = deque((self.links_added, report) for report in replayable)
        self.reports_confirmed = self.reports_added - len(replayable)

    async def release_all_leases(self) -> None:
        """Release all leases immediately, and discard unsent links and reports."""
        self._renew_worker_id()
        self._links.clear()
        self._reports.clear()
        await self.exchange(LeaseRequest(leave=True))

    async def flush(self) -> None:
        while not self.is_flushed or self.stats:
            await self.exchange(LeaseRequest())

    async def exchange(
        self, lease_request: LeaseRequest
    ) -> tuple[list[Lease], list[HostAssignment]]:
        """Send one batch of links and reports. Return refills for leased hosts, and new hosts.

        After any failure, `reset_session` must be called before the next exchange.
        """
        started = time.monotonic()
        links, reports = self._take_batch()
        messages = self._build_messages(links, reports, lease_request)
        self._add_send_counts(messages)
        self._replay_log.append(_SentBatch(started, links, reports, self._send_counts.copy()))
        replies = await asyncio.gather(
            *(
                self._redis.run_script("exchange", [self._keys[shard]], _encode_json(message))
                for shard, message in messages.items()
            ),
            return_exceptions=True,  # No script call may be pending during `reset_session`.
        )
        refills: list[Lease] = []
        assignments: list[HostAssignment] = []
        for shard, reply in zip(messages, replies, strict=True):
            if isinstance(reply, BaseException):
                raise reply
            if reply[0] != "ok":
                raise CrawlNotFoundError if reply[0] == "not-found" else DesynchronizedError
            _, leases, hosts, counts, self.ready_host_counts[shard], self.min_peer_host_count = (
                reply
            )
            refills += (Lease(*lease) for lease in leases)
            assignments += (HostAssignment(Lease(*lease), *rest) for lease, *rest in hosts)
            self.counts[shard] = ShardCounts(*counts)
            if messages[shard].send_counts:
                self.confirmed_send_counts[shard] = self._send_counts[shard]
        self.reports_confirmed += len(reports)
        self.page_count = sum(counts.pages for counts in self.counts)
        if len(messages) == len(self._keys):
            self.lease_deadline = started + self._lease_seconds * _LEASE_MARGIN
            self._former_worker_ids = []
            self._trim_replay_log(started - _REPLAY_SECONDS)
        return refills, assignments

    def _renew_worker_id(self) -> None:
        self._former_worker_ids = [*self._former_worker_ids[-3:], self._worker_id]
        self._worker_id = uuid4().hex[:12]
        self._sequence = [0] * len(self._keys)
        self.lease_deadline = 0.0

    def _take_batch(self) -> tuple[list[FrontierLink], list[Report]]:
        safe_links = self.links_added - len(self._links)
        links = [
            self._links.popleft() for _ in range(min(len(self._links), _MAX_LINKS_PER_EXCHANGE))
        ]
        if len(self._keys) == 1:
            safe_links += len(links)  # One script call applies both links and reports.
        reports: list[Report] = []
        while self._reports and self._reports[0][0] <= safe_links:
            reports.append(self._reports.popleft()[1])
            if len(reports) == _MAX_REPORTS_PER_EXCHANGE:
                break
        self._unreplayed_link_count = max(0, self._unreplayed_link_count - len(links))
        return links, reports

    def _trim_replay_log(self, timestamp: float) -> None:
        log = self._replay_log
        while log and log[0].time < timestamp and not self._unreplayed_link_count:
            self.unreplayable_send_counts = log.popleft().send_counts

    def _build_messages(
        self, links: Iterable[FrontierLink], reports: Iterable[Report], lease_request: LeaseRequest
    ) -> dict[int, ExchangeRequest]:
        shards = len(self._keys)
        messages: dict[int, ExchangeRequest] = {}

        def get_message(shard: int) -> ExchangeRequest:
            if shard not in messages:
                self._sequence[shard] += 1
                messages[shard] = ExchangeRequest(
                    self.epoch,
                    self._worker_id,
                    self._sequence[shard],
                    int(self._lease_seconds * 1000),
                    self._bloom,
                    self.digest_set,
                    self.revision,
                    self._former_worker_ids,
                    lease_request.leased_host_count,
                    batch_size=lease_request.batch_size,
                    requeue_count=lease_request.requeue_count,
                    leave=lease_request.leave,
                    uses_priority=self._uses_priority,
                )
            return messages[shard]

        groups: dict[tuple[str, bool], tuple[list[str], list[str]]] = {}
        for host, front, fingerprint, entry in links:
            if (group := groups.get((host, front))) is None:
                group = groups[host, front] = ([], [])
                get_message(compute_shard(host, shards)).links.append((host, front, *group))
            group[0].append(fingerprint)
            group[1].append(entry)
        for report in reports:
            message = get_message(compute_shard(report.host, shards))
            message.reports.append(report)
            message.clusters[report.host] = get_cluster(report.host)
        for refill in lease_request.refills:
            get_message(compute_shard(refill[0], shards)).refills.append(refill)
        remaining_hosts = lease_request.host_count
        for shard in sorted(range(shards), key=self.ready_host_counts.__getitem__, reverse=True):
            if remaining_hosts and self.ready_host_counts[shard]:
                get_message(shard).host_count = min(remaining_hosts, self.ready_host_counts[shard])
                remaining_hosts -= get_message(shard).host_count
        for shard in range(shards if lease_request.every_shard else 0):
            get_message(shard)
        if self.stats:
            get_message(0).stats, self.stats = self.stats, Counter()
        return messages

    def _add_send_counts(self, messages: dict[int, ExchangeRequest]) -> None:
        """Set the fields for rollback detection. A shard's count stays low until a replay ends."""
        for shard, message in messages.items():
            message.sender = self.sender_id
            message.min_send_count = self.unreplayable_send_counts[shard]
            if not self._unreplayed_link_count:
                self._send_counts[shard] += bool(message.links)
                counts = self.confirmed_send_counts.copy()  # Other shards may miss this exchange.
                counts[shard] = self._send_counts[shard]
                message.send_counts = _encode_json(counts).decode()
