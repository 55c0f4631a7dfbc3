"""Time the readers of a built data directory: commands, exports, Python API and JSON API.

    PYTHONPATH=. python benchmarks/readers.py DATA

Each time is the median over random pages. The first call is also shown, as it may fill a cache.
"""

import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from urllib.parse import urlencode
from urllib.request import urlopen

from costs import WEBATLAS, measure_command, print_cost

import webatlas
from webatlas.reports.exports import TABLES

EXPORTS = [
    *([table] for table in (*TABLES, "warc")),
    *(["pages", "--format", name] for name in ("csv", "parquet")),
    *(["tree", "--format", name] for name in ("json", "opml")),
    *([table, "-o", "{scratch}/table.xlsx"] for table in ("pages", "audit")),
    ["tree", "--format", "sitemap", "-o", "{scratch}/sitemaps/"],
    ["links", "--by", "host"],
    ["documents", "--markdown"],
    ["documents", "--format", "parquet"],
    ["documents", "--changed"],
]
ROUTES = "search keyword sites site tree find audit page backlinks status crawl seeds"
_CALLS = 200


def measure_readers(data: Path) -> None:
    with webatlas.open(data) as atlas, tempfile.TemporaryDirectory() as scratch:
        nodes = list(atlas.tree())
        pages = random.Random(1).choices(nodes, k=_CALLS)
        for command in (
            ["verify"],
            ["search", _get_title_word(pages[0])],
            *([name, pages[0].url] for name in ("get", "why")),
            *([name, pages[0].site] for name in ("map", "backlinks")),
        ):
            print_cost(command[0], measure_command(data, *command), len(nodes))
        for export in EXPORTS:
            arguments = [argument.format(scratch=scratch) for argument in export]
            name = " ".join(export).replace("{scratch}/", "")
            print_cost(f"export {name}", measure_command(data, "export", *arguments), len(nodes))
        _measure_python_api(atlas, pages)
    _measure_routes(data, pages)


def _measure_python_api(atlas: webatlas.Atlas, pages: list[webatlas.Node]) -> None:
    calls: dict[str, Callable[[webatlas.Node], object]] = {
        "get": lambda page: atlas.get(page.url).body,
        "links": lambda page: atlas.links(page.url),
        "backlinks": lambda page: list(islice(atlas.backlinks(page.url), 100)),
        "tree": lambda page: list(islice(atlas.tree(page.url), 100)),
        "search": lambda page: atlas.search(_get_title_word(page)),
    }
    for name, call in calls.items():
        _measure_calls(f"Atlas.{name}", call, pages)


def _measure_routes(data: Path, pages: list[webatlas.Node]) -> None:
    def request_route(address: str, page: webatlas.Node) -> None:
        # Each route ignores the parameters that it does not use.
        query = dict.fromkeys(("q", "word", "text"), _get_title_word(page)) | {"url": page.url}
        with urlopen(f"{address}?{urlencode(query)}") as response:
            response.read()

    command = [*WEBATLAS, "serve", "--data", str(data), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            origin = re.findall(r"(http://\S+)/ ", server.stderr.readline())[0]
            for route in ROUTES.split():
                _measure_calls(
                    f"/api/{route}", partial(request_route, f"{origin}/api/{route}"), pages
                )
        finally:
            server.terminate()


def _measure_calls(
    name: str, call: Callable[[webatlas.Node], object], pages: list[webatlas.Node]
) -> None:
    durations = []
    for page in pages:
        start_time = time.perf_counter()
        call(page)
        durations.append(1000 * (time.perf_counter() - start_time))
    print(f"  {name:42}{median(durations):8.3f} ms, the first {durations[0]:.0f} ms", flush=True)


def _get_title_word(page: webatlas.Node) -> str:
    return next(iter(re.findall(r"[^\W\d]{4,}", page.title)), "home")


if __name__ == "__main__":
    measure_readers(Path(sys.argv[1]).resolve())
