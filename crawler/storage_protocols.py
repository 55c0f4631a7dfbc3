"""The interfaces through which a worker writes and reads its data directory."""

from collections.abc import Iterator
from typing import Protocol

from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.visit import Run, Visit
from webatlas.crawler.frontier.messages import FrontierLink, Report
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.policy.scope_rule import ScopeRule


class RecordWriter(Protocol):
    """Appends visits and runs to durable storage."""

    store: str  # the bucket's URL, or "" for local storage
    commit_seconds: float  # the interval between `flush` calls

    @property
    def is_full(self) -> bool:
        """Whether fetching must pause until the buffered records are flushed."""

    @property
    def is_flush_due(self) -> bool:
        """Whether the buffered records justify the cost of a periodic `flush`."""

    def append(self, visit: Visit, head: bytes = b"", body: bytes | None = None) -> None: ...

    def write_run(self, run: Run) -> None:
        """Record a run's state and new seeds. Later visits belong to it."""

    def select_run(self, run: Run) -> None:
        """Assign later visits to `run` without recording it."""

    async def flush(self) -> None:
        """Make all appended records durable."""

    def close(self) -> None: ...


class CrawlHistory(Protocol):
    """Queries on the records of earlier runs. All methods may block."""

    def is_empty(self) -> bool: ...

    def get_last_run(self) -> Run | None: ...

    def load_scope_rules(self) -> list[ScopeRule]: ...

    def load_seed_columns(self) -> dict[str, dict[str, str]]: ...

    def get_removal_marker(self) -> str:
        """Return a value that changes whenever pages are evicted or removed."""

    def describe_unavailable_pages(self, run: int) -> list[str]:
        """Return warnings for the hosts with the most stored pages unavailable in `run`."""

    def has_failed_stored_page(self, run: int) -> bool:
        """Whether the request for any stored page failed in `run`."""

    def describe_seed_failure(self, rules: list[ScopeRule]) -> str:
        """Return the URL and error `detail` of a failed seed."""

    def iter_frontier_entries(
        self, run: Run, scope: Scope, with_links: bool
    ) -> Iterator[FrontierLink | Report | dict[str, int]]:
        """Yield the frontier that the records imply, and the run's statistics."""

    def find_modified_pages(
        self, pages: list[tuple[str, float | None]], run: Run
    ) -> list[QueuedRequest]:
        """Return requests for `pages` that are not due, but have a newer sitemap lastmod."""
