"""Tolerates malformed HTTP responses. All uses of aiohttp's private API are in this module."""

import re
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_NOT_A_HEADER = re.compile(rb"\n(?![\w!#$%&'*+.^`|~-]+:|[ \t])[^\n]*?(?=\r?\n|\r?\Z)")
_CONTENT_LENGTH = re.compile(rb"\ncontent-length:([^\n]*)", re.I)
_STATUS_LINE = re.compile(rb"HTTP/\S+ +(\d{3})")
_MAX_HEAD_BYTES = 512 * 1024


class _LenientProtocol(ResponseHandler):
    """Repairs responses that browsers accept and aiohttp's parser rejects."""

    _head: bytes | None = None  # the part received so far
    _remaining_bytes: int | None = None  # of the body, if its length is known
    _is_reused = False

    def set_response_params(self, **options: Any) -> None:
        self._is_reused = self._parser is not None
        super().set_response_params(**options)
        self._head, self._remaining_bytes = b"", None

    def data_received(self, data: bytes) -> None:
        if not data:  # aiohttp passes empty data to resume its parser.
            super().data_received(data)
            return
        while self._head is not None:
            if not (data := self._consume_head(self._head + data)):
                return
        if self._remaining_bytes is not None:
            if len(data) > self._remaining_bytes:
                data = data[: self._remaining_bytes]
                self.force_close()  # More excess bytes may follow.
            self._remaining_bytes -= len(data)
        if data:
            super().data_received(data)

    def _consume_head(self, data: bytes) -> bytes:
        """Forward the head at the start of `data` once it is complete. Return the rest."""
        if self._is_reused and (start := data.find(b"HTTP/1.")) > 0:
            data = data[start:]  # Discard excess bytes of the previous response.
        is_head = self._is_reused or b"HTTP/".startswith(data[:5])
        end = _END_OF_HEAD.search(data) if data.startswith(b"HTTP/") else None
        if not end:
            self._head = data if is_head and len(data) < _MAX_HEAD_BYTES else None
            return b"" if self._head else data
        head, length = _repair_head(data[: end.start()].rstrip(b"\r"))
        status = int(match[1]) if (match := _STATUS_LINE.match(head)) else 0
        if 100 <= status < 200 and status != 101:
            self._head = b""  # Discard an interim response.
        else:
            self._head = None
            self._remaining_bytes = 0 if self._skip_payload or status in (204, 304) else length
            super().data_received(head + b"\r\n\r\n")
        return data[end.end() :]


def _repair_head(head: bytes) -> tuple[bytes, int | None]:
    """Return a head that aiohttp accepts, and its Content-Length if that is valid."""
    head = _NOT_A_HEADER.sub(b"", head).replace(b"\r\r", b"\r").rstrip(b"\r")
    values = [value.strip() for line in _CONTENT_LENGTH.findall(head) for value in line.split(b",")]
    if not values:
        return head, None
    lengths = {int(value) for value in values if value.isdigit() and len(value) < 19}
    if not lengths or b"\ntransfer-encoding:" in head.lower():
        return _CONTENT_LENGTH.sub(b"", head).rstrip(b"\r"), None
    if len(lengths) > 1:
        return head, None  # Browsers also reject conflicting lengths.
    length = lengths.pop()
    if len(values) > 1:
        head = b"%b\r\nContent-Length: %d" % (_CONTENT_LENGTH.sub(b"", head).rstrip(b"\r"), length)
    return head, length


class LenientConnector(aiohttp.TCPConnector):
    """A `TCPConnector` whose connections repair malformed responses."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        protocol: type[ResponseHandler] = _LenientProtocol
        self._factory = partial(protocol, loop=self._loop)
