"""The last step in processing a request: recording its outcome."""

from functools import partial

from webatlas.core.models.outcomes import FETCHED_OUTCOMES, SUSPENDED_OUTCOMES, Outcome
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.markup import parse_media_type
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.download.headers import serialize_head
from webatlas.crawler.download.results import FetchResult
from webatlas.crawler.frontier.failed_requests import FAILURE_OUTCOMES, create_failure_report
from webatlas.crawler.frontier.group_commit import GroupCommit
from webatlas.crawler.frontier.messages import DIGEST_PREFIX_LENGTH, RETRY, Acknowledgement
from webatlas.crawler.frontier.rate_limiter import RateLimiter
from webatlas.crawler.storage_protocols import RecordWriter

_SUCCESS_OUTCOMES = FETCHED_OUTCOMES | {Outcome.HANDLED}


class OutcomeRecorder:
    """Writes each visit, and acknowledges its request once the record is durable."""

    def __init__(
        self, writer: RecordWriter, commits: GroupCommit, rate_limiter: RateLimiter
    ) -> None:
        self.page_count = self.byte_count = 0  # fetched by this worker
        self._writer = writer
        self._commits = commits
        self._rate_limiter = rate_limiter

    def record_result(self, result: FetchResult, claim: str = "") -> None:
        """Record and acknowledge `result`, and then release its `claim` on the page budget."""
        if not result.retry:
            self.page_count += result.visit.outcome in _SUCCESS_OUTCOMES
            self.byte_count += 0 if result.visit.check else result.visit.size
            if not result.is_recorded and not _is_repeated_rejection(result):
                self._write_visit(result)
        release = partial(self._rate_limiter.release_claim, claim) if claim else None
        acknowledgement = _create_acknowledgement(result)
        if acknowledgement.outcome in FAILURE_OUTCOMES:
            # This visit supersedes the record that `recorded` identifies.
            failed_request = result.queued_request.replace_metadata(recorded="")
            self._commits.add_report(create_failure_report(failed_request, result.visit))
        elif (
            acknowledgement.outcome is Outcome.DROPPED
            and result.visit.reason is Reason.MIDDLEWARE_REPLACED
        ):
            acknowledgement.outcome = RETRY  # Its replacement is queued, and gets the outcome.
        self._commits.add_report(acknowledgement, release)

    def requeue_request(self, queued_request: QueuedRequest, replacement: QueuedRequest) -> None:
        """Remove the unfetched `queued_request`, and append `replacement` to the host's queue."""
        self._commits.add_report(
            Acknowledgement(
                get_host(queued_request.url),
                queued_request.entry,
                RETRY,
                requeued_entry=replacement.encode(),
            )
        )

    def _write_visit(self, result: FetchResult) -> None:
        visit, response = result.visit, result.response
        if response is None or not (visit.digest or visit.outcome is Outcome.UNCHANGED):
            self._writer.append(visit)
            return
        is_new = (
            visit.outcome is Outcome.SITEMAP
            and visit.digest != result.queued_request.metadata.digest
        )
        body = response.body if is_new else None  # Only `StorePipeline` stores page bodies.
        self._writer.append(visit, serialize_head(response, visit.size), body)


def _compute_rejection_hash(result: FetchResult) -> str:
    """Return the outcome's hash if it was decided without a request, or else ""."""
    metadata = result.queued_request.metadata
    is_requested = result.response is not None or result.failure or metadata.attempts
    # A seed's record dates its verdict, and a spider's journal has only the current run.
    if is_requested or metadata.seed or metadata.request or metadata.order:
        return ""
    return result.visit.compute_outcome_hash()


def _is_repeated_rejection(result: FetchResult) -> bool:
    """Return whether the URL's last record already has this outcome, with the same cause."""
    recorded_hash = result.queued_request.metadata.recorded
    return bool(recorded_hash) and recorded_hash == _compute_rejection_hash(result)


def _create_acknowledgement(result: FetchResult) -> Acknowledgement:
    visit, queued_request = result.visit, result.queued_request
    acknowledgement = Acknowledgement(
        get_host(queued_request.url), queued_request.entry, visit.outcome, visit.status or 0
    )
    if result.retry:
        acknowledgement.outcome, acknowledgement.requeued_entry = RETRY, result.retry.encode()
    elif visit.outcome in SUSPENDED_OUTCOMES:
        acknowledgement.requeued_entry = queued_request.replace_metadata(
            attempts=0, not_before=0.0, recorded=_compute_rejection_hash(result)
        ).encode()
    if visit.digest:
        acknowledgement.media_type, acknowledgement.size = (
            parse_media_type(visit.content_type)[:80],
            visit.size,
        )
    if result.is_page:
        acknowledgement.is_new_page = queued_request.is_new_page
        # An unchanged page's body may be in another data directory. See `StorePipeline`.
        if visit.digest != queued_request.metadata.digest:
            acknowledgement.digest_prefix = visit.digest[:DIGEST_PREFIX_LENGTH]
    return acknowledgement
