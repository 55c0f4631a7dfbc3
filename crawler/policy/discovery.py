"""Selects the URLs that a visit leads to, for both live crawling and frontier recovery."""

from collections.abc import Iterator

from webatlas.core.models.queued_request import QueuedRequest, RequestMetadata
from webatlas.core.models.visit import Visit
from webatlas.core.parsing.html import PageLinks
from webatlas.core.parsing.sitemaps import Sitemap
from webatlas.core.parsing.urls import compute_url_id, get_host
from webatlas.crawler.policy.scope import Scope

MAX_SITEMAP_NESTING = 5


def select_links_to_follow(visit: Visit, page: PageLinks | None, scope: Scope) -> list[str]:
    """Return the links of a page or document, in scope or not, excluding nofollow links."""
    obeys_robots = scope.obeys_robots(visit.url)
    if visit.nofollow and obeys_robots:
        return []
    links = [] if page is None else page.followed if obeys_robots else page.links
    return [visit.refresh, *links] if visit.refresh and visit.refresh not in links else links


def follows_redirect(visit: Visit, scope: Scope) -> bool:
    target = "" if visit.check else visit.redirect_target
    return bool(
        target and (visit.seed or visit.sitemap or scope.contains_url(target, get_host(target)))
    )


def iter_sitemap_requests(visit: Visit, sitemap: Sitemap, scope: Scope) -> Iterator[QueuedRequest]:
    referrer = compute_url_id(visit.url)
    for url in sitemap.sitemaps if visit.sitemap < MAX_SITEMAP_NESTING else ():
        yield QueuedRequest(url, visit.depth, referrer, RequestMetadata(sitemap=visit.sitemap + 1))
    for url, _ in sitemap.pages:
        if scope.contains_url(url, get_host(url)):
            yield QueuedRequest(url, visit.depth + 1, referrer)
