"""Terminal output for a crawl: the progress line, the final summary and the status."""

import logging
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

from webatlas.app.cli.terminal import ProgressLine
from webatlas.core.models.crawl_status import CrawlStatus
from webatlas.core.models.outcomes import Outcome
from webatlas.core.parsing.urls import get_host
from webatlas.core.utils.sanitize import sanitize_text
from webatlas.core.utils.sizes import format_size

_OUTCOME_HINTS = {
    Outcome.BUDGET: "raise --max-pages or --max-pages-per-host to fetch them",
    Outcome.DEFERRED: "the next run retries them",
    Outcome.BLOCKED: "--allow-network permits a private address",
    Outcome.TRAP: "-s WEBATLAS_TRAPS=0 fetches them; also set a page limit",
}
_VERDICT_HINTS = {
    "capped": "raise the limit or remove the filter, and rerun the command",
    "robots": "for a site of your own, use --ignore-robots",
    "blocked": "try a longer --delay, or --login or --header if you have access",
    "dead": "check the URL; the next run retries it unless the error was permanent",
    "parked": "the domain is for sale, so look for the site's new URL",
    "needs-script": "the site has no content without JavaScript",
    "unfinished": "run the same command again",
}
_MAX_EXAMPLE_COUNT = 3


class ProgressHandler(logging.Handler):
    """Shows the progress line, and prints logged warnings and errors above it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._started_at = time.monotonic()
        self._line = ProgressLine()

    def __enter__(self) -> Self:
        logging.root.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        logging.root.removeHandler(self)
        self._line.close()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started_at

    def emit(self, record: logging.LogRecord) -> None:
        lines = self.format(record).split("\n") if record.exc_info else [record.getMessage()]
        self._line.print_lines(f"webatlas: {lines[0]}", *lines[1:])

    def show_status(self, status: CrawlStatus) -> None:
        self._line.show_progress(f"{self.elapsed_seconds:.0f} s  {format_headline(status)}")


def format_headline(status: CrawlStatus) -> str:
    """Return the crawl's totals and page rate as one line."""
    totals = status.totals
    return (
        f"{totals.pages:,} pages  {status.rates.pages:,.0f}/s  "
        f"{format_size(totals.bytes)}  {status.queued + status.leased:,} queued  "
        f"{totals.errors:,} errors"
    )


def format_summary(status: CrawlStatus, seconds: float, data_path: str) -> str:
    """Return the summary that is printed when a crawl ends, with hints on its outcomes."""
    from webatlas.app.operations.compact.advice import suggest_compaction
    from webatlas.storage.repository.data_directory import DataDirectory

    totals, outcomes = status.totals, status.outcomes
    lines = [f"Crawled {totals.pages:,} pages ({format_size(totals.bytes)}) in {seconds:.1f} s."]
    if not totals.pages and totals.stored and not status.refresh:
        lines = [
            f"Nothing new to fetch: {totals.stored:,} pages are stored. --refresh revisits them."
        ]
    if outcomes:
        lines.append(f"Outcomes: {_format_counts(outcomes)}.")
    lines += [f"  {name}: {hint}." for name, hint in _OUTCOME_HINTS.items() if name in outcomes]
    lines += [f"  {row.host}: {row.detail}" for row in status.failing[:3]]
    if hint := suggest_compaction(DataDirectory(data_path)):
        lines.append(hint)
    return "\n".join(map(sanitize_text, lines))


def format_verdicts(data_path: str) -> str:
    """Return the seed count per verdict, with hints, or "" if there are no seeds."""
    from webatlas.reports.seeds.verdicts import iter_seed_rows
    from webatlas.storage.repository.catalogue import Catalogue
    from webatlas.storage.repository.data_directory import DataDirectory

    with Catalogue(DataDirectory(data_path)) as catalogue:
        rows = list(iter_seed_rows(catalogue))
    counts = Counter(row.verdict.value for row in rows)
    lines = [
        f"Seeds: {_format_counts(dict(counts.most_common()))}. `webatlas export seeds` lists them."
    ]
    for name, hint in _VERDICT_HINTS.items():
        if seeds := [row.seed for row in rows if row.verdict == name]:
            lines.append(f"  {name} ({_format_examples(seeds)}): {hint}.")
    if noindex_seeds := [row.seed for row in rows if row.noindex > 0.8 * row.pages]:
        lines.append(
            f"  Most pages of {_format_examples(noindex_seeds)} are marked noindex, as on a "
            "staging site. They are mapped but not indexed; "
            "`webatlas export documents --noindex` exports their text."
        )
    if trap_patterns := [
        get_host(row.final_url) + pattern for row in rows for pattern in row.traps
    ]:
        examples = _format_examples(list(dict.fromkeys(trap_patterns)), 8)
        lines.append(f"  Skipped as traps: {examples}.")
    return "\n".join(map(sanitize_text, lines)) if rows else ""


def format_status(status: CrawlStatus) -> str:
    """Return the text output of `webatlas status`."""
    sizes = {media_type: format_size(size) for media_type, size in status.content_types.items()}
    workers = (
        f"{w.id}  {w.pages:,} pages  {w.rate:,.0f}/s  {w.hosts:,} hosts  "
        f"heartbeat {w.heartbeat_age:.0f} s ago"
        for w in status.workers
    )
    sections: dict[str, Iterable[str]] = {
        "Crawl": [f"{status.name}, {status.state}", format_headline(status)],
        "Frontier": [_format_counts(status.frontier_counts)],
        "Outcomes": [_format_counts(status.outcomes)],
        "Statuses": [_format_pairs(status.statuses)],
        "Types": [_format_pairs(sizes)],
        "Clusters": [_format_pairs(status.clusters)],
        "Workers": workers,
        "Lost": (f"{w.id}  heartbeat {w.heartbeat_age:.0f} s ago" for w in status.lost_workers),
        "Busiest": (f"{row.host}  {row.queued:,} queued" for row in status.busiest),
        "Failing": (f"{row.host}  {row.detail}" for row in status.failing),
    }
    return "\n".join(
        f"{'' if index else title:10}{sanitize_text(line)}"
        for title, lines in sections.items()
        for index, line in enumerate(filter(None, lines))
    )


def format_status_table(statuses: Iterable[CrawlStatus]) -> str:
    """Return one aligned row for each crawl, below a header."""
    rows = [["crawl", "state", "workers", "queued", "pages", "items", "errors"]]
    for status in statuses:
        totals, queued = status.totals, status.queued + status.leased
        counts = (len(status.workers), queued, totals.pages, totals.items, totals.errors)
        rows.append([sanitize_text(status.name), status.state, *(f"{n:,}" for n in counts)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _format_examples(names: list[str], max_count: int = _MAX_EXAMPLE_COUNT) -> str:
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(name[:120] for name in names[:max_count]) + suffix


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _format_pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}: {value}" for name, value in list(values.items())[:12])
