"""The interface that `QueryBuilder` and `Searcher` use for the embedded and OpenSearch indexes."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from webatlas.search.schema import StoredFields

type Query = Any
"""An opaque query object, specific to the engine that built it."""

SCORE_STEPS = 1024
"""Scores are multiples of `1 / SCORE_STEPS`, so that their sum is exact in any order."""


class SearchEngine(Protocol):
    """Builds and runs queries on one index."""

    def build_term_query(self, field: str, term: str) -> Query: ...

    def build_terms_query(self, field: str, terms: Sequence[str]) -> Query: ...

    def build_phrase_query(self, field: str, words: Sequence[str]) -> Query:
        """Match two or more consecutive `words`."""

    def build_fuzzy_query(self, word: str, max_edits: int) -> Query: ...

    def build_stem_query(self, stem: str) -> Query: ...

    def build_scored_stem_query(self, stem: str, idf: float) -> Query:
        """Score a page as `idf * level / WEIGHT_LEVELS`, with the page's level for `stem`."""

    def build_boolean_query(
        self,
        must: Iterable[Query] = (),
        should: Iterable[Query] = (),
        must_not: Iterable[Query] = (),
        min_should_match: int | None = None,
    ) -> Query:
        """Sum the clauses' scores. If `must` and `should` are both empty, nothing matches."""

    def build_constant_query(self, query: Query, score: float) -> Query: ...

    def list_languages(self) -> list[str]: ...

    def count_matches(self, query: Query) -> int: ...

    def count_by_cluster(self, query: Query) -> dict[str, int]: ...

    def search_top_hits(
        self, query: Query, offset: int, limit: int, collapse_field: str
    ) -> tuple[list[tuple[float, StoredFields]], bool]:
        """Return the best match per value of `collapse_field`, and whether more hits follow."""

    def sample_matches(self, query: Query, size: int) -> list[StoredFields]:
        """Return the `size` matches with the highest ids."""


def round_score(score: float) -> float:
    return round(score * SCORE_STEPS) / SCORE_STEPS
