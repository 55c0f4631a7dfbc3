"""The live status of a crawl. Its JSON form is the output of `webatlas status --json`."""

from msgspec import Struct, field


class Totals(Struct):
    """Counters of the current run, except `seen` and `stored`, which cover the whole crawl."""

    pages: int
    bytes: int
    requests: int
    errors: int
    retries: int
    seen: int
    stored: int = field(name="kept")
    items: int = 0


class Rates(Struct):
    """Throughput per second, summed over the live workers."""

    pages: float
    bytes: float


class WorkerStatus(Struct):
    """A worker whose lease is valid. `heartbeat_age` is in seconds, `rate` in pages per second."""

    id: str
    heartbeat_age: float
    pages: int
    rate: float
    hosts: int


class LostWorker(Struct):
    """A worker whose heartbeat stopped although it did not leave the crawl."""

    id: str
    heartbeat_age: float
    pages: int


class BusyHost(Struct):
    """A leased host and the length of its queue."""

    host: str
    queued: int


class FailingHost(Struct):
    """A host, its count of consecutive failures, and the message of the last one."""

    host: str
    failures: int
    detail: str


class CrawlStatus(Struct, kw_only=True):
    """A snapshot of the counters of all shards and the heartbeats of all workers."""

    name: str
    state: str  # preparing, paused, finished, running or stopped
    run: int
    refresh: str
    totals: Totals
    rates: Rates
    queued: int
    leased: int
    suspended: int = field(name="held")
    hosts: int
    outcomes: dict[str, int]
    statuses: dict[str, int]
    content_types: dict[str, int]  # bytes by media type
    clusters: dict[str, int]
    workers: list[WorkerStatus]
    lost_workers: list[LostWorker] = []
    busiest: list[BusyHost]
    failing: list[FailingHost]

    @property
    def outcome_count(self) -> int:
        return sum(self.outcomes.values())

    @property
    def frontier_counts(self) -> dict[str, int]:
        """The sizes of the frontier, by their documented names."""
        return {
            "queued": self.queued,
            "leased": self.leased,
            "held": self.suspended,
            "hosts": self.hosts,
        }
