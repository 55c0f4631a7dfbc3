"""Serialization helpers: input hashes for change detection, and compressed blobs."""

import threading
from hashlib import blake2b

import msgspec
import zstandard


def compute_input_hash(*values: object) -> str:
    """Return a short hash of `values`, the same in every process."""
    return blake2b(msgspec.msgpack.encode(values, order="sorted"), digest_size=12).hexdigest()


class _Codecs(threading.local):
    """Per-thread zstd contexts, which are costly to create and not thread-safe."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=-1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


def encode_blob(value: object) -> bytes:
    return _codecs.compress(msgspec.msgpack.encode(value))


def decode_blob[T](blob: bytes, value_type: type[T]) -> T:
    return msgspec.msgpack.decode(_codecs.decompress(blob), type=value_type)
