"""The `backlinks` command, which lists the pages that link to a URL."""

import argparse
import sys

from webatlas.app.cli.commands.options import Subparsers, add_command, open_atlas, warn_if_stale


def register_commands(commands: Subparsers) -> None:
    backlinks = add_command(
        commands, "backlinks", "list the pages that link to a URL", _run_backlinks
    )
    backlinks.add_argument("url", metavar="URL")


def _run_backlinks(args: argparse.Namespace) -> None:
    with open_atlas(args.data) as atlas:
        warn_if_stale(atlas)
        sys.stdout.writelines(f"{url}\n" for url in atlas.backlinks(args.url))
