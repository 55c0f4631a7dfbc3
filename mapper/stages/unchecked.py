"""Detects URLs whose latest visit proves neither that they work nor that they are broken."""

from webatlas.core.models.outcomes import SUSPENDED_OUTCOMES, Outcome
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Check
from webatlas.storage.repository.catalogue import Entry

_INCONCLUSIVE_OUTCOMES = SUSPENDED_OUTCOMES - {Outcome.DEFERRED, Outcome.SHELL, Outcome.DOUBTED}


def get_unchecked_reason(entry: Entry, has_checks: bool) -> str:
    """Return why the latest visit of `entry` is inconclusive, or "" if it is conclusive."""
    visit = entry.latest
    detail = visit.detail or str(visit.outcome)
    if visit.outcome is Outcome.DEFERRED:
        # When a host is abandoned, the visit of each remaining URL has the host's reason code.
        is_rejected = (
            visit.is_rate_limited
            or visit.reason is Reason.PROXY_AUTHENTICATION
            or (visit.reason is Reason.PROXY_UNREACHABLE and visit.status is None)
        )
        is_unrequested = visit.check and visit.reason is Reason.ROBOTS_STATUS
        return detail if is_rejected or is_unrequested else ""
    if visit.check is Check.LINK and visit.status in (401, 403):
        return detail  # Many sites return these statuses to every automated client.
    is_reportable = visit.outcome is Outcome.CHALLENGE or (
        has_checks and not entry.visit.is_decisive
    )
    return detail if is_reportable and visit.outcome in _INCONCLUSIVE_OUTCOMES else ""
