"""Options and helpers shared by the subcommands."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from webatlas.app.api import Atlas

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def add_command(
    commands: Subparsers,
    name: str,
    summary: str,
    run: Callable[[argparse.Namespace], int | None],
    is_live: bool = False,
) -> argparse.ArgumentParser:
    """Add a subcommand with `--data` and `--store`. `is_live` adds `--redis` and `--name`."""
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run, is_live=is_live)
    parser.add_argument(
        "--data",
        metavar="DIR",
        default=os.environ.get("WEBATLAS_DATA", "./webatlas-data"),
        help="the data directory (default: ./webatlas-data)",
    )
    parser.add_argument(
        "--store",
        metavar="URL",
        default=os.environ.get("WEBATLAS_STORE") or None,
        help="store pages in s3://BUCKET/PREFIX; the data directory saves the URL and is a cache",
    )
    if is_live:
        parser.add_argument(
            "--redis",
            metavar="URL",
            default=os.environ.get("REDIS_URL") or None,
            help="a Redis server or any Redis Cluster node (default: the embedded Redis)",
        )
        parser.add_argument(
            "--name", default="web", help="the crawl's or the spider's name (default: web)"
        )
    return parser


def open_atlas(data_path: str) -> Atlas:
    from webatlas.app.api import Atlas  # Imported lazily, to keep `--help` fast.

    return Atlas(data_path)


def warn_if_stale(atlas: Atlas) -> None:
    """Print a warning if the stored pages have changed since the last build."""
    if atlas.results.is_built and atlas.results.stale():
        print(
            "webatlas: pages were crawled or compacted since the last `webatlas build`",
            file=sys.stderr,
        )
