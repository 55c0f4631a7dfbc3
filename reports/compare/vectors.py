"""Represents pages as sparse vectors of hashed features, and computes their similarity."""

import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from webatlas.search.tokenizer import UNSPACED_SCRIPTS

type Matrix = csr_array[Any, tuple[int, int]]
type Hashes = NDArray[np.uint32]
type IndexArray = NDArray[np.integer[Any]]
type Scores = NDArray[np.floating[Any]]

_MAX_TEXT_LENGTH = 500_000
_HASH_BITS = 22
# A page is looked up by its rarest features only, so its cost does not grow with the site.
_PROBE_COUNT, _MAX_DOCUMENT_FREQUENCY, _MAX_CANDIDATES = 12, 40, 4
_BATCH_ROW_COUNT = 5000
_PUNCTUATION_TO_SPACE = bytes(c if c > 127 or chr(c).isalnum() else 32 for c in range(256))
_UNICODE_PUNCTUATION = re.compile("[\xa0-\xbf\u2000-\u206f\u3000-\u303f\uff01-\uff0f]")
_UNSPACED = re.compile(f"[{UNSPACED_SCRIPTS}]+")


def hash_words(text: str) -> Hashes:
    text = text[:_MAX_TEXT_LENGTH].lower()
    if not text.isascii():
        text = _UNSPACED.sub(
            lambda run: f" {' '.join(run[0])} ", _UNICODE_PUNCTUATION.sub(" ", text)
        )
    words = text.encode(errors="replace").translate(_PUNCTUATION_TO_SPACE).split()
    return np.fromiter(map(crc32, words), np.uint32, len(words))


def hash_ngrams(words: Hashes, length: int) -> Hashes:
    """Return a hash for each sequence of `length` consecutive words."""
    count = max(len(words) - length + 1, 0)
    ngrams = np.zeros(count, np.uint32)
    for offset in range(length):
        ngrams = (ngrams ^ words[offset : offset + count]) * np.uint32(0x9E3779B1)
        ngrams ^= ngrams >> 15
    return ngrams


class MatrixBuilder:
    """Builds a sparse matrix with one row per page."""

    def __init__(self) -> None:
        self._columns, self._values, self._row_offsets = array("i"), array("f"), array("i", [0])

    def add_row(self, columns: IndexArray, values: NDArray[Any] | None = None) -> None:
        self._columns.frombytes(columns.astype(np.int32).tobytes())
        values = np.ones(len(columns)) if values is None else values
        self._values.frombytes(values.astype(np.float32).tobytes())
        self._row_offsets.append(len(self._columns))

    def add_bag(self, hashes: Hashes, max_features: int = 128) -> None:
        """Add a row of the `max_features` most frequent hashes, with log-scaled counts."""
        columns, counts = np.unique(hashes >> (32 - _HASH_BITS), return_counts=True)
        if len(columns) > max_features:
            top_indexes = np.sort(np.argsort(-counts, kind="stable")[:max_features])
            columns, counts = columns[top_indexes], counts[top_indexes]
        self.add_row(columns, 1 + np.log(counts))

    def build_matrix(self, width: int = 1 << _HASH_BITS) -> Matrix:
        parts = (np.asarray(part) for part in (self._values, self._columns, self._row_offsets))
        values, columns, row_offsets = parts
        return csr_array((values, columns, row_offsets), shape=(len(row_offsets) - 1, width))


def vectorize_sets(rows: Iterable[Iterable[str]]) -> Matrix:
    """Return a binary matrix of the hashed strings in each of `rows`."""
    row_offsets, columns = [0], array("i")
    for row in rows:
        hashes = {crc32(text.encode(errors="replace")) >> (32 - _HASH_BITS) for text in row}
        columns.extend(sorted(hashes))
        row_offsets.append(len(columns))
    parts = np.ones(len(columns), np.float32), np.asarray(columns), np.array(row_offsets, np.int32)
    return csr_array(parts, shape=(len(row_offsets) - 1, 1 << _HASH_BITS))


class SimilarityFeature(NamedTuple):
    """One feature. The dot product of an `old` row and a `new` row is their similarity, up to 1."""

    old: Matrix
    new: Matrix

    @classmethod
    def from_cosine(cls, old: Matrix, new: Matrix, min_norm: float = 0.0) -> SimilarityFeature:
        """Apply IDF weights and normalize the rows of both matrices, in place.

        A feature's document frequency is the higher of its two sides, and a unique feature has
        weight 1. A row whose norm is below `min_norm` is divided by `min_norm` instead.
        """
        size = max(old.shape[0], new.shape[0]) + 1
        frequency = np.maximum(
            compute_document_frequencies(old) / (old.shape[0] + 1),
            compute_document_frequencies(new) / (new.shape[0] + 1),
        )
        weights = (np.log(np.maximum(frequency, 1 / size)) / -np.log(size)).astype(np.float32)
        for matrix in (old, new):
            matrix.data *= weights[matrix.indices]
            norms = np.sqrt(sum_rows(matrix, matrix.data**2))
            scale_rows(matrix, 1 / np.maximum(norms, max(min_norm, 1e-9)))
        return cls(old, new)

    def score_pairs(self, old_indexes: IndexArray, new_indexes: IndexArray) -> Scores:
        scores = np.zeros(len(old_indexes), np.float32)
        for batch in iter_batch_slices(len(old_indexes)):
            scores[batch] = (
                self.old[old_indexes[batch]].multiply(self.new[new_indexes[batch]]).sum(axis=1)
            )
        return scores

    def find_candidates(self) -> NDArray[np.int64]:
        """Return the most similar pairs, encoded as `old_index * new_page_count + new_index`."""
        counts = compute_document_frequencies(self.new)
        is_rare = (counts > 0) & (counts <= _MAX_DOCUMENT_FREQUENCY)
        index, pairs = self.new.T.tocsr(), [np.empty(0, np.int64)]
        for batch in iter_batch_slices(self.old.shape[0]):
            probes = self.old[batch]
            probes.data = probes.data * is_rare[probes.indices]
            best = _select_top_k(
                _select_top_k(probes, _PROBE_COUNT) @ index, _MAX_CANDIDATES
            ).tocoo()
            pairs.append((best.row.astype(np.int64) + batch.start) * self.new.shape[0] + best.col)
        return np.concatenate(pairs)


def compute_document_frequencies(matrix: Matrix) -> IndexArray:
    """Return the number of rows that have an entry in each column."""
    counts = np.zeros(matrix.shape[1], np.int32)
    np.add.at(counts, matrix.indices, np.int32(1))
    return counts


def sum_rows(matrix: Matrix, values: Scores) -> Scores:
    return np.asarray(csr_array((values, matrix.indices, matrix.indptr), matrix.shape).sum(axis=1))


def scale_rows(matrix: Matrix, factors: Scores) -> None:
    matrix.data *= np.repeat(factors.astype(np.float32), np.diff(matrix.indptr))


def iter_batch_slices(count: int) -> Iterator[slice]:
    return (
        slice(start, min(start + _BATCH_ROW_COUNT, count))
        for start in range(0, count, _BATCH_ROW_COUNT)
    )


def _select_top_k(matrix: Matrix, count: int) -> Matrix:
    """Keep the `count` largest values of each row. All values must be at most 1."""
    matrix.eliminate_zeros()
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    order = np.argsort(rows - matrix.data.astype(np.float64) / 2, kind="stable")
    matrix.data[order[np.arange(len(rows)) - matrix.indptr[rows] >= count]] = 0
    matrix.eliminate_zeros()
    return matrix
