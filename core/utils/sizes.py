"""Parses and formats human-readable byte sizes."""

import re

from webatlas.core.errors import UsageError

_PREFIXES = "kmgt"


def format_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def parse_size(text: str) -> int:
    """Read `500MB`, `1.5G`, `2GiB` or a number of bytes."""
    match = re.fullmatch(
        rf"(\d{{1,18}}(?:\.\d+)?) ?(?:([{_PREFIXES}])(i)?)?b?", text.strip().lower()
    )
    if not match:
        raise UsageError(f"{text!r} is not a size: write, for example, 500MB or 2GiB")
    power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
