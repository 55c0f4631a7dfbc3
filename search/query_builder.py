"""Translates a parsed query into a `SearchEngine` query."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from webatlas.search.engine import Query, SearchEngine
from webatlas.search.languages import get_stem_cache
from webatlas.search.query_parser import (
    AndNode,
    MajorityNode,
    NotNode,
    OrNode,
    QueryNode,
    ScopeNode,
    TermNode,
    collect_positive_terms,
    collect_words,
)
from webatlas.search.scopes import build_scope_term
from webatlas.search.tokenizer import compute_required_phrases

# Bonuses for exact matches, as fractions of the matched words' IDF.
NAME_BONUS = 0.6  # The whole query is in the title, a heading or an anchor text.
TEXT_BONUS = 0.1  # The whole query is in the text.
FORM_BONUS = 0.35  # One word matches without stemming.
PAIR_BONUS = 0.06  # Two adjacent words of a longer query match as a phrase.
PREFIX_BONUS = 0.6  # A word matches with its leading dot or dash.
URL_MATCH_SCORE = 1000  # The score of the page whose URL is in the query.
# A phrase whose words are all on more pages than this is slow to match and a weak signal.
_MAX_PAGES_FOR_BONUS = 5000


class _WordQueries(NamedTuple):
    """The queries for the pages that contain any inflection of a word, and the page count."""

    page_count: int
    unscored: Query
    scored: Query


class QueryBuilder:
    """Builds queries for one version of the index. `resolve` maps a URL to its page's URL."""

    def __init__(self, engine: SearchEngine, resolve: Callable[[str], str | None]) -> None:
        self.engine = engine
        self._resolve = resolve
        self._all_pages_query = self._build_scope_query("page")
        self._page_count = engine.count_matches(self._all_pages_query)
        self._languages = sorted(engine.list_languages())
        self._get_word_queries = lru_cache(maxsize=2048)(self._build_word_queries)

    def count_pages(self, word: str) -> int:
        return self._get_word_queries(word).page_count

    def has_phrase(self, phrase: Sequence[str], prefixed_words: Sequence[str]) -> bool:
        prefix_queries = (self.engine.build_term_query("names", word) for word in prefixed_words)
        return (
            self.engine.count_matches(
                self.engine.build_boolean_query(
                    [self._build_phrase_query("words", phrase), *prefix_queries]
                )
            )
            > 0
        )

    def build_query(self, node: QueryNode, scored: bool = True) -> Query:
        """Return the query for `node`. With `scored=False`, its matches are faster to count."""
        engine = self.engine
        match node:
            case TermNode(words, quoted):
                word_queries = [self._get_word_queries(word) for word in dict.fromkeys(words)]
                required = [word.scored if scored else word.unscored for word in word_queries]
                for alternatives in compute_required_phrases(words, quoted):
                    phrases = self._build_or_query(
                        self._build_phrase_query("words", phrase) for phrase in alternatives
                    )
                    required.append(engine.build_constant_query(phrases, 0))
                return engine.build_boolean_query(required)
            case ScopeNode(field):
                term = build_scope_term(node, self._resolve)
                score = URL_MATCH_SCORE if field == "url" else 1 / 64
                return (
                    engine.build_constant_query(self._build_scope_query(term), score)
                    if term
                    else engine.build_boolean_query()
                )
            case OrNode(children):
                return self._build_or_query(self.build_query(child, scored) for child in children)
            case NotNode():
                return self.build_query(AndNode((node,)))
            case MajorityNode(words, others):
                return engine.build_boolean_query(
                    must=[self.build_query(child, scored) for child in others],
                    should=[self.build_query(child, scored) for child in words],
                    min_should_match=len(words) // 2 + 1,
                )
            case AndNode(children):
                must = [
                    self.build_query(child, scored)
                    for child in children
                    if not isinstance(child, NotNode)
                ]
                must_not = [
                    self.build_query(child.child, False)
                    for child in children
                    if isinstance(child, NotNode)
                ]
                must = must or [engine.build_constant_query(self._all_pages_query, 1 / 64)]
                return engine.build_boolean_query(must, must_not=must_not)

    def restrict_to_cluster(self, query: Query, cluster: str) -> Query:
        return self._apply_filter(query, self.engine.build_term_query("cluster", cluster))

    def add_exact_match_boosts(self, query: Query, parsed_query: QueryNode) -> Query:
        """Return `query` with higher scores for exact matches of the words in `parsed_query`."""
        words = collect_words(parsed_query)
        boosts: list[tuple[str, Sequence[str], float]] = []
        boosts += [("names", words, NAME_BONUS)] if words else []
        boosts += [("words", [word], FORM_BONUS) for word in words]
        if len(words) > 1:
            boosts.append(("words", words, TEXT_BONUS))
        if len(words) > 2:
            boosts += [("words", pair, PAIR_BONUS) for pair in pairwise(words)]
        bonuses = []
        for field, phrase, weight in boosts:
            page_counts = [self.count_pages(word) for word in phrase]
            max_pages = _MAX_PAGES_FOR_BONUS + (0 if phrase[1:] else self._page_count // 2)
            if field == "names" or min(page_counts) <= max_pages:
                bonus = weight * sum(map(self._compute_idf, page_counts))
                bonuses.append(
                    self.engine.build_constant_query(self._build_phrase_query(field, phrase), bonus)
                )
        for word in (
            word for node in collect_positive_terms(parsed_query) for word in node.prefixed_words
        ):
            bonus = PREFIX_BONUS * self._compute_idf(self.count_pages(word[1:]))
            bonuses.append(
                self.engine.build_constant_query(self.engine.build_term_query("names", word), bonus)
            )
        return self.engine.build_boolean_query([query], bonuses)

    def _build_word_queries(self, word: str) -> _WordQueries:
        scopes_by_stem: dict[str, list[str]] = {}
        for language in self._languages:
            scopes_by_stem.setdefault(get_stem_cache(language)[word], []).append(f"lang:{language}")

        def build_multilingual_query(build_for_stem: Callable[[str], Query]) -> Query:
            if len(scopes_by_stem) == 1:
                return build_for_stem(*scopes_by_stem)
            return self._build_or_query(
                self._apply_filter(
                    build_for_stem(stem), self.engine.build_terms_query("scopes", scopes)
                )
                for stem, scopes in scopes_by_stem.items()
            )

        unscored = build_multilingual_query(self.engine.build_stem_query)
        page_count = self.engine.count_matches(unscored)
        idf = self._compute_idf(page_count)
        return _WordQueries(
            page_count,
            unscored,
            build_multilingual_query(lambda s: self.engine.build_scored_stem_query(s, idf)),
        )

    def _compute_idf(self, page_count: int) -> float:
        # The constant gives a nonzero weight to a word on every page, such as the site's name.
        return 0.25 + math.log(1 + (self._page_count - page_count + 0.5) / (page_count + 0.5))

    def _build_phrase_query(self, field: str, words: Sequence[str]) -> Query:
        return (
            self.engine.build_phrase_query(field, words)
            if words[1:]
            else self.engine.build_term_query(field, words[0])
        )

    def _build_scope_query(self, term: str) -> Query:
        return self.engine.build_term_query("scopes", term)

    def _build_or_query(self, queries: Iterable[Query]) -> Query:
        return self.engine.build_boolean_query(should=queries)

    def _apply_filter(self, query: Query, filter_query: Query) -> Query:
        return self.engine.build_boolean_query(
            [query, self.engine.build_constant_query(filter_query, 0)]
        )
