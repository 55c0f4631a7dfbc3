"""Queues the URLs that a fetch discovers: links, redirect targets and sitemap entries."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.queued_request import (
    NO_METADATA,
    QueuedRequest,
    RequestMetadata,
    compute_request_fingerprint,
    encode_entry,
    encode_entry_prefix,
)
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Run, Visit, compute_digest
from webatlas.core.parsing.sitemaps import SitemapError, parse_sitemap
from webatlas.core.parsing.urls import compute_url_id, get_host, get_origin
from webatlas.crawler.download.cookies import CookieJarRegistry
from webatlas.crawler.download.results import FetchResult
from webatlas.crawler.frontier.shards import Frontier
from webatlas.crawler.hosts.recent_links import RecentLinks
from webatlas.crawler.policy import redirects
from webatlas.crawler.policy.checks import get_redirect_check, iter_stylesheet_checks
from webatlas.crawler.policy.discovery import (
    MAX_SITEMAP_NESTING,
    follows_redirect,
    iter_sitemap_requests,
)
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.policy.scope_rule import ScopeRule, create_home_rule, create_redirect_rule
from webatlas.crawler.policy.trap_detector import TrapDetector
from webatlas.crawler.storage_protocols import CrawlHistory

_MAX_HOST_LENGTH = 260
_SUSPECT_METADATA = RequestMetadata(suspect=True)
_NO_FALLBACK_REASONS = frozenset({Reason.TLS_CERTIFICATE, Reason.DNS_NOT_FOUND, Reason.DNS_FAILED})


class LinkScheduler:
    """Adds requests to the frontier, skipping links that are out of scope or recently queued."""

    def __init__(
        self,
        frontier: Frontier,
        scope: Scope,
        history: CrawlHistory | None,
        jars: CookieJarRegistry,
    ) -> None:
        self.run = Run(0, "")
        self.new_scope_rules: list[ScopeRule] = []  # must reach Redis before any later link
        self._frontier = frontier
        self._scope = scope
        self._history = history
        self._jars = jars
        self._link_listeners: dict[str, Callable[[], None]] = {}
        self._recent_links = RecentLinks()

    def clear_recent_links(self) -> None:
        """Reset the cache of queued links, which is valid for only one frontier epoch."""
        self._recent_links = RecentLinks()

    @contextmanager
    def watch_host(self, host: str, on_link: Callable[[], None]) -> Iterator[None]:
        """Within the context, call `on_link` whenever a request for `host` is queued."""
        self._link_listeners[host] = on_link
        try:
            yield
        finally:
            del self._link_listeners[host]

    def schedule_request(
        self, queued_request: QueuedRequest, variant: str = "", front: bool = False
    ) -> None:
        self._add_to_frontier(
            get_host(queued_request.url),
            queued_request.compute_fingerprint(variant),
            queued_request.encode(),
            front,
        )

    def schedule_with_fingerprint(self, queued_request: QueuedRequest, fingerprint: str) -> None:
        """Queue a request that is deduplicated by `fingerprint` instead of by its URL."""
        self._add_to_frontier(
            get_host(queued_request.url), fingerprint, queued_request.encode(), False
        )

    def schedule_sitemaps(self, robots_url: str, urls: Iterable[str | None]) -> None:
        if self._scope.policy.sitemaps and self._scope.get_path_prefixes(get_host(robots_url)):
            for url in filter(None, urls):
                self.schedule_request(QueuedRequest(url, metadata=RequestMetadata(sitemap=1)))

    def add_home_page(self, queued_request: QueuedRequest) -> None:
        """Add this home page's domain to the scope. Queue its root URL, so that it is recorded."""
        self.new_scope_rules.append(create_home_rule(queued_request.url))
        self.schedule_request(
            QueuedRequest(
                f"{get_origin(queued_request.url)}/", queued_request.depth, queued_request.referrer
            )
        )

    async def schedule_outlinks(self, result: FetchResult, traps: TrapDetector) -> None:
        """Queue the requests that `result` leads to. Errors are recorded in `result.visit`."""
        queued_request, visit, response = result.queued_request, result.visit, result.response
        if visit.redirect_target:
            self._follow_redirect(result)
        if visit.check:
            self._schedule_checks(iter_stylesheet_checks(visit, queued_request.metadata.chain))
        elif not result.retry:
            self._follow_links(result, traps)
            if result.checks:
                self._schedule_checks(result.checks)
        if response and visit.outcome is Outcome.SITEMAP:
            await self._follow_sitemap(visit, response.body)
        elif (
            queued_request.metadata.guessed
            and visit.outcome is Outcome.DEFERRED
            and not result.retry
        ):
            self._fall_back_to_http(visit)

    def _follow_links(self, result: FetchResult, traps: TrapDetector) -> None:
        queued_request, links = result.queued_request, result.links or ()
        policy = self._scope.policy
        new_links = [
            link
            for link in self._scope.filter_urls(self._recent_links.filter_new(links))
            if link != queued_request.url
        ]
        self._recent_links.add(new_links)
        body = result.response.body if result.response else b""
        suspects = (
            traps.record_visit(queued_request, result.visit, body, new_links)
            if policy.traps
            else ()
        )
        if not new_links:
            return
        prefix, front = (
            encode_entry_prefix(queued_request.depth + 1, compute_url_id(queued_request.url)),
            policy.order == "depth",
        )
        for link in new_links:
            entry = encode_entry(
                link, prefix, _SUSPECT_METADATA if link in suspects else NO_METADATA
            )
            self._add_to_frontier(get_host(link), compute_request_fingerprint(link), entry, front)

    def _schedule_checks(self, queued_requests: Iterable[QueuedRequest]) -> None:
        for queued_request in queued_requests:
            if keys := self._recent_links.filter_new(
                [(queued_request.url, queued_request.metadata.check)]
            ):
                self._recent_links.add(keys)
                self.schedule_request(queued_request)

    def _follow_redirect(self, result: FetchResult) -> None:
        visit = result.visit
        try:
            queued_request, variant = redirects.create_redirect_request(
                result.queued_request,
                visit.redirect_target,
                visit.status or 0,
                has_session=bool(self._jars.get_jar(visit.url)),
                redirect_cookies=self._jars.encrypt_redirect_cookies(
                    visit.url, visit.redirect_target
                ),
            )
        except redirects.RedirectLoopError as error:
            if visit.location:
                visit.apply_rejection(Rejection(Outcome.ERROR, str(error), error.reason))
                visit.location = ""
            return
        if visit.seed:
            self.new_scope_rules.append(create_redirect_rule(visit.url, visit.redirect_target))
        if follows_redirect(visit, self._scope):
            self.schedule_request(queued_request, variant, front=True)
        elif check := get_redirect_check(visit, self._scope):
            self.schedule_request(queued_request.replace_metadata(check=check), variant, front=True)

    async def _follow_sitemap(self, visit: Visit, body: bytes) -> None:
        try:
            sitemap = await asyncio.to_thread(parse_sitemap, visit.url, body)
        except SitemapError as error:
            detail = f"not a usable sitemap: {error}"
            visit.apply_rejection(Rejection(Outcome.ERROR, detail, Reason.INVALID_SITEMAP))
            return
        visit.digest, visit.detail = compute_digest(body), sitemap.warning
        if sitemap.sitemaps and visit.sitemap >= MAX_SITEMAP_NESTING:
            visit.detail = f"sitemaps nested over {MAX_SITEMAP_NESTING} deep are not read"
        for queued_request in iter_sitemap_requests(visit, sitemap, self._scope):
            self.schedule_request(queued_request)
        if self._history and self.run.refresh == "due":
            pages = [
                page
                for page in sitemap.pages
                if self._scope.contains_url(page[0], get_host(page[0]))
            ]
            for queued_request in await asyncio.to_thread(
                self._history.find_modified_pages, pages, self.run
            ):
                self.schedule_request(queued_request, " modified")

    def _fall_back_to_http(self, visit: Visit) -> None:
        """Like a browser, retry a seed that had no scheme over http if https is unreachable."""
        if visit.status is None and visit.reason not in _NO_FALLBACK_REASONS:
            visit.location = "http" + visit.url[len("https") :]
            detail = f"https failed ({visit.detail}), so http is tried"
            visit.apply_rejection(Rejection(Outcome.REDIRECT, detail, Reason.HTTP_FALLBACK))
            self.schedule_request(
                QueuedRequest(
                    visit.location, 0, compute_url_id(visit.url), RequestMetadata(seed=True)
                )
            )

    def _add_to_frontier(self, host: str, fingerprint: str, entry: str, front: bool) -> None:
        if len(host) <= _MAX_HOST_LENGTH:  # Longer names are invalid in DNS.
            self._frontier.add_link(host, fingerprint, entry, front)
            if on_link := self._link_listeners.get(host):
                on_link()
