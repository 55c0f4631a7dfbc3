"""Selects the successor of each old page.

Candidate pairs are scored, and the best one-to-one assignment is selected. The matches of
neighboring pages are then added as features, and the assignment is repeated. Finally, unmatched
pages are tested for having been merged into another page.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from webatlas.core.utils.arrays import sort_unique
from webatlas.reports.compare.crawl_view import CrawlView
from webatlas.reports.compare.features import MatchFeatures
from webatlas.reports.compare.shingles import ShingleIndex
from webatlas.reports.compare.vectors import IndexArray, Scores, SimilarityFeature

# Tuned on simulated migrations of real sites.
_WEIGHTS = {
    "text": 2.0,
    "words": 3.0,
    "title": 3.0,
    "link texts": 1.0,
    "name": 1.0,
    "address": 2.5,
    "links to it": 1.5,
    "its links": 1.0,
    "place": 0.7,
}
_MIN_MATCH_SCORE = 2.8
_REFINEMENT_ROUNDS = 2
_COVERAGE_WEIGHT = 1.0  # The weight of the fraction of the new page that the old text covers.
_SCORE_EXPONENT = 1.5  # Makes one strong match outweigh two weak ones.
_MIN_BID_INCREMENT = 0.1
_STRONG_MATCH_SCORE = 4.0  # A match with at least this score is never replaced by a merge.
_MIN_MERGE_OVERLAP = 0.3  # The fraction of a page's shingles that the merge target must contain.
_IDENTICAL_SIMILARITY = 0.95  # From this similarity on, two values count as the same.
_MIN_REASON_SIMILARITY = 0.4  # From this similarity on, a feature is listed in `Match.reason`.


class Match(NamedTuple):
    """The successor of one old page."""

    new_index: int  # -1 if there is no successor.
    reason: str
    confidence: float
    is_merged: bool = False


class _CandidatePairs:
    """Candidate pairs, with their similarity per feature and their total scores."""

    def __init__(
        self, keys: NDArray[np.int64], features: dict[str, SimilarityFeature], phrases: ShingleIndex
    ) -> None:
        self.old_indexes, self.new_indexes = np.divmod(keys, len(phrases.new_sizes))
        self.similarities = {
            name: feature.score_pairs(self.old_indexes, self.new_indexes)
            for name, feature in features.items()
        }
        # A listing or digest page also contains the text, but as a small fraction of its own.
        size_ratios = (phrases.old_sizes[self.old_indexes] + 1) / (
            phrases.new_sizes[self.new_indexes] + 1
        )
        self.coverage = self.similarities["text"] * np.minimum(size_ratios, 1)
        self.scores: Scores = _COVERAGE_WEIGHT * self.coverage
        for name, similarity in self.similarities.items():
            self.scores += _WEIGHTS[name] * similarity


def match_pages(old: CrawlView, new: CrawlView) -> list[Match]:
    """Return a match for each of `old.pages`."""
    old_count, new_count = len(old.pages), len(new.pages)
    match_features = MatchFeatures(old, new)
    keys = _collect_candidate_keys(match_features.page_features)
    pairs = _CandidatePairs(keys, match_features.page_features, match_features.phrases)
    assignment = _solve_assignment(pairs, old_count, new_count)
    for _ in range(_REFINEMENT_ROUNDS):
        neighbor_features = match_features.compute_neighbor_features(
            _take_or_default(pairs.new_indexes, assignment, -1)
        )
        keys = sort_unique(
            np.concatenate(
                [
                    _prune_candidates(keys, pairs, old_count),
                    _collect_candidate_keys(neighbor_features),
                ]
            )
        )
        pairs = _CandidatePairs(
            keys, match_features.page_features | neighbor_features, match_features.phrases
        )
        assignment = _solve_assignment(pairs, old_count, new_count)
    matches = _create_matches(pairs, assignment, new_count)
    for page, merge in _find_merges(pairs, assignment, match_features, new_count):
        matches[page] = merge
    return matches


def _collect_candidate_keys(features: dict[str, SimilarityFeature]) -> NDArray[np.int64]:
    return sort_unique(np.concatenate([feature.find_candidates() for feature in features.values()]))


def _prune_candidates(
    keys: NDArray[np.int64], pairs: _CandidatePairs, old_count: int
) -> NDArray[np.int64]:
    """Drop the pairs that score less than half of their old page's best pair."""
    scores = pairs.scores
    return keys[
        2 * scores >= _compute_max_scores(pairs.old_indexes, scores, old_count)[pairs.old_indexes]
    ]


def _solve_assignment(pairs: _CandidatePairs, old_count: int, new_count: int) -> IndexArray:
    """Return the index of each old page's pair, or -1, by Bertsekas's auction algorithm."""
    eligible_pairs = np.flatnonzero(pairs.scores >= _MIN_MATCH_SCORE)
    starts = pairs.old_indexes[eligible_pairs].searchsorted(np.arange(old_count + 1)).tolist()
    values = (
        pairs.scores[eligible_pairs] ** _SCORE_EXPONENT - _MIN_MATCH_SCORE**_SCORE_EXPONENT
    ).tolist()
    new_indexes, prices, owners = (
        pairs.new_indexes[eligible_pairs].tolist(),
        [0.0] * new_count,
        [-1] * new_count,
    )
    assignment, bidders = [-1] * old_count, list(range(old_count))
    while bidders:
        old_index, best, second_best, choice = bidders.pop(), 0.0, 0.0, -1
        for index in range(starts[old_index], starts[old_index + 1]):
            gain = values[index] - prices[new_indexes[index]]
            if gain > best:
                best, second_best, choice = gain, best, index
            elif gain > second_best:
                second_best = gain
        assignment[old_index] = choice
        if choice >= 0:
            new_index = new_indexes[choice]
            prices[new_index] += best - second_best + _MIN_BID_INCREMENT
            if owners[new_index] >= 0:
                bidders.append(owners[new_index])
            owners[new_index] = old_index
    return _take_or_default(eligible_pairs, np.array(assignment), -1)


def _create_matches(pairs: _CandidatePairs, assignment: IndexArray, new_count: int) -> list[Match]:
    """Create the matches. Confidence grows with the margin over the threshold and rival pairs."""
    scores, old_count = pairs.scores, len(assignment)
    other_scores = scores.copy()
    other_scores[assignment[assignment >= 0]] = 0
    match_scores, new_indexes = (
        _take_or_default(scores, assignment, 0),
        _take_or_default(pairs.new_indexes, assignment, -1),
    )
    runner_up = _compute_max_scores(pairs.old_indexes, other_scores, old_count)
    best_alternative = np.maximum(
        runner_up,
        _take_or_default(
            _compute_max_scores(pairs.new_indexes, other_scores, new_count), new_indexes, 0
        ),
    )
    margin = np.where(
        assignment >= 0,
        np.minimum(match_scores - _MIN_MATCH_SCORE, match_scores - best_alternative),
        _MIN_MATCH_SCORE + 1 - runner_up,
    )
    confidences = (1 / (1 + np.exp(-margin.astype(float)))).round(2).tolist()
    similarities = np.stack(
        [_take_or_default(similarity, assignment, 0) for similarity in pairs.similarities.values()],
        axis=1,
    )
    return [
        Match(
            new_index,
            _format_reason(dict(zip(pairs.similarities, row.tolist(), strict=True)), new_index),
            confidence,
        )
        for new_index, row, confidence in zip(
            new_indexes.tolist(), similarities, confidences, strict=True
        )
    ]


def _format_reason(similarities: dict[str, float], new_index: int) -> str:
    if new_index < 0:
        return "no new page is like it"
    if similarities["text"] >= _MIN_REASON_SIMILARITY:
        del similarities["words"]
    if similarities["address"] >= _MIN_REASON_SIMILARITY:
        del similarities["name"]
    names = sorted(similarities, key=lambda name: -_WEIGHTS[name] * similarities[name])
    reported_names = [name for name in names if similarities[name] >= _MIN_REASON_SIMILARITY][
        :3
    ] or names[:1]
    descriptions = []
    for name in reported_names:
        degree = "same" if similarities[name] >= _IDENTICAL_SIMILARITY else "similar"
        descriptions.append(f"{degree} {name.removeprefix('its ')}")
    return ", ".join(descriptions)


def _find_merges(
    pairs: _CandidatePairs, assignment: IndexArray, match_features: MatchFeatures, new_count: int
) -> list[tuple[int, Match]]:
    """Find the old pages whose text was merged into the successor of another page."""
    text_similarity, assigned_pairs = pairs.similarities["text"], assignment[assignment >= 0]
    old_by_new = np.full(new_count, -1)
    old_by_new[pairs.new_indexes[assigned_pairs]] = pairs.old_indexes[assigned_pairs]
    # A matched page is reassigned only if the match is weak and shares almost none of its text.
    is_reassignable = (
        _take_or_default(text_similarity, assignment, 0) < _MIN_MERGE_OVERLAP / 2
    ) & (_take_or_default(pairs.scores, assignment, 0) < _STRONG_MATCH_SCORE)
    is_near_copy = (pairs.coverage >= _IDENTICAL_SIMILARITY) & (assignment[pairs.old_indexes] < 0)
    pair_indexes = np.flatnonzero(
        ((text_similarity >= _MIN_MERGE_OVERLAP) & is_reassignable[pairs.old_indexes])
        | is_near_copy
    )
    old_indexes, new_indexes = pairs.old_indexes[pair_indexes], pairs.new_indexes[pair_indexes]
    unique_overlap = match_features.phrases.compute_unique_overlap(
        old_indexes, new_indexes, old_by_new[new_indexes]
    )
    unique_overlap = np.where(
        old_by_new[new_indexes] < 0, text_similarity[pair_indexes], unique_overlap
    )
    merges = []
    # Ascending order, so that the caller applies each page's best merge last.
    for index in np.argsort(unique_overlap * 10 + pairs.scores[pair_indexes]):
        old_index, new_index = int(old_indexes[index]), int(new_indexes[index])
        if unique_overlap[index] >= _MIN_MERGE_OVERLAP:
            confidence = round(0.5 + float(unique_overlap[index]) / 2, 2)
            merges.append((old_index, Match(new_index, "merged into this page", confidence, True)))
        elif is_near_copy[pair_indexes[index]]:
            merges.append(
                (old_index, Match(new_index, "nearly a copy of the page that went here", 0.6, True))
            )
    return merges


def _take_or_default(values: NDArray[Any], indexes: IndexArray, default: int) -> NDArray[Any]:
    """Return `values[indexes]`, with `default` where the index is -1."""
    result: NDArray[Any] = np.append(values, values.dtype.type(default))[indexes]
    return result


def _compute_max_scores(pages: IndexArray, scores: Scores, page_count: int) -> Scores:
    best = np.zeros(page_count, np.float32)
    np.maximum.at(best, pages, scores)
    return best
