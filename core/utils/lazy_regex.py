"""Regexes that are compiled on first use, so that a command pays only for those that it runs."""

import re
from typing import Any, cast


class _LazyPattern:
    """A proxy for `re.Pattern` that caches each attribute after its first access."""

    def __init__(self, source: str | bytes, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(re.compile(self._source, self._flags), name)
        return value


def compile_lazily[T: (str, bytes)](source: T, flags: int = 0) -> re.Pattern[T]:
    """Like `re.compile`, but the result cannot be passed to the functions of `re`."""
    return cast(re.Pattern[T], _LazyPattern(source, flags))
