"""Group commit, which flushes records in batches before their requests are acknowledged."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from webatlas.crawler.frontier.messages import HostRelease, Report
from webatlas.crawler.frontier.shards import Frontier


class GroupCommit:
    """Buffers reports until the records written before them are durable."""

    def __init__(
        self,
        make_durable: Callable[[], Awaitable[None]],
        frontier: Frontier,
        on_commit: Callable[[], None],
        interval_seconds: float,
        is_flush_due: Callable[[], bool] = lambda: True,
    ) -> None:
        self._is_flush_due = is_flush_due
        self._interval_seconds = interval_seconds
        self._make_durable = make_durable
        self._frontier = frontier
        self._on_commit = on_commit
        self._waiting_reports: list[tuple[Report, int, Callable[[int], None] | None]] = []
        self._committing_count = 0
        self._lock = asyncio.Lock()
        self._wake_event = asyncio.Event()

    @property
    def pending_count(self) -> int:
        return len(self._waiting_reports) + self._committing_count

    def add_report(self, report: Report, on_sequenced: Callable[[int], None] | None = None) -> None:
        """Queue `report` after the next commit, then call `on_sequenced` with its number."""
        self._waiting_reports.append((report, self._frontier.links_added, on_sequenced))

    def request_flush(self) -> None:
        self._wake_event.set()

    async def commit(self) -> None:
        async with self._lock:
            group, self._waiting_reports, self._committing_count = (
                self._waiting_reports,
                [],
                len(self._waiting_reports),
            )
            await self._make_durable()
            for report, link_count, on_sequenced in group:
                self._frontier.add_report(report, link_count)
                if on_sequenced:
                    on_sequenced(self._frontier.reports_added)
            self._committing_count = 0
        if group:
            self._on_commit()

    async def wait_until_confirmed(self) -> None:
        """Commit, and wait until Redis has confirmed all reports added so far."""
        await asyncio.shield(self.commit())
        report_count = self._frontier.reports_added
        while self._frontier.reports_confirmed < report_count:
            await asyncio.sleep(0.005)

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake_event.wait(), self._interval_seconds)
            is_requested = self._wake_event.is_set()
            self._wake_event.clear()
            if self._waiting_reports and (
                is_requested or self._is_flush_due() or self._has_waiting_host()
            ):
                await asyncio.shield(self.commit())

    def _has_waiting_host(self) -> bool:
        """Whether a host was released to wait for its delay, which a later commit would extend."""
        return any(
            isinstance(report, HostRelease) and report.wait_ms > 1000 * self._interval_seconds
            for report, _, _ in self._waiting_reports
        )
