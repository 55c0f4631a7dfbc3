"""The host session of a `WebSpider`. `_process_request` and `_fetch` handle each request."""

import math
import random
import time
from dataclasses import dataclass

import msgspec
from scrapy.http import Response

from webatlas.core.models.outcomes import Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.parsing.urls import compute_url_id, get_host, get_hostname
from webatlas.crawler.download.cookies import CookieJarRegistry
from webatlas.crawler.download.failures import Failure
from webatlas.crawler.download.network import Network
from webatlas.crawler.download.results import FetchResult, create_rejected_result
from webatlas.crawler.frontier.messages import HostAssignment, HostRelease, HostStateReport
from webatlas.crawler.frontier.rate_limiter import (
    BUDGET_EXHAUSTED,
    MAX_WAIT_MS,
    Permit,
    RateLimiter,
)
from webatlas.crawler.hosts.base_session import (
    BaseHostSession,
    SessionClosedError,
    SessionDependencies,
)
from webatlas.crawler.hosts.content_digests import ContentDigestSet
from webatlas.crawler.hosts.domain_redirects import is_home_page, may_be_domain_move
from webatlas.crawler.hosts.fetcher import DownloadReport
from webatlas.crawler.hosts.host_state import HostState
from webatlas.crawler.hosts.leased_hosts import LeasedHostRegistry
from webatlas.crawler.hosts.robots_cache import RobotsCache
from webatlas.crawler.hosts.soft_404_detector import Soft404Detector
from webatlas.crawler.hosts.throttle import HostThrottle
from webatlas.crawler.policy import admission
from webatlas.crawler.policy.scope import Scope

_MAX_IDLE_LEASE_SECONDS = 2.5  # A host with a longer delay is released in the meantime.
_NO_PERMIT = Permit()


@dataclass(frozen=True, kw_only=True)
class WebSessionDependencies(SessionDependencies):
    """The additional shared objects that a `HostSession` needs to apply the crawl policy."""

    scope: Scope
    network: Network
    jars: CookieJarRegistry
    rate_limiter: RateLimiter
    leased_hosts: LeasedHostRegistry
    digests: ContentDigestSet


class HostSession(BaseHostSession):
    """Fetches one host's requests, applying admission, budgets, robots.txt and throttling."""

    def __init__(
        self, dependencies: WebSessionDependencies, assignment: HostAssignment, attempt: int
    ) -> None:
        super().__init__(assignment, dependencies)
        self._assignment = assignment
        self._scope = dependencies.scope
        self._network = dependencies.network
        self._rate_limiter = dependencies.rate_limiter
        self._leased_hosts = dependencies.leased_hosts
        self._digests = dependencies.digests
        self._jars = dependencies.jars
        self._soft_404_detector = Soft404Detector(self._scope)
        self._host_state = HostState.decode(assignment.host_state, attempt)
        self._jar = self._jars.decrypt_jar(self._host_state.cookies)
        self._throttle = HostThrottle(self._host_state, dependencies.max_concurrency)
        self._robots = RobotsCache(self._host_state, self._throttle, self._scope, self._download)
        self._page_count = assignment.page_count
        self._is_awaiting_request = False

    async def run(self) -> None:
        if self._host_state.was_public:
            self._network.public_names.add(get_hostname(self.host))
        if self._assignment.is_reclaimed:  # The previous owner may have crashed during a request.
            delays = (o.robots.delay for o in self._host_state.origins.values() if o.robots)
            self._throttle.crawl_delay = max(delays, default=0)
            self._throttle.delay_next_request(self._throttle.get_delay(self._scope.policy.delay))
        with (
            self._leased_hosts.register_host(self.host, self._host_state),
            self._digests.track_host(self.host, self._assignment.digests),
            self._jars.register_jar(self.host, self._jar),
            self._link_scheduler.watch_host(self.host, self._buffer.on_link_queued),
        ):
            await self._process_requests()
        self._save_host_state()
        self._network.public_names.discard(get_hostname(self.host))  # saved as `was_public`
        wait_ms = max(0, math.ceil((self._throttle.next_request_time - time.monotonic()) * 1000))
        self._commits.add_report(HostRelease(self.host, wait_ms))

    def request_refill(self, are_links_sent: bool) -> int:
        policy, buffer = self._scope.policy, self._buffer
        if self.is_closing:
            return 0
        if policy.order == "depth":
            # In depth-first order, the next page must come from the links of the previous one.
            is_due = (
                self._is_awaiting_request
                and not buffer.requests
                and not self._active_requests
                and are_links_sent
            )
            count = self._throttle.get_concurrency(policy.delay) if is_due else 0
        else:
            count = buffer.compute_refill_size()
        if count:
            buffer.on_refill_requested(are_links_sent)
        return count

    async def _get_next_request(self) -> QueuedRequest:
        self._is_awaiting_request = True
        while not self.is_closing:
            if self._buffer.requests:
                self._is_awaiting_request = False
                return self._buffer.requests.popleft()
            if not self._active_requests:
                if self._buffer.is_exhausted:
                    break
                self._request_exchange()
            await self._wait_for_change()
        raise SessionClosedError

    async def _process_request(self, queued_request: QueuedRequest) -> None:
        """Reject or postpone `queued_request`, or wait for the rate limits and start its fetch."""
        policy, permit = self._scope.policy, _NO_PERMIT
        rejection = admission.check_admission(queued_request, self._scope, self._host_state.traps)
        may_be_trap = policy.traps and not rejection and not queued_request.metadata.check
        if may_be_trap and self._host_state.traps.should_postpone(queued_request):
            self._recorder.requeue_request(
                queued_request, queued_request.replace_metadata(postponed=True)
            )
            self._buffer.on_link_queued()
            return
        rejection = rejection or await self._check_budgets_and_robots(queued_request)
        if not rejection:
            if may_be_domain_move(queued_request, self._scope):
                await self._add_moved_domain(queued_request)
            if self._soft_404_detector.is_probe_due(queued_request, self._host_state):
                await self._soft_404_detector.probe_host(
                    queued_request.url, self._host_state, self._robots.check_url, self._download
                )
            await self._wait_for_throttle(queued_request)
            # During the wait, a budget may have run out or the host may have become unavailable.
            rejection = await self._check_budgets_and_robots(queued_request)
        if not rejection:
            claim = (
                compute_url_id(queued_request.url).hex()
                if policy.max_pages and queued_request.is_new_page
                else ""
            )
            permit = await self._create_permit(queued_request.url, claim)
            if permit is not _NO_PERMIT and not await self._wait_for_permit(permit):
                rejection = admission.create_crawl_budget_rejection(policy)
        if rejection:
            await self._finish_request(
                create_rejected_result(queued_request, rejection), permit.claim
            )
        elif queued_request.crash_count >= admission.ISOLATION_CRASH_COUNT:
            async with self._isolate_request(queued_request):
                self._active_requests.append(queued_request)
                await self._fetch(queued_request, permit, is_isolated=True)
        else:
            self._active_requests.append(queued_request)
            self._fetch_tasks.create_task(self._fetch(queued_request, permit))

    async def _add_moved_domain(self, queued_request: QueuedRequest) -> None:
        """If a seed redirects to a home page, extend the scope before its links are filtered."""
        if await is_home_page(queued_request.url, self._robots.check_url, self._download):
            self._link_scheduler.add_home_page(queued_request)
            while not self._scope.is_seed_domain(self.host):
                if self.is_closing:
                    raise SessionClosedError
                self._request_exchange()
                await self._wait_for_change(0.02)

    async def _fetch(
        self, queued_request: QueuedRequest, permit: Permit, is_isolated: bool = False
    ) -> None:
        if queued_request.metadata.handover:
            self._jar.add_cookies(*self._jars.decrypt_jar(queued_request.metadata.handover).cookies)
        fetch = self._fetcher.submit_request(queued_request, self._throttle, is_isolated)
        if download := await fetch.download:
            self._update_throttle(queued_request, download)
        self._release_permit(permit)
        if result := await fetch.result:
            await self._finish_request(result, permit.claim)
        else:
            self._buffer.requests.appendleft(queued_request)
        self._active_requests.remove(queued_request)
        self._wake()

    async def _finish_request(self, result: FetchResult, claim: str) -> None:
        await self._link_scheduler.schedule_outlinks(result, self._host_state.traps)
        self._recorder.record_result(result, claim)
        self._page_count += result.is_page and result.queued_request.is_new_page
        if result.retry:
            self._buffer.on_link_queued()

    async def _download(self, url: str, max_size: int) -> Response | Failure:
        """Download a URL that is not queued, subject to the rate limits of its host."""
        await self._wait_for_throttle(None)
        permit = await self._create_permit(url, "")
        if permit is not _NO_PERMIT:
            await self._wait_for_permit(permit)
        response = await self._fetcher.download(url, max_size)
        self._release_permit(permit)
        self._throttle.delay_next_request(self._throttle.get_delay(self._scope.policy.delay))
        return response

    async def _check_budgets_and_robots(self, queued_request: QueuedRequest) -> Rejection | None:
        policy = self._scope.policy
        if not queued_request.metadata.digest and not queued_request.metadata.check:
            if 0 < policy.max_pages_per_host <= self._page_count:
                return admission.create_host_budget_rejection(policy)
            if self._rate_limiter.is_budget_exhausted:
                return admission.create_crawl_budget_rejection(policy)
        while self._robots.is_stale(queued_request.url):
            self._link_scheduler.schedule_sitemaps(
                queued_request.url, await self._robots.refresh_robots(queued_request)
            )
            self._save_host_state()
        return self._robots.check_url(queued_request.url)

    def _update_throttle(self, queued_request: QueuedRequest, download: DownloadReport) -> None:
        delay = self._scope.policy.delay
        if (failure := download.failure) and (failure.triggers_backoff or failure.retry_after):
            self._throttle.record_failure(
                delay, failure, download.started, queued_request.metadata.attempts > 0
            )
            self._robots.record_page_failure(queued_request.url, failure)
            self._save_host_state()
            return
        was_failing = self._host_state.failures
        self._throttle.record_success(delay, download.latency)
        if was_failing:
            self._save_host_state()
        if not self._fetcher.is_saturated(self.backlog / self._throttle.get_concurrency(delay)):
            self._throttle.increase_concurrency()

    def _save_host_state(self) -> None:
        host_state = self._host_state
        host_state.cookies = self._jars.encrypt_jar(self._jar)
        host_state.was_public = get_hostname(self.host) in self._network.public_names
        # A host is healthy if either scheme works.
        failure_counts = (
            origin.failures or bool(origin.refusal) for origin in host_state.origins.values()
        )
        count = host_state.failures + min(failure_counts, default=0)
        failure = msgspec.json.encode([count, host_state.trouble]).decode() if count else ""
        self._commits.add_report(HostStateReport(self.host, host_state.encode(), failure))

    async def _wait_for_throttle(self, queued_request: QueuedRequest | None) -> None:
        """Wait until the throttle allows a request. Close the session if the delay is long."""
        if queued_request and queued_request.metadata.not_before:
            self._throttle.delay_next_request(
                min(queued_request.metadata.not_before - time.time(), _MAX_IDLE_LEASE_SECONDS * 2)
            )
        while not self.is_closing:
            wait_seconds = self._throttle.next_request_time - time.monotonic()
            if self._active_requests and not (
                queued_request and self._has_capacity(queued_request)
            ):
                await self._wait_for_change()
            elif wait_seconds <= 0:
                return
            elif wait_seconds > max(
                _MAX_IDLE_LEASE_SECONDS, min(self._scope.policy.delay + 0.1, 10)
            ):
                break
            else:
                await self._wait_for_change(wait_seconds)
        raise SessionClosedError

    def _has_capacity(self, queued_request: QueuedRequest) -> bool:
        policy, active = self._scope.policy, self._active_requests
        if len(active) >= self._throttle.get_concurrency(policy.delay):
            return False
        if 0 < policy.max_pages_per_host <= self._page_count + len(active):
            return False
        # With `max_depth`, finish each level first, so that pages get their minimum depth.
        return policy.max_depth < 0 or active[0].depth >= queued_request.depth

    async def _create_permit(self, url: str, claim: str) -> Permit:
        """Return the permit that a request for `url` needs, or `_NO_PERMIT`."""
        policy, host = self._scope.policy, get_host(url)
        address = (
            await self._network.dns.resolve_first_address(get_hostname(host))
            if policy.address_delay
            else ""
        )
        if host != self.host:
            return Permit(host, policy.delay, address=address)
        if delay := self._throttle.get_delay(policy.delay):
            return Permit(host, delay, is_owner=True, address=address, claim=claim)
        return Permit(address=address, claim=claim) if address or claim else _NO_PERMIT

    async def _wait_for_permit(self, permit: Permit) -> bool:
        """Wait until `permit` is granted. Return False if the page budget is exhausted."""
        future = self._rate_limiter.request_permit(permit)
        future.add_done_callback(lambda _: self._wake())
        try:
            while not future.done() and not self.is_closing:
                await self._wait_for_change()
        finally:
            future.cancel()
        wait_ms = 0 if future.cancelled() else future.result()
        if wait_ms > MAX_WAIT_MS:
            self._throttle.delay_next_request(wait_ms / 1000 * random.uniform(1, 2))
            raise SessionClosedError
        deadline = time.monotonic() + wait_ms / 1000
        while (remaining_seconds := deadline - time.monotonic()) > 0 and not self.is_closing:
            await self._wait_for_change(remaining_seconds)
        if self.is_closing:
            self._rate_limiter.release_permit(permit)
            raise SessionClosedError
        return wait_ms != BUDGET_EXHAUSTED

    def _release_permit(self, permit: Permit) -> None:
        if permit.is_owner:
            permit.delay = self._throttle.get_delay(self._scope.policy.delay)
        self._rate_limiter.release_permit(permit)
