"""Converts a `WebSpider`'s requests to and from `QueuedRequest`s, and classifies results."""

import asyncio
import gc
import logging
from functools import partial
from typing import Any
from uuid import uuid4

from msgspec.structs import replace
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from webatlas.core.errors import WebatlasError
from webatlas.core.models.crawl_status import CrawlStatus
from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.queued_request import QueuedRequest, RequestMetadata
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.seeds import Seed
from webatlas.core.parsing.sitemaps import MAX_SITEMAP_BYTES
from webatlas.core.parsing.urls import canonicalize_url, compute_url_id, get_host
from webatlas.crawler.download import failures
from webatlas.crawler.download.headers import ENCODED_BODY, build_if_none_match
from webatlas.crawler.download.results import (
    FetchResult,
    classify_response,
    create_failure_result,
    create_rejected_result,
    is_stylesheet_to_parse,
    may_be_accepted_type,
)
from webatlas.crawler.engine.request_serializer import RequestSerializer
from webatlas.crawler.fleet.seed_injector import SeedInjector
from webatlas.crawler.frontier.state_store import CrawlState
from webatlas.crawler.hosts.link_scheduler import LinkScheduler
from webatlas.crawler.items import PageItem
from webatlas.crawler.policy.checks import create_page_checks
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.render.browser import INSTALL_HINT
from webatlas.crawler.render.renderer import Renderer
from webatlas.crawler.storage_protocols import CrawlHistory

logger = logging.getLogger(__name__)

BODY_FILTER = "webatlas_body_filter"
"""A key of `Request.meta`: a predicate on the media type that decides whether to read the body."""

# These are set for each fetch, so they are not queued when a spider passes on `response.meta`.
_PER_FETCH_META_KEYS = frozenset(
    {"verbatim_url", "depth", "download_latency", "skip_dupefilter_once", BODY_FILTER, ENCODED_BODY}
)
_NOT_STORED = Rejection(
    Outcome.HANDLED, "the spider handled the response without storing it", Reason.SPIDER_HANDLED
)
_REPLACED = Rejection(
    Outcome.HANDLED, "a downloader middleware replaced the request", Reason.MIDDLEWARE_REPLACED
)


class WebSpiderAdapter:
    """The `SpiderAdapter` of a `WebSpider`."""

    def __init__(
        self,
        settings: BaseSettings,
        serializer: RequestSerializer,
        scope: Scope,
        seed_injector: SeedInjector,
        link_scheduler: LinkScheduler,
        history: CrawlHistory,
        renderer: Renderer,
    ) -> None:
        self._max_retries = (
            settings.getint("RETRY_TIMES") if settings.getbool("RETRY_ENABLED") else 0
        )
        self._serializer = serializer
        self._scope = scope
        self._seed_injector = seed_injector
        self._link_scheduler = link_scheduler
        self._history = history
        self._renderer = renderer
        self._is_first_run = False

    async def open(self) -> None:
        self._is_first_run = self._history.is_empty()
        _tune_process()

    def get_feed_start_time(self, state: CrawlState) -> float:
        # Only a refresh fetches pages again, so other runs append to the items of earlier runs.
        return state.run / 1000 if state.refresh or self._is_first_run else 0

    def enqueue_request(
        self, request: Request, parent: QueuedRequest | None, is_start: bool
    ) -> bool:
        """Queue `request`. If it has no `parent`, it becomes a seed."""
        if not (url := canonicalize_url(request.url)):
            logger.error("Cannot queue %s: only http and https are fetched", request)
            return False
        meta = {
            key: value for key, value in request.meta.items() if not _is_per_fetch_meta(key, value)
        }
        serialized = self._serializer.serialize_fields(_add_cookie_header(request), meta)
        if serialized.get("callback") == "parse":
            del serialized["callback"]
        is_forced = request.dont_filter or request.meta.get("skip_dupefilter_once")
        if parent is None:
            # Every worker runs `start()`, so even `dont_filter` must not repeat its requests.
            self._seed_injector.add_seed(Seed(url), serialized)
        elif is_forced or self._scope.contains_url(url, get_host(url)):
            queued_request = QueuedRequest(
                url,
                parent.depth + 1,
                compute_url_id(parent.url),
                RequestMetadata(request=serialized),
            )
            self._link_scheduler.schedule_request(
                queued_request, uuid4().hex if is_forced else "", request.priority > 0
            )
        else:
            return False
        return True

    def create_request(self, queued_request: QueuedRequest) -> Request:
        metadata = queued_request.metadata
        meta: dict[str, Any] = {"verbatim_url": True, "depth": queued_request.depth}
        headers = {}
        if metadata.etag:
            headers["If-None-Match"] = build_if_none_match(metadata.etag)
        if metadata.last_modified:
            headers["If-Modified-Since"] = metadata.last_modified
        if metadata.request:
            return self._serializer.deserialize_request(
                metadata.request, queued_request.url, meta, headers
            )
        # Setting the handler prevents Scrapy from parsing the URL.
        meta["download_handler"] = queued_request.url.partition(":")[0]
        if metadata.check:  # Checks use GET, since many servers handle HEAD incorrectly.
            meta[BODY_FILTER] = partial(is_stylesheet_to_parse, queued_request)
        elif metadata.sitemap:
            meta["download_maxsize"] = MAX_SITEMAP_BYTES
        elif not metadata.seed:  # A seed's body is always read, since it may be a sitemap.
            meta[BODY_FILTER] = partial(
                may_be_accepted_type, self._scope.policy.types, queued_request.url
            )
        return Request(queued_request.url, headers=headers, meta=meta)

    def classify_response(
        self,
        queued_request: QueuedRequest,
        request: Request,
        output: Response | Request | BaseException,
    ) -> FetchResult:
        if isinstance(output, Response):
            types, follows_redirects = (
                self._scope.policy.types,
                not request.meta.get("dont_redirect"),
            )
            return classify_response(
                queued_request, output, types, self._max_retries, follows_redirects
            )
        if isinstance(output, Exception):
            return create_failure_result(
                queued_request, failures.classify_exception(output), self._max_retries
            )
        return create_rejected_result(queued_request, _REPLACED)

    def finalize_result(
        self, result: FetchResult, item: PageItem | None, item_error: Rejection | None
    ) -> FetchResult:
        if item is None or not item.is_stored:
            visit = result.visit
            if result.is_page:  # A placeholder page already has its outcome.
                visit = replace(visit)
                visit.apply_rejection(item_error or _NOT_STORED)
            elif item is None:
                return result
            links = None if item is None else item.get_links()
            return FetchResult(result.queued_request, visit, result.response, links=links)
        # If a pipeline changed the links after `StorePipeline`, a second record stores them.
        is_recorded = (modified_links := item.get_modified_links()) == item.visit.links
        visit = item.visit if is_recorded else replace(item.visit, links=modified_links)
        links, scope = item.get_links(), self._scope
        checks = create_page_checks(visit, item.body, links, scope) if scope.policy.check else ()
        return FetchResult(
            result.queued_request, visit, result.response, None, None, links, is_recorded, checks
        )

    def is_finished(self, reason: str, is_drained: bool) -> bool:
        return is_drained

    async def close(self, reason: str, status: CrawlStatus | None) -> None:
        if status and status.refresh:
            for line in await asyncio.to_thread(
                self._history.describe_unavailable_pages, status.run
            ):
                logger.warning("%s", line)
        if status and Outcome.SHELL in status.outcomes and not self._renderer.is_available:
            logger.warning("Some pages are empty without JavaScript: %s", INSTALL_HINT)
        if status and self._has_no_pages(status):
            cause = self._history.describe_seed_failure(self._scope.rules)
            raise WebatlasError(f"no seed could be fetched: {cause}")

    def _has_no_pages(self, status: CrawlStatus) -> bool:
        totals = status.totals
        if totals.pages:
            return False
        # If no page is due, a refresh requests only URLs that failed before, which may fail again.
        if status.refresh and self._history.has_failed_stored_page(status.run):
            return True
        return not (totals.stored or {Outcome.HANDLED, Outcome.DROPPED} & {*status.outcomes})


def _add_cookie_header(request: Request) -> Request:
    if not (cookies := request.cookies):
        return request
    pairs = (
        cookies.items() if isinstance(cookies, dict) else [(c["name"], c["value"]) for c in cookies]
    )
    copy = request.copy()
    copy.headers.appendlist(
        "Cookie", "; ".join(f"{_to_text(name)}={_to_text(v)}" for name, v in pairs)
    )
    return copy


def _is_per_fetch_meta(key: str, value: object) -> bool:
    return key in _PER_FETCH_META_KEYS or (key == "download_handler" and value in ("http", "https"))


def _to_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _tune_process() -> None:
    # By default the GC runs every few pages, and mostly traverses imported modules.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    gc.enable()
    # Freeing a large block raises glibc's mmap threshold, so that bodies reuse heap memory.
    bytes(8 << 20)
