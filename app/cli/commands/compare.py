"""The `compare` command, which writes the redirect map from one crawl to another."""

import argparse
import sys

from webatlas.app.cli.commands.options import Subparsers, open_atlas, warn_if_stale
from webatlas.app.cli.terminal import get_binary_stdout
from webatlas.core.errors import UsageError
from webatlas.core.utils.sanitize import sanitize_text
from webatlas.reports.compare import COMPARE_FORMATS, COMPARISON_FILENAME


def register_commands(commands: Subparsers) -> None:
    summary = "match each page of an old crawl to its successor in a new one"
    parser = commands.add_parser("compare", help=summary, description=summary)
    parser.set_defaults(run=_run_compare, store=None)
    parser.add_argument("old", metavar="OLD_DATA", help="the data directory of the old site")
    parser.add_argument("new", metavar="NEW_DATA", help="the data directory of the new site")
    parser.add_argument(
        "--format",
        metavar="FORMAT",
        help=f"{', '.join(COMPARE_FORMATS)} (default: by the suffix of FILE, or jsonl)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        action="append",
        help="may be repeated (default: standard output)",
    )
    parser.add_argument("--site", metavar="URL", help="only the old site of this page or host")
    parser.add_argument(
        "--same-host",
        action="store_true",
        help="nginx, apache: the new site will replace the old one on its host, as from staging",
    )


def _run_compare(args: argparse.Namespace) -> None:
    from webatlas.reports.compare.writer import write_comparison
    from webatlas.reports.exports.exporter import open_output, resolve_output, select_format

    targets = [
        get_binary_stdout() if name == "-" else resolve_output(name)
        for name in args.output or ["-"]
    ]
    formats = [select_format("compare", target, args.format, COMPARE_FORMATS) for target in targets]
    if not args.output and sys.stdout.isatty() and args.format in ("parquet", "xlsx"):
        raise UsageError("this format is binary: specify an output file with -o")
    with open_atlas(args.old) as old, open_atlas(args.new) as new:
        for atlas in (old, new):
            warn_if_stale(atlas)
        comparison = old.compare(new, args.site)
        for target, format in zip(targets, formats, strict=True):
            with open_output(target) as file:
                write_comparison(comparison, format, file, args.same_host)
        counts = ", ".join(f"{count:,} {label}" for label, count in comparison.summary().items())
        print(f"{len(comparison.rows):,} old pages: {counts}.", file=sys.stderr)
        html_path = new.data_directory.maps / COMPARISON_FILENAME
        try:
            with open_output(html_path) as file:
                write_comparison(comparison, "html", file)
        except (OSError, UsageError) as error:  # The data directory may be read-only.
            reason = sanitize_text(str(error))
            print(f"webatlas: cannot write {COMPARISON_FILENAME}: {reason}", file=sys.stderr)
        else:
            print(f"The two trees: {sanitize_text(str(html_path.absolute()))}", file=sys.stderr)
