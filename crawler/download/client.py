"""The aiohttp-based HTTP client that sends all requests of a `web` spider's worker."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from scrapy.settings import BaseSettings
from yarl import URL

from webatlas.core.parsing.content_encoding import EncodedBody, decompress
from webatlas.core.parsing.domains import is_ip_address
from webatlas.core.parsing.markup import parse_media_type
from webatlas.core.parsing.urls import get_host, get_origin, insert_session_id
from webatlas.core.utils.open_files import get_open_file_quota
from webatlas.crawler.download.cookies import CookieJar, CookieJarRegistry, build_cookie_header
from webatlas.crawler.download.lenient import LenientConnector
from webatlas.crawler.download.logins import CredentialStore
from webatlas.crawler.download.network import Network
from webatlas.crawler.download.proxies import ProxyLoginError
from webatlas.crawler.download.tls import lacks_issuer

_MIN_KEEPALIVE_FILES = 4096
_MAX_HEADER_BYTES = 128 * 1024
_MAX_DRAINED_BYTES = 32 * 1024  # Draining this much is cheaper than opening a new connection.
_MIN_PASSTHROUGH_BYTES = 4096  # A smaller body is cheap to recompress along with its headers.
_REJECTION_STATUSES = (401, 403, 405, 429, 503)  # Their bodies are read to detect bot challenges.
_MAX_REJECTION_BODY_BYTES = 256 * 1024
_LARGE_BODY_BYTES, _MAX_CONCURRENT_LARGE_BODIES = 1024 * 1024, 3
_MIN_BYTES_PER_SECOND = 20_000
_MAX_CERTIFICATE_BYTES = 64 * 1024
_MAX_TIMEOUT_MULTIPLE = 10  # caps the timeout extension for one body


class TooLargeError(Exception):
    """A response body exceeds the size limit."""


@dataclass(slots=True)
class HttpRequest:
    """A request for `HttpClient.send`."""

    url: str
    method: str = "GET"
    headers: Sequence[tuple[str, str]] = ()
    body: bytes = b""
    proxy: str | None = None  # `proxy`, `timeout` and `max_size` override the worker's settings.
    timeout: float | None = None
    max_size: int | None = None
    # Called with the media type and Content-Disposition. Returns whether to read the body.
    body_filter: Callable[[str, str], bool] | None = None
    may_truncate: bool = False  # Truncate an oversized body instead of raising `TooLargeError`.
    uses_jar: bool = True  # Send and store the host's cookies.
    is_anonymous: bool = False  # Send neither cookies nor credentials.


@dataclass(slots=True)
class HttpResponse:
    """A response from `HttpClient.send`."""

    status: int
    headers: Sequence[tuple[bytes, bytes]]
    media_type: str
    body: bytes  # after content decoding
    latency: float  # seconds until the headers arrived
    encoded_body: EncodedBody | None = None


class HttpClient:
    """Sends requests with cookies, credentials, and size and time limits. Follows no redirects."""

    def __init__(
        self,
        settings: BaseSettings,
        network: Network,
        logins: CredentialStore,
        jars: CookieJarRegistry,
    ) -> None:
        self._jars = jars
        self._logins = logins
        self._network = network
        self._timeout = settings.getfloat("DOWNLOAD_TIMEOUT")
        self._max_size = settings.getint("DOWNLOAD_MAXSIZE") or 1 << 29
        self._headers = {
            "Accept-Encoding": "gzip, deflate, br, zstd",
            **{name: v for name, v in settings.getdict("DEFAULT_REQUEST_HEADERS").items() if v},
            "User-Agent": settings["USER_AGENT"],
        }
        self._large_body_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_LARGE_BODIES)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    async def send(self, request: HttpRequest) -> HttpResponse:
        proxy = request.proxy or self._network.proxies.get_proxy(request.url)
        try:
            return await self._send(request, proxy)
        except aiohttp.ClientConnectorCertificateError as error:
            if not (lacks_issuer(error) and await self._complete_chain(request.url, proxy)):
                raise
        return await self._send(request, proxy)

    async def _send(self, request: HttpRequest, proxy: str | None) -> HttpResponse:
        url, network = request.url.partition("#")[0], self._network
        jar = self._jars.get_jar(url) if request.uses_jar and not request.is_anonymous else None
        headers = self._build_headers(request, jar)
        address = URL(insert_session_id(url, jar.url_session) if jar else url, encoded=True)
        name = address.raw_host or ""
        # In both cases aiohttp bypasses `_Resolver`, which applies the SSRF filter.
        if proxy:
            await network.check_proxied_name(name, address.port or 0)
        elif is_ip_address(name):
            await network.resolve_allowed_addresses(name, address.port or 0)
        started = time.monotonic()
        timeout = request.timeout or self._timeout
        async with asyncio.timeout(timeout) as deadline:
            async with self._get_session(bool(proxy)).request(
                request.method,
                address,
                headers=headers,
                data=request.body or None,
                proxy=proxy,
                ssl=network.tls.get_context(get_host(url)) if url[4] == "s" or proxy else True,
                allow_redirects=False,
            ) as response:
                latency = time.monotonic() - started
                if proxy and response.status == 407:
                    raise ProxyLoginError
                if jar is not None:
                    location = (
                        response.headers.get("Location", "") if response.status >= 300 else ""
                    )
                    jar.update_from_response(
                        url, response.headers.getall("Set-Cookie", ()), location
                    )
                content_type = parse_media_type(response.headers.get("Content-Type", ""))
                body = await self._read_body(response, content_type, request, deadline, timeout)
        try:
            body, encoded_body = self._decode_body(response, body, request.may_truncate)
        except TooLargeError, EOFError, ValueError:
            if not _is_rejection_page(request, response):
                raise
            body, encoded_body = b"", None  # The status is valid even if the body is not.
        return HttpResponse(
            response.status, response.raw_headers, content_type, body, latency, encoded_body
        )

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _build_headers(self, request: HttpRequest, jar: CookieJar | None) -> list[tuple[str, str]]:
        secrets = (
            [] if request.is_anonymous else [*self._logins.get_secret_headers(request.url).items()]
        )
        headers = [*secrets, *request.headers]
        if not headers and not jar:
            return headers
        login, request_cookies = (
            _join_cookie_headers(secrets),
            _join_cookie_headers(request.headers),
        )
        if jar is not None:
            jar.set_login(login)
        cookies = build_cookie_header(
            login,
            jar.get_cookie_pairs(request.url.partition("#")[0]) if jar else [],
            request_cookies,
        )
        others = [header for header in headers if header[0].lower() != "cookie"]
        return [*others, ("Cookie", cookies)] if cookies else others

    async def _complete_chain(self, url: str, proxy: str | None) -> bool:
        async def fetch(issuer_url: str) -> bytes:
            return (await self.send(HttpRequest(issuer_url, max_size=_MAX_CERTIFICATE_BYTES))).body

        # Suppress any error here, so that the original certificate error is reported.
        with suppress(Exception):
            async with asyncio.timeout(self._timeout):
                tls, create_session = self._network.tls, partial(self._create_session, bool(proxy))
                certificate = await tls.fetch_certificate(get_origin(url), proxy, create_session)
                return await tls.complete_chain(get_host(url), certificate, fetch)
        return False

    async def _read_body(
        self,
        response: aiohttp.ClientResponse,
        content_type: str,
        request: HttpRequest,
        deadline: asyncio.Timeout,
        timeout: float,
    ) -> bytes:
        limit, length = request.max_size or self._max_size, response.content_length
        skips_errors = request.body_filter or request.may_truncate
        if _is_rejection_page(request, response):
            with suppress(TooLargeError, aiohttp.ClientPayloadError):
                limited_request = HttpRequest(request.url, max_size=_MAX_REJECTION_BODY_BYTES)
                return await self._read_body(
                    response, content_type, limited_request, deadline, timeout
                )
            return b""
        disposition = response.headers.get("Content-Disposition", "")
        is_excluded = request.body_filter and not request.body_filter(content_type, disposition)
        if is_excluded or (skips_errors and response.status >= 300):
            if length is not None and length <= _MAX_DRAINED_BYTES:
                await response.read()
            return b""
        if length is not None and length > limit and not request.may_truncate:
            raise TooLargeError(f"the body of {length:,} bytes exceeds the limit of {limit:,}")
        body = await self._read_stream(response.content, limit, deadline, timeout)
        if len(body) > limit and not request.may_truncate:
            raise TooLargeError(f"the body exceeds the limit of {limit:,} bytes")
        return body

    def _decode_body(
        self, response: aiohttp.ClientResponse, data: bytes, may_truncate: bool
    ) -> tuple[bytes, EncodedBody | None]:
        if not data or not (encoding_headers := response.headers.getall("Content-Encoding", None)):
            return data, None
        body, encodings = data, ",".join(encoding_headers).lower().replace(" ", "").split(",")[-4:]
        for encoding in reversed(encodings):
            try:
                body = decompress(
                    encoding, body, self._max_size, may_truncate and not response.content.at_eof()
                )
            except OverflowError:
                raise TooLargeError(
                    f"the decompressed body exceeds the limit of {self._max_size:,} bytes"
                ) from None
        is_passthrough = (
            encodings in (["gzip"], ["br"])
            and len(data) >= _MIN_PASSTHROUGH_BYTES
            and not may_truncate
        )
        return body, EncodedBody(encodings[0], data, body) if is_passthrough else None

    async def _read_stream(
        self, stream: aiohttp.StreamReader, limit: int, deadline: asyncio.Timeout, timeout: float
    ) -> bytes:
        """Read until EOF or until `limit` is exceeded. Received bytes extend `deadline`."""
        body, base_deadline, is_large = BytesIO(), deadline.when() or 0, False
        try:
            while body.tell() <= limit and (chunk := await stream.readany()):
                body.write(chunk)
                if stream.at_eof():
                    break
                if body.tell() > _LARGE_BODY_BYTES and not is_large:
                    deadline.reschedule(None)  # The semaphore wait is excluded from the timeout.
                    waiting_since = time.monotonic()
                    is_large = await self._large_body_semaphore.acquire()
                    base_deadline += time.monotonic() - waiting_since
                extension_seconds = min(
                    body.tell() / _MIN_BYTES_PER_SECOND, timeout * (_MAX_TIMEOUT_MULTIPLE - 1)
                )
                deadline.reschedule(base_deadline + extension_seconds)
        finally:
            if is_large:
                self._large_body_semaphore.release()
        return body.getvalue()

    def _get_session(self, is_proxied: bool) -> aiohttp.ClientSession:
        if is_proxied not in self._sessions:
            self._sessions[is_proxied] = self._create_session(is_proxied)
        return self._sessions[is_proxied]

    def _create_session(
        self, is_proxied: bool, ssl_check: aiohttp.Fingerprint | bool = True
    ) -> aiohttp.ClientSession:
        network = self._network
        # The user configured the proxy, so its address is exempt from the SSRF filter.
        resolver = _Resolver(
            (lambda name, _: network.dns.resolve_addresses(name))
            if is_proxied
            else network.resolve_allowed_addresses
        )
        # The number of idle connections has no limit, so a low limit of open files disables them.
        is_constrained = get_open_file_quota(1, _MIN_KEEPALIVE_FILES) < _MIN_KEEPALIVE_FILES
        connector = LenientConnector(
            limit=0,
            resolver=resolver,
            use_dns_cache=False,
            force_close=is_constrained,
            keepalive_timeout=None if is_constrained else 5,
            ssl=ssl_check,
        )
        return aiohttp.ClientSession(
            connector=connector,
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            read_bufsize=1 << 17,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=1000,
        )


def _is_rejection_page(request: HttpRequest, response: aiohttp.ClientResponse) -> bool:
    is_rejection = bool(request.body_filter) and response.status in _REJECTION_STATUSES
    return is_rejection and (response.content_length or 0) <= _MAX_REJECTION_BODY_BYTES


def _join_cookie_headers(headers: Sequence[tuple[str, str]]) -> str:
    return "; ".join(value for name, value in headers if name.lower() == "cookie")


class _Resolver(AbstractResolver):
    """Gives aiohttp the checked addresses, so that it connects to no other."""

    def __init__(self, addresses: Callable[[str, int], Awaitable[list[str]]]) -> None:
        self._addresses = addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for address in await self._addresses(host, port)
        ]

    async def close(self) -> None:
        """Do nothing, because the DNS cache outlives the session."""
