"""The content model's features for each block. `benchmarks/fit_text.py` trains on the same."""

import numpy as np

from webatlas.extraction.content.blocks import (
    CONTEXT_BITS,
    CONTEXT_TAG_GROUPS,
    Array,
    TextBlocks,
    find_first_occurrences,
)
from webatlas.extraction.content.words import WordFeatures

_ANCESTOR_LEVELS = 4
_MIN_PROSE_SIZE = 80
_CORE_PURITY = 0.45
_WHOLE_PAGE_OFFSET = 1 << 30
# Windows around a block: the previous block, the next block, two wider ones and the whole page.
_WINDOW_STARTS, _WINDOW_ENDS = np.array(
    [(-1, 0), (1, 2), (-3, 4), (-12, 13), (-_WHOLE_PAGE_OFFSET, _WHOLE_PAGE_OFFSET)]
).T[..., None]
_AVERAGED_ROWS = np.array([1, 5, 6])  # the averaged metrics: size, word score and heading flag
_CONTEXT_SHIFTS = np.arange(len(CONTEXT_TAG_GROUPS))[:, None]


def get_nearest_elements(blocks: TextBlocks) -> Array:
    """Return three rows: each block's text parent, block element, and that element's parent."""
    return np.array(
        [blocks.text_parent, blocks.block_element, blocks.element_parent[blocks.block_element]]
    )


def compute_shape_features(blocks: TextBlocks) -> Array:
    """Return the linear model's non-word features, one per row."""
    size = blocks.size
    has_sentence_end = blocks.sentence_counts > 0
    return np.array(
        [np.ones(blocks.count), np.log(size) - 3, blocks.link_size / size, has_sentence_end]
    )


def compute_linear_scores(
    blocks: TextBlocks, words: WordFeatures, weights: Array, shape_weights: Array
) -> Array:
    """Return rows of scores: by all ancestors' names, the nearest names, the words, the shape."""
    ancestor_scores, nearest_scores = (
        np.bincount(words.name_indexes, row, len(blocks.names))[blocks.element_name]
        for row in weights.take(words.name_hashes, axis=0).T[:2]
    )
    return np.array(
        [
            blocks.sum_over_ancestors(ancestor_scores),
            nearest_scores[get_nearest_elements(blocks)].sum(axis=0),
            np.bincount(
                words.block_indexes, weights[words.block_hashes, 2] * words.weights, blocks.count
            ),
            shape_weights @ compute_shape_features(blocks),
        ]
    )


def compute_features(blocks: TextBlocks, words: WordFeatures, scores: Array) -> Array:
    """Return a row for each feature of the blocks and of the windows around them."""
    count, size, link_size = blocks.count, blocks.size, blocks.link_size
    index = np.arange(count)
    probability = 0.5 + 0.5 * np.tanh(scores.sum(axis=0) / 2)
    unlinked_size, expected_size = size - link_size, probability * size
    prose = unlinked_size * (unlinked_size >= _MIN_PROSE_SIZE)
    is_heading = blocks.context_bits & (CONTEXT_BITS["h1"] | CONTEXT_BITS["h2"]) > 0
    metrics = np.array(
        [
            prose,
            size,
            expected_size,
            link_size,
            blocks.digit_counts,
            scores[2],
            is_heading,
            np.ones(count),
        ]
    )
    prefix_sums = np.zeros((len(metrics), count + 1))
    metrics.cumsum(axis=1, out=prefix_sums[:, 1:])
    totals = prefix_sums[:3, -1:] + 1
    prose_before, size_before, expected_before = prefix_sums[:3]

    # Each metric is summed over a block's ancestors, its neighbours, the page and similar blocks.
    ancestors = _find_ancestors(blocks)
    starts, ends = blocks.element_start[ancestors], blocks.element_end[ancestors]
    lows = np.concatenate([starts, np.minimum(index + _WINDOW_STARTS, count - 1)])
    highs = np.concatenate([ends, np.maximum(index + _WINDOW_ENDS, 1)])
    window_sums = prefix_sums.take(highs, axis=1, mode="clip") - prefix_sums.take(
        lows, axis=1, mode="clip"
    )
    similar_group = _find_first_similar_blocks(blocks)
    group_sums = np.array([np.bincount(similar_group, row) for row in metrics]).take(
        similar_group, axis=1
    )
    sums = np.concatenate([window_sums, group_sums[:, None]], axis=1, dtype=np.float32)

    # The core is the element with the most likely text and the least of the rest.
    surplus = expected_before - _CORE_PURITY * size_before
    core = (surplus[blocks.element_end] - surplus[blocks.element_start]).argmax()
    first_duplicate = find_first_occurrences(blocks.prefixes)
    title_index = (blocks.context_bits & CONTEXT_BITS["h1"]).argmax()
    heading_index = np.maximum.accumulate(index * is_heading)
    description_index = (words.description_overlap * np.minimum(size, _MIN_PROSE_SIZE)).argmax()
    block_features = [
        probability,
        size,
        link_size / size,
        blocks.text_node_counts,
        blocks.sentence_counts,
        blocks.digit_counts / size,
        scores[0] - scores[0] @ expected_size / totals[2],
        first_duplicate < index,
        np.bincount(first_duplicate)[first_duplicate],
        index / count,
        index - title_index,
        (prose_before[:-1] - prose_before[title_index]) / totals[0],
        np.maximum(blocks.element_start[core] - index, index - blocks.element_end[core] + 1),
        index - heading_index,
        probability[heading_index],
        scores[2, heading_index],
        words.title_overlap,
        words.description_overlap,
        index - description_index,
    ]
    rows = [
        np.array(block_features, np.float32),
        scores[:3],
        prefix_sums[:3:2, :-1] / totals[::2],
        (starts <= title_index) & (title_index < ends),
        blocks.context_bits >> _CONTEXT_SHIFTS & 1,
        (sums[1:3] / totals[1:, None]).reshape(-1, count),
        (sums[2:5] / sums[1]).reshape(-1, count),
        (sums[_AVERAGED_ROWS] / sums[-1]).reshape(-1, count),
    ]
    # arcsinh compresses large values like a logarithm, but accepts any sign.
    features: Array = np.arcsinh(np.concatenate(rows, dtype=np.float32))
    return features


def _find_first_similar_blocks(blocks: TextBlocks) -> Array:
    """Return for each block the first one whose element and its parent have the same names."""
    names = blocks.element_name
    pairs = (
        names[blocks.block_element] * len(names)
        + names[blocks.element_parent[blocks.block_element]]
    )
    return find_first_occurrences(pairs.tolist())


def _find_ancestors(blocks: TextBlocks) -> Array:
    """Return rows of each block's ancestors, skipping wrappers that add no text."""
    parent, text_counts = blocks.element_parent, blocks.element_end_text - blocks.element_first_text
    # In document order, a chain of wrappers is contiguous.
    outermost = np.maximum.accumulate(np.arange(len(parent)) * (text_counts != text_counts[parent]))
    larger_ancestor = parent[outermost]
    levels = [larger_ancestor[blocks.block_element]]
    for _ in range(_ANCESTOR_LEVELS - 1):
        levels.append(larger_ancestor[levels[-1]])
    return np.array(levels)
