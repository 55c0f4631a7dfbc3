"""Tests for response classification: truncated bodies, ranges and cache validators."""

import gzip
import random
import zlib

import brotli
import pytest
import zstandard
from scrapy.http import Response

from webatlas.core.models.queued_request import QueuedRequest, RequestMetadata
from webatlas.core.parsing.content_encoding import decompress
from webatlas.crawler.download.headers import build_if_none_match
from webatlas.crawler.download.results import classify_response
from webatlas.crawler.policy.options import DEFAULT_TYPES

URL = "http://town.test/"
MAY, JUNE = "Fri, 01 May 2020 00:00:00 GMT", "Mon, 01 Jun 2020 00:00:00 GMT"


def classify_test_response(status, headers, body=b"", **metadata_fields):
    response = Response(URL, status, {"Content-Type": "text/html"} | headers, body)
    return classify_response(
        QueuedRequest(URL, metadata=RequestMetadata(**metadata_fields)), response, DEFAULT_TYPES, 0
    )


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])[:-8]),
        ("deflate", zlib.compress),
        ("br", brotli.compress),
        ("zstd", lambda data: zstandard.compress(data[:9]) + zstandard.compress(data[9:])),
    ],
)
def test_decompression_fails_for_truncated_or_oversized_body(encoding, compress):
    rng = random.Random(1)
    compressed = compress(original := rng.randbytes(3000).hex().encode())
    assert decompress(encoding, compressed, len(original)) == original
    with pytest.raises(OverflowError):
        decompress(encoding, compressed, len(original) - 1)
    for truncated_size in rng.sample(range(50, len(compressed) - 9), 30):
        with pytest.raises(EOFError):
            decompress(encoding, compressed[:truncated_size], len(original))


def test_206_response_is_page_only_if_range_is_complete():
    assert classify_test_response(206, {"Content-Range": "bytes 0-3/4"}, b"page").is_page
    for content_range in ("bytes 0-3/9", "bytes 5-8/9", "bytes 0-3/*", ""):
        assert (
            classify_test_response(206, {"Content-Range": content_range}, b"page").visit.outcome
            == "deferred"
        )


@pytest.mark.parametrize(
    ("stored_validators", "response_headers", "is_trusted"),
    [
        ({"etag": '"a-gzip"'}, {"Etag": '"a"'}, True),
        ({"etag": 'W/"a"', "last_modified": MAY}, {"Etag": '"a"', "Last-Modified": JUNE}, True),
        ({"etag": '"a"'}, {"Etag": '"b"'}, False),
        ({"last_modified": JUNE}, {"Last-Modified": MAY}, False),
        ({"last_modified": JUNE}, {}, True),
    ],
)
def test_304_response_is_retried_if_validators_differ(
    stored_validators, response_headers, is_trusted
):
    assert (
        classify_test_response(304, response_headers, **stored_validators).retry is None
    ) == is_trusted


def test_if_none_match_includes_etag_without_encoding_suffix():
    assert (build_if_none_match('"a-gzip"'), build_if_none_match('"a"')) == ('"a-gzip", "a"', '"a"')
