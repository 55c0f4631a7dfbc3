"""The `web` spider's downloader."""

import asyncio
from collections.abc import Coroutine
from traceback import clear_frames
from typing import Any

from scrapy import Request, Spider
from scrapy.core.downloader.handlers import DownloadHandlers
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.utils.misc import build_from_crawler
from twisted.internet.defer import Deferred

from webatlas.core.parsing.urls import canonicalize_url, get_host
from webatlas.crawler.download.results import FetchResult
from webatlas.crawler.engine import scrapy_patches
from webatlas.crawler.engine.components import get_components
from webatlas.crawler.engine.dispatcher import MAY_TRUNCATE
from webatlas.crawler.frontier.rate_limiter import Permit

_MAX_BYTES_IN_FLIGHT = 16 * 1024 * 1024


class Downloader:
    """Replaces Scrapy's downloader. It has no slots or delays, since host sessions throttle."""

    def __init__(self, crawler: Crawler) -> None:
        self.active: dict[Request, asyncio.Task[Any] | None] = {}  # None until it has started
        self.handlers = DownloadHandlers(crawler)
        self.middleware = build_from_crawler(DownloaderMiddlewareManager, crawler)
        components = get_components(crawler)
        self._dispatcher = components.dispatcher
        self._rate_limiter, self._scope = components.worker.rate_limiter, components.scope
        self._spider = crawler.spider
        self._stats = crawler.stats
        self._max_active = crawler.settings.getint("CONCURRENT_REQUESTS") or 1 << 16
        self._average_body_size = 100_000.0

    def fetch(self, request: Request) -> Deferred[Response | Request]:
        return Deferred.fromFuture(asyncio.create_task(self.download(request)))

    def download(self, request: Request) -> Coroutine[Any, Any, Response | Request]:
        """Mark `request` as active immediately. The caller must await the returned coroutine."""
        self.active[request] = None
        return self._fetch(request)

    def needs_backout(self) -> bool:
        count = len(self.active)
        return count >= self._max_active or (
            count > 4 and count * self._average_body_size > _MAX_BYTES_IN_FLIGHT
        )

    def abort_downloads(self) -> None:
        """Cancel active downloads. Their requests stay leased, so they are fetched later."""
        for request in self.active:
            # Cancel in the next loop iteration, when the download's task has started.
            asyncio.get_running_loop().call_soon(self._cancel_download, request)

    async def stop(self) -> int:
        self.abort_downloads()
        return len(self.active)

    def close(self) -> None:
        """Do nothing. The handlers close themselves when the engine stops."""

    def _cancel_download(self, request: Request) -> None:
        if task := self.active.get(request):  # An inactive request's task may be in the pipelines.
            task.cancel()

    async def _fetch(self, request: Request) -> Response | Request:
        self.active[request] = asyncio.current_task()
        download = self.handlers.download_request_async
        if not self._dispatcher.get_queued_request(request.id) and MAY_TRUNCATE not in request.meta:
            download = self._download_with_permit
        try:
            if self.middleware.middlewares:
                output = await self.middleware.download_async(download, request)
                if isinstance(output, Response):
                    scrapy_patches.normalize_header_names(output)
            else:
                output = await download(request)
        except asyncio.CancelledError:
            request.errback = None
            raise IgnoreRequest("abandoned") from None
        except CloseSpider:
            raise
        except Exception as error:
            _clear_traceback_frames(error)
            result = self._dispatcher.on_downloaded(request, error)
            raise (_select_exception(error, result, request) if result else error) from None
        finally:
            del self.active[request]
        result = self._dispatcher.on_downloaded(request, output)
        if isinstance(output, Response):
            self._stats.inc_value("response_received_count")
        if not result or not result.response:
            return output
        self._average_body_size += (len(result.response.body) - self._average_body_size) / 16
        if not result.is_page:
            _route_non_page_response(result, result.response, request, self._spider)
        return result.response

    async def _download_with_permit(self, request: Request) -> Response:
        """Rate-limit a request that a spider or pipeline sent directly, without a host session."""
        host = get_host(url) if (url := canonicalize_url(request.url)) else ""
        async with self._rate_limiter.acquire_permit(Permit(host, self._scope.policy.delay)):
            return await self.handlers.download_request_async(request)


def ignore_response(response: Response, **_: Any) -> None:
    """A no-op callback for responses that are not pages."""


def _route_non_page_response(
    result: FetchResult, response: Response, request: Request, spider: Spider | None
) -> None:
    """Skip the callback, unless `handle_httpstatus_*` allows the status. Raise for an errback."""
    if response.status >= 300 and not result.retry and not result.visit.location:
        meta = request.meta
        handled_statuses = meta.get(
            "handle_httpstatus_list", getattr(spider, "handle_httpstatus_list", ())
        )
        if response.status in handled_statuses or meta.get("handle_httpstatus_all"):
            return
        if request.errback:
            raise HttpError(response, f"Ignoring {result.visit.detail or response.status}")
    request.callback = ignore_response


def _select_exception(error: Exception, result: FetchResult, request: Request) -> Exception:
    """Return the exception to raise. Only an errback receives `error`, after the last retry."""
    if result.retry:
        request.errback = None
    return error if request.errback else IgnoreRequest(result.visit.detail)


def _clear_traceback_frames(error: BaseException | None) -> None:
    """Free the frames' locals, which may reference a large body until the next GC run."""
    while error:
        clear_frames(error.__traceback__)
        error = error.__context__
