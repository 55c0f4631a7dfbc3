"""Measure a command's CPU time and peak memory, summed over all its processes (Linux)."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

WEBATLAS = [sys.executable, "-m", "webatlas"]


class Cost(NamedTuple):
    """CPU seconds, wall-clock seconds and peak resident memory of one command."""

    cpu: float
    seconds: float
    megabytes: float


def measure_command(data: Path, *arguments: str, pass_data_option: bool = True) -> Cost:
    command = [*WEBATLAS, *arguments]
    command += ["--data", str(data)] if pass_data_option else []
    start_time, peak = time.monotonic(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(command, cwd=data, stdout=subprocess.DEVNULL, stderr=log)
        while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in processes))
            time.sleep(min(0.2, 0.005 + (time.monotonic() - start_time) / 50))
        if wait_result[1]:
            log.seek(0)
            sys.exit(f"{' '.join(arguments)} failed: {log.read().decode()[-2000:]}")
    return Cost(
        wait_result[2].ru_utime + wait_result[2].ru_stime,
        time.monotonic() - start_time,
        peak / 2**20,
    )


def print_cost(name: str, cost: Cost, pages: int) -> None:
    print(
        f"  {name:42}{cost.cpu:8.2f} s CPU{1000 * cost.cpu / pages:8.3f} ms a page"
        f"{cost.seconds:8.2f} s{cost.megabytes:7.0f} MB",
        flush=True,
    )
