"""The CLI entry point: parses arguments, runs one subcommand and prints errors as one line."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from webatlas.app.cli.commands import (
    backlinks,
    build,
    compare,
    crawl,
    export,
    fleet,
    get,
    maintenance,
    queue,
    search,
    site_map,
)
from webatlas.core.errors import UsageError, WebatlasError
from webatlas.core.utils.open_files import raise_open_file_limit
from webatlas.core.utils.sanitize import sanitize_text
from webatlas.core.version import VERSION

# In the order in which `--help` lists their commands.
COMMANDS = (
    crawl,
    fleet,
    queue,
    build,
    get,
    export,
    site_map,
    backlinks,
    compare,
    maintenance,
    search,
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="webatlas", description="Crawl web sites, then store, map and search their pages."
    )
    parser.add_argument("--version", action="version", version=f"webatlas {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        module.register_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv` and return its exit status."""
    args = build_parser().parse_args(argv)
    raise_open_file_limit()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Paths may not be valid Unicode.
    try:
        if args.store and not args.is_live:
            from webatlas.storage.repository.data_directory import DataDirectory

            DataDirectory.open(args.data, args.store)
        status: int | None = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader closed the pipe. Redirect stdout, or the flush at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (WebatlasError, OSError) as error:
        print(f"webatlas: {sanitize_text(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    return status or 0
