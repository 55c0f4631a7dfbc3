"""The commands that inspect or control a live crawl: `status`, `pause`, `resume` and `why`."""

import argparse
import json
import sys
from functools import partial
from typing import TYPE_CHECKING

from webatlas.app.cli.commands.options import Subparsers, add_command
from webatlas.core.utils.sanitize import sanitize_text

if TYPE_CHECKING:
    from webatlas.crawler.frontier.state_store import CrawlStateStore


def register_commands(commands: Subparsers) -> None:
    status = add_command(
        commands, "status", "show the live state of a crawl", _run_status, is_live=True
    )
    status.add_argument("--watch", action="store_true", help="update every second")
    status.add_argument("--json", action="store_true", help="print one JSON object")
    status.add_argument("--all", action="store_true", help="print one row for each crawl in Redis")
    for name, summary in (("pause", "pause all workers"), ("resume", "resume paused workers")):
        run = partial(_set_paused, name == "pause")
        add_command(commands, name, summary, run, is_live=True).set_defaults(name=None)
    why = add_command(commands, "why", "explain the outcome of a URL", _run_why, is_live=True)
    why.add_argument("url", metavar="URL")
    why.add_argument("--json", action="store_true", help="print one JSON object")
    for command in (status, why):
        command.set_defaults(name=None)  # Selects `web`, or else the only existing crawl.


def _run_status(args: argparse.Namespace) -> None:
    import asyncio

    import msgspec

    from webatlas.app.cli.progress import format_status, format_status_table
    from webatlas.crawler.fleet.monitor import get_all_statuses, get_status, run_crawl_action
    from webatlas.crawler.frontier.connection import UNAVAILABLE_ERRORS

    async def print_status(state_store: CrawlStateStore) -> None:
        clear_screen = (
            "\x1b[H\x1b[J" if args.watch and not args.json and sys.stdout.isatty() else ""
        )
        while True:
            try:
                statuses = (
                    await get_all_statuses(state_store.redis)
                    if args.all
                    else [await get_status(state_store)]
                )
            except UNAVAILABLE_ERRORS:
                await state_store.redis.open()
                continue
            if args.json:
                text = "\n".join(json.dumps(msgspec.to_builtins(status)) for status in statuses)
            else:
                text = format_status_table(statuses) if args.all else format_status(statuses[0])
            print(clear_screen + text, flush=True)
            if not args.watch:
                return
            await asyncio.sleep(1)

    name = "web" if args.all else args.name  # Without a name, several crawls would be an error.
    run_crawl_action(args.data, args.redis, name, print_status, may_start=True)


def _set_paused(is_paused: bool, args: argparse.Namespace) -> None:
    from webatlas.crawler.fleet.monitor import run_crawl_action, set_paused

    action = partial(set_paused, is_paused)
    name = run_crawl_action(args.data, args.redis, args.name, action, may_start=True)
    print(f"The crawl {name} is {'paused' if is_paused else 'no longer paused'}.")


def _run_why(args: argparse.Namespace) -> None:
    import msgspec

    from webatlas.reports.lookup.explain import explain_url

    explanation = explain_url(args.data, args.url, args.redis, args.name)
    if args.json:
        print(json.dumps(msgspec.to_builtins(explanation)))
        return
    lines = [f"{explanation.url}: {explanation.outcome}", f"  {explanation.reason}"]
    if explanation.last_attempt:
        lines.append(f"  last attempt: {explanation.last_attempt}")
    lines += [f"  {'via' if n else 'found on'} {url}" for n, url in enumerate(explanation.path)]
    print("\n".join(map(sanitize_text, lines)))
