"""`Dispatcher` orders requests for Scrapy's engine, and resolves the futures of each fetch."""

import asyncio
from types import SimpleNamespace

import pytest
from scrapy import Request
from scrapy.http import Response

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.queued_request import QueuedRequest, RequestMetadata
from webatlas.core.models.reasons import Reason
from webatlas.crawler.download.results import create_result
from webatlas.crawler.engine.dispatcher import Dispatcher
from webatlas.crawler.hosts.host_state import HostState
from webatlas.crawler.hosts.throttle import HostThrottle


class PlainAdapter:
    """Creates a plain request for each URL except `/invalid`, and accepts every response."""

    def create_request(self, queued_request):
        if queued_request.url.endswith("/invalid"):
            raise AttributeError("no such callback")
        return Request(queued_request.url)

    def classify_response(self, queued_request, request, output):
        return create_result(queued_request, Outcome.STORED, response=output)

    def finalize_result(self, result, item, item_error):
        return result


@pytest.fixture
def lease():
    return SimpleNamespace(is_valid=True)


@pytest.fixture
def dispatcher(lease):
    crawler = SimpleNamespace(engine=SimpleNamespace(_slot=None))
    return Dispatcher(crawler, PlainAdapter(), may_fetch=lambda: lease.is_valid)


def submit_path(dispatcher, path, priority=0, throttle=None, is_isolated=False):
    request = QueuedRequest(f"http://a.org{path}", metadata=RequestMetadata(priority=priority))
    return dispatcher.submit_request(request, throttle, is_isolated)


def drain_paths(dispatcher):
    requests = iter(dispatcher.next_request, None)
    return [request.url.removeprefix("http://a.org") for request in requests]


async def test_requests_are_ordered_by_priority_and_then_by_submission(dispatcher):
    for path, priority in (("/a", 0), ("/b", 5), ("/c", 0), ("/d", 5)):
        submit_path(dispatcher, path, priority)
    assert drain_paths(dispatcher) == ["/b", "/d", "/a", "/c"]


async def test_result_resolves_only_after_the_request_has_finished(dispatcher):
    fetch = submit_path(dispatcher, "/")
    request = dispatcher.next_request()
    dispatcher.on_downloaded(request, Response(request.url))
    assert (fetch.download.done(), fetch.result.done(), dispatcher.load) == (True, False, 1)
    dispatcher.on_request_finished(request)
    assert (fetch.result.result().visit.outcome, dispatcher.load) == (Outcome.STORED, 0)


async def test_no_request_starts_while_the_lease_is_invalid(dispatcher, lease):
    submit_path(dispatcher, "/")
    lease.is_valid = False
    assert drain_paths(dispatcher) == []
    lease.is_valid = True
    assert drain_paths(dispatcher) == ["/"]


async def test_request_is_returned_without_a_result_when_its_host_is_throttled(dispatcher):
    throttle = HostThrottle(HostState(), max_concurrency=1)
    fetch = submit_path(dispatcher, "/", throttle=throttle)
    throttle.delay_next_request(60)
    assert (drain_paths(dispatcher), fetch.result.result()) == ([], None)


async def test_request_is_deferred_when_the_spider_cannot_create_it(dispatcher):
    fetch = submit_path(dispatcher, "/invalid")
    submit_path(dispatcher, "/valid")
    assert drain_paths(dispatcher) == ["/valid"]
    visit = fetch.result.result().visit
    assert (visit.outcome, visit.reason) == (Outcome.DEFERRED, Reason.REQUEST_SERIALIZATION)


async def test_stop_returns_waiting_requests_but_not_those_in_flight(dispatcher):
    started, waiting = submit_path(dispatcher, "/a"), submit_path(dispatcher, "/b")
    dispatcher.next_request()
    dispatcher.stop()
    late = submit_path(dispatcher, "/c")
    assert not started.result.done()
    assert (waiting.result.result(), late.result.result()) == (None, None)


async def test_isolated_request_starts_only_when_nothing_else_is_in_flight(dispatcher):
    submit_path(dispatcher, "/running")
    running = dispatcher.next_request()
    submit_path(dispatcher, "/waiting")

    async def fetch_in_isolation():
        async with dispatcher.isolate_requests():
            submit_path(dispatcher, "/suspect", is_isolated=True)
            return drain_paths(dispatcher)

    task = asyncio.create_task(fetch_in_isolation())
    await asyncio.sleep(0.03)
    assert (task.done(), drain_paths(dispatcher)) == (False, [])
    dispatcher.on_request_finished(running)
    assert await task == ["/suspect"]
    assert drain_paths(dispatcher) == ["/waiting"]
