"""`HostSession` applies robots.txt, budgets and backoff to the leased requests of one host."""

import asyncio
import time
from types import SimpleNamespace

from scrapy.http import Response
from scrapy.settings import Settings

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.crawler.download.cipher import SecretCipher
from webatlas.crawler.download.cookies import CookieJarRegistry
from webatlas.crawler.download.failures import classify_exception
from webatlas.crawler.download.network import Network
from webatlas.crawler.download.results import classify_response, create_failure_result
from webatlas.crawler.frontier.group_commit import GroupCommit
from webatlas.crawler.frontier.messages import Acknowledgement, HostAssignment, HostRelease, Lease
from webatlas.crawler.frontier.rate_limiter import RateLimiter
from webatlas.crawler.frontier.shards import Frontier
from webatlas.crawler.hosts.content_digests import ContentDigestSet
from webatlas.crawler.hosts.fetcher import DownloadReport, FetchFutures
from webatlas.crawler.hosts.leased_hosts import LeasedHostRegistry
from webatlas.crawler.hosts.link_scheduler import LinkScheduler
from webatlas.crawler.hosts.recorder import OutcomeRecorder
from webatlas.crawler.hosts.session import HostSession, WebSessionDependencies
from webatlas.crawler.hosts.throttle import HostThrottle
from webatlas.crawler.policy.options import Policy
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.policy.scope_rule import create_seed_rule

HOST = "a.org"
ORIGIN = f"http://{HOST}"


class InMemoryFetcher:
    """A `Fetcher` that responds at once. `routes` maps a path to (status, headers, body).

    Paths that start with `/hanging` time out.
    """

    def __init__(self, routes):
        self.routes = routes
        self.requested_paths = []

    def is_saturated(self, backlog):
        return True

    async def download(self, url, max_size):
        self.requested_paths.append(path := url.removeprefix(ORIGIN))
        status, headers, body = self.routes.get(path, (200, {"Content-Type": "text/html"}, b""))
        return Response(url, status, headers, body)

    def submit_request(self, queued_request, throttle, is_isolated=False):
        async def fetch():
            if "/hanging" in queued_request.url:
                self.requested_paths.append(queued_request.url.removeprefix(ORIGIN))
                return create_failure_result(queued_request, classify_exception(TimeoutError()), 0)
            response = await self.download(queued_request.url, 0)
            return classify_response(queued_request, response, ("text/html",), max_retries=3)

        async def report_download():
            return DownloadReport(time.monotonic(), 0, (await result_task).failure)

        result_task = asyncio.create_task(fetch())
        return FetchFutures(asyncio.create_task(report_download()), result_task)


async def run_session(paths, routes=None, crash_counts=(), **policy):
    """Run a session on a lease of `paths`. Return the requested paths and the session's reports."""
    policy = Policy(delay=0, ip_delay=0, traps=False, probes=False, **policy)
    scope = Scope(policy, [create_seed_rule(f"{ORIGIN}/")])
    fetcher, frontier, reports = InMemoryFetcher(routes or {}), Frontier(None, "web", "epoch"), []
    frontier.add_report = lambda report, link_count: reports.append(report)
    commits = GroupCommit(lambda: asyncio.sleep(0), frontier, lambda: None, interval_seconds=60)
    rate_limiter = RateLimiter(None, frontier, scope, lambda: None)
    jars = CookieJarRegistry(SecretCipher(Settings()))
    dependencies = WebSessionDependencies(
        fetcher=fetcher,
        link_scheduler=LinkScheduler(frontier, scope, None, jars),
        recorder=OutcomeRecorder(SimpleNamespace(append=lambda visit: None), commits, rate_limiter),
        commits=commits,
        request_exchange=lambda: None,
        max_concurrency=1,
        scope=scope,
        network=Network(Settings(), scope),
        jars=jars,
        rate_limiter=rate_limiter,
        leased_hosts=LeasedHostRegistry(),
        digests=ContentDigestSet(),
    )
    entries = [QueuedRequest(ORIGIN + path).encode() for path in paths]
    assignment = HostAssignment(Lease(HOST, entries, list(crash_counts), 0), "", "", 0, 0)
    session = HostSession(dependencies, assignment, attempt=0)
    task = asyncio.create_task(session.run())
    async with asyncio.timeout(10):
        while not task.done():  # Reply to each refill request as a Redis with an empty queue.
            if session.request_refill(are_links_sent=True):
                session.add_lease(Lease(HOST, [], [], 0))
            await asyncio.sleep(0.001)
    await task
    await commits.commit()
    return fetcher.requested_paths, reports


def get_outcomes(reports):
    return [report.outcome for report in reports if isinstance(report, Acknowledgement)]


async def test_robots_txt_is_fetched_first_and_disallowed_url_is_not_requested():
    routes = {"/robots.txt": (200, {}, b"User-agent: *\nDisallow: /private")}
    requested_paths, reports = await run_session(["/private", "/public"], routes)
    assert requested_paths == ["/robots.txt", "/public"]
    assert get_outcomes(reports) == [Outcome.ROBOTS, Outcome.STORED]
    assert reports[-1] == HostRelease(HOST, 0)


async def test_urls_past_the_host_budget_are_suspended_without_a_request():
    requested_paths, reports = await run_session(["/1", "/2", "/3"], max_pages_per_host=2)
    assert requested_paths == ["/robots.txt", "/1", "/2"]
    assert get_outcomes(reports) == [Outcome.STORED, Outcome.STORED, Outcome.BUDGET]


async def test_host_is_released_with_its_remaining_requests_after_a_long_retry_after():
    routes = {"/busy": (429, {"Retry-After": "100"}, b"")}
    requested_paths, reports = await run_session(["/busy", "/next"], routes)
    assert requested_paths == ["/robots.txt", "/busy"]
    assert get_outcomes(reports) == ["retry"]
    assert 90_000 < reports[-1].wait_ms <= 100_000


async def test_url_is_not_requested_after_four_worker_crashes():
    requested_paths, reports = await run_session(["/fatal", "/other"], crash_counts=[4, 0])
    assert requested_paths == ["/robots.txt", "/other"]
    assert get_outcomes(reports) == [Outcome.CRASH, Outcome.STORED]


async def test_host_is_deferred_after_four_consecutive_timeouts(monkeypatch):
    monkeypatch.setattr(HostThrottle, "get_delay", lambda self, delay: 0)  # no backoff
    paths = ["/hanging0", "/works", *(f"/hanging{number}" for number in range(1, 10))]
    requested_paths, reports = await run_session(paths)
    assert [path for path in requested_paths if path != "/robots.txt"] == paths[:6]
    assert get_outcomes(reports)[2:] == [Outcome.DEFERRED] * 9
