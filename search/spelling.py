"""Suggests spelling corrections for query words that are not in the index."""

from collections import Counter

from webatlas.search.query_builder import QueryBuilder
from webatlas.search.query_parser import TermNode
from webatlas.search.tokenizer import iter_word_matches, tokenize_text

_SAMPLE_PAGE_COUNT = 6
_MAX_CORRECTED_WORDS = 4


def suggest_query(query: str, terms: list[TermNode], builder: QueryBuilder) -> str | None:
    """Return `query` with its unknown words corrected, or `None` if there is no correction."""
    unknown_words = [word for term in terms for word in term.words if not builder.count_pages(word)]
    if len(unknown_words) > _MAX_CORRECTED_WORDS:
        return None
    corrections = {
        word: correction
        for word in unknown_words
        if (correction := _find_correction(word, builder))
    }
    for term in reversed(terms):
        start, end = term.span
        for word, match in reversed(list(iter_word_matches(query[start:end]))):
            if word in corrections:
                query = (
                    query[: start + match.start()]
                    + corrections[word]
                    + query[start + match.end() :]
                )
    return query if corrections else None


def _find_correction(word: str, builder: QueryBuilder) -> str | None:
    """Return the most frequent of the words closest to `word`, as spelled in the pages.

    A fuzzy query returns pages but not the matched terms, so a sample of the pages is tokenized.
    """
    from rapidfuzz.distance import OSA  # Slow to import, and needed only for misspelt queries.
    from rapidfuzz.process import extract

    if not 3 <= len(word) <= 30 or word.isdigit():
        return None
    for distance in (1, 2) if len(word) > 5 else (1,):
        pages = builder.engine.sample_matches(
            builder.engine.build_fuzzy_query(word, distance), _SAMPLE_PAGE_COUNT
        )
        texts = [f"{page.title} {page.description} {page.text}" for page in pages]
        vocabulary = {page_word for text in texts for page_word in tokenize_text(text)}
        candidates = extract(
            word, vocabulary, scorer=OSA.distance, score_cutoff=distance, limit=None
        )
        if candidates:
            return _find_surface_form(
                max((builder.count_pages(candidate), candidate) for candidate, *_ in candidates)[1],
                texts,
            )
    return None


def _find_surface_form(word: str, texts: list[str]) -> str:
    token_counts = Counter(token for text in texts for token in text.lower().split())
    forms: Counter[str] = Counter()
    for token, count in token_counts.items():
        if word in token or not token.isascii():
            for folded, match in iter_word_matches(token):
                forms[match[0]] += count * (folded == word)
    return next(iter(dict((+forms).most_common(1))), word)
