"""Replaces a user's output file atomically, with its permissions and without leftover files."""

import fcntl
import glob
import os
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from webatlas.storage.repository.data_directory import TEMPORARY_SUFFIX, replace_atomically

_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def replace_output_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` unless the block raises or the process is terminated."""
    _delete_abandoned_files(path)
    previous = path.stat() if path.exists() else None
    # The file is closed last, so that it stays locked until it is renamed.
    with _unwind_on_termination(), ExitStack() as stack, replace_atomically(path) as temporary_path:
        # Nobody else may open the file before it has the previous owner and mode.
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if previous else 0o666
        descriptor = os.open(temporary_path, flags, mode)
        stack.callback(os.close, descriptor)
        with suppress(OSError):  # Not every file system has locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        with open(descriptor, "wb", closefd=False) as file:
            yield file
        if previous:
            _copy_permissions(previous, temporary_path)


def _copy_permissions(previous: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(previous.st_mode)
    try:
        os.chown(path, -1, previous.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG  # These permissions were not granted to the new file's group.
    with suppress(OSError):
        os.chown(path, previous.st_uid, -1)  # Only root can.
    path.chmod(mode)


def _delete_abandoned_files(path: Path) -> None:
    """Delete the temporary files of exports to `path` that were killed while they wrote."""
    pattern = f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}{TEMPORARY_SUFFIX}"
    for temporary_path in path.parent.glob(pattern):
        with suppress(OSError), temporary_path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            temporary_path.unlink()


@contextmanager
def _unwind_on_termination() -> Iterator[None]:
    """Run the block's cleanup code before a signal's default action ends the process."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [
        number
        for number in _TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) is signal.SIG_DFL
    ]
    process_id, received = os.getpid(), list[int]()

    def handle_signal(number: int, _frame: object) -> None:
        if os.getpid() != process_id:  # A forked worker has nothing to clean up.
            os._exit(128 + number)
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    try:
        for number in numbers:
            signal.signal(number, handle_signal)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
