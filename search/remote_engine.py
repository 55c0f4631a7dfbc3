"""The `SearchEngine` implementation for an index on OpenSearch."""

from collections.abc import Iterable, Sequence
from typing import Any

from webatlas.core.errors import UsageError
from webatlas.search.engine import Query, round_score
from webatlas.search.opensearch import MAX_HITS, RemoteIndex
from webatlas.search.schema import WEIGHT_LEVELS, StoredFields


class RemoteEngine:
    """Builds Query DSL objects and runs them on the index at `address`."""

    def __init__(self, address: str) -> None:
        self._index = RemoteIndex(address)

    def build_term_query(self, field: str, term: str) -> Query:
        return {"term": {field: term}}

    def build_terms_query(self, field: str, terms: Sequence[str]) -> Query:
        return {"terms": {field: terms}}

    def build_phrase_query(self, field: str, words: Sequence[str]) -> Query:
        return {"match_phrase": {field: " ".join(words)}}

    def build_fuzzy_query(self, word: str, max_edits: int) -> Query:
        return {
            "fuzzy": {"words": {"value": word, "fuzziness": max_edits, "rewrite": "constant_score"}}
        }

    def build_stem_query(self, stem: str) -> Query:
        return self.build_term_query("weights", stem)

    def build_scored_stem_query(self, stem: str, idf: float) -> Query:
        return {"term": {"weights": {"value": stem, "boost": idf / WEIGHT_LEVELS}}}

    def build_boolean_query(
        self,
        must: Iterable[Query] = (),
        should: Iterable[Query] = (),
        must_not: Iterable[Query] = (),
        min_should_match: int | None = None,
    ) -> Query:
        clauses = {"must": [*must], "should": [*should], "must_not": [*must_not]}
        if not clauses["must"] and not clauses["should"]:
            return {"match_none": {}}
        return {
            "bool": clauses
            | ({"minimum_should_match": min_should_match} if min_should_match else {})
        }

    def build_constant_query(self, query: Query, score: float) -> Query:
        return {"constant_score": {"filter": query, "boost": round_score(score)}}

    def list_languages(self) -> list[str]:
        return list(self._count_by_field({"match_all": {}}, "language"))

    def count_matches(self, query: Query) -> int:
        return int(
            self._index.search(query=query, size=0, track_total_hits=True)["hits"]["total"]["value"]
        )

    def count_by_cluster(self, query: Query) -> dict[str, int]:
        return self._count_by_field(query, "cluster")

    def search_top_hits(
        self, query: Query, offset: int, limit: int, collapse_field: str
    ) -> tuple[list[tuple[float, StoredFields]], bool]:
        if offset + limit > MAX_HITS:
            if (total := self.count_matches(query)) > MAX_HITS:
                raise UsageError(f"an index on OpenSearch returns only the first {MAX_HITS:,} hits")
            offset, limit = min(offset, total), max(total - offset, 0)
        hits = self._fetch_hits(
            query={"function_score": {"query": query, "field_value_factor": {"field": "standing"}}},
            sort=["_score", {"id": "asc"}],
            collapse={"field": collapse_field},
            size=limit + 1,
            **{"from": offset},
        )
        results = [(round(hit["_score"], 4), StoredFields(**hit["_source"])) for hit in hits]
        return results[:limit], len(results) > limit

    def sample_matches(self, query: Query, size: int) -> list[StoredFields]:
        hits = self._fetch_hits(query=query, size=size, sort=[{"id": "desc"}])
        return [StoredFields(**hit["_source"]) for hit in hits]

    def _fetch_hits(self, **body: object) -> Any:
        response = self._index.search(
            _source=StoredFields.__struct_fields__, track_total_hits=False, **body
        )
        return response["hits"]["hits"]

    def _count_by_field(self, query: Query, field: str) -> dict[str, int]:
        aggregation = {field: {"terms": {"field": field, "size": 5000}}}
        buckets = self._index.search(query=query, size=0, aggs=aggregation)["aggregations"][field]
        return {bucket["key"]: bucket["doc_count"] for bucket in buckets["buckets"]}
