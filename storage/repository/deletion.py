"""Deletes files, and reports those that remain."""

import shutil
from collections.abc import Iterable
from pathlib import Path


def delete_paths(paths: Iterable[Path]) -> list[str]:
    """Delete each file or directory tree. Return the path and the error of each that remains."""
    remaining = []
    for path in list(paths):
        try:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        except OSError as error:
            remaining.append(f"{path} ({error.strerror})")
    return remaining
