"""Decodes a Content-Encoding within a size limit. A truncated body is an error."""

from collections.abc import Callable
from typing import Any, NamedTuple

import brotli
import zstandard
from isal import igzip_lib

_GZIP_MAGIC = b"\x1f\x8b"
# This much input can expand to 8 MiB. The library has no output limit.
_ZSTD_CHUNK_BYTES = 256
_MAX_GZIP_MEMBERS = 1000
_DECODER_ERRORS: Any = (ValueError, igzip_lib.IsalError, brotli.error, zstandard.ZstdError)


class EncodedBody(NamedTuple):
    """A body as received. Storing `data` avoids compressing `decoded` again."""

    encoding: str
    data: bytes
    decoded: bytes


def decompress(encoding: str, body: bytes, limit: int, is_truncated: bool = False) -> bytes:
    """Decode `body`. As in browsers, an unknown `encoding` leaves it unchanged.

    Raise OverflowError above `limit` bytes, ValueError if `body` is invalid, and EOFError if it
    is incomplete although `is_truncated` is false.
    """
    if encoding not in _DECODERS:
        return body
    try:
        decoded, is_complete = _DECODERS[encoding](body, limit + 1)
    except _DECODER_ERRORS as error:
        raise ValueError(f"invalid {encoding} content encoding: {error}") from None
    if len(decoded) > limit:
        raise OverflowError
    if not is_complete and not is_truncated:
        raise EOFError
    return decoded


def _decode_gzip(body: bytes, max_size: int) -> tuple[bytes, bool]:
    # The checksum is not read: browsers accept a body whose trailer is wrong or missing.
    parts = []
    for _ in range(_MAX_GZIP_MEMBERS):
        declared_size = int.from_bytes(body[-4:], "little")
        decoded, unused_data = _inflate(
            memoryview(body)[_get_gzip_header_size(body) :], max_size, declared_size
        )
        parts.append(decoded)
        body, max_size = (unused_data or b"")[8:], max_size - len(decoded)
        if max_size <= 0 or not body.startswith(_GZIP_MAGIC):
            return b"".join(parts), unused_data is not None
    raise ValueError(f"more than {_MAX_GZIP_MEMBERS:,} gzip members")


def _get_gzip_header_size(body: bytes) -> int:
    """See RFC 1952, section 2.3."""
    if not body.startswith(_GZIP_MAGIC) or len(body) < 10:
        raise ValueError("missing gzip header")
    flags, size = body[3], 10
    if flags & 4:
        size += 2 + int.from_bytes(body[10:12], "little")
    for text_field in (8, 16):
        if flags & text_field:
            size = body.find(0, size) + 1 or len(body)
    return size + (flags & 2)


def _decode_deflate(body: bytes, max_size: int) -> tuple[bytes, bool]:
    # Many servers omit the zlib wrapper that the standard requires.
    is_wrapped = body[0] & 15 == 8 and not int.from_bytes(body[:2]) % 31
    decoded, unused_data = _inflate(body[2:] if is_wrapped else body, max_size, 8 * len(body))
    return decoded, unused_data is not None


def _inflate(
    data: bytes | memoryview, max_size: int, expected_size: int
) -> tuple[bytes, bytes | None]:
    """Return the inflated `data`, and the bytes after the stream (None if it is incomplete).

    The output buffer starts at `expected_size`, because inflating without a resize is 25% faster.
    """
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
    decoded = inflater.decompress(data, min(expected_size + 1, max_size))
    if not inflater.eof and len(decoded) < max_size:
        decoded += inflater.decompress(b"", max_size - len(decoded))
    return decoded, inflater.unused_data if inflater.eof else None


def _decode_brotli(body: bytes, max_size: int) -> tuple[bytes, bool]:
    decoder = brotli.Decompressor()
    return decoder.process(body, output_buffer_limit=max_size), decoder.is_finished()


def _decode_zstd(body: bytes, max_size: int) -> tuple[bytes, bool]:
    decompressor, decoded = zstandard.ZstdDecompressor(), bytearray()
    frame = decompressor.decompressobj()
    for start in range(0, len(body), _ZSTD_CHUNK_BYTES):
        chunk = body[start : start + _ZSTD_CHUNK_BYTES]
        while chunk and len(decoded) < max_size:
            if frame.eof:
                frame = decompressor.decompressobj()
            decoded += frame.decompress(chunk)
            chunk = frame.unused_data
    return bytes(decoded), frame.eof


_DECODERS: dict[str, Callable[[bytes, int], tuple[bytes, bool]]] = {
    "gzip": _decode_gzip,
    "x-gzip": _decode_gzip,
    "deflate": _decode_deflate,
    "br": _decode_brotli,
    "zstd": _decode_zstd,
}
