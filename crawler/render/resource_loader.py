"""Fetches the subresources that rendered pages request, such as scripts and API responses."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace

from cachetools import FIFOCache, TTLCache
from scrapy.http import Response

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.domains import get_registered_domain_or_host
from webatlas.core.parsing.robots import Robots, parse_robots
from webatlas.core.parsing.urls import (
    canonicalize_url,
    get_host,
    get_hostname,
    get_origin,
    get_request_target,
)
from webatlas.crawler.download import failures
from webatlas.crawler.download.client import HttpClient, HttpRequest, HttpResponse
from webatlas.crawler.download.dns import DnsResolver
from webatlas.crawler.download.failures import Failure
from webatlas.crawler.download.robots import fetch_robots
from webatlas.crawler.frontier.rate_limiter import Permit, RateLimiter
from webatlas.crawler.hosts.leased_hosts import LeasedHostRegistry
from webatlas.crawler.hosts.throttle import MAX_CRAWL_DELAY_SECONDS
from webatlas.crawler.policy.scope import Scope

MAX_RESOURCE_BYTES = 16 * 1024 * 1024

_CACHE_BYTES, _CACHE_SECONDS = 64 * 1024 * 1024, 3600
_MAX_ORIGIN_COUNT = 1000
_RETRY_SECONDS = 5  # after a robots.txt failure, during which the origin's resources are blocked
_TIMEOUT_SECONDS = 10.0
_MAX_CONCURRENCY = 6  # for one page
_METHODS = frozenset({"GET", "HEAD", "POST", "OPTIONS"})
_CLIENT_HEADERS = frozenset({"cookie", "user-agent", "accept-encoding", "host", "content-length"})
_SKIPPED_TYPES = ("image/", "video/", "audio/", "font/", "text/event-stream")
_TRACKER = re.compile(
    r"(?:^|\.)(?:google-analytics|googletagmanager|googlesyndication|googleadservices|doubleclick"
    r"|analytics\.google|connect\.facebook|hotjar|clarity|segment|mixpanel|amplitude|fullstory"
    r"|scorecardresearch|quantserve|criteo|taboola|outbrain|adnxs|amazon-adsystem|nr-data|newrelic"
    r"|sentry|sentry-cdn|plausible|matomo|cloudflareinsights|hs-analytics|hs-scripts|licdn"
    r"|ads-twitter|adobedtm|demdex|omtrdc|siteimproveanalytics|chartbeat|mc\.yandex|hm\.baidu"
    r"|cookielaw|cookiebot|onetrust)\.[a-z]+$|/(?:matomo|piwik|gtag/js|gtm)(?:\.js|\.php|$)"
)
_ROBOTS_UNAVAILABLE = Rejection(
    Outcome.DEFERRED, "its robots.txt is unavailable", Reason.RENDER_FAILED
)
_DISALLOW_ALL = parse_robots(b"User-agent: *\nDisallow: /")


class ResourceLoader:
    """Applies filters, robots.txt and rate limits to subresources, and caches the responses."""

    def __init__(
        self,
        client: HttpClient,
        dns: DnsResolver,
        scope: Scope,
        rate_limiter: RateLimiter,
        leased_hosts: LeasedHostRegistry,
    ) -> None:
        self._client = client
        self._dns = dns
        self._scope = scope
        self._rate_limiter = rate_limiter
        self._leased_hosts = leased_hosts
        self._robots = FIFOCache[str, tuple[float, asyncio.Task[Robots]]](_MAX_ORIGIN_COUNT)
        self._cache = TTLCache[tuple[str, str], HttpResponse](
            _CACHE_BYTES, _CACHE_SECONDS, getsizeof=_estimate_size
        )

    def create_page_loader(
        self, page_url: str, errors: list[Rejection]
    ) -> Callable[[HttpRequest], Awaitable[HttpResponse | None]]:
        """Return the load function for one page. It appends first-party failures to `errors`."""
        semaphore, domain = (
            asyncio.Semaphore(_MAX_CONCURRENCY),
            get_registered_domain_or_host(get_host(page_url)),
        )

        async def load(request: HttpRequest) -> HttpResponse | None:
            url = canonicalize_url(request.url)
            if not url or request.method not in _METHODS or not self._is_allowed(url):
                return None
            is_first_party = get_registered_domain_or_host(get_host(url)) == domain
            headers = [pair for pair in request.headers if pair[0].lower() not in _CLIENT_HEADERS]
            # Never send credentials or cookies with a third-party request, to prevent CSRF.
            request = replace(request, headers=headers, is_anonymous=not is_first_party)
            async with semaphore:
                response, error_detail = await self._fetch_resource(
                    request, url, domain if is_first_party else ""
                )
            if error_detail and is_first_party:
                errors.append(error_detail._replace(detail=f"{url}: {error_detail.detail}"))
            return response

        return load

    def _is_allowed(self, url: str) -> bool:
        name, path = get_hostname(get_host(url)), get_request_target(url).partition("?")[0]
        if _TRACKER.search(name) or _TRACKER.search(path) or self._scope.is_removed(url):
            return False
        return not self._scope.check_filters(url, is_seed_or_sitemap=True)

    async def _fetch_resource(
        self, request: HttpRequest, url: str, domain: str
    ) -> tuple[HttpResponse | None, Rejection | None]:
        """Return the response, if any, and a rejection if the failure may be transient."""
        key, is_get = (domain, request.url), request.method == "GET"
        if is_get and (cached := self._cache.get(key)):
            return cached, None
        robots = await self._get_robots(url)
        if not robots.allows(get_request_target(url)):
            return None, _ROBOTS_UNAVAILABLE if robots is _DISALLOW_ALL else None
        request.max_size, request.body_filter = (
            MAX_RESOURCE_BYTES,
            lambda media_type, _: not media_type.startswith(_SKIPPED_TYPES),
        )
        try:
            response = await self._send_request(request, robots.delay)
        except Exception as error:
            failure = failures.classify_exception(error)
            return None, failure.to_rejection() if failure.outcome is Outcome.DEFERRED else None
        if response.status >= 500 or response.status in (401, 403, 429):
            return response, failures.classify_status(response.status).to_rejection(
                Outcome.DEFERRED
            )
        if is_get and _is_cacheable(response) and _estimate_size(response) <= _CACHE_BYTES:
            self._cache[key] = response
        return response, None

    async def _send_request(self, request: HttpRequest, crawl_delay: float = 0) -> HttpResponse:
        policy, host = self._scope.policy, get_host(request.url)
        address = (
            await self._dns.resolve_first_address(get_hostname(host))
            if policy.address_delay
            else ""
        )
        delay = max(policy.delay, min(crawl_delay, MAX_CRAWL_DELAY_SECONDS))
        permit = Permit(
            host if delay else "", delay, timeout_seconds=_TIMEOUT_SECONDS, address=address
        )
        async with self._rate_limiter.acquire_permit(permit) if delay or address else nullcontext():
            return await self._client.send(replace(request, timeout=_TIMEOUT_SECONDS))

    async def _get_robots(self, url: str) -> Robots:
        if not self._scope.obeys_robots(url):
            return Robots()
        host_state, origin = self._leased_hosts.get_host_state(get_host(url)), get_origin(url)
        if host_state and (origin_state := host_state.origins.get(url[:5])) and origin_state.robots:
            return origin_state.robots
        if origin not in self._robots or _is_stale(*self._robots[origin]):
            task = asyncio.create_task(self._fetch_robots(origin + "/robots.txt"))
            self._robots[origin] = time.monotonic(), task
        return await asyncio.shield(self._robots[origin][1])

    async def _fetch_robots(self, url: str) -> Robots:
        result = await fetch_robots(url, self._download_robots)
        if isinstance(result, Robots):
            return result
        # The SSRF filter rejects each request to a blocked host by itself.
        return Robots() if result.outcome is Outcome.BLOCKED else _DISALLOW_ALL

    async def _download_robots(self, url: str, max_size: int) -> Response | Failure:
        try:
            response = await self._send_request(
                HttpRequest(url, max_size=max_size, may_truncate=True)
            )
        except Exception as error:
            return failures.classify_exception(error)
        headers = {name.title(): value for name, value in response.headers}
        return Response(url, response.status, headers, response.body)


def _is_stale(requested_at: float, robots: asyncio.Task[Robots]) -> bool:
    has_failed = robots.done() and robots.result() is _DISALLOW_ALL
    return time.monotonic() - requested_at > (_RETRY_SECONDS if has_failed else _CACHE_SECONDS)


def _is_cacheable(response: HttpResponse) -> bool:
    """Scripts and CSS ignore no-store, or a site's bundle would be fetched for every page."""
    is_code = "script" in response.media_type or response.media_type == "text/css"
    return is_code or "no-store" not in _get_header(response, b"cache-control")


def _get_header(response: HttpResponse, name: bytes) -> str:
    return next((v.decode("latin-1") for n, v in response.headers if n.lower() == name), "")


def _estimate_size(response: HttpResponse) -> int:
    return len(response.body) + 2000
