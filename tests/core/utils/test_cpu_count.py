"""The usable core count under cgroup CPU quotas."""

import pytest

from webatlas.core.utils.cpu_count import count_usable_cores


@pytest.mark.parametrize(
    ("cgroups", "files", "expected_count"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "2000", "cpu/cpu.cfs_period_us": "1000"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 64),
    ],
)
def test_cgroup_quota_limits_core_count(tmp_path, monkeypatch, cgroups, files, expected_count):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": cgroups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert count_usable_cores(tmp_path) == expected_count
