"""Drops placeholder pages, such as soft 404s, bot challenges, sign-in and parked pages."""

from typing import Any, Self

from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Scripts
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.download.headers import get_header
from webatlas.crawler.engine.components import get_components
from webatlas.crawler.hosts.leased_hosts import LeasedHostRegistry
from webatlas.crawler.items import PageItem
from webatlas.crawler.policy.placeholder_pages import (
    ParsedResponse,
    detect_placeholder_page,
    is_catch_all,
)
from webatlas.crawler.render.render_heuristics import (
    RenderHint,
    detect_render_hint,
    has_loading_indicator,
)

_NO_OUTLINK_OUTCOMES = (Outcome.CHALLENGE, Outcome.PARKED, Outcome.SOFT_404)


class StandInPipeline:
    """Sets a placeholder page's outcome and drops its item. Must run after `LinkPipeline`."""

    def __init__(self, leased_hosts: LeasedHostRegistry) -> None:
        self._leased_hosts = leased_hosts

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(get_components(crawler).leased_hosts)

    def process_item(self, item: Any) -> Any:
        if not isinstance(item, PageItem) or item.link_count is None:
            return item
        visit, content_type = item.visit, item["content_type"]
        response = ParsedResponse(
            visit.url, item.body, content_type, item["title"], item.link_count
        )
        host_state = (
            None if item.is_rendered else self._leased_hosts.get_host_state(get_host(visit.url))
        )
        visit.catch_all = is_catch_all(
            response, host_state.not_found if host_state else item.not_found
        )
        refresh = get_header(item.response, b"Refresh") if visit.refresh else None
        if not (
            rejection := detect_placeholder_page(response, refresh, visit.seed, visit.catch_all)
        ):
            return item
        if rejection.outcome is Outcome.SOFT_404 and _may_be_shell(item):
            rejection = Rejection(
                Outcome.SHELL, "the page's content depends on JavaScript", Reason.SCRIPTS_REQUIRED
            )
        render_error = visit.detail if rejection.outcome is Outcome.SHELL else ""
        visit.apply_rejection(rejection._replace(detail=render_error or rejection.detail))
        if rejection.outcome is Outcome.SOFT_REDIRECT:
            visit.location = visit.refresh
        if rejection.outcome in _NO_OUTLINK_OUTCOMES:
            item["links"], visit.refresh = [], ""
        visit.links = item["links"] or None
        raise DropItem(rejection.detail, log_level="DEBUG")


def _may_be_shell(item: PageItem) -> bool:
    if item.visit.scripts != Scripts.UNKNOWN or "404" in item["title"]:
        return False
    return detect_render_hint(item.body, item.link_count or 0) in (
        RenderHint.EMPTY,
        RenderHint.BINDING,
    ) or has_loading_indicator(item.body)
