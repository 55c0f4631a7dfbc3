"""The record that Redis stores for each request that ended in an error or was deferred."""

import msgspec

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Visit
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.frontier.messages import FailureReport

FAILURE_OUTCOMES = frozenset({Outcome.ERROR, Outcome.DEFERRED, Outcome.CRASH})
"""The outcomes that `webatlas failures` lists. lua/exchange.lua has the same set."""


class FailedRequest(msgspec.Struct):
    """A row of `webatlas failures`, and the queue entry that retries it. Field names are stored."""

    url: str
    outcome: Outcome
    status: int | None
    reason: Reason | None
    detail: str
    entry: str


def create_failure_report(queued_request: QueuedRequest, visit: Visit) -> FailureReport:
    """Return the report that lists `visit`, whose outcome is in `FAILURE_OUTCOMES`."""
    request = queued_request.metadata.request
    if isinstance(meta := request.get("meta"), dict) and "retry_times" in meta:
        # Give Scrapy's `RetryMiddleware` all its attempts again.
        request = request | {"meta": {key: meta[key] for key in meta if key != "retry_times"}}
    entry = queued_request.replace_metadata(attempts=0, not_before=0.0, request=request).encode()
    failure = FailedRequest(
        visit.url, visit.outcome, visit.status, visit.reason, visit.detail, entry
    )
    return FailureReport(get_host(visit.url), entry, msgspec.json.encode(failure).decode())
