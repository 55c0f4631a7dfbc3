"""The commands that inspect or edit a crawl's queue: `failures`, `retry` and `drop`."""

import argparse
import json
import re
from typing import TYPE_CHECKING

from webatlas.app.cli.commands.options import Subparsers, add_command
from webatlas.core.errors import UsageError
from webatlas.core.utils.sanitize import sanitize_text

if TYPE_CHECKING:
    from webatlas.crawler.frontier.state_store import CrawlStateStore

_COLUMNS = ("url", "status", "reason", "detail")


def register_commands(commands: Subparsers) -> None:
    summary = "list the URLs that ended in an error or were deferred"
    failures = add_command(commands, "failures", summary, _run_failures, is_live=True)
    failures.add_argument("--json", action="store_true", help="print one JSON object per line")
    retry = add_command(commands, "retry", "queue failed URLs again", _run_retry, is_live=True)
    retry.add_argument("regex", metavar="REGEX", nargs="?", default="", help="only matching URLs")
    drop = add_command(commands, "drop", "remove URLs from the queue", _run_drop, is_live=True)
    drop.add_argument("regex", metavar="REGEX", help="must be found in the URL")
    for command in (failures, retry, drop):
        command.set_defaults(name=None)  # Selects `web`, or else the only existing crawl.


def _run_failures(args: argparse.Namespace) -> None:
    from webatlas.crawler.fleet.monitor import require_state, run_crawl_action
    from webatlas.crawler.fleet.queue_editing import list_failures

    async def print_failures(state_store: CrawlStateStore) -> None:
        for failure in await list_failures(state_store, await require_state(state_store)):
            row = {column: getattr(failure, column) for column in _COLUMNS}
            cells = (sanitize_text(str(value or "-")) for value in row.values())
            print(json.dumps(row) if args.json else "  ".join(cells))

    run_crawl_action(args.data, args.redis, args.name, print_failures, may_start=True)


def _run_retry(args: argparse.Namespace) -> None:
    from webatlas.crawler.fleet.monitor import require_state, run_crawl_action
    from webatlas.crawler.fleet.queue_editing import retry_failures

    pattern = _compile_pattern(args.regex)

    async def retry(state_store: CrawlStateStore) -> int:
        async with state_store.acquire_join_lock():
            return await retry_failures(state_store, await require_state(state_store), pattern)

    count = run_crawl_action(args.data, args.redis, args.name, retry, may_start=True)
    print(f"Queued {count:,} failed requests again.")


def _run_drop(args: argparse.Namespace) -> None:
    from webatlas.crawler.fleet.monitor import require_state, run_crawl_action
    from webatlas.crawler.fleet.queue_editing import drop_requests

    pattern = _compile_pattern(args.regex)

    async def drop(state_store: CrawlStateStore) -> int:
        state = await require_state(state_store)
        return await drop_requests(state_store, state, pattern, args.data)

    count = run_crawl_action(args.data, args.redis, args.name, drop, may_start=True)
    print(f"Dropped {count:,} queued requests.")


def _compile_pattern(regex: str) -> re.Pattern[str]:
    try:
        return re.compile(regex)
    except re.error as error:
        raise UsageError(f"{regex!r} is not a regular expression: {error}") from None
