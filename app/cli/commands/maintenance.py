"""The `compact`, `remove` and `verify` commands."""

import argparse
import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

from webatlas.app.cli.commands.options import Subparsers, add_command, open_atlas
from webatlas.core.utils.sanitize import sanitize_text

if TYPE_CHECKING:
    from webatlas.app.operations.compact.compaction import CompactionReport
    from webatlas.storage.repository.verify import IntegrityProblem


def register_commands(commands: Subparsers) -> None:
    summary = "recompress, and reclaim the space of old versions and deleted pages"
    compact = add_command(commands, "compact", summary, _run_compact)
    compact.add_argument(
        "--quota",
        metavar="[CLUSTER=]SIZE",
        action="append",
        default=[],
        help="evict the lowest-ranked pages until each cluster, or the named one, fits SIZE,"
        " such as 20GB; may be repeated",
    )
    compact.add_argument("--json", action="store_true", help="print one object per cluster")
    summary = "permanently delete a page or a host from all stored data"
    remove = add_command(commands, "remove", summary, _run_remove)
    remove.add_argument("url_or_host", metavar="URL_OR_HOST", help="a host must have no slash")
    remove.add_argument("--dry-run", action="store_true", help="only list the URLs to remove")
    remove.add_argument("-y", "--yes", action="store_true", help="skip the confirmation prompt")
    verify = add_command(
        commands, "verify", "check every record and list damaged ones", _run_verify
    )
    verify.add_argument("--json", action="store_true", help="print one object per problem")


def _run_compact(args: argparse.Namespace) -> int:
    from webatlas.app.operations.compact.compaction import ALL_CLUSTERS, compact_clusters
    from webatlas.core.utils.sizes import format_size, parse_size
    from webatlas.storage.repository.data_directory import DataDirectory

    parts = (text.rpartition("=") for text in args.quota)
    quotas = {cluster or ALL_CLUSTERS: parse_size(size) for cluster, _, size in parts}
    print_report = _print_json if args.json else _print_compaction
    reports = compact_clusters(DataDirectory.open(args.data), quotas, print_report)
    size_before = format_size(sum(report.before for report in reports))
    size_after = format_size(sum(report.after for report in reports))
    _print_to_stderr(f"The clusters took {size_before} and now take {size_after}.")
    if any(report.crawling for report in reports):
        _print_to_stderr(
            "A crawl is running, so no body was removed: rerun this command after it ends."
        )
    for report in reports:
        if report.is_over_quota:
            reason = "" if report.crawling else ": its visit history exceeds the quota"
            _print_to_stderr(f"webatlas: {report.cluster} is still over its quota{reason}")
    return int(any(report.is_over_quota for report in reports))


def _run_remove(args: argparse.Namespace) -> int:
    with open_atlas(args.data) as atlas:
        urls = atlas.remove(args.url_or_host, dry_run=True)
        print(*urls, sep="\n", flush=True)
        count = f"{len(urls):,} URL{'' if len(urls) == 1 else 's'}"
        if args.dry_run:
            _print_to_stderr(f"This would remove {count}.")
            return 0
        if sys.stdin.isatty() and sys.stdout.isatty() and not args.yes:
            reply = input(f"Remove {count} permanently? [y/N] ")
            if reply.strip().lower() not in ("y", "yes"):
                _print_to_stderr("Nothing was removed.")
                return 1
        atlas.remove(args.url_or_host)
    _print_to_stderr(f"Removed {count}. Later crawls into this data directory skip them.")
    return 0


def _run_verify(args: argparse.Namespace) -> int:
    with open_atlas(args.data) as atlas:
        result = atlas.verify()
    for problem in result.problems:
        if args.json:
            _print_json(problem)
        else:
            location = f"{problem.length} bytes at {problem.offset} of {problem.segment}"
            _print_problem(problem, location if problem.segment else "a page")
    summary = f"Checked {result.records:,} records in {result.segments:,} segments"
    if result.ok:
        _print_to_stderr(f"{summary}: nothing is damaged.")
    else:
        _print_to_stderr(f"{summary}: some are damaged or missing.")
        _print_to_stderr(
            "`webatlas crawl --refresh all` refetches them; "
            "`webatlas compact` moves the damaged bytes out of the segments."
        )
    return int(not result.ok)


def _print_compaction(report: CompactionReport) -> None:
    from webatlas.core.utils.sizes import format_size

    for url in report.evicted:
        print(sanitize_text(f"evicted {url}"))
    for problem in report.set_aside:
        _print_problem(problem, f"{problem.length} bytes, moved to {problem.segment}")
    print(
        f"{sanitize_text(report.cluster)}:"
        f" {format_size(report.before)} -> {format_size(report.after)},"
        f" {report.reclaimed:,} bodies reclaimed, {len(report.evicted):,} pages evicted",
        flush=True,
    )


def _print_problem(problem: IntegrityProblem, location: str) -> None:
    print(sanitize_text(f"{problem.kind}: {location}: {problem.reason}"))
    for url in problem.urls:
        print(sanitize_text(f"  {url}"))


def _print_json(row: CompactionReport | IntegrityProblem) -> None:
    print(json.dumps(asdict(row)), flush=True)


def _print_to_stderr(line: str) -> None:
    print(sanitize_text(line), file=sys.stderr)
