"""Sends bulk requests to OpenSearch, within the cluster's size and rate limits."""

from collections.abc import Sequence
from http import HTTPStatus

import msgspec

from webatlas.core.errors import WebatlasError
from webatlas.core.utils.backoff import Backoff
from webatlas.search.opensearch import BUILD_RETRY_SECONDS, RemoteIndex, RequestTooLargeError

_TRANSIENT_STATUSES = {HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE}


def encode_action(*objects: object) -> bytes:
    return msgspec.json.Encoder().encode_lines(objects)


def send_actions(index: RemoteIndex, actions: Sequence[bytes]) -> dict[bytes, str]:
    """Apply `actions`, and return the cause for each one that is invalid or too large."""
    rejections: dict[bytes, str] = {}
    backoff = Backoff()
    while actions:
        try:
            items = index.send_request("POST", "/_bulk", b"".join(actions))["items"]
        except RequestTooLargeError:
            if not (middle := len(actions) // 2):
                cause = f"its {len(actions[0]):,} bytes exceed the cluster's request size limit"
                return rejections | {actions[0]: cause}
            rejections |= send_actions(index, actions[:middle])
            return rejections | send_actions(index, actions[middle:])
        results = [result for item in items for result in item.values()]
        failures = [pair for pair in zip(actions, results, strict=True) if "error" in pair[1]]
        actions = []
        for action, result in failures:
            status, cause = result["status"], str(result["error"].get("reason"))[:300]
            if status == HTTPStatus.BAD_REQUEST:
                rejections[action] = cause
            elif status in _TRANSIENT_STATUSES and backoff.elapsed_seconds < BUILD_RETRY_SECONDS:
                actions.append(action)
            else:
                raise WebatlasError(f"the index at {index.address} rejected a write: {cause}")
        if actions:
            backoff.sleep()
    return rejections


def send_required_actions(index: RemoteIndex, actions: Sequence[bytes]) -> None:
    """Apply `actions`, and raise if any is rejected."""
    for cause in send_actions(index, actions).values():
        raise WebatlasError(f"the index at {index.address} rejected a write: {cause}")
