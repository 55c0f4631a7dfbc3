"""Fit the weights that select a page's parent, and evaluate them by cross-validation.

    python -m benchmarks.fit_tree SITES... [--also GENERATED] [--write]

Each of SITES is a directory of sites in the layout that hierarchy_sites.py describes. Each site
is excluded from one fit, which also calibrates `confidence`. GENERATED sites are never excluded.
"""

import argparse
import tomllib
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.optimize import minimize

from benchmarks.hierarchy_sites import VARIANTS, Crawl, crawl_site, find_sites
from webatlas.core.utils.arrays import mark_run_starts
from webatlas.mapper.tree.candidates import ParentCandidates
from webatlas.mapper.tree.inferred import select_spanning_rows
from webatlas.mapper.tree.model import compute_subtree_sizes
from webatlas.mapper.tree.page_graph import build_page_graph
from webatlas.mapper.tree.scoring import (
    TreeModel,
    Weights,
    calibrate_probabilities,
    compute_peer_features,
    compute_softmax,
    predict_probabilities,
)
from webatlas.mapper.tree.site_graph import SiteGraph

WEIGHTS = Path(__file__).parent.parent / "mapper" / "tree" / "weights.json"
PRIORS = Path(__file__).with_name("tree_priors.toml")
PENALTY = 1.5e-3  # L2 penalty on the distance from the priors.
NOISE = 0.03  # Label noise: limits the influence of pages that authors filed inconsistently.
PAGES_PER_SITE = 200


class Example(NamedTuple):
    """One variant of a site, with its parent candidates and labels."""

    name: str
    directory: str
    site: SiteGraph
    candidates: ParentCandidates
    is_correct: np.ndarray  # Whether each candidate is the true parent.
    labelled_count: int  # The number of pages with a true parent.
    sample: np.ndarray  # The indexes of the candidates used for training.
    subtree_sizes: (
        np.ndarray
    )  # The size of each page's true subtree, or 0 if the page is unlabelled.


def create_example(name: str, directory: str, crawl_result: Crawl) -> Example:
    web = build_page_graph(crawl_result.pages, crawl_result.aliases)
    site = SiteGraph(
        web, np.arange(len(web.urls)), {crawl_result.aliases.get(s, s) for s in crawl_result.seeds}
    )
    candidates = ParentCandidates(site)
    index_by_url = {url: page for page, url in enumerate(site.urls)}
    truth = np.array([index_by_url.get(crawl_result.truth.get(url), -1) for url in site.urls])
    is_correct = truth[candidates.child] == candidates.parent
    # The children of a large listing are redundant, so prefer pages with few siblings.
    # A wrong parent affects the page's whole subtree, so also prefer large subtrees.
    children = candidates.child[is_correct]
    subtree_sizes = np.array(compute_subtree_sizes(truth.tolist())) * (truth >= 0)
    odds = np.bincount(truth[children])[truth[children]] ** -0.5 * subtree_sizes[children]
    count = min(PAGES_PER_SITE, len(children))
    selected = np.random.default_rng(0).choice(children, count, replace=False, p=odds / odds.sum())
    sample = np.flatnonzero(np.isin(candidates.child, selected))
    return Example(
        name,
        directory,
        site,
        candidates,
        is_correct,
        len(crawl_result.truth),
        sample,
        subtree_sizes,
    )


def fit_round(examples: list[Example], features: list[dict[str, np.ndarray]]) -> Weights:
    """Maximise the likelihood of the true parents, weighting each directory of sites equally."""
    priors = tomllib.loads(PRIORS.read_text())
    names = [name for name in features[0] if name in priors]
    rows = np.concatenate(
        [
            np.array([columns[name][example.sample] for name in names], np.float32).T
            for example, columns in zip(examples, features, strict=True)
        ]
    )
    is_correct = np.concatenate([example.is_correct[example.sample] for example in examples])
    marks = [mark_run_starts(example.candidates.child[example.sample]) for example in examples]
    site_counts = Counter(example.directory for example in examples)
    site_weights = [
        np.sqrt(example.subtree_sizes[example.candidates.child[example.sample][mark]])
        for example, mark in zip(examples, marks, strict=True)
    ]
    sample_weights = np.concatenate(
        [
            part / (part.sum() + 30) / site_counts[example.directory]
            for example, part in zip(examples, site_weights, strict=True)
        ]
    )
    sample_weights /= sample_weights.sum()
    starts = np.flatnonzero(np.concatenate(marks))
    child = np.cumsum(np.concatenate(marks)) - 1
    prior = np.array([priors[name] for name in names], float)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = (rows @ weights.astype(np.float32)).astype(np.float64)
        odds = np.exp(scores - np.maximum.reduceat(scores, starts)[child])
        probabilities = odds / np.add.reduceat(odds, starts)[child]
        gradient_weights = (
            sample_weights * probabilities[is_correct] / (probabilities[is_correct] + NOISE)
        )
        slope = ((probabilities - is_correct) * gradient_weights[child]).astype(np.float32)
        change = weights - prior
        value = (
            -sample_weights @ np.log(probabilities[is_correct] + NOISE) + PENALTY * change @ change
        )
        return value, slope @ rows + 2 * PENALTY * change

    bounds = [(0 if mean > 0 else None, 0 if mean < 0 else None) for mean in prior]
    fitted = minimize(compute_loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x
    return {
        name: round(weight, 2) + 0.0 for name, weight in zip(names, fitted.tolist(), strict=True)
    }


def fit_weights(examples: list[Example]) -> list[Weights]:
    all_candidates = [example.candidates for example in examples]
    first = fit_round(examples, [candidates.features for candidates in all_candidates])
    features = [
        candidates.features
        | compute_peer_features(
            candidates, compute_softmax(candidates.child, candidates.features, first)
        )
        for candidates in all_candidates
    ]
    return [first, fit_round(examples, features)]


class Evaluation(NamedTuple):
    """The results for a site that was excluded from the fit."""

    accuracy: float
    weighted: float  # Accuracy with each page weighted by its subtree size.
    probabilities: np.ndarray  # The probability of the selected parent of each labelled page.
    is_correct: np.ndarray


def evaluate_example(example: Example, rounds: list[Weights]) -> Evaluation:
    probabilities = predict_probabilities(example.candidates, rounds)
    rows = select_spanning_rows(example.candidates, probabilities, example.site.size)
    rows = rows[example.subtree_sizes[example.candidates.child[rows]] > 0]
    is_correct, subtree_sizes = (
        example.is_correct[rows],
        example.subtree_sizes[example.candidates.child[rows]],
    )
    return Evaluation(
        is_correct.sum() / example.labelled_count,
        is_correct @ subtree_sizes / subtree_sizes.sum(),
        probabilities[rows],
        is_correct,
    )


def fit_calibration(evaluations: list[Evaluation]) -> tuple[float, float]:
    """Fit Platt scaling with each site weighted equally, and print a reliability table."""
    probabilities = np.concatenate([evaluation.probabilities for evaluation in evaluations])
    is_correct = np.concatenate([evaluation.is_correct for evaluation in evaluations])
    sample_weights = np.concatenate(
        [
            np.full(len(evaluation.is_correct), 1 / len(evaluation.is_correct))
            for evaluation in evaluations
        ]
    )

    def compute_loss(values: np.ndarray) -> float:
        predicted = calibrate_probabilities(probabilities, *values)
        return -sample_weights @ np.log(np.where(is_correct, predicted, 1 - predicted))

    slope, shift = minimize(compute_loss, [1, 0], method="Nelder-Mead").x.round(2).tolist()
    predicted = calibrate_probabilities(probabilities, slope, shift)
    for low, high in pairwise([0, 0.6, 0.8, 0.95, 1]):
        band = sample_weights * (predicted > low) * (predicted <= high)
        print(
            f"confidence {low:.2f} to {high:.2f}: "
            f"{band.sum() / sample_weights.sum():6.1%} of pages, "
            f"predicted {band @ predicted / band.sum():.1%}, "
            f"correct {band @ is_correct / band.sum():.1%}"
        )
    return slope, shift


def run_cross_validation(examples: list[Example], training_only: list[Example]) -> list[Evaluation]:
    print(f"{'':24}{VARIANTS[0]:>9}{VARIANTS[1]:>9}   and both weighted by subtree size")
    evaluations = []
    for name in dict.fromkeys(example.name for example in examples):
        rounds = fit_weights(
            [example for example in examples if example.name != name] + training_only
        )
        site_evaluations = [
            evaluate_example(example, rounds) for example in examples if example.name == name
        ]
        scores = [example.accuracy for example in site_evaluations] + [
            example.weighted for example in site_evaluations
        ]
        print(f"{name:24}" + "".join(f"{score:9.1%}" for score in scores), flush=True)
        evaluations += site_evaluations
    return evaluations


def write_model(model: TreeModel) -> None:
    WEIGHTS.write_bytes(msgspec.json.format(msgspec.json.encode(model), indent=1) + b"\n")


def load_examples(directories: list[Path]) -> list[Example]:
    return [
        create_example(site.name, str(site.parent), crawl_site(site, variant))
        for site in find_sites(directories)
        for variant in VARIANTS
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sites", type=Path, nargs="+")
    parser.add_argument("--also", type=Path, action="append", default=[], metavar="GENERATED")
    parser.add_argument("--write", action="store_true", help="replace the shipped weights")
    args = parser.parse_args()
    examples, training_only = load_examples(args.sites), load_examples(args.also)
    calibration = fit_calibration(run_cross_validation(examples, training_only))
    if args.write:
        write_model(TreeModel(fit_weights(examples + training_only), calibration))


if __name__ == "__main__":
    main()
