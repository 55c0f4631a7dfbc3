"""Replaces a page's body with its rendered markup, if JavaScript adds content."""

from typing import Any, NoReturn, Self

from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem, NotConfigured

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Scripts
from webatlas.core.parsing.html import parse_page_links
from webatlas.core.parsing.markup import decode_body
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.download.client import HttpResponse
from webatlas.crawler.engine.components import get_components
from webatlas.crawler.hosts.leased_hosts import LeasedHostRegistry
from webatlas.crawler.items import PageItem
from webatlas.crawler.policy import placeholder_pages
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.render.render_heuristics import (
    RenderHint,
    compute_template_key,
    detect_render_hint,
    has_new_content,
)
from webatlas.crawler.render.renderer import Renderer
from webatlas.pipelines.links import populate_links

_SCRIPT_REDIRECT = Rejection(Outcome.SOFT_REDIRECT, "a script redirects it", Reason.CLIENT_REDIRECT)


class RenderPipeline:
    """Renders into `item.body`, leaving `item.response` as sent. Must run after `LinkPipeline`."""

    def __init__(self, renderer: Renderer, scope: Scope, leased_hosts: LeasedHostRegistry) -> None:
        self._renderer = renderer
        self._scope = scope
        self._leased_hosts = leased_hosts

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        components = get_components(crawler)
        if components.renderer is None:
            raise NotConfigured("only a WebSpider's pages are rendered")
        return cls(components.renderer, components.scope, components.leased_hosts)

    def process_item(self, item: Any) -> Any:
        """Return `item`, or a coroutine that returns it if the page may need rendering."""
        if not isinstance(item, PageItem) or item.link_count is None:
            return item
        visit, renderer, mode = item.visit, self._renderer, self._scope.policy.render
        is_needed = visit.scripts == Scripts.NEEDED or "#" in visit.url
        if not renderer.is_available:
            visit.scripts = Scripts.UNKNOWN
            if is_needed and (mode != "never" or "#" in visit.url):
                detail = "the page requires JavaScript, and this worker has no browser"
                _drop_item(item, Rejection(Outcome.SHELL, detail, Reason.SCRIPTS_REQUIRED))
            return item
        hint = detect_render_hint(item.body, item.link_count)
        if mode == "always" or is_needed:
            return self._render_item(item, hint or RenderHint.EMPTY_CONTAINER, is_needed=True)
        if hint is None or (visit.refresh and hint is RenderHint.EMPTY):
            return item
        # An earlier run found that rendering adds nothing.
        if visit.scripts == Scripts.NOT_NEEDED and hint is not RenderHint.EMPTY:
            renderer.record_result(
                get_host(visit.url), compute_template_key(item.body, hint), has_new_content=False
            )
            return item
        return self._render_item(item, hint, is_needed=False)

    async def _render_item(self, item: PageItem, hint: RenderHint, is_needed: bool) -> PageItem:
        visit, renderer, host = item.visit, self._renderer, get_host(item.visit.url)
        original = placeholder_pages.ParsedResponse(
            visit.url, item.body, item["content_type"], item["title"], item.link_count or 0
        )
        if b"<script" not in item.body.lower() or placeholder_pages.detect_challenge_by_markup(
            200, original
        ):
            visit.scripts = Scripts.UNKNOWN
            return item  # There are no scripts, or it is a bot challenge, which is never solved.
        template, document = compute_template_key(item.body, hint), _create_browser_response(item)
        async with renderer.get_host_lock(host):
            if not is_needed and not renderer.should_render(host, template, hint):
                visit.scripts = Scripts.NOT_NEEDED
                return item
            rendered = await renderer.render_page(visit.url, document)
            if rendered.location:
                renderer.record_result(host, template, has_new_content=True)
                sign_in = placeholder_pages.detect_sign_in_redirect(
                    visit.url, 302, rendered.location
                )
                visit.location = rendered.location
                _drop_item(item, sign_in or _SCRIPT_REDIRECT)
            if rendered.error and visit.scripts == Scripts.NEEDED:
                detail = f"it could not be rendered: {rendered.error}"
                _drop_item(
                    item,
                    Rejection(Outcome.DEFERRED, detail, rendered.reason, rendered.cause_status),
                )
            has_gain = bool(rendered.body) and self._has_new_content(item, rendered.body)
            if has_gain or not rendered.error or hint is not RenderHint.EMPTY:
                renderer.record_result(host, template, has_gain)
            if not has_gain and not (is_needed and rendered.body and hint is not RenderHint.EMPTY):
                visit.scripts = Scripts.UNKNOWN if rendered.error else Scripts.NOT_NEEDED
                visit.detail = rendered.error
                return item
            host_state = self._leased_hosts.get_host_state(host)
            # Client-side not-found pages occur only if the server returns one shell for all URLs.
            if "#" in visit.url or (
                host_state and placeholder_pages.is_catch_all(original, host_state.not_found)
            ):
                item.not_found = await renderer.get_not_found_page(
                    visit.url, document, rendered.body
                )
        # Clear the validators, since an unchanged shell may still render different content.
        visit.scripts, visit.etag, visit.last_modified = Scripts.NEEDED, "", ""
        item.body, item.is_rendered = rendered.body, True
        populate_links(item, self._scope)
        return item

    def _has_new_content(self, item: PageItem, rendered: bytes) -> bool:
        url, content_type = item.visit.url, item["content_type"]
        links = set(parse_page_links(url, rendered, content_type).followed) - {url, *item["links"]}
        new_link_count = sum(self._scope.contains_url(link, get_host(link)) for link in links)
        return has_new_content(
            decode_body(item.body, content_type)[0], rendered.decode("utf-8-sig"), new_link_count
        )


def _create_browser_response(item: PageItem) -> HttpResponse:
    """Return the response for the browser, without headers that could block page.js."""
    cookies = [(b"Set-Cookie", value) for value in item.response.headers.getlist("Set-Cookie")]
    headers = [(b"Content-Type", item["content_type"].encode()), *cookies]
    return HttpResponse(200, headers, "text/html", item.body, 0)


def _drop_item(item: PageItem, rejection: Rejection) -> NoReturn:
    item.visit.apply_rejection(rejection._replace(detail=rejection.detail[:300]))
    item["links"] = []
    raise DropItem(rejection.detail, log_level="DEBUG")
