"""Adaptive revisit intervals: shorter after a page has changed, and longer after it has not."""

from collections.abc import Iterable

from webatlas.core.models.outcomes import SUSPENDED_OUTCOMES, Outcome
from webatlas.core.models.visit import Visit

SECONDS_PER_DAY = 24 * 3600.0
INITIAL_INTERVAL_SECONDS = SECONDS_PER_DAY
MIN_INTERVAL_SECONDS = 3600.0

# Below 1, so that a nightly job finds a daily page due even if it starts slightly early.
_DUE_INTERVAL_RATIO = 0.8


def is_revisit_due(history: Iterable[Visit], now: float, max_interval: float) -> bool:
    """Whether the page with `history` is due at `now`. `max_interval` is in seconds."""
    interval, last_check_time = INITIAL_INTERVAL_SECONDS, 0.0
    previous_state: tuple[str, str, int | None] | None = None
    for visit in history:
        if visit.outcome in SUSPENDED_OUTCOMES:
            continue
        is_unchanged = visit.outcome == Outcome.UNCHANGED
        state = previous_state if is_unchanged else (visit.digest, visit.location, visit.status)
        if previous_state and state and state != previous_state:
            # A page that was just deleted, moved or restored is likely to change again.
            limit = (
                interval / 2
                if state[0] and previous_state[0]
                else min(interval / 2, INITIAL_INTERVAL_SECONDS)
            )
            interval = max(limit, MIN_INTERVAL_SECONDS)
        elif previous_state:
            # An early check, as by `--refresh all`, extends the interval only by the elapsed time.
            interval = min(
                interval + max(0, min(visit.time - last_check_time, interval)), max_interval
            )
        previous_state, last_check_time = state, visit.time
    is_clock_skewed = last_check_time > now + MIN_INTERVAL_SECONDS
    return (
        is_clock_skewed
        or now - last_check_time >= min(interval, max_interval) * _DUE_INTERVAL_RATIO
    )
