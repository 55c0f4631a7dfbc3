"""State shared by the request handlers: open data directories and the live crawl status."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import LifoQueue

import msgspec

from webatlas.app.api import Atlas
from webatlas.app.last_crawl import LastCrawl, read_last_crawl
from webatlas.core.errors import WebatlasError
from webatlas.core.models.crawl_status import CrawlStatus, WorkerStatus
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory

_POOL_SIZE = 4
# How much later a worker's last heartbeat may appear than its last write to `last-crawl.json`.
_HEARTBEAT_LAG_SECONDS = 3.0
_STATUS_TTL_SECONDS = 0.5  # Makes the load on Redis independent of the number of clients.


class AtlasPool:
    """Gives each request exclusive use of an `Atlas` that is refreshed to the latest build.

    The data directory is opened lazily, because a crawl may not have created it yet.
    """

    def __init__(self, data_path: str) -> None:
        DataDirectory(data_path)  # Raises if the path is invalid.
        self._data_path = data_path
        self._idle: LifoQueue[Atlas | None] = LifoQueue()
        for _ in range(_POOL_SIZE):
            self._idle.put(None)

    @contextmanager
    def acquire_atlas(self) -> Iterator[Atlas]:
        atlas = self._idle.get()
        try:
            atlas = atlas or _open_live_atlas(self._data_path)
            atlas.results.refresh()
            yield atlas
        finally:
            self._idle.put(atlas)


def _open_live_atlas(data_path: str) -> Atlas:
    """Return an `Atlas` without a catalogue snapshot, which each request would have to replace."""
    atlas = Atlas(data_path)
    atlas.catalogue = Catalogue(atlas.data_directory)
    return atlas


class SingleValueCache[Value]:
    """A thread-safe cache of the value for the most recent key."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cached: tuple[object, Value] | None = None

    def get(self, key: object, compute: Callable[[], Value]) -> Value:
        with self._lock:
            if self._cached is None or self._cached[0] != key:
                self._cached = key, compute()
            return self._cached[1]


class Live(msgspec.Struct):
    """The crawl status read from Redis."""

    crawl: CrawlStatus | None  # Same format as `webatlas status --json`.
    reason: str = ""  # Why `crawl` is None.


class Progress(msgspec.Struct):
    """The crawl's state, combined from Redis and `last-crawl.json`."""

    # One of: none, preparing, running, paused, building, finished, stopped, crashed, unreachable.
    state: str
    figures: CrawlStatus | None = None  # The latest known statistics.
    time: float = 0.0  # The timestamp of `figures`.
    reason: str = ""


class CrawlMonitor:
    """Reads and caches the status of one crawl."""

    def __init__(self, data_path: str, redis_url: str | None, name: str) -> None:
        self._crawl_arguments = data_path, redis_url, name
        self._lock = threading.Lock()
        self._cached_status = Live(None, "waiting for Redis")
        self._expires_at = 0.0
        self._last_active: Progress | None = None  # The latest progress with live workers.

    def get_progress(self) -> Progress:
        live, recorded = self.read_live_status(), read_last_crawl(self._crawl_arguments[0])
        if recorded and recorded.status.name != self._crawl_arguments[2]:
            recorded = None
        last_heartbeat = _get_last_heartbeat(live.crawl.workers) if live.crawl else 0
        is_newer = (
            not recorded
            or recorded.stage == "running"
            or last_heartbeat > recorded.time + _HEARTBEAT_LAG_SECONDS
        )
        if live.crawl and last_heartbeat and is_newer:
            self._last_active = Progress(live.crawl.state, live.crawl, last_heartbeat)
            return self._last_active
        return self._get_idle_progress(live, recorded)

    def _get_idle_progress(self, live: Live, recorded: LastCrawl | None) -> Progress:
        crawl, last_active = live.crawl, self._last_active
        if recorded and recorded.stage == "running":
            if crawl:
                return Progress(crawl.state, crawl, time.time())
            return Progress("unreachable", recorded.status, recorded.time, live.reason)
        # Workers started by `scrapy crawl` do not write `last-crawl.json`, and may have run since.
        is_outdated = recorded and (
            (last_active and last_active.time > recorded.time + _HEARTBEAT_LAG_SECONDS)
            or (
                crawl
                and recorded.stage == "finished"
                and _get_progress_key(crawl) > _get_progress_key(recorded.status)
            )
        )
        if recorded and not is_outdated:
            return Progress(recorded.stage, recorded.status, recorded.time, recorded.reason)
        if crawl and crawl.state == "stopped" and crawl.lost_workers:
            return Progress("crashed", crawl, time.time(), "Its workers exited unexpectedly.")
        if crawl:
            return Progress(crawl.state, crawl, time.time())
        if last_active:
            return Progress("unreachable", last_active.figures, last_active.time, live.reason)
        return Progress("unreachable" if self._crawl_arguments[1] else "none", reason=live.reason)

    def read_live_status(self) -> Live:
        from webatlas.crawler.fleet.monitor import read_status

        # An unresponsive Redis blocks one request. The others time out and use the cached status.
        if self._lock.acquire(timeout=1):
            try:
                if time.monotonic() >= self._expires_at:
                    try:
                        self._cached_status = Live(read_status(*self._crawl_arguments))
                    except WebatlasError as error:
                        self._cached_status = Live(None, str(error))
                    self._expires_at = time.monotonic() + _STATUS_TTL_SECONDS
            finally:
                self._lock.release()
        return self._cached_status


def _get_last_heartbeat(workers: list[WorkerStatus]) -> float:
    return max((time.time() - worker.heartbeat_age for worker in workers), default=0)


def _get_progress_key(status: CrawlStatus) -> tuple[int, int]:
    return status.run, status.outcome_count
