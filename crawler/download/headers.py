"""Parses response headers, and serializes them for storage."""

import re
from http.client import responses

from scrapy.http import Response

from webatlas.core.parsing.content_encoding import EncodedBody
from webatlas.core.parsing.robots import parse_robots_directives
from webatlas.core.parsing.urls import resolve_url

ENCODED_BODY = "webatlas_encoded_body"
"""A key of `Request.meta`: the response's body before content decoding."""

REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})

# Length and encoding are rewritten to match the stored body. A cookie may be a credential.
_UNSTORED_HEADERS = frozenset(
    {b"content-length", b"content-encoding", b"transfer-encoding", b"set-cookie"}
)


def get_header(response: Response, name: bytes) -> str:
    """Return the last value of the header `name`, which must be in title case."""
    values = dict.get(response.headers, name)
    return values[-1].decode(errors="replace").strip() if values else ""


def get_validator(response: Response, name: bytes) -> str:
    """Return the header's value if it is safe to send in a conditional request, else ""."""
    value = get_header(response, name)
    return value if len(value) <= 256 and value.isascii() and value.isprintable() else ""


def strip_etag_encoding(etag: str) -> str:
    """Remove the encoding suffix that Apache and others add to an ETag but ignore in matching."""
    return re.sub(r'[-;](?:gzip|br|zstd|deflate|df)(?="$)', "", etag)


def build_if_none_match(etag: str) -> str:
    return ", ".join(dict.fromkeys((etag, strip_etag_encoding(etag))))


def get_robots_tag(response: Response) -> str:
    return b", ".join(dict.get(response.headers, b"X-Robots-Tag", ())).decode("latin-1")[:256]


def parse_robots_header(response: Response) -> tuple[bool, bool]:
    """Return the noindex and nofollow flags of the X-Robots-Tag header."""
    values = dict.get(response.headers, b"X-Robots-Tag")
    return (
        parse_robots_directives(v.decode("latin-1") for v in values) if values else (False, False)
    )


def get_redirect_location(response: Response) -> str | None:
    values = dict.get(response.headers, b"Location")
    if response.status not in REDIRECT_STATUSES or not values:
        return None
    # Browsers escape the raw bytes, whatever encoding they are in.
    escaped = re.sub(rb"[\x80-\xff]", lambda byte: b"%%%02X" % byte[0][0], values[0])
    return resolve_url(response.url, escaped.decode())


def serialize_response(response: Response, body: bytes) -> tuple[bytes, bytes]:
    """Return the head and body to store. An unmodified `body` keeps its content encoding."""
    encoded_body: EncodedBody | None = (
        response.request.meta.get(ENCODED_BODY) if response.request else None
    )
    if encoded_body and encoded_body.decoded is body:
        return serialize_head(
            response, len(encoded_body.data), encoded_body.encoding
        ), encoded_body.data
    return serialize_head(response, len(body)), body


def serialize_head(response: Response, size: int, encoding: str = "") -> bytes:
    """Return the status line and headers to store with a body of `size` bytes."""
    lines = [f"HTTP/1.1 {response.status} {responses.get(response.status, '')}".encode()]
    lines += [
        b"%b: %b" % (name, value.replace(b"\n", b" "))
        for name, values in dict.items(response.headers)
        if name.lower() not in _UNSTORED_HEADERS
        for value in values
    ]
    if encoding:
        lines.append(f"Content-Encoding: {encoding}".encode())
    lines.append(b"Content-Length: %d\r\n\r\n" % size)
    return b"\r\n".join(lines)
