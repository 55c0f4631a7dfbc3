"""Extracts a page's title, links and robots directives."""

import asyncio
from typing import Any, Self

from scrapy.crawler import Crawler

from webatlas.core.models.outcomes import Outcome
from webatlas.core.parsing.documents.reader import extract_pdf_links
from webatlas.core.parsing.html import PageLinks, parse_page_links
from webatlas.core.parsing.links import MAX_LINKS, parse_refresh_header
from webatlas.core.parsing.markup import HTML_TYPES, PDF_TYPE, parse_media_type
from webatlas.crawler.download.headers import get_header, parse_robots_header
from webatlas.crawler.engine.components import get_components
from webatlas.crawler.items import PageItem
from webatlas.crawler.policy.discovery import select_links_to_follow
from webatlas.crawler.policy.scope import Scope


class LinkPipeline:
    """Sets `title`, `outcome` and `links`. The final value of `links` is what is followed."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._pdf_lock = asyncio.Lock()  # prevents queued PDFs from exhausting the thread pool

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(get_components(crawler).scope)

    def process_item(self, item: Any) -> Any:
        if not isinstance(item, PageItem):
            return item
        if parse_media_type(item["content_type"]) == PDF_TYPE:
            return self._process_pdf(item)
        return populate_links(item, self._scope)

    async def _process_pdf(self, item: PageItem) -> PageItem:
        async with self._pdf_lock:
            links = await asyncio.to_thread(extract_pdf_links, item.visit.url, item.body)
        return populate_links(item, self._scope, PageLinks.from_links(links) if links else None)


def populate_links(item: PageItem, scope: Scope, page: PageLinks | None = None) -> PageItem:
    """Set the title, links and outcome of `item`. `page` supplies the links of a non-HTML body."""
    visit, title = item.visit, None
    noindex, visit.nofollow = parse_robots_header(item.response)
    if parse_media_type(item["content_type"]) in HTML_TYPES:
        page = parse_page_links(visit.url, item.body, item["content_type"])
        title = page.title
        noindex, visit.nofollow = noindex or page.noindex, visit.nofollow or page.nofollow
        visit.refresh, item.link_count = page.refresh or "", len(page.links)
        if page.truncated:
            visit.detail = f"only its first {MAX_LINKS:,} links were read"
    if not visit.refresh and (refresh := get_header(item.response, b"Refresh")):
        visit.refresh = parse_refresh_header(visit.url, refresh) or ""
    links = select_links_to_follow(visit, page, scope)
    item.extracted = (item.body, links)
    item["title"], item["links"] = title, links.copy()
    item["outcome"] = (Outcome.NOINDEX if noindex else Outcome.STORED).value
    return item
