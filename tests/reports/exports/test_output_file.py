"""Permissions and temporary files of an export to a path."""

import signal
import stat
import subprocess
import sys

import pytest

from webatlas.reports.exports.output_file import replace_output_file

BLOCKED_EXPORT = """
import pathlib, select, sys
from webatlas.reports.exports.output_file import replace_output_file
with replace_output_file(pathlib.Path(sys.argv[1])):
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        pass
"""


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_replaced_file_retains_its_mode(tmp_path, mode):
    path = tmp_path / "pages.csv"
    path.touch()
    path.chmod(mode)
    with replace_output_file(path) as file:
        file.write(b"new")
        assert all(not stat.S_IMODE(other.stat().st_mode) & ~mode for other in tmp_path.iterdir())
    assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) == (mode, b"new")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_terminated_export_leaves_no_temporary_file(tmp_path, number):
    path = tmp_path / "pages.csv"
    command = [sys.executable, "-c", BLOCKED_EXPORT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with replace_output_file(path) as file:
            file.write(b"other")
        assert len(list(tmp_path.iterdir())) == 2  # A running export retains its file.
        process.send_signal(number)
        assert process.wait(30) == -number
    if number == signal.SIGKILL:
        with replace_output_file(path) as file:
            file.write(b"other")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"other"
