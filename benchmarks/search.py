"""Time search over HTTP and as a CLI process, compared with in-process SQLite FTS5.

    python -m benchmarks.search [--pages 100000] [--data DIR]

The pages are generated with Zipf-distributed words. Queries are sampled from the pages, so they
have the same distribution, and no query is repeated. A directory passed as --data is preserved
and reused by the next run. The exit status is 1 if any request fails.
"""

import argparse
import asyncio
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from statistics import median, quantiles

import aiohttp

import webatlas
from tests.support.stored import make_page, store_run
from webatlas.storage.repository.records import Record

PAGES_PER_SITE = 500
CLIENTS = 50
WEBATLAS = [sys.executable, "-m", "webatlas"]
SYLLABLES = [start + vowel for start in "bcdfghklmnprstvz" for vowel in "aeiou"]


def generate_records(pages: int) -> Iterator[Record]:
    rng = random.Random(1)
    words = ["".join(rng.choices(SYLLABLES, k=rng.randint(2, 4))) for _ in range(200_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def generate_text(count: int) -> str:
        return " ".join(rng.choices(words, cum_weights=weights, k=count))

    for number in range(pages):
        site, n = divmod(number, PAGES_PER_SITE)
        home = f"http://www.site{site}.{('edu', 'org', 'com', 'de')[site % 4]}/"
        children = range(8 * n + 1, min(8 * n + 9, PAGES_PER_SITE))
        links = "".join(f'<li><a href="/{child}">{generate_text(3)}</a>' for child in children)
        body = "".join(
            f"<p>{generate_text(60)}.</p>" for _ in range(1 + int(rng.expovariate(1 / 6)))
        )
        title, heading = generate_text(5), generate_text(4)
        html = f"<title>{title}</title><main><h1>{heading}</h1>{body}<ul>{links}</ul></main>"
        yield make_page(home + (str(n) if n else ""), html)


def create_queries_and_peer_index(
    data: Path, count: int
) -> tuple[list[tuple[str, str]], sqlite3.Connection]:
    """Return queries, each also in FTS5's syntax, and an FTS5 index of the same text."""
    db = sqlite3.connect("")
    db.execute("CREATE VIRTUAL TABLE pages USING fts5(title, text, tokenize=porter)")
    with webatlas.open(data) as atlas:
        contents = filter(
            None, (atlas.results.get_content(node.url) for node in atlas.results.iter_nodes())
        )
        rows = ((content.title, content.text) for content in contents)
        pages = db.executemany("INSERT INTO pages VALUES (?, ?)", rows).rowcount
    rng = random.Random(2)
    queries: dict[str, str] = {}
    while len(queries) < count:
        sql = "SELECT text FROM pages WHERE rowid = ?"
        words = re.findall("[a-z]+", db.execute(sql, (rng.randint(1, pages),)).fetchone()[0])
        if len(words) < 3:
            continue
        offset = rng.randrange(len(words) - 2)
        a, b, c = words[offset : offset + 3]
        plain = [a, a, f"{a} {b}", f"{a} {b}", f"{a} {b}", f"{a} {b} {c}", f"{a} OR {b}"]
        plain += [f'"{a} {b}"', f"{a} NOT {b}", f"{a}x"]
        query, peer_query = rng.choice([*zip(plain, plain, strict=True), (f"{a} tld:edu", a)])
        queries[query] = peer_query
    return list(queries.items()), db


async def send_queries(address: str, queries: list[str], clients: int) -> tuple[list[float], int]:
    """Return the milliseconds that each query took, and how many failed."""
    times, failures, pending = [], 0, iter(queries)

    async def run_client() -> None:
        nonlocal failures
        async with aiohttp.ClientSession(address) as session:
            for query in pending:
                start = time.perf_counter()
                try:
                    async with session.get("/api/search", params={"q": query}) as response:
                        failures += "hits" not in await response.json()
                except aiohttp.ClientError:
                    failures += 1
                times.append(1000 * (time.perf_counter() - start))

    await asyncio.gather(*(run_client() for _ in range(clients)))
    return times, failures


def print_latencies(name: str, times: list[float]) -> float:
    p95 = quantiles(times, n=20)[-1]
    print(f"{name:32} median {median(times):7.1f} ms   p95 {p95:7.1f} ms", flush=True)
    return p95


def measure_search(data: Path, count: int) -> int:
    queries, db = create_queries_and_peer_index(data, 2 * count)
    query_texts = [query for query, _ in queries]
    command = [*WEBATLAS, "serve", "--data", str(data), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.findall(r"http://\S+", server.stderr.readline())[0]
            sequential_times, sequential_failures = asyncio.run(
                send_queries(address, query_texts[:count], 1)
            )
            start = time.perf_counter()
            concurrent_times, concurrent_failures = asyncio.run(
                send_queries(address, query_texts[count:], CLIENTS)
            )
            rate = count / (time.perf_counter() - start)
        finally:
            server.terminate()
    webatlas_p95 = print_latencies("HTTP, one client", sequential_times)
    print_latencies(f"HTTP, {CLIENTS} clients, {rate:.0f} a second", concurrent_times)
    peer, cli_times = [], []
    for _, query in queries[:count]:
        start = time.perf_counter()
        sql = "SELECT title, snippet(pages, 1, '', '', '', 30) FROM pages(?) ORDER BY rank LIMIT 10"
        db.execute(sql, (query,)).fetchall()
        peer.append(1000 * (time.perf_counter() - start))
    for query in query_texts[:20]:
        start = time.perf_counter()
        command = [*WEBATLAS, "search", query, "--data", str(data)]
        subprocess.run(command, check=True, capture_output=True)
        cli_times.append(1000 * (time.perf_counter() - start))
    print_latencies("webatlas search, whole process", cli_times)
    print(f"p95 over FTS5's: {webatlas_p95 / print_latencies('FTS5, in-process', peer):.2f}")
    print(f"failed requests: {sequential_failures + concurrent_failures}")
    return 1 if sequential_failures + concurrent_failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--data", type=Path, help="a data directory; generated if it is missing")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        data = args.data or Path(temp_directory, "data")
        if not data.exists():
            store_run(data, generate_records(args.pages))
        subprocess.run([*WEBATLAS, "build", "--data", str(data)], check=True)
        return measure_search(data, args.queries)


if __name__ == "__main__":
    sys.exit(main())
