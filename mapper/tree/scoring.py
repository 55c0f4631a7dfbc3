"""Turn features into the probability that a candidate is the parent, in two rounds.

The first round scores each pair independently. The second also uses the first round's scores of
the pair's peers, which adapts the model to each site's template.
"""

from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from webatlas.core.utils.arrays import (
    Array,
    compute_group_max,
    find_rows,
    pack_keys,
    sum_by_group,
    take_rows,
)
from webatlas.mapper.tree.candidates import ParentCandidates
from webatlas.mapper.tree.signals import compress_features

type Weights = dict[str, float]


class TreeModel(msgspec.Struct):
    """The feature weights of each round, and the calibration parameters."""

    rounds: list[Weights]
    calibration: tuple[float, float]  # `slope` and `shift` for `calibrate_probabilities`


@cache
def load_tree_model() -> TreeModel:
    """Load what benchmarks/fit_tree.py wrote."""
    return msgspec.json.decode(
        Path(__file__).with_name("weights.json").read_bytes(), type=TreeModel
    )


def calibrate_probabilities(probabilities: Array, slope: float, shift: float) -> Array:
    """Map the model's `probabilities` to the expected accuracy on an unseen site."""
    clipped = np.clip(probabilities.astype(float), 1e-4, 1 - 1e-4)
    result: Array = 1 / (1 + np.exp(-shift) * (1 / clipped - 1) ** slope)
    return result


def predict_probabilities(candidates: ParentCandidates, rounds: list[Weights]) -> Array:
    """Return for each candidate the probability that it is its child's parent."""
    first_pass = compute_softmax(candidates.child, candidates.features, rounds[0])
    features = candidates.features | compute_peer_features(candidates, first_pass)
    return compute_softmax(candidates.child, features, rounds[1])


def compute_softmax(child: Array, features: dict[str, Array], weights: Weights) -> Array:
    """Score each pair as a weighted sum, and apply a softmax over the pairs of each child."""
    scores = np.zeros(len(child), np.float32)
    for name, weight in weights.items():
        scores += np.float32(weight) * features[name]
    exponentials = np.exp(scores - compute_group_max(child, scores))
    result: Array = exponentials / sum_by_group(child, exponentials)
    return result


def compute_peer_features(candidates: ParentCandidates, first_pass: Array) -> dict[str, Array]:
    """Return features of each pair, derived from the `first_pass` probabilities of its peers."""
    child, parent, pairs = candidates.child, candidates.parent, candidates.pairs
    features = {}
    for name, groups in candidates.peers.items():
        peer_sums = sum_by_group(groups + 1, first_pass) - first_pass
        features[f"{name} agrees"] = (groups >= 0) * peer_sums / (sum_by_group(groups + 1) - 0.5)
    features |= {
        "other children": np.log1p(np.maximum(sum_by_group(parent, first_pass) - first_pass, 0))
        / 4,
        "reverse is likely": take_rows(first_pass, find_rows(pairs, pack_keys(parent, child))),
    }
    return compress_features(features)
