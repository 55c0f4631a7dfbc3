"""Samples the page that a host returns for nonexistent URLs, to recognize its soft 404s."""

import re
from collections.abc import Awaitable, Callable
from secrets import token_hex

from scrapy.http import Response

from webatlas.core.models.outcomes import Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.parsing.html import parse_page_links
from webatlas.core.parsing.markup import HTML_TYPES, decode_body, parse_media_type
from webatlas.core.parsing.urls import get_host, get_origin, get_request_target
from webatlas.crawler.download.failures import Failure
from webatlas.crawler.download.headers import get_header, get_redirect_location
from webatlas.crawler.hosts.host_state import HostState
from webatlas.crawler.policy.not_found import NotFoundPage
from webatlas.crawler.policy.scope import Scope

PROBE_PATH_PREFIX = "webatlas-no-such-page-"

_MAX_PAGE_BYTES = 2 * 1024 * 1024
ERROR_PAGE_PATTERN = re.compile(r"404|not.?found|error", re.I)

type _RobotsCheck = Callable[[str], Rejection | None]
type _Download = Callable[[str, int], Awaitable[Response | Failure]]


class Soft404Detector:
    """Probes each host once per run with random URLs, and sets `HostState.not_found`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def is_probe_due(self, queued_request: QueuedRequest, host_state: HostState) -> bool:
        is_page = not (
            queued_request.metadata.sitemap
            or queued_request.metadata.request
            or queued_request.metadata.check
        )
        return is_page and not host_state.is_probed and self._scope.policy.probes

    async def probe_host(
        self, url: str, host_state: HostState, check_robots: _RobotsCheck, download: _Download
    ) -> None:
        """Probe the host of `url`, requesting only URLs that the scope and robots.txt allow."""
        base_url = get_origin(url) + (self._scope.find_path_prefix(url) or "/")
        samples = []
        for _ in range(2):
            probe_url = base_url + PROBE_PATH_PREFIX + token_hex(6)
            if not (sample := await self._fetch_sample(probe_url, check_robots, download)):
                break
            samples.append(sample)
        else:
            host_state.not_found = NotFoundPage.from_samples(samples)
        host_state.is_probed = True

    async def _fetch_sample(
        self, url: str, check_robots: _RobotsCheck, download: _Download, may_redirect: bool = True
    ) -> tuple[str, str, str] | None:
        if self._scope.check_filters(url, is_seed_or_sitemap=True) or check_robots(url):
            return None
        response = await download(url, _MAX_PAGE_BYTES)
        if not isinstance(response, Response):
            return None
        # Follow a redirect to an error page. One to the home page is inconclusive.
        target = get_redirect_location(response) if may_redirect else None
        if (
            target
            and get_origin(target) == get_origin(url)
            and self._scope.contains_url(target, get_host(url))
        ):
            is_error_page = ERROR_PAGE_PATTERN.search(get_request_target(target).partition("?")[0])
            return (
                await self._fetch_sample(target, check_robots, download, False)
                if is_error_page
                else None
            )
        content_type = get_header(response, b"Content-Type")
        if response.status != 200 or parse_media_type(content_type) not in HTML_TYPES:
            return None
        title = parse_page_links(url, response.body, content_type).title
        return url, title, decode_body(response.body, content_type)[0].lower()
