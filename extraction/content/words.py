"""The words of a page's blocks and of its elements' names, as hashes for the linear model."""

from typing import NamedTuple

import numpy as np

from webatlas.core.parsing.documents.reader import MAX_FIELD_LENGTH, Document
from webatlas.extraction.content.blocks import Array, TextBlocks

HASH_BITS = 18

_SYMBOLS = b"$?%:"  # each counts as a word
# Lowercases letters, maps digits to "0", and maps non-word characters to NUL.
_FOLD_TABLE = bytes(
    ord("0")
    if chr(byte) in "0123456789"
    else byte * (byte > 127 or chr(byte).isalpha() or byte in _SYMBOLS)
    for byte in bytes(range(256)).lower()
)
# A word begins where the rank increases, so "relatedPosts" and "col12" are two words each.
_CHARACTER_RANKS = bytes(
    bool(_FOLD_TABLE[byte]) + (65 <= byte <= 90) + 2 * (48 <= byte <= 57) + 3 * (byte in _SYMBOLS)
    for byte in range(256)
)
_TITLE_HASH_SHIFT = 4  # A title has few words, so fewer bits distinguish them.
_PREFIX_MASKS = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)
_HASH_MULTIPLIER, _HASH_SHIFT = 0x9E3779B97F4A7C15, 64 - HASH_BITS


class WordFeatures(NamedTuple):
    """Hashed words. Each has two consecutive hashes: the unigram, and the bigram that it ends."""

    name_hashes: Array
    name_indexes: Array  # the index of the name that each hash is from
    block_hashes: Array
    block_indexes: Array
    weights: Array  # the weight of each word in its block
    title_overlap: Array  # the fraction of each block's words that are in the page's title
    description_overlap: Array


def extract_word_features(blocks: TextBlocks, metadata: Document) -> WordFeatures:
    extra_texts = (
        *blocks.names,
        metadata.title[:MAX_FIELD_LENGTH],
        metadata.description[:MAX_FIELD_LENGTH],
    )
    strings = [*blocks.prefixes, *(text.encode(errors="replace") for text in extra_texts)]
    hashes, string_indexes = _hash_words(strings)
    names_start, title_start, description_start = string_indexes.searchsorted(
        [blocks.count, len(strings) - 2, len(strings) - 1]
    )
    block_hashes, block_indexes = hashes[:names_start], string_indexes[:names_start]
    lengths = np.bincount(block_indexes[::2], minlength=blocks.count) + 1

    def compute_overlap(other_hashes: Array) -> Array:
        is_present = np.zeros(1 << HASH_BITS - _TITLE_HASH_SHIFT, bool)
        is_present[other_hashes[::2] >> _TITLE_HASH_SHIFT] = True
        return (
            np.bincount(
                block_indexes[::2], is_present[block_hashes[::2] >> _TITLE_HASH_SHIFT], blocks.count
            )
            / lengths
        )

    return WordFeatures(
        hashes[names_start:title_start],
        string_indexes[names_start:title_start] - blocks.count,
        block_hashes,
        block_indexes,
        (lengths**-0.5)[block_indexes],
        compute_overlap(hashes[title_start:description_start]),
        compute_overlap(hashes[description_start:]),
    )


def _hash_words(strings: list[bytes]) -> tuple[Array, Array]:
    """Return word hashes, and the index in `strings` of each. Only 8 bytes of a word are hashed."""
    data = b" ".join([b"", *strings, bytes(8)])
    ranks = np.frombuffer(data.translate(_CHARACTER_RANKS), np.uint8)
    previous, current = ranks[:-1], ranks[1:]
    is_word_start = current > previous
    (starts,) = is_word_start.nonzero()
    (ends,) = ((previous > 0) & (is_word_start | (current == 0))).nonzero()
    windows = np.ndarray((len(data) - 8,), "<u8", data.translate(_FOLD_TABLE), 1, (1,))
    words = (windows[starts] & _PREFIX_MASKS.take(ends - starts, mode="clip")) * _HASH_MULTIPLIER
    offsets = (np.fromiter(map(len, strings), int, len(strings)) + 1).cumsum()
    string_indexes = offsets.searchsorted(starts, "right")
    hashes = words.repeat(2)
    hashes[3::2] += (words[:-1] >> 1) * (string_indexes[1:] == string_indexes[:-1])
    return (hashes >> _HASH_SHIFT).view(np.int64), string_indexes.repeat(2)
