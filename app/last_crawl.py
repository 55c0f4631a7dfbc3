"""Persists the state of the latest `webatlas crawl` in the data directory, independent of Redis."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import msgspec

from webatlas.core.models.crawl_status import CrawlStatus
from webatlas.storage.repository.data_directory import DataDirectory

type Stage = Literal["running", "building", "finished", "stopped", "crashed"]
_WRITE_INTERVAL_SECONDS = 1.0


class LastCrawl(msgspec.Struct):
    """The content of `last-crawl.json`."""

    stage: Stage
    status: CrawlStatus  # Same format as `webatlas status --json`.
    time: float
    reason: str = ""


class LastCrawlRecorder:
    """Writes `last-crawl.json`. Readers detect a killed process by its released file lock."""

    def __init__(self, data_path: str) -> None:
        self._data_path = data_path
        self._lock: int | None = None
        self._last: LastCrawl | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.record_stage("stopped")
        elif error:
            self.record_stage("crashed", reason=str(error))
        elif self._last and self._last.stage in ("running", "building"):
            self.record_stage("finished")
        if self._lock is not None:
            os.close(self._lock)

    def record_progress(self, status: CrawlStatus) -> None:
        """Record `status`, at most once per `_WRITE_INTERVAL_SECONDS`."""
        if not self._last or time.time() - self._last.time >= _WRITE_INTERVAL_SECONDS:
            self.record_stage("running", status)

    def record_stage(
        self, stage: Stage, status: CrawlStatus | None = None, reason: str = ""
    ) -> None:
        if not (status := status or (self._last.status if self._last else None)):
            return  # The crawl never started.
        self._last = LastCrawl(
            stage, msgspec.structs.replace(status, busiest=[]), time.time(), reason
        )
        path = _get_state_path(self._data_path)
        # No fsync, because this runs in the event loop. The crawl itself reports a full disk.
        with suppress(OSError):
            if self._lock is None:
                path.parent.mkdir(exist_ok=True)
                self._lock = os.open(path.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, 0o666)
                fcntl.flock(self._lock, fcntl.LOCK_SH)
            temporary_path = path.with_suffix(f".{os.getpid()}")
            temporary_path.write_bytes(msgspec.json.encode(self._last))
            temporary_path.replace(path)


def read_last_crawl(data_path: str) -> LastCrawl | None:
    """Return the recorded state, if readable. The stage is "crashed" if the writer was killed."""
    path = _get_state_path(data_path)
    try:
        with path.with_suffix(".lock").open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_alive = False
            except BlockingIOError:
                is_alive = True
            last = msgspec.json.decode(path.read_bytes(), type=LastCrawl)
    except OSError, msgspec.DecodeError:
        return None
    if last.stage in ("running", "building") and not is_alive:
        last.stage, last.reason = "crashed", f"The process ended while it was {last.stage}."
    return last


def _get_state_path(data_path: str) -> Path:
    return DataDirectory(data_path).derived / "last-crawl.json"
