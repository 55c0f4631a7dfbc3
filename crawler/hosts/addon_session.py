"""The host session of an add-on spider."""

import math
import time
from collections.abc import Coroutine
from secrets import token_hex
from typing import Any

from msgspec.structs import replace

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.crawler.download.results import create_rejected_result
from webatlas.crawler.frontier.messages import HostAssignment, HostRelease
from webatlas.crawler.hosts.base_session import (
    BaseHostSession,
    SessionClosedError,
    SessionDependencies,
)
from webatlas.crawler.policy import admission

_START_DETAIL = "the request cannot be serialized, so only the next start() can repeat it"


class AddonHostSession(BaseHostSession):
    """Submits one host's requests. Scrapy's middlewares and download slots apply the policy."""

    def __init__(
        self,
        dependencies: SessionDependencies,
        delay: float,
        assignment: HostAssignment,
        attempt: int,
    ) -> None:
        super().__init__(assignment, dependencies)
        self._max_concurrency = dependencies.max_concurrency
        self._delay = delay
        self._latency = 0.0
        self._download_count = 0

    async def run(self) -> None:
        with self._link_scheduler.watch_host(self.host, self._on_link_queued):
            await self._process_requests()
        self._commits.add_report(HostRelease(self.host, 0))

    def request_refill(self, are_links_sent: bool) -> int:
        """Lease only what can be sent now, so that no higher-priority request has to wait."""
        count = self._get_capacity() - len(self._buffer.requests)
        if count <= 0 or self.is_closing or self._buffer.is_exhausted:
            return 0
        self._buffer.on_refill_requested(are_links_sent)
        return count

    async def _get_next_request(self) -> QueuedRequest:
        while not self.is_closing:
            if self._buffer.requests:
                return self._buffer.requests.popleft()
            if self._buffer.is_exhausted:
                if not self._active_requests:
                    break
            elif self._get_capacity() > 0:
                self._request_exchange()
            await self._wait_for_change()
        raise SessionClosedError

    async def _process_request(self, queued_request: QueuedRequest) -> None:
        if rejection := admission.check_crash_count(queued_request):
            self._recorder.record_result(create_rejected_result(queued_request, rejection))
        elif not queued_request.metadata.request:  # A retry of an unserializable start request.
            rejection = Rejection(Outcome.DROPPED, _START_DETAIL, Reason.REQUEST_SERIALIZATION)
            self._recorder.record_result(create_rejected_result(queued_request, rejection))
        elif "failure" in queued_request.metadata.request:
            self._record_descendant_failure(queued_request)
        elif queued_request.crash_count >= admission.ISOLATION_CRASH_COUNT:
            async with self._isolate_request(queued_request):
                await self._start_fetch(queued_request, is_isolated=True)
        else:
            self._fetch_tasks.create_task(self._start_fetch(queued_request))

    def _record_descendant_failure(self, queued_request: QueuedRequest) -> None:
        """Record the failure of an unserializable descendant, which a retry would create again."""
        serialized: dict[str, Any] = queued_request.metadata.request | {"is_retry": token_hex(4)}
        outcome, detail, reason = serialized.pop("failure")
        retry = replace(
            queued_request.replace_metadata(request=serialized), entry=queued_request.entry
        )
        rejection = Rejection(Outcome(outcome), detail, Reason(reason))
        self._recorder.record_result(create_rejected_result(retry, rejection))

    def _start_fetch(
        self, queued_request: QueuedRequest, is_isolated: bool = False
    ) -> Coroutine[None, None, None]:
        uses_capacity = queued_request.metadata.not_before < time.time()  # not if it is delayed
        self._active_requests.append(queued_request)
        self._download_count += uses_capacity
        return self._fetch(queued_request, is_isolated, uses_capacity)

    async def _fetch(
        self, queued_request: QueuedRequest, is_isolated: bool, uses_capacity: bool
    ) -> None:
        fetch = self._fetcher.submit_request(queued_request, None, is_isolated)
        if (download := await fetch.download) and download.latency:
            self._latency = download.latency
        self._download_count -= uses_capacity
        self._wake()
        if result := await fetch.result:
            self._recorder.record_result(result)
        else:
            self._buffer.requests.appendleft(queued_request)
        self._active_requests.remove(queued_request)
        self._wake()

    def _get_capacity(self) -> int:
        """Return how many more downloads to start. Any excess would only wait in Scrapy's slot."""
        useful_concurrency = (
            math.ceil(self._latency / self._delay) + 1 if self._delay else self._max_concurrency
        )
        return min(useful_concurrency, self._max_concurrency) - self._download_count

    def _on_link_queued(self) -> None:
        self._buffer.on_link_queued()
        self._wake()
