"""Exponential backoff with jitter."""

import random
import time


class Backoff:
    """The delays between the attempts of one operation, which starts when this is created."""

    def __init__(self, initial_seconds: float = 0.25, max_seconds: float = 8) -> None:
        self._delay_seconds = initial_seconds
        self._max_seconds = max_seconds
        self._started_at = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started_at

    def sleep(self, min_seconds: float = 0) -> None:
        """Sleep for the next delay, or for `min_seconds` if that is longer."""
        time.sleep(max(min_seconds, self._delay_seconds * random.uniform(0.5, 1)))
        self._delay_seconds = min(2 * self._delay_seconds, self._max_seconds)
