"""The local buffer of a host session."""

from collections import deque

from webatlas.core.models.queued_request import QueuedRequest
from webatlas.crawler.frontier.messages import Lease

_MAX_BATCH_SIZE = 128


class RequestBuffer:
    """One host's leased requests. It determines when to lease more from Redis."""

    def __init__(self, lease: Lease) -> None:
        self.requests: deque[QueuedRequest] = deque()
        self._batch_size = len(lease.entries)
        self._queued_count = 0
        self._has_new_links = True  # since the last refill request
        self._awaits_reply = False
        self.add_lease(lease)

    @property
    def backlog(self) -> int:
        return self._queued_count + len(self.requests)

    @property
    def is_exhausted(self) -> bool:
        return not (self.backlog or self._has_new_links or self._awaits_reply)

    def on_link_queued(self) -> None:
        self._has_new_links = True

    def compute_refill_size(self) -> int:
        """Return how many requests to lease so that the buffer does not become empty."""
        if len(self.requests) * 2 > self._batch_size:
            return 0
        if self._queued_count and not self.requests:
            self._batch_size = min(self._batch_size * 2, _MAX_BATCH_SIZE)
        return max(self._batch_size, 1) if self._queued_count or self._has_new_links else 0

    def on_refill_requested(self, are_links_sent: bool) -> None:
        self._awaits_reply = True
        self._has_new_links = self._has_new_links and not are_links_sent

    def add_lease(self, lease: Lease) -> None:
        crash_counts = lease.crash_counts or [0] * len(lease.entries)
        for entry, count in zip(lease.entries, crash_counts, strict=True):
            self.requests.append(QueuedRequest.decode(lease.host, entry, count))
        self._queued_count, self._awaits_reply = lease.queued_count, False
