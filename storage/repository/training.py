"""Trains the zstd dictionaries."""

from collections.abc import Iterable

import zstandard

from webatlas.core.parsing.markup import HTML_TYPES, parse_media_type
from webatlas.storage.repository import records
from webatlas.storage.repository.records import Record

COMPRESSION_LEVEL = 9  # of zstd, in `compact`

# Storage cost in dictionary sizes: one plain copy for later crawls, and two compressed copies.
_DICTIONARY_COPY_COUNT = 2
_MAX_DICTIONARY_BYTES = 1 << 19
_MIN_DICTIONARY_BYTES = 1 << 11
# Each segment embeds its dictionary, so that must be small relative to the data.
_SAMPLE_TO_DICTIONARY_RATIO = 16
_MAX_TOTAL_SAMPLE_BYTES = 30 * _MAX_DICTIONARY_BYTES
_MAX_SAMPLE_BYTES = 1 << 17
_MIN_SAMPLE_COUNT = 12


def train_dictionary(
    shuffled_records: Iterable[Record], max_size: int = _MAX_DICTIONARY_BYTES
) -> bytes | None:
    """Train on the first of `shuffled_records`. Return None if there is too little data."""
    samples: list[bytes | bytearray | memoryview] = []
    total = 0
    for index, record in enumerate(shuffled_records):
        media_type = parse_media_type(record.visit.content_type)
        if record.body and not (
            media_type in HTML_TYPES or media_type.startswith("text/") or "/xml" in media_type
        ):
            record = Record(record.visit, record.head, b"")  # PDF and Office are already compressed
        samples.append(records.encode_record(record, f"{index:036x}")[:_MAX_SAMPLE_BYTES])
        total += len(samples[-1])
        if total >= _MAX_TOTAL_SAMPLE_BYTES:
            break
    size = min(max_size, total // _SAMPLE_TO_DICTIONARY_RATIO)
    if size < _MIN_DICTIONARY_BYTES or len(samples) < _MIN_SAMPLE_COUNT:
        return None
    # Fixed parameters: a search for the best ones takes ten times as long and gains about 1%.
    options = {"k": min(1500, size // 4), "d": 8, "accel": 4, "steps": 1, "level": 3}
    try:
        return zstandard.train_dictionary(size, samples, split_point=1.0, **options).as_bytes()
    except zstandard.ZstdError:
        return None  # The samples have no common content.


def is_dictionary_beneficial(dictionary: bytes, sample: Iterable[Record], count: int) -> bool:
    """Return whether `dictionary` saves more than it costs for `count` records like `sample`."""
    data = [records.encode_record(record, f"{0:036x}") for record in sample]
    size_without, size_with = (
        sum(
            map(
                len,
                map(zstandard.ZstdCompressor(COMPRESSION_LEVEL, zstd_dictionary).compress, data),
            )
        )
        for zstd_dictionary in (None, zstandard.ZstdCompressionDict(dictionary))
    )
    return (size_without - size_with) * count > _DICTIONARY_COPY_COUNT * len(dictionary) * len(data)
