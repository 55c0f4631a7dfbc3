"""Sends HTTP requests to the nodes of an OpenSearch cluster, with failover and backoff."""

import logging
import os
import threading
from concurrent.futures import Future, wait

import urllib3
from urllib3.exceptions import HTTPError

from webatlas.core.errors import WebatlasError
from webatlas.core.utils.backoff import Backoff

logger = logging.getLogger(__name__)

_OVERLOAD_STATUSES = {429, 502, 503, 504}
_CONNECTION_RETRY_SECONDS = 6
_PROBE_INTERVAL_SECONDS = 1
_PROBE_TIMEOUT_SECONDS = 3
_READ_TIMEOUT_SECONDS = 300
_WARNING_SECONDS = 5  # of overload, after which the wait is logged


class NodePool:
    """Tries `nodes` in turn, and retries an overloaded cluster for `retry_seconds`. Thread-safe."""

    def __init__(self, nodes: list[str], retry_seconds: float) -> None:
        self._nodes = nodes
        self._retry_seconds = retry_seconds
        self._has_logged_overload = False
        headers = urllib3.make_headers(basic_auth=os.environ.get("WEBATLAS_INDEX_LOGIN") or None)
        self._http = urllib3.PoolManager(
            headers=headers | {"Content-Type": "application/json"},
            maxsize=8,
            retries=False,
            timeout=urllib3.Timeout(connect=3, read=_READ_TIMEOUT_SECONDS),
        )

    def send_request(self, method: str, path: str, body: bytes | None) -> urllib3.BaseHTTPResponse:
        """Return the first response that does not report overload."""
        backoff, outage = Backoff(), None
        while True:
            overload_response = None
            for node in (nodes := self._nodes):
                try:
                    response = self._send_to_node(node, method, path, body, len(nodes) > 1)
                except HTTPError as error:
                    cause = str(error).rpartition(">: ")[2]
                    continue
                if response.status not in _OVERLOAD_STATUSES:
                    self._nodes = sorted(nodes, key=lambda other: other != node)
                    return response
                overload_response = response
            remaining_seconds = self._retry_seconds - backoff.elapsed_seconds
            if overload_response is None:
                outage = outage or Backoff()
                if outage.elapsed_seconds > _CONNECTION_RETRY_SECONDS:
                    break
                outage.sleep()
                continue
            outage, cause = None, extract_error_reason(overload_response)
            if remaining_seconds <= 0:
                break
            if backoff.elapsed_seconds > _WARNING_SECONDS and not self._has_logged_overload:
                self._has_logged_overload = True
                logger.warning("Waiting for OpenSearch: %s", cause)
            retry_after = overload_response.headers.get("Retry-After", "")
            backoff.sleep(
                min(int(retry_after), remaining_seconds) if retry_after.isdecimal() else 0
            )
        raise WebatlasError(f"cannot reach OpenSearch at {','.join(self._nodes)}: {cause}")

    def _send_to_node(
        self, node: str, method: str, path: str, body: bytes | None, has_other_nodes: bool
    ) -> urllib3.BaseHTTPResponse:
        """Wait for the response only while `node` answers probes: a slow request is no failure."""
        future: Future[urllib3.BaseHTTPResponse] = Future()

        def complete_future() -> None:
            try:
                future.set_result(self._http.request(method, node + path, body=body))
            except Exception as error:
                future.set_exception(error)

        # A daemon thread, so that an abandoned request does not delay the exit of the process.
        threading.Thread(target=complete_future, daemon=True).start()
        # The only node gets time for a long pause, such as a full garbage collection.
        timeout_seconds = _PROBE_TIMEOUT_SECONDS * (1 if has_other_nodes else 5)
        while not wait([future], _PROBE_INTERVAL_SECONDS).done:
            try:
                self._http.request("GET", f"{node}/", timeout=timeout_seconds)
            except HTTPError:
                if not future.done():
                    raise
        return future.result()


def extract_error_reason(response: urllib3.BaseHTTPResponse) -> str:
    try:
        error = response.json()["error"]
        return str((error["root_cause"] or [error])[0]["reason"])[:300]
    except ValueError, LookupError, TypeError:
        return f"HTTP {response.status}"
