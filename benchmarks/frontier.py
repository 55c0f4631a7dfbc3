"""Fill a frontier in a Redis with default settings, then lease from it and acknowledge.

    PYTHONPATH=. python benchmarks/frontier.py [URLSxHOSTS ...] [--bloom] [--path-length N]

For each size, print the rates, Redis's CPU time and memory per URL, and the slowest script's
duration. The defaults are a many-host and a single-host frontier, each at two sizes.
"""

import argparse
import asyncio
import subprocess
import tempfile
import time
from contextlib import aclosing
from pathlib import Path

from webatlas.core.models.queued_request import (
    compute_request_fingerprint,
    encode_entry,
    encode_entry_prefix,
)
from webatlas.crawler.frontier.connection import RedisConnection
from webatlas.crawler.frontier.embedded import find_server_binary
from webatlas.crawler.frontier.messages import Acknowledgement, HostRelease
from webatlas.crawler.frontier.shards import Frontier, LeaseRequest, get_shard_key

SIZES = ("1000000x10000", "10000000x100000", "100000x1", "1000000x1")
LINKS_PER_PAGE = 20
MAX_LEASED_URLS = 100_000


async def fill_frontier(frontier: Frontier, urls: int, hosts: int, path_length: int) -> None:
    for page in range(urls // LINKS_PER_PAGE):
        host = f"www.university-{page % hosts}.edu"
        start = encode_entry_prefix(3, page.to_bytes(8))
        for number in range(page * LINKS_PER_PAGE, (page + 1) * LINKS_PER_PAGE):
            url = f"https://{host}" + f"/{number}/".ljust(path_length, "x")
            frontier.add_link(host, compute_request_fingerprint(url), encode_entry(url, start))
        if frontier.unsent_link_count >= 1000:
            await frontier.flush()
    await frontier.flush()


async def drain_frontier(frontier: Frontier, count: int) -> int:
    """Lease and acknowledge at least `count` URLs as a worker would, without fetching them."""
    leased_count = 0
    while leased_count < count:
        _, assignments = await frontier.exchange(LeaseRequest(host_count=12, batch_size=32))
        for (host, queued_requests, *_), *_ in assignments:
            for queued_request in queued_requests:
                body = f"{leased_count:016x}"
                frontier.add_report(
                    Acknowledgement(
                        host, queued_request, "stored", 200, "text/html", 36_000, body, True
                    )
                )
                leased_count += 1
            frontier.add_report(HostRelease(host, 0))
    await frontier.flush()
    return leased_count


async def measure_frontier(socket: Path, urls: int, hosts: int, args: argparse.Namespace) -> str:
    async with aclosing(RedisConnection(f"unix://{socket}")) as redis:
        await redis.open()
        client = redis.client

        async def read_usage() -> tuple[float, int, float]:
            info = await client.info()
            return (
                time.perf_counter(),
                info["used_memory"],
                info["used_cpu_user"] + info["used_cpu_sys"],
            )

        await client.set(get_shard_key("web", 0, "epoch"), "e")
        frontier = Frontier(redis, "web", "e", bloom=urls if args.bloom else 0)
        empty = await read_usage()
        await fill_frontier(frontier, urls, hosts, args.path_length)
        full, queued = await read_usage(), frontier.sum_counts().queued
        seen_bytes = 0
        async for key in client.scan_iter("web:*:bloom:*" if args.bloom else "web:*:seen:*", 1000):
            seen_bytes += await client.memory_usage(key, samples=0)
        before = await read_usage()
        leased_count = await drain_frontier(frontier, min(MAX_LEASED_URLS, queued))
        after = await read_usage()
        log = await client.slowlog_get(100_000)
        slowest = max((row["duration"] for row in log if "EVAL" in str(row["command"])), default=0)
    return (
        f"{urls:>10,} {hosts:>7,} {urls / (full[0] - empty[0]):>8,.0f} "
        f"{leased_count / (after[0] - before[0]):>8,.0f} {(full[2] - empty[2]) / urls * 1e6:>7.1f} "
        f"{(after[2] - before[2]) / leased_count * 1e6:>7.1f} {seen_bytes / urls:>7.1f} "
        f"{(full[1] - empty[1] - seen_bytes) / urls:>8.1f} "
        f"{slowest / 1000:>10.1f} {urls - queued:>7}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", nargs="*", default=SIZES, metavar="URLSxHOSTS")
    parser.add_argument("--bloom", action="store_true")
    parser.add_argument("--path-length", type=int, default=45)
    args = parser.parse_args()
    print(
        "      URLs   hosts  added/s  taken/s  add µs take µs  seen B queued B longest ms  missed"
    )
    for size in args.sizes:
        urls, hosts = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as temp_directory:
            socket = Path(temp_directory, "socket")
            command = [
                find_server_binary(),
                "--port",
                "0",
                "--unixsocket",
                socket,
                "--dir",
                temp_directory,
            ]
            command += [
                "--save",
                "",
                "--slowlog-log-slower-than",
                "8000",
                "--slowlog-max-len",
                "999",
            ]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
                try:
                    print(asyncio.run(measure_frontier(socket, urls, hosts, args)), flush=True)
                finally:
                    server.kill()


if __name__ == "__main__":
    main()
