"""Decides which pages benefit from rendering, and renders them."""

import asyncio
import logging
from dataclasses import dataclass
from secrets import token_hex
from weakref import WeakValueDictionary

from webatlas.core.models.outcomes import Rejection
from webatlas.core.models.reasons import PROXY_REASONS, Reason
from webatlas.core.parsing.html import parse_page_links
from webatlas.core.parsing.links import RENDERED_PREFIX
from webatlas.core.parsing.urls import canonicalize_url, extract_route, get_host, get_request_target
from webatlas.crawler.download.client import HttpResponse
from webatlas.crawler.hosts.leased_hosts import LeasedHostRegistry
from webatlas.crawler.hosts.soft_404_detector import ERROR_PAGE_PATTERN, PROBE_PATH_PREFIX
from webatlas.crawler.policy.not_found import NotFoundPage
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.render.browser import BrowserError
from webatlas.crawler.render.render_heuristics import RenderHint, measure_non_link_text
from webatlas.crawler.render.resource_loader import ResourceLoader
from webatlas.crawler.render.tab import PageError
from webatlas.crawler.render.tab_pool import TabPool

logger = logging.getLogger(__name__)

SAMPLES_PER_TEMPLATE, SAMPLES_PER_HOST = 2, 4  # the maximum renderings that add no content

_EMPTY_SAMPLE_FACTOR = 3  # Empty pages get more samples, since they are lost unless rendered.
_MAX_CACHE_SIZE = 40
_MAX_NOT_FOUND_TEXT_BYTES = 1500


@dataclass(slots=True)
class RenderResult:
    """The rendered markup, redirect target or error of one page."""

    body: bytes = b""  # empty if the page navigated to another URL or rendering failed
    location: str = ""  # the URL that the page navigated to
    error: str = ""  # why rendering failed, or why `body` may be incomplete
    reason: Reason = Reason.RENDER_FAILED  # of `error`
    cause_status: int | None = None  # of the subresource that failed


class Renderer:
    """Renders pages in a `TabPool`, and tracks per host which templates need rendering."""

    def __init__(
        self,
        tabs: TabPool | None,
        resources: ResourceLoader,
        scope: Scope,
        leased_hosts: LeasedHostRegistry,
    ) -> None:
        self._tabs = tabs
        self._resources = resources
        self._scope = scope
        self._leased_hosts = leased_hosts
        self._host_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def is_available(self) -> bool:
        return self._tabs is not None and self._scope.policy.render != "never"

    def get_host_lock(self, host: str) -> asyncio.Lock:
        """Return the lock that serializes a host's pages, so each decision uses earlier results."""
        return self._host_locks.setdefault(host, asyncio.Lock())

    def should_render(self, host: str, template: str, hint: RenderHint) -> bool:
        """Whether rendering has ever added content for `template`, or samples remain."""
        if (host_state := self._leased_hosts.get_host_state(host)) is None:
            return False
        gain_count, attempt_count = host_state.templates.get(template, (0, 0))
        factor = _EMPTY_SAMPLE_FACTOR if hint is RenderHint.EMPTY else 1
        no_gain_count = sum(
            attempt_count
            for gain_count, attempt_count in host_state.templates.values()
            if not gain_count
        )
        return bool(gain_count) or (
            attempt_count < SAMPLES_PER_TEMPLATE * factor
            and no_gain_count < SAMPLES_PER_HOST * factor
        )

    def record_result(self, host: str, template: str, has_new_content: bool) -> None:
        if host_state := self._leased_hosts.get_host_state(host):
            gain_count, attempt_count = host_state.templates.pop(template, (0, 0))
            host_state.templates[template] = gain_count + has_new_content, attempt_count + 1
            if len(host_state.templates) > _MAX_CACHE_SIZE:
                del host_state.templates[next(iter(host_state.templates))]

    async def render_page(self, url: str, document: HttpResponse) -> RenderResult:
        errors: list[Rejection] = []
        if self._tabs is None or not self._leased_hosts.get_host_state(get_host(url)):
            return RenderResult(error="it was not rendered")
        try:
            snapshot = await self._tabs.render_page(
                url, document, self._resources.create_page_loader(url, errors)
            )
        except PageError as error:
            return RenderResult(error=str(error))
        except BrowserError as error:
            if self._tabs:
                logger.warning("No page will be rendered: %s", error)
            self._tabs = None
            return RenderResult(error=str(error))
        target = canonicalize_url(snapshot.url)
        if target and (
            not snapshot.markup
            or _normalize_location(target + extract_route(snapshot.url)) != _normalize_location(url)
        ):
            return RenderResult(location=target + extract_route(snapshot.url))
        body = RENDERED_PREFIX + snapshot.markup.encode() if snapshot.markup else b""
        if not errors:
            return RenderResult(body)
        cause = errors[0]
        reason = cause.reason if cause.reason in PROXY_REASONS else Reason.RENDER_FAILED
        return RenderResult(
            body, error=cause.detail, reason=reason, cause_status=cause.cause_status
        )

    async def get_not_found_page(
        self, url: str, document: HttpResponse, rendered: bytes
    ) -> NotFoundPage | None:
        """Return the page that `document` renders for a nonexistent sibling of `url`."""
        host_state = self._leased_hosts.get_host_state(get_host(url))
        if (
            not host_state
            or not self._scope.policy.probes
            or measure_non_link_text(rendered.decode()) > _MAX_NOT_FOUND_TEXT_BYTES
        ):
            return None
        base_url = (
            url.partition("?")[0].removesuffix("/") if get_request_target(url) != "/" else url
        )
        base_url = base_url.rpartition("/")[0]
        segments = get_request_target(base_url + "/").replace("/#", "").split("/")
        key = f"{segments[1]} {len(segments)}"
        if (
            key not in host_state.routes_not_found
            and len(host_state.routes_not_found) < _MAX_CACHE_SIZE
        ):
            host_state.routes_not_found[key] = await self._probe_not_found(base_url, document)
        return host_state.routes_not_found.get(key)

    async def close(self) -> None:
        if self._tabs:
            await self._tabs.close()

    async def _probe_not_found(self, base_url: str, document: HttpResponse) -> NotFoundPage | None:
        url = f"{base_url}/{PROBE_PATH_PREFIX}{token_hex(6)}"
        result = await self.render_page(url, document)
        if result.location and ERROR_PAGE_PATTERN.search(get_request_target(result.location)):
            result = await self.render_page(url := result.location, document)
        if not result.body or result.error:
            return None
        title = parse_page_links(url, result.body, "text/html").title
        return NotFoundPage.from_samples([(url, title, result.body.decode().lower())] * 2)


def _normalize_location(url: str) -> list[str]:
    """Remove the query and trailing slash, since changing only those is not a redirect."""
    return [part.partition("?")[0].removesuffix("/") for part in url.split("#")]
