"""The messages between a worker and lua/exchange.lua."""

from typing import NamedTuple

from msgspec import Struct

DIGEST_PREFIX_LENGTH = 16
"""The number of hex digits of a body's digest that duplicate detection compares."""

RETRY = "retry"
"""The value of `Acknowledgement.outcome` for a request that is queued again."""


class Acknowledgement(Struct, array_like=True, tag="acknowledge", gc=False):
    """Reports that a leased entry has a durable outcome, or must be retried."""

    host: str
    entry: str
    outcome: str
    status: int = 0
    media_type: str = ""
    size: int = 0
    digest_prefix: str = ""  # of the stored body
    is_new_page: bool = False
    requeued_entry: str = ""  # if any: queued if `outcome` is `RETRY`, else suspended


class IsolationReport(Struct, array_like=True, tag="isolate"):
    """Reports that an entry suspected of crashing workers is about to be fetched in isolation."""

    host: str
    entry: str


class HostStateReport(Struct, array_like=True, tag="save_host_state"):
    """Saves a host's encoded `HostState`."""

    host: str
    host_state: str
    failure: str  # for monitoring; empty while the host is healthy


class HostRelease(Struct, array_like=True, tag="release_host"):
    """Ends the lease on `host`, which cannot be leased again for `wait_ms`."""

    host: str
    wait_ms: int


class PageCountReport(Struct, array_like=True, tag="set_page_count"):
    """Reports that the data directory contains `count` pages of `host`."""

    host: str
    count: int


class FailureReport(Struct, array_like=True, tag="add_failure"):
    """Lists a request as failed, until it is queued again or has another outcome."""

    host: str
    entry: str
    failure: str  # an encoded `FailedRequest`


class RetryCommand(Struct, array_like=True, tag="retry_failure"):
    """Queues `entry`, if its request is still listed as failed with `outcome`."""

    host: str
    entry: str
    outcome: str


class DropCommand(Struct, array_like=True, tag="drop_entries"):
    """Removes those of `entries` that are still in the host's queue."""

    host: str
    entries: list[str]


class SuspendedRotation(Struct, array_like=True, tag="rotate_suspended"):
    """Moves the first `count` suspended entries to the end, and deletes the `removed_lines`."""

    host: str  # any host of the shard
    count: int
    removed_lines: list[str]


type Report = (
    Acknowledgement
    | IsolationReport
    | HostStateReport
    | HostRelease
    | PageCountReport
    | FailureReport
    | RetryCommand
    | DropCommand
    | SuspendedRotation
)

type FrontierLink = tuple[str, bool, str, str]
"""The host, whether to insert at the front of its queue, the fingerprint, and the entry."""


class ExchangeRequest(Struct):
    """One worker's message to one shard: links, reports and a request for leases."""

    epoch: str
    worker: str
    sequence: int
    lease_ms: int
    bloom: int
    digest_set: str  # identifies the stored bodies that this worker's duplicates may refer to
    revision: int  # the last revision of the scope and policy that this worker has read
    abandoned_workers: list[str]  # this worker's ids before it reconnected
    leased_host_count: int = -1  # -1 if the worker has no capacity for more hosts
    # For rollback detection: an id that persists across reconnects; this worker's send count for
    # each shard as JSON, or "" during a replay; and the count that this shard must have already.
    sender: str = ""
    send_counts: str = ""
    min_send_count: int = 0
    links: list[tuple[str, bool, list[str], list[str]]] = []
    reports: list[Report] = []
    clusters: dict[str, str] = {}
    stats: dict[str, int] = {}
    refills: list[tuple[str, int]] = []
    host_count: int = 0  # new hosts to lease
    batch_size: int = 1  # entries to lease with each new host
    requeue_count: int = 0
    leave: bool = False
    uses_priority: bool = False  # The queues are sorted by priority.


class Lease(NamedTuple):
    """A batch of entries leased from one host's queue."""

    host: str
    entries: list[str]
    crash_counts: list[int]  # one for each entry, or empty if all are 0
    queued_count: int  # still in the queue


class HostAssignment(NamedTuple):
    """A newly leased host, with its first batch of entries and its saved state."""

    lease: Lease
    host_state: str
    digests: str
    page_count: int
    is_reclaimed: int  # 1 if the previous owner's lease expired, possibly during a request


class ShardCounts(NamedTuple):
    """A shard's counters, as returned by each exchange."""

    queued: int = 0
    leased: int = 0
    suspended: int = 0
    added: int = 0  # only increases, so it reveals activity between two readings
    pages: int = 0
    revision: int = 0
