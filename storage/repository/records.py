"""Visits and runs as WARC records. docs/data-format.md describes the result."""

import re
import time
from base64 import b32encode
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import msgspec

from webatlas.core.models.visit import Run, Visit
from webatlas.core.parsing.content_encoding import decompress

_VISIT_FIELD = b"\r\nWebatlas-Visit: "
_REVISIT_PROFILE_PREFIX = "http://netpreserve.org/warc/1.1/revisit/"
_ENCODING_HEADERS = re.compile(rb"\r\nContent-Encoding: (\w+)\r\nContent-Length: \d+\r\n\r\n\Z")
_encode_json = msgspec.json.Encoder().encode
_decode_visit = msgspec.json.Decoder(Visit).decode


class StoredBody(NamedTuple):
    """A body in its stored content encoding, if any. It is cheap to send to another process."""

    data: bytes
    encoding: str
    size: int  # when decoded

    def decode(self) -> bytes:
        try:
            return decompress(self.encoding, self.data, self.size)
        except EOFError, OverflowError:
            raise ValueError(f"the decoded body is not {self.size} bytes long") from None


@dataclass(slots=True)
class Record:
    """A visit and its HTTP response.

    With a body it is a WARC `response`. With only a head it is a `revisit`, whose body is that of
    any response from the same host with the same digest. With only a body it is the
    `conversion` with the rendered page. With neither it is `metadata`.
    """

    visit: Visit
    head: bytes = b""  # the HTTP status line and headers, with their closing blank line
    body: bytes | None = None  # after content decoding, unless `is_encoded`

    @property
    def is_encoded(self) -> bool:
        return b"\r\nContent-Encoding: " in self.head[-80:]

    @property
    def stored_body(self) -> StoredBody | None:
        if self.body is None:
            return None
        if self.body and (match := _ENCODING_HEADERS.search(self.head)):
            return StoredBody(self.body, match[1].decode(), self.visit.size)
        return StoredBody(self.body, "", len(self.body))


def encode_record(record: Record | Run, record_id: str) -> bytes:
    """Return one WARC record, whose id is the UUID `record_id`."""
    if isinstance(record, Run):
        fields = "Content-Type: application/json"
        return _assemble_record(
            "warcinfo", record_id, record.id / 1000, fields.encode(), _encode_json(record)
        )
    visit = record.visit
    warc_type, fields = "metadata", f"WARC-Target-URI: {visit.url}"
    if record.head:
        warc_type = "response"
        fields += "\r\nContent-Type: application/http; msgtype=response"
        if visit.digest and not record.is_encoded:  # WARC's digest would cover the encoded bytes.
            digest = b32encode(bytes.fromhex(visit.digest)).decode()
            fields += f"\r\nWARC-Payload-Digest: sha1:{digest}"
        if record.body is None:
            warc_type = "revisit"
            profile = "server-not-modified" if visit.status == 304 else "identical-payload-digest"
            fields += f"\r\nWARC-Profile: {_REVISIT_PROFILE_PREFIX}{profile}"
    elif record.body is not None:
        warc_type = "conversion"
        fields += "\r\nContent-Type: text/html; charset=utf-8"
    header = fields.encode() + _VISIT_FIELD + _encode_json(visit)
    return _assemble_record(
        warc_type, record_id, visit.time, header, record.head, record.body or b""
    )


def decode_record(data: bytes, decodes_body: bool = True) -> Record | Run:
    """Parse the output of `encode_record`. Raise ValueError for any other `data`."""
    header_end = data.index(b"\r\n\r\n")
    block_start = header_end + 4
    warc_type = data[21 : data.index(b"\r\n", 21)]
    try:
        if warc_type == b"warcinfo":
            return msgspec.json.decode(data[block_start:-4], type=Run)
        start = data.index(_VISIT_FIELD, 0, header_end) + len(_VISIT_FIELD)
        visit = _decode_visit(data[start : data.index(b"\r\n", start)])
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error
    if warc_type == b"metadata":
        return Record(visit)
    if warc_type == b"conversion":
        return Record(visit, b"", data[block_start:-4])
    body_start = data.index(b"\r\n\r\n", block_start) + 4
    record = Record(
        visit,
        data[block_start:body_start],
        data[body_start:-4] if warc_type == b"response" else None,
    )
    if decodes_body and (stored := record.stored_body) and stored.encoding:
        record.body = stored.decode()
        length = b"\r\nContent-Length: %d\r\n\r\n" % len(record.body)
        record.head = _ENCODING_HEADERS.sub(length, record.head)
    return record


def _assemble_record(
    warc_type: str, record_id: str, timestamp: float, fields: bytes, *block: bytes
) -> bytes:
    header = (
        f"WARC/1.1\r\nWARC-Type: {warc_type}\r\nWARC-Record-ID: <urn:uuid:{record_id}>\r\n"
        f"WARC-Date: {_format_date(int(timestamp))}\r\nContent-Length: {sum(map(len, block))}\r\n"
    )
    return b"".join((header.encode(), fields, b"\r\n\r\n", *block, b"\r\n\r\n"))


@lru_cache(maxsize=1)
def _format_date(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))
