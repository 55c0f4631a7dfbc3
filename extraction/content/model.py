"""The trained model that predicts each block's probability of being main content.

A linear model scores a block by the words in it and in its ancestors' names. A network with one
hidden layer then weighs that score against those around it.
`benchmarks/fit_text.py` writes the weights.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from webatlas.extraction.content.blocks import Array, TextBlocks
from webatlas.extraction.content.features import compute_features, compute_linear_scores
from webatlas.extraction.content.words import WordFeatures

MODEL_FILE = Path(__file__).with_name("model.npz")

_BATCH_BLOCK_COUNT = 64  # For a larger product, BLAS starts threads that cost more than they save.


class ContentModel(NamedTuple):
    """The weights of the linear model and of the network."""

    word_weights: Array  # for each hash: in any ancestor's name, in a near one's, and in the text
    shape_weights: Array
    hidden_weights: Array  # a row for each feature
    hidden_bias: Array
    output_weights: Array
    output_bias: Array

    def predict_probabilities(self, blocks: TextBlocks, words: WordFeatures) -> Array:
        scores = compute_linear_scores(blocks, words, self.word_weights, self.shape_weights)
        features = compute_features(blocks, words, scores).T
        starts = range(0, blocks.count, _BATCH_BLOCK_COUNT)
        hidden = np.concatenate(
            [features[start : start + _BATCH_BLOCK_COUNT] @ self.hidden_weights for start in starts]
        )
        logits = np.maximum(hidden + self.hidden_bias, 0) @ self.output_weights + self.output_bias
        probabilities: Array = 1 / (1 + np.exp(-logits.clip(-30, 30)))
        return probabilities


@cache
def load_content_model() -> ContentModel:
    with np.load(MODEL_FILE) as arrays:
        return ContentModel(**arrays)
