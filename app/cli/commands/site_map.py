"""The `map` command, which prints site trees as indented text."""

import argparse
import sys

from webatlas.app.cli.commands.options import Subparsers, add_command, open_atlas, warn_if_stale


def register_commands(commands: Subparsers) -> None:
    parser = add_command(
        commands, "map", "show a site's tree, or a subtree, as indented text", _run_map
    )
    parser.add_argument("url", metavar="URL", nargs="?", help="the root page (default: all sites)")
    parser.add_argument("--depth", type=int, metavar="N", help="show only N levels below URL")


def _run_map(args: argparse.Namespace) -> None:
    from webatlas.reports.exports.trees import format_text_tree

    with open_atlas(args.data) as atlas:
        warn_if_stale(atlas)
        sys.stdout.writelines(format_text_tree(atlas.tree(args.url), args.depth))
