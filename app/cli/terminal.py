"""Terminal output: the progress line on stderr, and sanitized binary output on stdout."""

import codecs
import io
import shutil
import sys
import time
from typing import Any, BinaryIO

from webatlas.core.utils.sanitize import sanitize_text

_REDRAW_INTERVAL_SECONDS = 0.1  # If stderr is a terminal.
_LOG_INTERVAL_SECONDS = 10.0  # If stderr is redirected.


class ProgressLine:
    """Redraws one line on a terminal, or periodically appends a line to redirected stderr."""

    def __init__(self) -> None:
        self.is_terminal = sys.stderr.isatty()
        self._interval_seconds = (
            _REDRAW_INTERVAL_SECONDS if self.is_terminal else _LOG_INTERVAL_SECONDS
        )
        self._shown_at = time.monotonic()

    def show_progress(self, line: str, force: bool = False) -> None:
        """Show `line`, unless the last update was too recent and `force` is false."""
        if not force and time.monotonic() - self._shown_at < self._interval_seconds:
            return
        self._shown_at = time.monotonic()
        if self.is_terminal:
            self._write(sanitize_text(line)[: shutil.get_terminal_size().columns - 1])
        else:
            self.print_lines(line)

    def print_lines(self, *lines: str) -> None:
        """Print `lines` permanently, replacing the progress line."""
        self._write("".join(f"{sanitize_text(line)}\n" for line in lines))

    def close(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        print("\r\x1b[K" * self.is_terminal + text, end="", file=sys.stderr, flush=True)


def get_binary_stdout() -> BinaryIO:
    """Return stdout as a binary file, which sanitizes its output if stdout is a terminal."""
    return _TerminalWriter() if sys.stdout.isatty() else sys.stdout.buffer


class _TerminalWriter(io.BytesIO):
    """Writes crawled bytes to a terminal as text, without control characters."""

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def write(self, data: Any) -> int:
        lines = self._decode(data).expandtabs().split("\n")
        sys.stdout.write("\n".join(map(sanitize_text, lines)))
        return len(data)
