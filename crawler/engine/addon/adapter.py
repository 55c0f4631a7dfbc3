"""Converts an add-on spider's requests to and from `QueuedRequest`s, and classifies results."""

import asyncio
import gc
import logging
import time
from contextlib import suppress
from copy import copy
from secrets import randbits, token_hex
from typing import Any

from msgspec.structs import replace
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, DownloadCancelledError, IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.defer import ensure_awaitable
from twisted.internet.defer import CancelledError

from webatlas.core.errors import WebatlasError
from webatlas.core.models.crawl_status import CrawlStatus
from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.queued_request import MAX_URL_LENGTH, QueuedRequest, RequestMetadata
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.urls import canonicalize_url, compute_url_id, get_host
from webatlas.crawler.download import failures
from webatlas.crawler.download.cipher import WrongSecretError
from webatlas.crawler.download.results import FetchResult, create_rejected_result, create_result
from webatlas.crawler.engine import scrapy_patches
from webatlas.crawler.engine.addon.dupefilter import DistributedDupeFilter
from webatlas.crawler.engine.addon.local_requests import LocalRequests
from webatlas.crawler.engine.addon.page_writer import AddonPageWriter
from webatlas.crawler.engine.addon.recovery import CrashRecovery
from webatlas.crawler.engine.addon.rules import RuleResolver
from webatlas.crawler.engine.addon.spider_memory import SpiderMemory
from webatlas.crawler.engine.dispatcher import Dispatcher
from webatlas.crawler.engine.request_serializer import RequestSerializer
from webatlas.crawler.fleet.addon_joining import AddonJoinOptions
from webatlas.crawler.frontier.failed_requests import FAILURE_OUTCOMES
from webatlas.crawler.frontier.state_store import CrawlState
from webatlas.crawler.hosts.link_scheduler import LinkScheduler
from webatlas.crawler.hosts.recorder import OutcomeRecorder
from webatlas.crawler.items import PageItem
from webatlas.crawler.policy.options import SETTINGS, Policy, read_policy_overrides
from webatlas.crawler.policy.scope import Scope

logger = logging.getLogger(__name__)

_INTERRUPTION_REASONS = ("shutdown", "memusage_exceeded")
_CANCELLATION_ERRORS = (DownloadCancelledError, CancelledError, asyncio.CancelledError)
_FILTER_OPTIONS = ("include", "exclude", "allow_domains", "deny_domains")
_MAX_HOST_LENGTH = 255
_MAX_TIMESTAMP = (1 << 64) - 1


class AddonSpiderAdapter:
    """The `SpiderAdapter` of the add-on. Scrapy's middlewares handle retries and redirects."""

    dispatcher: Dispatcher  # It is created later, as it depends on this object.

    def __init__(
        self,
        crawler: Crawler,
        options: AddonJoinOptions,
        serializer: RequestSerializer,
        dupefilter: DistributedDupeFilter,
        link_scheduler: LinkScheduler,
        page_writer: AddonPageWriter | None,
        local_requests: LocalRequests,
        recovery: CrashRecovery,
        memory: SpiderMemory,
        recorder: OutcomeRecorder,
    ) -> None:
        assert crawler.spider
        self._crawler = crawler
        self._options = options
        self._serializer = serializer
        self._dupefilter = dupefilter
        self._link_scheduler = link_scheduler
        self._page_writer = page_writer
        self._local_requests = local_requests
        self._recovery = recovery
        self._memory = memory
        self._recorder = recorder
        self._rules = RuleResolver(crawler.spider)
        self._has_logged_local_request = False
        settings = crawler.settings
        self._is_lifo = "Fifo" not in str(settings["SCHEDULER_MEMORY_QUEUE"])
        self._start_queue = str(settings["SCHEDULER_START_MEMORY_QUEUE"] or "")
        self._filters = _create_url_filter(settings)
        self._process_id, self._queued_at = token_hex(3), 0
        self._ids_in_flight: dict[str, int] = {}

    async def open(self) -> None:
        await ensure_awaitable(self._dupefilter.local_filter.open())
        # By default the GC runs several times per page, and mostly traverses imported modules.
        gc.freeze()
        gc.set_threshold(20_000)

    def get_feed_start_time(self, state: CrawlState) -> float:
        return state.run / 1000

    def enqueue_request(
        self, request: Request, parent: QueuedRequest | None, is_start: bool
    ) -> bool:
        url = _get_queue_url(request.url) if self._filters else ""
        if self._filters and self._filters.check_filters(url, is_start):
            self._crawler.stats.inc_value("webatlas/filtered")
            return False
        fingerprint = self._dupefilter.compute_fingerprint(
            request, parent, self._link_scheduler.run.id if is_start else 0
        )
        if fingerprint is None:
            return False
        url = url or _get_queue_url(request.url)
        depth, sort_key = request.meta.get("depth"), self._compute_sort_key(request)
        serialized = self._serialize_request(request, url)
        metadata = RequestMetadata(
            seed=is_start,
            request=serialized or {},
            priority=int(request.priority),
            # `DistributedDupeFilter` needs an order that stays equal if the request is repeated.
            order=sort_key if serialized else fingerprint,
            not_before=scrapy_patches.get_delay_deadline(request),
        )
        referrer = compute_url_id(parent.url) if parent else b""
        queued_request = QueuedRequest(url, depth if type(depth) is int else 0, referrer, metadata)
        if serialized:
            self._link_scheduler.schedule_with_fingerprint(queued_request, fingerprint)
        elif self._local_requests.add_fingerprint(fingerprint):
            queued_request.entry = sort_key
            self._enqueue_local_request(request, queued_request, parent, is_start)
        else:
            return False
        self._increment_stats("enqueued", "redis" if serialized else "memory")
        return True

    def create_request(self, queued_request: QueuedRequest) -> Request:
        self._memory.start_watching()
        if request := self._local_requests.get_request(queued_request.entry):
            request_id = request.id
        else:
            request = self._deserialize_request(queued_request)
            request_id = int(queued_request.metadata.request["id"], 16)
        # A spider may yield one request twice, and in-flight requests need distinct ids.
        if request_id in self._ids_in_flight.values():
            request, request_id = copy(request), randbits(62)
        scrapy_patches.set_request_id(request, request_id)
        self._ids_in_flight[queued_request.entry] = request_id
        self._increment_stats("dequeued", "redis" if queued_request.metadata.request else "memory")
        return request

    def classify_response(
        self,
        queued_request: QueuedRequest,
        request: Request,
        output: Response | Request | BaseException,
    ) -> FetchResult | None:
        is_cancelled = isinstance(output, _CANCELLATION_ERRORS)
        if isinstance(output, CloseSpider) or (is_cancelled and not self._crawler.engine.running):
            return None
        if isinstance(output, Response):
            result = create_result(queued_request, Outcome.HANDLED, output)
            if output.status >= 400:
                result.visit.apply_rejection(Rejection(Outcome.ERROR, "", Reason.HTTP_STATUS))
        elif isinstance(output, Request):
            result = _classify_replacement(queued_request, request, output)
        elif isinstance(output, IgnoreRequest):
            detail = f"a middleware ignored the request: {output}"
            rejection = Rejection(Outcome.DROPPED, detail, Reason.MIDDLEWARE_IGNORED)
            result = create_rejected_result(queued_request, rejection)
        else:
            error = output if isinstance(output, Exception) else CancelledError(repr(output))
            rejection = failures.classify_exception(error).to_rejection(Outcome.ERROR)
            result = create_rejected_result(queued_request, rejection)
        if self._page_writer and request.method == "GET" and canonicalize_url(request.url):
            self._page_writer.store_result(result)
        result.response = None  # Only the spider's reference should keep the response in memory.
        return result

    def finalize_result(
        self, result: FetchResult, item: PageItem | None, item_error: Rejection | None
    ) -> FetchResult:
        self._dupefilter.discard_child_counts(result.queued_request)
        self._ids_in_flight.pop(result.queued_request.entry, None)
        if item_error:  # Suspend the request, so that it can be retried after the code is fixed.
            result.visit = replace(result.visit)
            result.visit.apply_rejection(item_error._replace(outcome=Outcome.DEFERRED))
        if self._local_requests.get_request(result.queued_request.entry):
            self._finish_local_request(result)
        else:
            self._recovery.on_request_finished(result.queued_request)
        return result

    def is_finished(self, reason: str, is_drained: bool) -> bool:
        """As in Scrapy, a spider that closes itself is finished, unless its queue persists."""
        return reason not in _INTERRUPTION_REASONS and (is_drained or not self._options.persists)

    async def close(self, reason: str, status: CrawlStatus | None) -> None:
        await ensure_awaitable(self._dupefilter.local_filter.close(reason))
        if status and status.suspended:
            logger.warning(
                "Items are missing: the spider's code failed on %d of its requests. See `webatlas "
                "failures`, and repeat them with `webatlas retry` or -s WEBATLAS_RETRY_FAILED=True",
                status.suspended,
            )
        if status and (count := status.outcomes.get(Outcome.CRASH)):
            raise WebatlasError(f"requests that were skipped because they crash processes: {count}")

    def _serialize_request(self, request: Request, url: str) -> dict[str, Any] | None:
        """Return None if `request` can run only in this process."""
        try:
            serialized = self._serializer.serialize_request(request, url)
        except Exception as error:  # Serializing calls methods of the request's values.
            if not self._has_logged_local_request:
                self._has_logged_local_request = True
                logger.warning(
                    "%s cannot be serialized (%s), so it runs in this process. Further such "
                    "requests are only counted, as scheduler/unserializable",
                    request,
                    error,
                )
            return None
        serialized["id"] = f"{request.id:x}"
        if signature := self._rules.get_signature(request):
            serialized["rule"] = signature
        return serialized

    def _deserialize_request(self, queued_request: QueuedRequest) -> Request:
        serialized, url = queued_request.metadata.request, queued_request.url
        try:
            request = self._serializer.deserialize_request(serialized, url, {}, {})
            if signature := serialized.get("rule"):
                self._rules.restore_index(request, signature)
        except WrongSecretError:
            raise
        except Exception as error:
            raise WebatlasError(
                f"this spider cannot load the request for {url}, which stays queued: {error}. "
                "Finish the crawl with the code that started it, or start afresh with "
                "-s SCHEDULER_FLUSH_ON_START=True"
            ) from None
        if serialized.get("is_retry"):
            # Its local descendants must run again, even if this process has run them before.
            self._local_requests.clear_fingerprints()
            self._dupefilter.clear_recent()
        return request

    def _enqueue_local_request(
        self, request: Request, local: QueuedRequest, parent: QueuedRequest | None, is_start: bool
    ) -> None:
        self._local_requests.add_request(local.entry, request, parent, is_start)
        self.dispatcher.submit_local_request(local).result.add_done_callback(
            self._check_local_fetch
        )
        self._crawler.stats.inc_value("scheduler/unserializable")

    def _check_local_fetch(self, result: asyncio.Future[FetchResult | None]) -> None:
        """Stop the worker after an exception, as a host session does for its fetches."""
        pool = self._recovery.worker.pool
        pool.error = pool.error or result.exception()

    def _finish_local_request(self, result: FetchResult) -> None:
        visit = result.visit
        if not (root := self._local_requests.remove_request(result.queued_request.entry)):
            self._recorder.record_result(result)
            return
        if visit.outcome not in FAILURE_OUTCOMES:
            self._recorder.record_result(result)
        else:
            # Only a request in the frontier can be listed and retried, so fail a copy of `root`.
            detail = f"{visit.url}: {visit.detail or f'HTTP {visit.status}'}"
            self._recovery.repeat_request(root, failure=(visit.outcome, detail, visit.reason))
        self._recovery.on_descendant_finished(root)

    def _compute_sort_key(self, request: Request) -> str:
        """Return a unique key that orders requests of equal priority as Scrapy's queues would."""
        self._queued_at = timestamp = max(time.time_ns(), self._queued_at + 1)
        is_start = bool(self._start_queue and request.meta.get("is_start_request"))
        is_lifo = "Lifo" in self._start_queue if is_start else self._is_lifo
        position = _MAX_TIMESTAMP - timestamp if is_lifo else timestamp
        return f"{is_start:d}{position:016x}{self._process_id}"

    def _increment_stats(self, event: str, queue: str) -> None:
        self._crawler.stats.inc_value(f"scheduler/{event}")
        self._crawler.stats.inc_value(f"scheduler/{event}/{queue}")


def _create_url_filter(settings: BaseSettings) -> Scope | None:
    """Return a filter for the configured `_FILTER_OPTIONS`. Warn about other policy settings."""
    configured = [
        f for f, name in SETTINGS.items() if "WEBATLAS" in name and settings.getpriority(name)
    ]
    if ignored := [SETTINGS[field] for field in configured if field not in _FILTER_OPTIONS]:
        logger.warning("Ignoring %s, which only a WebSpider supports", ", ".join(ignored))
    if len(configured) == len(ignored):
        return None
    return Scope(
        Policy(**{f: v for f, v in read_policy_overrides(settings).items() if f in _FILTER_OPTIONS})
    )


def _get_queue_url(url: str) -> str:
    """Return the URL to queue. Non-HTTP URLs, such as file: and data:, share a dummy host."""
    canonical_url = canonicalize_url(url)
    if not canonical_url or len(get_host(canonical_url)) > _MAX_HOST_LENGTH:
        return "http://other.invalid/"
    return canonical_url[:MAX_URL_LENGTH]


def _classify_replacement(
    queued_request: QueuedRequest, request: Request, successor: Request
) -> FetchResult:
    redirect_reasons: list[Any] = successor.meta.get("redirect_reasons", [])
    if len(redirect_reasons) <= len(request.meta.get("redirect_reasons", ())):
        detail = "a middleware replaced the request"
        rejection = Rejection(Outcome.DROPPED, detail, Reason.MIDDLEWARE_REPLACED)
        return create_rejected_result(queued_request, rejection)
    result = create_result(queued_request, Outcome.REDIRECT)
    result.visit.location = canonicalize_url(successor.url) or ""
    with suppress(ValueError):  # The reason may be "meta refresh".
        result.visit.status = int(redirect_reasons[-1])
    return result
