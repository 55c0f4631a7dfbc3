"""The `get` command, which writes one stored page to stdout."""

import argparse

from webatlas.app.cli.commands.options import Subparsers, add_command, open_atlas
from webatlas.app.cli.terminal import get_binary_stdout
from webatlas.core.errors import WebatlasError


def register_commands(commands: Subparsers) -> None:
    get = add_command(commands, "get", "write a stored page's body to standard output", _run_get)
    get.add_argument("url", metavar="URL")
    format_group = get.add_mutually_exclusive_group()
    format_group.add_argument("--text", action="store_true", help="only its main text")
    format_group.add_argument(
        "--markdown", action="store_true", help="its main content as Markdown"
    )
    format_group.add_argument(
        "--rendered", action="store_true", help="its HTML after its scripts ran"
    )


def _run_get(args: argparse.Namespace) -> None:
    from webatlas.reports.lookup.pages import find_entry

    with open_atlas(args.data) as atlas:
        if page := atlas.get(args.url):
            text = page.text if args.text else page.markdown if args.markdown else None
            if text == "" and page.content.error:
                raise WebatlasError(f"{page.url} has no text: {page.content.error}")
            body = page.rendered if args.rendered else page.body
            get_binary_stdout().write(body if text is None else f"{text}\n".encode())
        elif entry := find_entry(atlas.catalogue, args.url):
            details = (entry.outcome, entry.visit.status, entry.visit.location, entry.visit.detail)
            raise WebatlasError(
                f"no page for {entry.url}: {', '.join(map(str, filter(None, details)))}"
            )
        else:
            raise WebatlasError(
                f"the crawl in {atlas.data_directory.path} has no record of {args.url}"
            )
