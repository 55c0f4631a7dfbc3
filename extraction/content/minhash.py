"""Groups of pages whose main text is nearly the same.

A sketch is a one-permutation MinHash of the text's 16-byte shingles, which works for any script.
Pages whose sketches agree in a whole band are candidates, so the work is a few sorts.
"""

import re
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from webatlas.extraction.content.fingerprint import collapse_whitespace

SIMILARITY_THRESHOLD = 0.8
"""The minimum fraction of shingles that two near-duplicates have in common."""

_BIN_COUNT = 128
_BAND_SIZE = 8
_EMPTY_BIN = 0xFFFF
_MIN_TEXT_BYTES = 80  # Nearly empty pages are not treated as duplicates of each other.
_PREFIX_LENGTH = 300  # characters
_CHUNK_SIZE = 1 << 16
_HASH_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


def compute_sketch(text: str, title: str = "", heading: str = "") -> bytes:
    """Return the text's sketch, which is empty if the text is too short to compare.

    Pages on different subjects get dissimilar sketches, however much text they share. The subject
    is `heading`, plus the words of `title` that occur at the start of `text`.
    """
    data = collapse_whitespace(text).lower()
    if len(data) < _MIN_TEXT_BYTES:
        return b""
    windows = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    minima = np.full(_BIN_COUNT, np.iinfo(np.uint64).max, np.uint64)
    for start in range(0, len(windows) - 8, _CHUNK_SIZE):
        part = windows[start : start + _CHUNK_SIZE + 8]
        hashes = _mix_hashes(part[:-8], part[8:])
        np.minimum.at(minima, (hashes >> np.uint64(57)).view(np.int64), hashes)
    prefix_words = set(_extract_prefix_words(text))
    title_words = [word for word in _extract_prefix_words(title) if word in prefix_words]
    subject = " ".join(sorted({*_extract_prefix_words(heading), *title_words}))
    bins = (minima >> np.uint64(16)).astype("<u2")
    bins[bins != _EMPTY_BIN] ^= zlib.crc32(subject.encode()) & 0xFFFF
    return bins.tobytes()


def are_sketches_similar(first: bytes, second: bytes) -> bool:
    return bool(
        first and second and _are_bins_similar(*(np.frombuffer(s, "<u2") for s in (first, second)))
    )


def _extract_prefix_words(text: str) -> list[str]:
    return re.findall(r"\w+", text[:_PREFIX_LENGTH].lower())


def group_near_duplicates(pages: Iterable[tuple[str, bytes]]) -> dict[str, str]:
    """Given (URL, sketch) pairs, map each near-duplicate to its group's representative.

    The representative has the group's shortest URL, and every member resembles it directly,
    so a chain of small differences does not merge dissimilar pages into one group.
    """
    sorted_pages = sorted(
        (page for page in pages if page[1]), key=lambda page: (len(page[0]), page)
    )
    sketches = np.frombuffer(b"".join(page[1] for page in sorted_pages), "<u2").reshape(
        -1, _BIN_COUNT
    )
    representatives: dict[int, int] = {}
    for page, earlier in _iter_similar_pairs(sketches):
        if page not in representatives:
            representative = representatives.get(earlier, earlier)
            if representative == earlier or _are_bins_similar(
                sketches[page], sketches[representative]
            ):
                representatives[page] = representative
    return {
        sorted_pages[page][0]: sorted_pages[original][0]
        for page, original in representatives.items()
    }


def _iter_similar_pairs(sketches: NDArray[np.uint16]) -> Iterator[tuple[int, int]]:
    """Yield, in order, pairs of a row and an earlier one that it resembles."""
    count = len(sketches)
    pair_keys = np.empty(0, np.int64)
    for start in range(0, _BIN_COUNT if count else 0, _BAND_SIZE):
        band = np.ascontiguousarray(sketches[:, start : start + _BAND_SIZE]).view("<u8")
        keys = _mix_hashes(band[:, 0], band[:, 1])
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        # Only a bucket's first row and the row just before are tried, so full buckets stay cheap.
        repeat_indexes = np.flatnonzero(keys[1:] == keys[:-1]) + 1
        first = np.searchsorted(keys, keys[repeat_indexes])
        rows = order[repeat_indexes] * count
        pair_keys = np.union1d(
            pair_keys, np.concatenate([rows + order[first], rows + order[repeat_indexes - 1]])
        )
    for start in range(0, len(pair_keys), _CHUNK_SIZE):
        later, earlier = np.divmod(pair_keys[start : start + _CHUNK_SIZE], count)
        similar = _are_bins_similar(sketches[later], sketches[earlier])
        yield from zip(later[similar].tolist(), earlier[similar].tolist(), strict=True)


def _are_bins_similar(
    first_bins: NDArray[np.uint16], second_bins: NDArray[np.uint16]
) -> NDArray[np.bool_]:
    is_used = (first_bins != _EMPTY_BIN) | (second_bins != _EMPTY_BIN)
    shared_count = (is_used & (first_bins == second_bins)).sum(axis=-1)
    return np.asarray(shared_count >= SIMILARITY_THRESHOLD * is_used.sum(axis=-1))


def _mix_hashes(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> NDArray[np.uint64]:
    mixed = first * _HASH_MULTIPLIERS[0]
    mixed ^= mixed >> np.uint64(32)
    mixed += second
    mixed *= _HASH_MULTIPLIERS[1]
    mixed ^= mixed >> np.uint64(29)
    mixed *= _HASH_MULTIPLIERS[0]
    return mixed
