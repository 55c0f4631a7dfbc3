"""Holds the requests that cannot be serialized, which run in the process that created them."""

from collections import Counter
from dataclasses import dataclass

from scrapy import Request

from webatlas.core.models.queued_request import QueuedRequest


@dataclass(slots=True)
class _LocalRequest:
    request: Request
    root: QueuedRequest | None
    is_reproducible: bool  # It descends from `root` or from `start()`.


class LocalRequests:
    """Tracks each local request's root: its nearest ancestor in the frontier.

    If the process exits, repeating the root creates the request again.
    """

    def __init__(self) -> None:
        self.irreproducible_count = 0  # created by a signal handler, a pipeline or the like
        self._requests: dict[str, _LocalRequest] = {}  # by `QueuedRequest.entry`
        self._descendant_counts: Counter[str] = Counter()  # by the root's entry
        # The frontier's seen set would filter a request when its root is repeated.
        self._fingerprints: set[str] = set()

    def __len__(self) -> int:
        return len(self._requests)

    def add_fingerprint(self, fingerprint: str) -> bool:
        """Return whether `fingerprint` is new to this process."""
        is_new = fingerprint not in self._fingerprints
        self._fingerprints.add(fingerprint)
        return is_new

    def clear_fingerprints(self) -> None:
        self._fingerprints.clear()

    def add_request(
        self, entry: str, request: Request, parent: QueuedRequest | None, is_start: bool
    ) -> None:
        local = _LocalRequest(request, parent, bool(parent or is_start))
        if parent and (local_parent := self._requests.get(parent.entry)):
            local.root, local.is_reproducible = local_parent.root, local_parent.is_reproducible
        self._requests[entry] = local
        self.irreproducible_count += not local.is_reproducible
        if local.root:
            self._descendant_counts[local.root.entry] += 1

    def get_request(self, entry: str) -> Request | None:
        local = self._requests.get(entry)
        return local.request if local else None

    def remove_request(self, entry: str) -> QueuedRequest | None:
        """Remove a finished request, and return its root."""
        local = self._requests.pop(entry)
        self.irreproducible_count -= not local.is_reproducible
        if root := local.root:
            self._descendant_counts[root.entry] -= 1
            if not self._descendant_counts[root.entry]:
                del self._descendant_counts[root.entry]
        return root

    def has_descendants(self, root: QueuedRequest) -> bool:
        return root.entry in self._descendant_counts
