"""Fit the main-text model and evaluate it by cross-validation. Takes two minutes.

    python -m benchmarks.fit_text PAGES_XZ [--write]

PAGES_XZ has a JSON object on each line, with a page's `url`, `html`, `kind` and true main `text`.
Folds are grouped by registered domain, and a fold's model is trained without that fold's pages.
`--write` fits on all pages instead and replaces the shipped model: increment `CONTENT_VERSION`.
"""

import argparse
import json
import lzma
import re
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations
from statistics import mean
from urllib.parse import urlsplit

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from webatlas.core.parsing.domains import get_registered_domain_or_host
from webatlas.extraction.content.blocks import Array, TextBlocks
from webatlas.extraction.content.boilerplate import remove_explicit_boilerplate
from webatlas.extraction.content.features import (
    compute_features,
    compute_linear_scores,
    compute_shape_features,
    get_nearest_elements,
)
from webatlas.extraction.content.metadata import read_metadata
from webatlas.extraction.content.model import MODEL_FILE, ContentModel
from webatlas.extraction.content.parsing import parse_page
from webatlas.extraction.content.visible import extract_visible_body
from webatlas.extraction.content.webpage import read_webpage
from webatlas.extraction.content.words import HASH_BITS, WordFeatures, extract_word_features

FOLDS = 5
MIN_SITE_COUNT = 4  # A word gets a weight only if this many sites use it.
PENALTIES = (6.0, 3.0, 0.2)  # L2 penalties for ancestor names, nearest names and words.
MAX_LABEL_WORDS = 8  # The first copy of a text with at most this many words may be a menu label.
ROWS_PER_PAGE = 250  # Approximate, because low-weight blocks are sampled.
HIDDEN_UNITS = 48
STEPS, BATCH = 3000, 256
LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 0.004, 1.2, 0.1

type Linear = tuple[Array, Array]


@dataclass
class Example:
    """One training page with its text blocks, features and labels."""

    page: dict[str, str]
    site: str
    blocks: TextBlocks
    words: WordFeatures
    labels: Array  # The fraction of each block that is in the true text.
    weights: Array  # The contribution of each block to its page's score.

    @property
    def fold(self) -> int:
        return compute_fold(self.page)


def get_site(page: dict[str, str]) -> str:
    return get_registered_domain_or_host(urlsplit(page["url"] or "").hostname or page["id"])


def compute_fold(page: dict[str, str]) -> int:
    return zlib.crc32(get_site(page).encode()) % FOLDS


def tokenize_text(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def create_example(page: dict[str, str]) -> Example | None:
    tree = parse_page(page["html"])
    metadata, body = read_metadata(tree), extract_visible_body(tree)
    if body is None:
        return None
    remove_explicit_boilerplate(body)
    blocks, truth = TextBlocks(body), tokenize_text(page["text"])
    if not blocks.count or not truth:
        return None
    texts: list[list[str]] = [[] for _ in range(blocks.count)]
    for block, text in zip(blocks.block_of_text, blocks.texts, strict=True):
        texts[block] += tokenize_text(text.data)
    labels = compute_labels(texts, page["text"])
    lengths = np.array([len(text) for text in texts])
    if labels @ lengths < 0.3 * len(truth):  # The true text is not in the markup.
        return None
    weights = (np.minimum(lengths, 150) + 2) / (len(truth) + 150)
    weights *= min(1, 4 / weights.sum())
    blocks.elements, blocks.texts = [], []  # Free the DOM tree.
    return Example(
        page, get_site(page), blocks, extract_word_features(blocks, metadata), labels, weights
    )


def compute_labels(texts: list[list[str]], true_text: str) -> Array:
    """Label blocks by word trigram overlap. For a repeated passage, prefer the first copies."""

    def list_trigrams(words: list[str]) -> list[tuple[str, ...]]:
        return list(zip(words, words[1:], words[2:], strict=False))

    stream = list_trigrams([word for text in texts for word in text])
    expected, present = Counter(list_trigrams(tokenize_text(true_text))), Counter(stream)
    matched = np.array(
        [0, 0, *(min(1, expected[trigram] / present[trigram]) for trigram in stream), 0, 0, 0, 0]
    )
    covered = np.maximum.reduce([matched[:-2], matched[1:-1], matched[2:]])
    lines = Counter(tuple(tokenize_text(line)) for line in true_text.splitlines())
    repeats, seen = Counter(map(tuple, texts)), Counter()
    labels, offset = [0.0], 0
    for text in map(tuple, texts):
        share = labels[-1]
        if text:
            share = max(
                covered[offset : offset + len(text)].mean(), min(1, lines[text] / repeats[text])
            )
        if len(text) > MAX_LABEL_WORDS:
            share = min(1, max(0, share * repeats[text] - seen[text]))
        offset += len(text)
        seen[text] += 1
        labels.append(share)
    return np.array(labels[1:])


class LinearProblem:
    """All examples as sparse matrices, which give the same scores as `compute_linear_scores`."""

    def __init__(self, examples: list[Example]) -> None:
        self.examples = examples
        around, near, names, words = zip(*map(self._build_matrices, examples), strict=True)
        self.around, self.near = sparse.block_diag(around, "csr"), sparse.block_diag(near, "csr")
        self.names, self.words = sparse.vstack(names, "csr"), sparse.vstack(words, "csr")
        self.shape = np.hstack([compute_shape_features(example.blocks) for example in examples]).T
        self.labels = np.concatenate([example.labels for example in examples])

    @staticmethod
    def _build_matrices(example: Example) -> list[sparse.csr_array]:
        blocks, words = example.blocks, example.words
        rows, elements, pairs = np.arange(blocks.count), blocks.text_parent, []
        while len(rows):
            pairs.append([rows, blocks.element_name[elements]])
            rows, elements = rows[elements > 0], blocks.element_parent[elements[elements > 0]]
        nearest = blocks.element_name[get_nearest_elements(blocks)].ravel()
        by_name = (blocks.count, len(blocks.names))
        return [
            sparse.csr_array((np.ones(len(i)) * value, (i, j)), shape)
            for value, i, j, shape in (
                (1, *np.hstack(pairs), by_name),
                (1, np.tile(np.arange(blocks.count), 3), nearest, by_name),
                (1, words.name_indexes, words.name_hashes, (len(blocks.names), 1 << HASH_BITS)),
                (
                    words.weights,
                    words.block_indexes,
                    words.block_hashes,
                    (blocks.count, 1 << HASH_BITS),
                ),
            )
        ]

    def fit(self, excluded_folds: set[int]) -> Linear:
        """Fit a logistic regression on all folds except `excluded_folds`."""
        selected = [e for e in self.examples if e.fold not in excluded_folds]
        weights = np.concatenate(
            [e.weights * (e.fold not in excluded_folds) for e in self.examples]
        )
        name_columns, word_columns = (
            _find_common_hashes(selected, field) for field in ("name_hashes", "block_hashes")
        )
        names, words = self.names[:, name_columns], self.words[:, word_columns]
        sizes = [len(name_columns), len(name_columns), len(word_columns), self.shape.shape[1]]
        penalty = np.repeat([*PENALTIES, 0.01], sizes)
        # Scale each weight by its curvature, so that the optimizer needs few iterations.
        curvature = [(m.T @ weights) @ names for m in (self.around.power(2), self.near.power(2))]
        curvature += [words.power(2).T @ weights, weights @ self.shape**2]
        scale = (0.15 * np.concatenate(curvature) + 2 * penalty) ** -0.5

        def compute_loss(scaled: Array) -> tuple[float, Array]:
            w = scaled * scale
            around, near, word_weights, shape = np.split(w, np.cumsum(sizes)[:-1])
            z = self.around @ (names @ around) + self.near @ (names @ near)
            z += words @ word_weights + self.shape @ shape
            error = weights * (expit(z) - self.labels)
            gradient = [error @ self.around @ names, error @ self.near @ names, error @ words]
            total = weights @ (np.logaddexp(0, z) - self.labels * z) + penalty @ w**2
            return total, (
                np.concatenate([*gradient, error @ self.shape]) + 2 * penalty * w
            ) * scale

        result = minimize(
            compute_loss, 0 * scale, jac=True, method="L-BFGS-B", options={"maxiter": 35}
        )
        around, near, word_weights, shape = np.split(result.x * scale, np.cumsum(sizes)[:-1])
        table = np.zeros((3, 1 << HASH_BITS), np.float32)
        table[0, name_columns], table[1, name_columns], table[2, word_columns] = (
            around,
            near,
            word_weights,
        )
        return table.T.copy(), shape


def _find_common_hashes(examples: list[Example], field: str) -> Array:
    by_site = defaultdict(list)
    for example in examples:
        by_site[example.site].append(getattr(example.words, field))
    used = np.concatenate([np.unique(np.concatenate(words)) for words in by_site.values()])
    return np.flatnonzero(np.bincount(used) >= MIN_SITE_COUNT)


def build_training_rows(examples: list[Example], linear: dict[int, Linear]) -> tuple[Array, ...]:
    """Return features, labels and weights. `linear[fold]` is a model trained without `fold`."""
    rng, rows = np.random.default_rng(0), []
    for example in examples:
        scores = compute_linear_scores(example.blocks, example.words, *linear[example.fold])
        if rng.random() < 0.15:  # Simulate a page in a language that is not in the training set.
            scores[2] = 0
        # Sample low-weight blocks, and divide their weights by the sampling probability.
        probability = np.minimum(1, ROWS_PER_PAGE * example.weights / example.weights.sum())
        is_sampled = rng.random(len(probability)) < probability
        features = compute_features(example.blocks, example.words, scores).T
        rows.append(
            (
                features[is_sampled],
                example.labels[is_sampled],
                (example.weights / probability)[is_sampled],
            )
        )
    return tuple(map(np.concatenate, zip(*rows, strict=True)))


def fit_network(features: Array, labels: Array, weights: Array) -> list[Array]:
    """Minimise the cross-entropy with AdamW. Batches are sampled in proportion to `weights`."""
    rng = np.random.default_rng(0)
    centre, spread = features.mean(axis=0), features.std(axis=0) + 1e-3
    shapes = (len(centre), HIDDEN_UNITS), (HIDDEN_UNITS,)
    first, second = (rng.normal(0, 0.5 / shape[0] ** 0.5, shape) for shape in shapes)
    layers = [first, first_bias := np.zeros(HIDDEN_UNITS), second, second_bias := np.zeros(1)]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    batches = rng.choice(len(labels), (STEPS, BATCH), p=weights / weights.sum())
    for step, batch in enumerate(batches, 1):
        inputs = (features[batch] - centre) / spread
        inputs = inputs * (rng.random(inputs.shape) > DROPOUT) / (1 - DROPOUT)
        hidden = np.maximum(inputs @ first + first_bias, 0)
        error = (expit(hidden @ second + second_bias) - labels[batch]) / BATCH
        back = np.outer(error, second) * (hidden > 0)
        gradients = inputs.T @ back, back.sum(axis=0), error @ hidden, error.sum()
        rate = LEARNING_RATE * min(step / 100, 1 - step / STEPS)
        for layer, gradient, average, square in zip(layers, gradients, means, squares, strict=True):
            average += 0.1 * (gradient - average)
            square += 0.01 * (gradient**2 - square)
            layer -= rate * average / (np.sqrt(square) + 1e-7)
        first *= 1 - rate * WEIGHT_DECAY
        second *= 1 - rate * WEIGHT_DECAY
    # Features are not standardised at inference, so fold that step into the first layer.
    first /= spread[:, None]
    first_bias -= centre @ first
    return [layer.astype(np.float32) for layer in layers]


def fit_model(problem: LinearProblem) -> ContentModel:
    linear = {fold: problem.fit({fold}) for fold in range(FOLDS)}
    return ContentModel(
        *problem.fit(set()), *fit_network(*build_training_rows(problem.examples, linear))
    )


def fit_without_each_fold(problem: LinearProblem) -> list[ContentModel]:
    pairs = {frozenset(pair): problem.fit(set(pair)) for pair in combinations(range(FOLDS), 2)}
    models = []
    for fold in range(FOLDS):
        linear = {other: pairs[frozenset({fold, other})] for other in range(FOLDS) if other != fold}
        rows = build_training_rows([e for e in problem.examples if e.fold != fold], linear)
        models.append(ContentModel(*problem.fit({fold}), *fit_network(*rows)))
    return models


def score_text(actual_text: str, expected_text: str) -> tuple[float, float, float]:
    """Return the precision, recall and F1 of a page's bag of words, as the benchmark does."""
    actual, expected = Counter(tokenize_text(actual_text)), Counter(tokenize_text(expected_text))
    if not (shared := (actual & expected).total()):
        return (0, 0, 0) if actual or expected else (1, 1, 1)
    precision, recall = shared / actual.total(), shared / expected.total()
    return precision, recall, 2 * precision * recall / (precision + recall)


def print_scores(pages: list[dict[str, str]], texts: list[str]) -> None:
    scores = [score_text(text, page["text"]) for page, text in zip(pages, texts, strict=True)]
    for kind in sorted({page["kind"] for page in pages}):
        f1 = [s[2] for page, s in zip(pages, scores, strict=True) if page["kind"] == kind]
        print(f"{kind:14} {mean(f1):.3f} of {len(f1)}")
    precision, recall, f1 = map(mean, zip(*scores, strict=True))
    low_recall = mean(recall < 0.5 for _, recall, _ in scores)
    print(
        f"F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}, "
        f"pages with recall below 0.5: {low_recall:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pages")
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    with lzma.open(args.pages) as lines:
        pages = list(map(json.loads, lines))
    problem = LinearProblem(list(filter(None, map(create_example, pages))))
    if args.write:
        np.savez_compressed(MODEL_FILE, **fit_model(problem)._asdict())
        return
    models = fit_without_each_fold(problem)
    print_scores(
        pages, [read_webpage(p["html"], model=models[compute_fold(p)]).text for p in pages]
    )


if __name__ == "__main__":
    main()
