"""Derives a URL's current state and change feed state from its visits."""

from collections.abc import Iterable, Iterator

from webatlas.core.models.outcomes import INDEXABLE_OUTCOMES, SUSPENDED_OUTCOMES, Outcome
from webatlas.core.models.visit import Visit


def exclude_check_visits(visits: list[Visit]) -> list[Visit]:
    """Drop the check visits of a URL that was also crawled, so that they never replace its page."""
    return visits if len(visits) < 2 else [visit for visit in visits if not visit.check] or visits


def compute_next_state(state: Visit | None, visit: Visit) -> Visit:
    """Return the visit that describes a URL after `visit`, given the previous `state`.

    Failures and placeholder pages do not replace a stored page; only a decisive visit does.
    """
    if state is None:
        return visit
    if state.outcome is Outcome.REMOVED:
        return state
    if visit.is_decisive or not state.is_decisive:
        return visit
    return visit if state.is_gone and visit.outcome not in SUSPENDED_OUTCOMES else state


def iter_feed_states(history: Iterable[Visit]) -> Iterator[tuple[Visit, Visit | None]]:
    """Yield each visit, and the URL's state for a consumer of the change feed after it.

    The state is a page, the redirect that replaced a page, or None.
    """
    feed_state: Visit | None = None
    is_removed = False
    for visit in history:
        is_removed = is_removed or visit.outcome is Outcome.REMOVED
        if visit.outcome in INDEXABLE_OUTCOMES:
            feed_state = (
                feed_state
                if feed_state and feed_state.digest == visit.digest and not feed_state.location
                else visit
            )
        elif visit.outcome is Outcome.NOINDEX or visit.is_gone:
            feed_state = None
        elif feed_state and visit.is_decisive and visit.location not in ("", feed_state.location):
            feed_state = visit
        yield visit, None if is_removed or visit.outcome is Outcome.FILTERED else feed_state
