"""Creates the requests for `--check`. A check records a URL's status and stores no body."""

from collections.abc import Iterable, Iterator

from webatlas.core.models.queued_request import QueuedRequest, RequestMetadata
from webatlas.core.models.visit import Check, Visit
from webatlas.core.parsing.assets import extract_page_assets
from webatlas.core.parsing.html import parse_page_links
from webatlas.core.parsing.markup import HTML_TYPES, parse_media_type
from webatlas.core.parsing.urls import compute_url_id, get_host
from webatlas.crawler.policy.scope import Scope

MAX_STYLESHEET_DEPTH = 5
"""A stylesheet that is more imports and redirects than this from a page is not parsed."""


def create_page_checks(
    visit: Visit, body: bytes, followed_urls: Iterable[str], scope: Scope
) -> list[QueuedRequest]:
    """Return check requests for a page's assets, and for its links that are not crawled."""
    is_html, checks = parse_media_type(visit.content_type) in HTML_TYPES, scope.policy.check
    queued_requests: list[QueuedRequest] = []
    if "assets" in checks and is_html:
        assets = extract_page_assets(visit.url, body, visit.content_type)
        queued_requests += _iter_check_requests(
            visit, (asset.url for asset in assets), RequestMetadata(check=Check.ASSET)
        )
    if "external" in checks:
        links = [*followed_urls]
        crawled_urls = {
            visit.url,
            *(url for url in links if scope.contains_url(url, get_host(url))),
        }
        links += parse_page_links(visit.url, body, visit.content_type).links if is_html else ()
        unfollowed_urls = (
            url.partition("#")[0] for url in dict.fromkeys(links) if url not in crawled_urls
        )
        queued_requests += _iter_check_requests(
            visit, unfollowed_urls, RequestMetadata(check=Check.LINK)
        )
    return queued_requests


def iter_stylesheet_checks(visit: Visit, chain: list[str]) -> Iterator[QueuedRequest]:
    """Yield check requests for a stylesheet's URLs. `chain` is its `RequestMetadata.chain`."""
    metadata = RequestMetadata(check=Check.ASSET, chain=[*chain, compute_url_id(visit.url).hex()])
    return _iter_check_requests(visit, visit.links or (), metadata)


def get_redirect_check(visit: Visit, scope: Scope) -> Check:
    """Return the type of check for a redirect target that the crawl does not follow."""
    return visit.check or (Check.LINK if "external" in scope.policy.check else Check.NONE)


def _iter_check_requests(
    visit: Visit, urls: Iterable[str], metadata: RequestMetadata
) -> Iterator[QueuedRequest]:
    referrer = compute_url_id(visit.url)
    return (QueuedRequest(url, visit.depth + 1, referrer, metadata) for url in urls)
