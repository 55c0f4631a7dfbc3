"""Time full crawls of a generated web by webatlas and its peers, sequentially (Linux).

    python benchmarks/crawl.py [SCENARIO ...|all] [--peers wget,stock] [--runs N] [--json]

Each crawler and its Redis are pinned to one core, and the web server to another. The server
counts the pages. CPU is summed over a crawler's processes, and memory is that of the largest.
A peer still running after --timeout seconds is stopped, and rated on the pages fetched so far.
The peers need wget and redis-server on PATH.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil
from web import Shape, Web, serve_web

PEERS = ("wget", "stock")
_CORES = sorted(os.sched_getaffinity(0))
_ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not re.fullmatch(r"\w+_proxy|REDIS_URL|WEBATLAS_\w+|SCRAPY_\w+", name, re.I)
}


@dataclass(frozen=True)
class Scenario:
    """A generated web and the crawlers to run on it."""

    shape: Shape
    crawlers: tuple[str, ...] = ("webatlas", "wget")
    is_default: bool = True


SCENARIOS = {
    "ordinary": Scenario(Shape(pages=1000), ("webatlas", *PEERS)),
    "today": Scenario(
        Shape(hosts=30, pages=100, size=80_000, script=200_000, gzip=True, https=True)
    ),
    "tiny": Scenario(Shape(pages=1500, size=300)),
    "2mb": Scenario(Shape(hosts=4, pages=40, size=2_000_000)),
    "https": Scenario(Shape(https=True)),
    "gzip": Scenario(Shape(gzip=True)),
    "latency": Scenario(Shape(hosts=40, pages=100, latency=0.1), ("webatlas", "stock")),
    "refresh": Scenario(Shape(etags=True), ("refresh", "webatlas")),
    "workers": Scenario(Shape(hosts=16, pages=750), ("two-workers", "webatlas")),
    "scrapy-crawl": Scenario(Shape(), ("scrapy-crawl", "webatlas")),
    "host-20k": Scenario(Shape(hosts=1, pages=20_000, size=10_000)),
    "host-200k": Scenario(Shape(hosts=1, pages=200_000, size=10_000), is_default=False),
    "hosts-10k": Scenario(Shape(hosts=10_000, pages=3, size=10_000), is_default=False),
}


@dataclass(frozen=True)
class Timing:
    """The measurements of one crawl."""

    pages: int
    requests: int
    seconds: float
    cpu_seconds: float
    peak_mb: float
    server_load: float  # Near 1, the server is the bottleneck.
    stopped: bool

    @property
    def rate(self) -> float:
        return self.pages / self.seconds


def build_command(crawler: str, web: Web, temp_directory: Path) -> list[str]:
    seeds, data = temp_directory / "seeds.txt", temp_directory / "data"
    if crawler == "wget":
        return [
            *("wget", "--no-config", "--quiet", "--recursive", "--level=inf", "--delete-after"),
            *(f"--input-file={seeds}", "--warc-file=pages", "--warc-tempdir=."),
            *(["--compression=gzip"] if web.shape.gzip else []),
            *([f"--ca-certificate={web.ca_file}"] if web.ca_file else []),
        ]
    if crawler == "stock":
        spider = str(Path(__file__).resolve().with_name("stock_spider.py"))
        return [
            *(sys.executable, "-m", "scrapy", "runspider", spider, "-a", f"seeds={seeds}"),
            *("-a", "out=pages.zst", "-s", f"REDIS_URL=unix://{temp_directory}/redis.sock"),
        ]
    if crawler == "scrapy-crawl":
        return [
            *("env", "SCRAPY_SETTINGS_MODULE=webatlas.crawler.settings"),
            f"PYTHONPATH={Path(__file__).resolve().parents[1]}",
            *(sys.executable, "-m", "scrapy", "crawl", "web", "-a", f"seeds={seeds}"),
            *("-s", f"WEBATLAS_DATA={data}", "-s", "DOWNLOAD_DELAY=0"),
        ]
    return [
        *(sys.executable, "-m", "webatlas", "crawl", str(seeds), f"--data={data}", "--no-build"),
        *("--delay=0", f"--workers={2 if crawler == 'two-workers' else 1}"),
        *(["--refresh=all"] if crawler == "refresh" else []),
        *([f"--ca-file={web.ca_file}"] if web.ca_file else []),
    ]


def measure_crawl(crawler: str, web: Web, timeout_seconds: float) -> Timing:
    cores = _CORES[-2:] if crawler == "two-workers" else _CORES[-1:]
    with ExitStack() as stack:
        temp_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (temp_directory / "seeds.txt").write_text("\n".join(web.seeds))
        monitor = _ResourceMonitor()
        if crawler == "refresh":
            stack.enter_context(
                _start_process(
                    build_command("webatlas", web, temp_directory), cores, temp_directory
                )
            ).wait()
        if crawler == "stock":
            redis = ["redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", ""]
            monitor.watch(stack.enter_context(_start_process(redis, cores, temp_directory)).pid)
        web.take_counts()
        start_time, server_cpu = time.monotonic(), web.cpu.value
        process = stack.enter_context(
            _start_process(build_command(crawler, web, temp_directory), cores, temp_directory)
        )
        monitor.watch(process.pid)
        while process.poll() is None:
            if crawler in PEERS and time.monotonic() - start_time > timeout_seconds:
                break
            monitor.sample()
            time.sleep(0.02)
        seconds = time.monotonic() - start_time
        pages, requests = web.take_counts()
        if process.returncode or not pages:
            sys.exit(f"{crawler} failed:\n{(temp_directory / 'log').read_text()[-2000:]}")
        load, stopped = (web.cpu.value - server_cpu) / seconds, process.returncode is None
        return Timing(
            pages, requests, seconds, sum(monitor.cpu.values()), monitor.peak_mb, load, stopped
        )


@contextmanager
def _start_process(
    arguments: list[str], cores: list[int], temp_directory: Path
) -> Iterator[subprocess.Popen[bytes]]:
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *arguments]
    with (
        open(temp_directory / "log", "ab") as log,
        subprocess.Popen(
            pinned, cwd=temp_directory, env=_ENVIRONMENT, stdout=log, stderr=log
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


class _ResourceMonitor:
    """Samples processes and their descendants. `wait4` would miss a daemonized Redis."""

    def __init__(self) -> None:
        self.cpu: dict[psutil.Process, float] = {}
        self.peak_mb = 0.0
        self._seen = set(psutil.pids())

    def watch(self, pid: int) -> None:
        self.cpu.setdefault(psutil.Process(pid), 0.0)

    def sample(self) -> None:
        # Inspect each new process once: `children()` would read all of /proc on every call.
        for pid in sorted(set(psutil.pids()) - self._seen):
            self._seen.add(pid)
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(pid).parent() in self.cpu:
                    self.watch(pid)
        for process in list(self.cpu):
            with suppress(psutil.NoSuchProcess, OSError):
                self.cpu[process] = sum(process.cpu_times()[:2])
                status = Path(f"/proc/{process.pid}/status").read_text()
                if peak := re.search(r"VmHWM:\s*(\d+)", status):
                    self.peak_mb = max(self.peak_mb, int(peak[1]) / 1024)


def run_scenario(scenario: Scenario, options: argparse.Namespace) -> dict[str, Timing]:
    """Return each crawler's median run. Runs are interleaved to spread the noise evenly."""
    crawlers = list(scenario.crawlers)
    if options.peers is not None:
        crawlers = [crawler for crawler in crawlers if crawler not in PEERS] + options.peers
    runs: dict[str, list[Timing]] = {crawler: [] for crawler in crawlers}
    with serve_web(scenario.shape) as web:
        for crawler in crawlers * options.runs:
            runs[crawler].append(measure_crawl(crawler, web, options.timeout))
    return {
        crawler: sorted(timings, key=lambda timing: timing.rate)[(len(timings) - 1) // 2]
        for crawler, timings in runs.items()
    }


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument(
        "--peers",
        type=lambda text: [peer for peer in text.split(",") if peer != "none"],
        help="wget, stock, both or none (default: by scenario)",
    )
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=20, metavar="SECONDS")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each host's pages")
    parser.add_argument("--json", action="store_true", help="one object for each row")
    options = parser.parse_args()
    if options.scenarios == ["all"]:
        options.scenarios = list(SCENARIOS)
    if unknown := set(options.scenarios) - set(SCENARIOS) | set(options.peers or ()) - set(PEERS):
        parser.error(f"no such scenario or peer: {', '.join(sorted(unknown))}")
    return options


def main() -> int:
    options = _parse_options()
    os.sched_setaffinity(0, _CORES[:1])  # The web server inherits this affinity.
    if not options.json:
        print("`ratio` is the rate of the scenario's first crawler divided by the row's rate.")
        print("scenario     crawler        pages  seconds  pages/s  ratio  CPU s  peak MB  server")
    status = 0
    for name in options.scenarios or [
        name for name, scenario in SCENARIOS.items() if scenario.is_default
    ]:
        shape = SCENARIOS[name].shape
        shape = replace(shape, pages=max(1, round(shape.pages * options.scale)))
        timings = run_scenario(replace(SCENARIOS[name], shape=shape), options)
        first = next(iter(timings.values()))
        for crawler, timing in timings.items():
            ratio, missed = first.rate / timing.rate, shape.hosts * shape.pages - timing.pages
            note = "stopped" if timing.stopped else f"MISSED {missed}" if missed else ""
            status |= bool(missed) and crawler not in PEERS
            row = {"scenario": name, "crawler": crawler, "rate": timing.rate, "ratio": ratio}
            line = (
                f"{name:12} {crawler:12} {timing.pages:7} {timing.seconds:8.1f} "
                f"{timing.rate:8.0f} {ratio:6.2f} {timing.cpu_seconds:6.1f} {timing.peak_mb:8.0f} "
                f"{timing.server_load:7.0%}  {note}"
            )
            print(json.dumps(row | asdict(timing)) if options.json else line.rstrip(), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
