"""Counts the CPU cores that are available to this process."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def count_usable_cores(root: Path = Path("/")) -> int:
    """Count the cores that this process may use, which `taskset` or a CPU quota can limit."""
    return min([os.process_cpu_count() or 1, *_iter_cgroup_quotas(root)])


def _iter_cgroup_quotas(root: Path) -> Iterator[int]:
    """Yield the core quota of each cgroup (v2 or v1) that contains this process."""
    cgroup_root, groups = root / "sys/fs/cgroup", {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group_path = Path(name.lstrip("/"))
                groups |= {group_path, *group_path.parents}
    for group in groups:
        v1 = cgroup_root / "cpu" / group
        for files in (
            [cgroup_root / group / "cpu.max"],
            [v1 / "cpu.cfs_quota_us", v1 / "cpu.cfs_period_us"],
        ):
            with suppress(OSError):
                quota, period = " ".join(file.read_text() for file in files).split()
                if quota.isdigit():  # no limit is "max" or -1
                    yield math.ceil(int(quota) / int(period))
