"""Estimates how much of an old page's text a new page contains, from a sample of its shingles."""

from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile

import numpy as np

from webatlas.reports.compare.vectors import (
    Hashes,
    IndexArray,
    Matrix,
    MatrixBuilder,
    Scores,
    SimilarityFeature,
    compute_document_frequencies,
    hash_ngrams,
    iter_batch_slices,
    scale_rows,
    sum_rows,
)

_SHINGLE_WORD_COUNT = 3
_SAMPLE_SIZE = 64  # Shingles per old page.
_MAX_DOCUMENT_FREQUENCY = 40  # A shingle on more pages is boilerplate.
_MIN_SHINGLE_WEIGHT = 4.0  # A page with fewer unique shingles gets a lower containment.
_EMPTY_SLOT, _COLLIDED_SLOT = -1, -2


class ShingleIndex:
    """Shingle containment between pages. `old` and `new` yield the word hashes of each page."""

    def __init__(self, old: Iterable[Hashes], new: Iterable[Hashes]) -> None:
        with TemporaryFile() as spool:  # All old shingles are read again once the sample is known.
            samples, sizes = [], []
            for words in old:
                shingles = _compute_shingles(words)
                spool.write(shingles.tobytes())
                samples.append(shingles[:_SAMPLE_SIZE].copy())
                sizes.append(len(shingles))
            vocabulary, counts = np.unique(np.concatenate(samples), return_counts=True)
            self._vocabulary = vocabulary[counts <= _MAX_DOCUMENT_FREQUENCY]
            self._slots = _build_hash_table(self._vocabulary)
            sample_matrix = self._build_matrix(samples)
            del samples, vocabulary, counts
            spool.seek(0)
            self._old_matrix = self._build_matrix(
                np.frombuffer(spool.read(4 * n), np.uint32) for n in sizes
            )
        new_sizes: list[int] = []
        new_matrix = self._build_matrix(_record_sizes(map(_compute_shingles, new), new_sizes))
        del self._slots
        counts = np.maximum(
            compute_document_frequencies(self._old_matrix), compute_document_frequencies(new_matrix)
        )
        sample_matrix.data /= counts[sample_matrix.indices]
        scale_rows(
            sample_matrix,
            1 / np.maximum(sum_rows(sample_matrix, sample_matrix.data), _MIN_SHINGLE_WEIGHT),
        )
        for matrix in (self._old_matrix, new_matrix):
            matrix.data[counts[matrix.indices] > _MAX_DOCUMENT_FREQUENCY] = 0
            matrix.eliminate_zeros()
        self.containment = SimilarityFeature(sample_matrix, new_matrix)
        self.old_sizes, self.new_sizes = np.array(sizes), np.array(new_sizes)

    def compute_unique_overlap(
        self, old_indexes: IndexArray, new_indexes: IndexArray, other_indexes: IndexArray
    ) -> Scores:
        """Return the fraction of each old page that is in the new page but not the other old page.

        The three arrays are parallel. `other_indexes` refers to old pages.
        """
        scores = np.zeros(len(old_indexes), np.float32)
        for batch in iter_batch_slices(len(old_indexes)):
            overlap = self.containment.old[old_indexes[batch]].multiply(
                self.containment.new[new_indexes[batch]]
            )
            scores[batch] = overlap.sum(axis=1) - overlap.multiply(
                self._old_matrix[other_indexes[batch]]
            ).sum(axis=1)
        return scores

    def _build_matrix(self, pages: Iterable[Hashes]) -> Matrix:
        """Return a binary matrix of the sampled shingles that each page contains."""
        builder, vocabulary = MatrixBuilder(), self._vocabulary
        for shingles in pages:
            indexes = self._slots[shingles & (len(self._slots) - 1)]
            is_occupied = indexes != _EMPTY_SLOT
            shingles, indexes = shingles[is_occupied], indexes[is_occupied]
            is_collided = indexes == _COLLIDED_SLOT
            indexes[is_collided] = vocabulary.searchsorted(shingles[is_collided])
            builder.add_row(indexes[vocabulary.take(indexes, mode="clip") == shingles])
        return builder.build_matrix(len(vocabulary) + 1)


def _build_hash_table(vocabulary: Hashes) -> IndexArray:
    """Return a hash table of indexes into `vocabulary`, which is faster than binary search."""
    slots = np.full(1 << min(len(vocabulary).bit_length() + 2, 26), _EMPTY_SLOT, np.int32)
    slot_indexes, indexes = (
        vocabulary & (len(slots) - 1),
        np.arange(len(vocabulary), dtype=np.int32),
    )
    slots[slot_indexes] = indexes
    slots[slot_indexes[slots[slot_indexes] != indexes]] = _COLLIDED_SLOT
    return slots


def _compute_shingles(words: Hashes) -> Hashes:
    return np.unique(hash_ngrams(words, _SHINGLE_WORD_COUNT))


def _record_sizes(pages: Iterable[Hashes], sizes: list[int]) -> Iterator[Hashes]:
    for shingles in pages:
        sizes.append(len(shingles))
        yield shingles
