"""Gives pipelines and the renderer access to the state of leased hosts."""

from collections.abc import Iterator
from contextlib import contextmanager

from webatlas.crawler.hosts.host_state import HostState


class LeasedHostRegistry:
    """Maps each host that the worker currently leases to its `HostState`."""

    def __init__(self) -> None:
        self._states: dict[str, HostState] = {}

    @contextmanager
    def register_host(self, host: str, host_state: HostState) -> Iterator[None]:
        self._states[host] = host_state
        try:
            yield
        finally:
            del self._states[host]

    def get_host_state(self, host: str) -> HostState | None:
        return self._states.get(host)
