"""The `web` spider's download handler for http and https."""

from scrapy import Request
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response
from scrapy.responsetypes import responsetypes

from webatlas.core.parsing.markup import HTML_TYPES
from webatlas.crawler.download.client import HttpRequest
from webatlas.crawler.download.headers import ENCODED_BODY
from webatlas.crawler.engine import scrapy_patches
from webatlas.crawler.engine.components import get_components
from webatlas.crawler.engine.dispatcher import MAY_TRUNCATE
from webatlas.crawler.engine.web_adapter import BODY_FILTER


class HttpHandler(BaseDownloadHandler):
    """Sends Scrapy's requests through the worker's `HttpClient`."""

    lazy = True

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        client = get_components(crawler).client
        assert client
        self._client = client

    async def download_request(self, request: Request) -> Response:
        meta = request.meta
        http_response = await self._client.send(
            HttpRequest(
                request.url,
                request.method,
                scrapy_patches.get_request_headers(request),
                request.body,
                meta.get("proxy"),
                meta.get("download_timeout"),
                meta.get("download_maxsize"),
                meta.get(BODY_FILTER),
                MAY_TRUNCATE in meta,
            )
        )
        meta["download_latency"], media_type = http_response.latency, http_response.media_type
        meta[ENCODED_BODY] = http_response.encoded_body
        response_class = (
            HtmlResponse if media_type in HTML_TYPES else responsetypes.from_mimetype(media_type)
        )
        response = response_class(
            request.url, http_response.status, body=http_response.body, request=request
        )
        scrapy_patches.set_response_headers(response, http_response.headers)
        return response

    async def close(self) -> None:
        await self._client.close()
