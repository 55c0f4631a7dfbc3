"""Rejects network file systems, on which neither the catalogue nor the locks are safe."""

import os
from functools import cache
from pathlib import Path

from webatlas.core.errors import UsageError

MOUNTINFO_PATH = Path("/proc/self/mountinfo")  # only Linux has it

_NETWORK_TYPES = {
    *("nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "gpfs", "beegfs", "afs"),
    *("fuse.sshfs", "fuse.glusterfs", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone"),
}


def reject_network_file_system(path: Path) -> None:
    if (file_system := _get_file_system_type(path.stat().st_dev)) in _NETWORK_TYPES:
        raise UsageError(
            f"{path} is on a network file system ({file_system}), where file locks are unreliable. "
            "Give each machine a local data directory, and share pages with "
            "--store s3://BUCKET/PREFIX"
        )


@cache
def _get_file_system_type(device: int) -> str:
    device_id = f"{os.major(device)}:{os.minor(device)}"
    for line in (
        MOUNTINFO_PATH.read_text(errors="replace").splitlines() if MOUNTINFO_PATH.exists() else ()
    ):
        if line.split()[2] == device_id:
            return line.partition(" - ")[2].split()[0]
    return ""
