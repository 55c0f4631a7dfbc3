"""The `SearchEngine` implementation for the tantivy index in the data directory."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import tantivy
from tantivy import Occur, Query

from webatlas.search.engine import round_score
from webatlas.search.schema import (
    LEVEL_SEPARATOR,
    SCHEMA,
    WEIGHT_LEVELS,
    StoredFields,
    open_utf8_path,
)

_CLUSTER_AGGREGATION = {"clusters": {"terms": {"field": "cluster", "size": 5000}}}


class EmbeddedEngine:
    """Queries the tantivy index at `path`, as of the commit that was current when it was opened."""

    def __init__(self, path: Path) -> None:
        self._searcher = _open_searcher(path)
        self._get_level_terms = lru_cache(maxsize=64)(self._read_level_terms)

    def build_term_query(self, field: str, term: str) -> Query:
        return Query.term_query(SCHEMA, field, term, "basic")

    def build_terms_query(self, field: str, terms: Sequence[str]) -> Query:
        return self.build_boolean_query(
            should=(self.build_term_query(field, term) for term in terms)
        )

    def build_phrase_query(self, field: str, words: Sequence[str]) -> Query:
        return Query.phrase_query(SCHEMA, field, [*words])

    def build_fuzzy_query(self, word: str, max_edits: int) -> Query:
        return Query.fuzzy_term_query(SCHEMA, "words", word, max_edits)

    def build_stem_query(self, stem: str) -> Query:
        return Query.term_set_query(SCHEMA, "weights", self._get_level_terms(stem))

    def build_scored_stem_query(self, stem: str, idf: float) -> Query:
        def build_level_query(term: str) -> Query:
            level = int(term.rpartition(LEVEL_SEPARATOR)[2])
            return self.build_constant_query(
                self.build_term_query("weights", term), idf * level / WEIGHT_LEVELS
            )

        return self.build_boolean_query(should=map(build_level_query, self._get_level_terms(stem)))

    def build_boolean_query(
        self,
        must: Iterable[Query] = (),
        should: Iterable[Query] = (),
        must_not: Iterable[Query] = (),
        min_should_match: int | None = None,
    ) -> Query:
        clause_groups = (Occur.Must, must), (Occur.Should, should), (Occur.MustNot, must_not)
        clauses = [(occur, query) for occur, queries in clause_groups for query in queries]
        return Query.boolean_query(clauses, min_should_match)

    def build_constant_query(self, query: Query, score: float) -> Query:
        return Query.const_score_query(query, round_score(score))

    def list_languages(self) -> list[str]:
        terms = self._searcher.terms_with_prefix(
            "scopes", "lang:", self.build_term_query("scopes", "page")
        )
        return [term.removeprefix("lang:") for term, _ in terms]

    def count_matches(self, query: Query) -> int:
        count: int = self._searcher.search(query, 1).count  # type: ignore[attr-defined]
        return count

    def count_by_cluster(self, query: Query) -> dict[str, int]:
        buckets = self._searcher.aggregate(query, _CLUSTER_AGGREGATION)["clusters"]["buckets"]
        return {bucket["key"]: bucket["doc_count"] for bucket in buckets}

    def search_top_hits(
        self, query: Query, offset: int, limit: int, collapse_field: str
    ) -> tuple[list[tuple[float, StoredFields]], bool]:
        top_hits = self._collect_distinct_hits(offset + limit + 1, query, collapse_field)
        hits = [
            (score, self._load_stored_fields(address))
            for score, address in top_hits[offset : offset + limit]
        ]
        return hits, len(top_hits) > offset + limit

    def sample_matches(self, query: Query, size: int) -> list[StoredFields]:
        hits = self._searcher.search(query, size, count=False, order_by_field="id").hits
        return [self._load_stored_fields(address) for _, address in hits]

    def _read_level_terms(self, stem: str) -> list[str]:
        return [
            term for term, _ in self._searcher.terms_with_prefix("weights", stem + LEVEL_SEPARATOR)
        ]

    def _load_stored_fields(self, address: tantivy.DocAddress) -> StoredFields:
        return msgspec.msgpack.decode(self._searcher.doc(address)["stored"][0], type=StoredFields)

    def _collect_distinct_hits(
        self, min_count: int, query: Query, collapse_field: str
    ) -> list[tuple[float, tantivy.DocAddress]]:
        searcher = self._searcher
        fetch_count = min(2 * min_count, searcher.num_docs) + 1
        while True:
            hits = searcher.search(query, fetch_count, count=False, weight_by_field="standing").hits
            is_exhausted = len(hits) < fetch_count
            # Drop the hits that tie with the last one, as their selection depends on index history.
            hits = [hit for hit in hits if is_exhausted or hit[0] > hits[-1][0]]
            addresses = [address for _, address in hits]
            ids, keys = (
                searcher.fast_field_values(field, addresses) for field in ("id", collapse_field)
            )
            top_hits: dict[object, tuple[float, tantivy.DocAddress]] = {}
            for index in sorted(range(len(hits)), key=lambda index: (-hits[index][0], ids[index])):
                top_hits.setdefault(keys[index], (round(hits[index][0], 4), addresses[index]))
            if is_exhausted or len(top_hits) >= min_count:
                return list(top_hits.values())
            fetch_count *= 4


def _open_searcher(path: Path) -> tantivy.Searcher:
    if not os.access(path, os.W_OK):
        # tantivy writes a lock file even to read. Once open, its files stay memory-mapped.
        with TemporaryDirectory() as temporary_directory:
            for file in path.glob("[!.]*"):
                Path(temporary_directory, file.name).symlink_to(file.absolute())
            return _open_searcher(Path(temporary_directory))
    with open_utf8_path(path) as name:
        index = tantivy.Index.open(name)
    index.config_reader("manual")
    return index.searcher()
