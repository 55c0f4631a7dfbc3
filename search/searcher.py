"""Runs search queries on the index of the last build."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.urls import get_host
from webatlas.search.embedded_engine import EmbeddedEngine
from webatlas.search.engine import SearchEngine
from webatlas.search.languages import get_stem_cache
from webatlas.search.query_builder import QueryBuilder
from webatlas.search.query_parser import (
    AndNode,
    QueryNode,
    ScopeNode,
    TermNode,
    collect_excluded_terms,
    collect_positive_terms,
    collect_words,
    parse_query,
    relax_query,
)
from webatlas.search.schema import StoredFields, get_index_path, get_remote_marker_path
from webatlas.search.snippets import build_snippet, count_occurrences
from webatlas.search.spelling import suggest_query
from webatlas.search.synonyms import Synonyms, expand_synonyms, read_synonyms
from webatlas.storage.repository.data_directory import DataDirectory

if TYPE_CHECKING:
    from webatlas.storage.derived.reader import Results

_REMOTE_CACHE_SECONDS = 60  # TTL of cached counts, because another machine may update the index.


class Section(msgspec.Struct):
    """An ancestor of a hit in its site's tree."""

    url: str
    label: str


class Hit(msgspec.Struct):
    """One page in a search result."""

    url: str
    title: str
    snippet: str
    highlights: list[tuple[int, int]]  # Start and end offsets of the query's words in `snippet`.
    path: list[Section]  # From the site's root to the page's parent.
    site: str
    cluster: str
    type: str
    score: float


class Answer(msgspec.Struct):
    """The result of a search."""

    hits: list[Hit] = []  # Best first. Duplicates are collapsed unless requested.
    total: int = 0  # The number of matching pages, including duplicates.
    more: bool = False
    clusters: dict[str, int] = {}  # Match count by cluster, ignoring the `cluster` filter.
    suggestion: str | None = None
    partial: bool = False  # No page has all of the words, so the hits have most of them.
    excluded: list[str] = []  # The terms after NOT or a minus sign.


class Mention(msgspec.Struct):
    """A page that contains a keyword."""

    url: str
    title: str
    cluster: str
    frequency: int  # Occurrences in the title and the text.


class Keyword(msgspec.Struct):
    """The result of a keyword lookup."""

    keyword: str
    total: int  # The number of pages that contain the keyword.
    clusters: dict[str, int]
    documents: list[Mention]


@contextmanager
def _translate_index_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise WebatlasError(
            f"cannot read the search index ({error}): delete derived/search.* in the data "
            "directory and run `webatlas build`"
        ) from error


class Searcher:
    """Searches the index, and reloads after a build or a `synonyms.txt` edit. Not thread-safe."""

    def __init__(self, data_directory: DataDirectory, results: Results) -> None:
        self._data_directory = data_directory
        self._results = results
        self._synonyms: Synonyms = {}
        self._query_builder: QueryBuilder | None = None
        self._state: object = None
        self._get_label = lru_cache(maxsize=20_000)(self._read_label)

    @_translate_index_errors()
    def search(
        self,
        query: str,
        limit: int = 10,
        offset: int = 0,
        cluster: str | None = None,
        *,
        under: str | None = None,
        duplicates: bool = False,
    ) -> Answer:
        _validate_pagination(limit, offset)
        builder = self._get_query_builder()
        parsed = parse_query(query, builder.has_phrase)
        if parsed is None:
            return Answer()
        cluster = cluster and cluster.lower().lstrip(".")

        def apply_scope(node: QueryNode) -> QueryNode:
            return AndNode((node, ScopeNode("under", under))) if under else node

        def has_hits(other_query: str) -> bool:
            node = parse_query(other_query, builder.has_phrase)
            counts = _count_by_cluster(builder, apply_scope(node)) if node else {}
            return cluster in counts if cluster else bool(counts)

        query_node = expand_synonyms(parsed, self._synonyms)
        phrases = [node.words for node in collect_positive_terms(query_node)]
        result = Answer(clusters=_count_by_cluster(builder, apply_scope(query_node)))
        result.excluded = [query[slice(*node.span)] for node in collect_excluded_terms(parsed)]
        if not result.clusters:
            suggestion = suggest_query(query, collect_positive_terms(parsed), builder)
            result.suggestion = suggestion if suggestion and has_hits(suggestion) else None
            if "AND" not in query.split() and (relaxed := relax_query(query_node)):
                query_node, result.clusters = (
                    relaxed,
                    _count_by_cluster(builder, apply_scope(relaxed)),
                )
                result.partial = bool(result.clusters)
        result.total = result.clusters.get(cluster, 0) if cluster else sum(result.clusters.values())
        if not result.total:
            return result
        engine_query = builder.add_exact_match_boosts(
            builder.build_query(apply_scope(query_node)), parsed
        )
        if cluster:
            engine_query = builder.restrict_to_cluster(engine_query, cluster)
        top_hits, result.more = builder.engine.search_top_hits(
            engine_query, offset, limit, "id" if duplicates else "original"
        )
        result.hits = [self._create_hit(*scored_page, phrases) for scored_page in top_hits]
        return result

    @_translate_index_errors()
    def search_keyword(self, keyword: str, limit: int = 100, offset: int = 0) -> Keyword:
        """List the clusters and pages that contain `keyword`, by descending score."""
        _validate_pagination(limit, offset)
        builder = self._get_query_builder()
        words = collect_words(parse_query(keyword))
        if not words:
            return Keyword("", 0, {}, [])
        query_node = TermNode(tuple(words))
        engine_query, clusters = (
            builder.build_query(query_node),
            _count_by_cluster(builder, query_node),
        )
        total = sum(clusters.values())
        documents = []
        for _, page in builder.engine.search_top_hits(engine_query, offset, limit, "id")[0]:
            count = count_occurrences(
                f"{page.title} {page.text}", words, get_stem_cache(page.language)
            )
            documents.append(Mention(page.url, page.title, get_cluster(get_host(page.url)), count))
        return Keyword(" ".join(words), total, clusters, documents)

    def _create_hit(self, score: float, page: StoredFields, phrases: list[tuple[str, ...]]) -> Hit:
        stems = get_stem_cache(page.language)
        passage, highlights = build_snippet(page.text, phrases, stems)
        if not highlights and page.description:
            passage, highlights = build_snippet(page.description, phrases, stems)
        path = [Section(url, self._get_label(self._results.id, url)) for url in page.ancestors]
        site = page.ancestors[0] if page.ancestors else page.url
        cluster = get_cluster(get_host(page.url))
        return Hit(page.url, page.title, passage, highlights, path, site, cluster, page.type, score)

    def _read_label(self, _build_id: str, url: str) -> str:
        node = self._results.node(url)
        return node.label if node else url

    def _get_query_builder(self) -> QueryBuilder:
        path, synonyms_path = (
            get_index_path(self._data_directory),
            self._data_directory.path / "synonyms.txt",
        )
        embedded, remote = (
            _get_file_state(path / "meta.json"),
            _get_file_state(get_remote_marker_path(self._data_directory)),
        )
        if not embedded and not remote:
            raise WebatlasError(
                f"{self._data_directory.path} has no search index: run `webatlas build`"
            )
        cache_period = remote and time.monotonic() // _REMOTE_CACHE_SECONDS
        state = embedded, remote, cache_period, _get_file_state(synonyms_path)
        if self._query_builder is None or state != self._state:
            engine: SearchEngine
            if remote:
                from webatlas.search.remote_engine import RemoteEngine  # Slow to import.

                engine = RemoteEngine(get_remote_marker_path(self._data_directory).read_text())
            else:
                engine = EmbeddedEngine(path)
            self._query_builder = QueryBuilder(engine, self._results.resolve)
            self._synonyms = read_synonyms(synonyms_path)
            self._state = state
        return self._query_builder


def _validate_pagination(limit: int, offset: int) -> None:
    if limit < 1 or offset < 0:
        raise UsageError("the limit must be at least 1, and the offset at least 0")


def _get_file_state(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _count_by_cluster(builder: QueryBuilder, query_node: QueryNode) -> dict[str, int]:
    counts = builder.engine.count_by_cluster(builder.build_query(query_node, scored=False))
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))
