"""The `build` command, which updates all derived data."""

import argparse
import os
import sys
import time
from contextlib import closing
from functools import partial

from webatlas.app.cli.commands.options import Subparsers, add_command, open_atlas
from webatlas.app.cli.terminal import ProgressLine
from webatlas.core.errors import UsageError
from webatlas.core.utils.sanitize import sanitize_text


def register_commands(commands: Subparsers) -> None:
    build = add_command(commands, "build", "map, rank and index what is stored", _run_build_command)
    build.add_argument(
        "--method",
        help="how to select parents: inferred (the default), mutual, clicks or folders",
    )
    build.epilog = "Later builds, crawls and exports reuse --method, --index and the text options."
    for flag, help_text in (
        ("--keep", "a CSS selector of the main content, on pages where it matches ('' clears it)"),
        ("--drop", "a CSS selector of elements to exclude from the content ('' clears it)"),
    ):
        build.add_argument(flag, metavar="SELECTOR", action="append", help=help_text)
    build.add_argument(
        "--include-noindex",
        action=argparse.BooleanOptionalAction,
        help="export and index pages marked noindex too, as on your own staging site",
    )
    build.add_argument("--host", help="apply the text options to this host only")
    build.add_argument(
        "--index",
        metavar="URL",
        help="store the search index on OpenSearch, at http://HOST:PORT/NAME"
        " ('' selects the embedded index)",
    )
    executor_group = build.add_mutually_exclusive_group()
    executor_group.add_argument(
        "--workers", type=int, metavar="N", help="processes (default: one per core)"
    )
    executor_group.add_argument(
        "--dask", metavar="ADDRESS", help="the scheduler of a Dask cluster to use"
    )


def run_build(
    data_path: str,
    method: str | None = None,
    workers: int | None = None,
    dask: str | None = None,
    index: str | None = None,
) -> None:
    """Run a build with progress on stderr, then print a summary and the site map's path."""
    started = time.monotonic()
    if index is None:
        index = os.environ.get("WEBATLAS_INDEX") or None
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy defaults to one thread per core.
    with open_atlas(data_path) as atlas, closing(ProgressLine()) as line:
        report = atlas.build(method, workers, dask, partial(_show_progress, line), index)
    print(
        f"Mapped {_format_count(report.pages, 'page')} into {_format_count(report.sites, 'site')} "
        f"in {time.monotonic() - started:.1f} s (read {_format_count(report.pages_read, 'page')}, "
        f"redid {_format_count(report.sites_mapped, 'site')})."
    )
    for url in report.unapplied_corrections:
        hint = "it and its parent must be pages of the same site, and must not form a cycle"
        print(f"webatlas: parents.txt cannot move {sanitize_text(url)}: {hint}", file=sys.stderr)
    print(f"Site map: {sanitize_text(str(report.map.absolute()))}")


def _run_build_command(args: argparse.Namespace) -> None:
    keep, drop = (
        None if selectors is None else ", ".join(filter(None, selectors))
        for selectors in (args.keep, args.drop)
    )
    if (keep, drop, args.include_noindex) != (None, None, None):
        with open_atlas(args.data) as atlas:
            atlas.set_text_rules(keep, drop, args.include_noindex, args.host)
    elif args.host:
        raise UsageError("--host requires --keep, --drop or --include-noindex")
    run_build(args.data, args.method, args.workers, args.dask, args.index)


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _show_progress(line: ProgressLine, step: str, completed: int, total: int) -> None:
    force = not completed and (line.is_terminal or step.startswith("Waiting"))
    line.show_progress(f"{step}: {completed:,} of {total:,}" if total > 1 else step, force)
