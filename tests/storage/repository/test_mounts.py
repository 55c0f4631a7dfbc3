"""Rejection of data directories on network file systems."""

import os

import pytest

from webatlas.core.errors import UsageError
from webatlas.storage.repository import mounts
from webatlas.storage.repository.data_directory import DataDirectory


def test_data_directory_on_nfs_is_rejected(tmp_path, monkeypatch):
    device, mountinfo_path = tmp_path.stat().st_dev, tmp_path / "mountinfo"
    mountinfo_path.write_text(
        f"36 25 {os.major(device)}:{os.minor(device)} / /mnt rw shared:1 - nfs4 files:/crawls rw\n"
    )
    monkeypatch.setattr(mounts, "MOUNTINFO_PATH", mountinfo_path)
    monkeypatch.setattr(mounts, "_get_file_system_type", mounts._get_file_system_type.__wrapped__)
    with pytest.raises(UsageError, match=r"network file system \(nfs4\).*--store"):
        DataDirectory.create(tmp_path / "data")
