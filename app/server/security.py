"""Protects the web app against cross-origin access and script injection from crawled text."""

import ipaddress
import re
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HOST = re.compile(r"(?:\[(?P<address>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]


class SecurityMiddleware:
    """Adds security headers, and rejects unknown Host headers to prevent DNS rebinding."""

    def __init__(self, app: ASGIApp, names: Iterable[str]) -> None:
        self._app = app
        self._allowed_hosts = {"localhost", *(name.lower() for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        app = self._app
        if scope["type"] == "http" and not self._is_allowed_host(
            Headers(scope=scope).get("host", "")
        ):
            app = PlainTextResponse("Unknown Host: allow it with `serve --allow-host`.\n", 400)
        await app(scope, receive, send_with_headers)

    def _is_allowed_host(self, host: str) -> bool:
        match = _HOST.fullmatch(host.lower())
        if not match:
            return False
        try:
            ipaddress.ip_address(match["address"] or match["name"])
        except ValueError:
            return (match["name"] or "").rstrip(".") in self._allowed_hosts
        return True
