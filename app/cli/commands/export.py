"""The `export` command, which writes a table, the site trees or a WARC file."""

import argparse
import sys

from webatlas.app.cli.commands.options import Subparsers, add_command, open_atlas, warn_if_stale
from webatlas.app.cli.terminal import get_binary_stdout
from webatlas.core.errors import UsageError
from webatlas.core.utils.cpu_count import count_usable_cores
from webatlas.reports.exports import TABLE_FORMATS, TABLES, TREE_FORMATS

_TABLES_WITHOUT_BUILD = ("seeds", "pages", "links", "changes", "runs", "warc")
_TABLE_OPTIONS = (
    "since moved changed markdown noindex by unique language kind min_words max_chars all_pages"
    " workers"
)


def register_commands(commands: Subparsers) -> None:
    export = add_command(commands, "export", "write a table, the trees or a WARC file", _run_export)
    tables = TABLES | {"warc": "the pages as a .warc.gz"}
    export.formatter_class = argparse.RawDescriptionHelpFormatter
    export.epilog = "tables:\n" + "\n".join(
        f"  {name:11}{description}" for name, description in tables.items()
    )
    export.add_argument("table", metavar="TABLE", choices=tables)
    export.add_argument(
        "--format",
        metavar="FORMAT",
        help=f"{', '.join(TABLE_FORMATS)}; for tree also {', '.join(TREE_FORMATS)} "
        "(default: by the suffix of FILE, or jsonl)",
    )
    export.add_argument("-o", "--output", metavar="FILE", help="(default: standard output)")
    export.add_argument("--site", metavar="URL", help="only the site of this page or host")
    export.add_argument("--cluster", metavar="TLD", help="only this cluster, such as edu")
    export.add_argument(
        "--since",
        type=int,
        metavar="RUN",
        help="changes, documents, chunks: since the end of this run",
    )
    export.add_argument("--by", choices=("page", "host"), help="links: the aggregation level")
    for flag, help_text in (
        ("--all-pages", "audit, assets: list every referring page, without a limit"),
        ("--moved", "changes: also pages whose parent changed"),
        ("--changed", "documents, chunks: only what the latest run added or changed"),
        ("--unique", "documents, chunks: one page of each group of duplicates and near-duplicates"),
        ("--markdown", "documents: the text as Markdown"),
        ("--noindex", "documents, chunks: also pages marked noindex, as on a staging site"),
    ):
        export.add_argument(flag, action="store_true", default=None, help=help_text)
    for flag, metavar, value_type, help_text in (
        ("--language", "CODES", str, "documents, chunks: only in these languages, such as en,de"),
        (
            "--kind",
            "KIND",
            str,
            "documents, chunks: only content, or only listing; audit: one kind",
        ),
        ("--min-words", "N", int, "documents, chunks: only pages with at least N words"),
        ("--max-chars", "N", int, "chunks: the maximum passage length (default: 2000)"),
        ("--workers", "N", int, "documents, chunks: Markdown processes (default: one per core)"),
    ):
        export.add_argument(flag, metavar=metavar, type=value_type, help=help_text)


def _run_export(args: argparse.Namespace) -> None:
    output = args.output if args.output not in (None, "-") else None
    if (
        not output
        and sys.stdout.isatty()
        and (args.table == "warc" or args.format in ("parquet", "xlsx"))
    ):
        raise UsageError("this export is binary: specify an output file with -o")
    names = _TABLE_OPTIONS.split()
    options = {name: value for name in names if (value := getattr(args, name)) is not None}
    if args.table in ("documents", "chunks"):
        options.setdefault("workers", count_usable_cores())
    with open_atlas(args.data) as atlas:
        if args.table not in _TABLES_WITHOUT_BUILD or args.site or args.moved:
            warn_if_stale(atlas)
        if args.table == "assets" and not any(
            "assets" in run.policy.get("check", ()) for run in atlas.catalogue.list_runs()[-1:]
        ):
            print("webatlas: no assets are recorded; run `crawl --check assets`", file=sys.stderr)
        atlas.export(
            args.table,
            output or get_binary_stdout(),
            args.format,
            args.site,
            args.cluster,
            **options,
        )
