"""Selects and highlights the snippet for a search hit."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from webatlas.search.languages import StemCache
from webatlas.search.tokenizer import fold_text, is_unspaced, iter_word_matches, tokenize_text

_SNIPPET_LENGTH = 220
_CONTEXT_LENGTH = 60  # Characters shown before the first match.
_SCAN_BLOCK_LENGTH = 1200
_MAX_CANDIDATES = 12
_PASSAGE = re.compile(r"\S.{0,150}(?=\s|$)|\S{1,150}", re.DOTALL)
# The end of a heading or a list item, which would otherwise run into the next line.
_UNMARKED_BREAK = re.compile(r"(?<=[\w)])\n+(?=[A-Z])")


def build_snippet(
    text: str, query_phrases: Sequence[Sequence[str]], stems: StemCache
) -> tuple[str, list[tuple[int, int]]]:
    """Return a passage of `text`, and the start and end offsets of the query words in it.

    `query_phrases` contains phrases and single words. A passage with a phrase is preferred.
    """
    words = [word for phrase in query_phrases for word in phrase]
    phrases = sorted(dict.fromkeys(map(tuple, [words, *query_phrases])), key=len, reverse=True)
    offsets = (_find_phrase_offset(phrase, text) for phrase in phrases if len(phrase) > 1)
    match_offset = next((offset for offset in offsets if offset is not None), None)
    if match_offset is None:
        match_offset = _find_best_offset(text, words, stems)
    # Near the end of the text, start earlier so that the snippet is not too short.
    max_offset = max(0, len(text) - _SNIPPET_LENGTH + _CONTEXT_LENGTH + 20)
    passage = _extract_excerpt(text, _find_snippet_start(text, min(match_offset, max_offset)))
    return passage, _find_highlights(passage, words, stems)


def _find_phrase_offset(phrase: Sequence[str], text: str) -> int | None:
    needle, longest_word = f" {' '.join(phrase)} ", max(phrase, key=len)
    for offset in range(0, len(text), _SCAN_BLOCK_LENGTH):
        block = text[offset : offset + _SCAN_BLOCK_LENGTH + 2 * len(needle) + _CONTEXT_LENGTH]
        folded = fold_text(block)
        if longest_word in folded and needle in f" {' '.join(folded.split())} ":
            word_matches = list(iter_word_matches(block))
            line = f" {' '.join(word for word, _ in word_matches)} "
            if needle in line:
                index = min(line.count(" ", 0, line.index(needle)), len(word_matches) - 1)
                return offset + word_matches[index][1].start()
    return None


def _find_best_offset(text: str, words: Sequence[str], stems: StemCache) -> int:
    """Return the offset of the first match in the passage that contains the most `words`."""
    query_stems = {stems[word] for word in words}
    best_count = best_offset = 0
    for offset, passage, folded in islice(
        _iter_candidate_passages(text, words, stems), _MAX_CANDIDATES
    ):
        match_count = len(query_stems.intersection(stems.stem_words(folded)))
        if match_count > best_count:
            best_count, best_offset = (
                match_count,
                offset + next(_iter_match_spans(passage, query_stems, stems), (0, 0))[0],
            )
        if best_count == len(query_stems):
            break
    return best_offset


def _iter_candidate_passages(
    text: str, words: Sequence[str], stems: StemCache
) -> Iterator[tuple[int, str, list[str]]]:
    """Yield passages with increasing prefix match counts. Most blocks get only a substring scan."""
    prefixes = {stems[word][: max(2, len(stems[word]) - 1)] for word in words}  # happi, happy
    min_count = 1
    for offset in range(0, len(text), _SCAN_BLOCK_LENGTH):
        block = text[offset : offset + _SCAN_BLOCK_LENGTH + _CONTEXT_LENGTH]
        lowered = block.lower() if block.isascii() else fold_text(block)
        if sum(prefix in lowered for prefix in prefixes) < min_count:
            continue
        passages = list(_PASSAGE.finditer(block.replace("\n", " ")))
        lines = fold_text("\n".join(f" {passage[0]}" for passage in passages)).split("\n")
        for passage, line in zip(passages, lines, strict=False):
            count = sum(f" {prefix}" in line for prefix in prefixes)
            if count >= min_count:
                min_count = min(count + 1, len(prefixes))
                yield offset + passage.start(), passage[0], line.split()


def _find_snippet_start(text: str, match_offset: int) -> int:
    """Return the start of the match's sentence if it is near, or else of a preceding word."""
    min_offset = max(0, match_offset - _CONTEXT_LENGTH)
    context = text[min_offset:match_offset]
    if sentence := re.match(r"(?s).*(?:\n|[.!?]\s|[。！？])", context):
        return min_offset + sentence.end()
    return min_offset and min_offset + context.find(" ") + 1


def _extract_excerpt(text: str, start: int) -> str:
    window = text[start : start + 4 * _SNIPPET_LENGTH]
    passage = " ".join(_UNMARKED_BREAK.sub(" · ", window).split())
    if len(passage) > _SNIPPET_LENGTH:
        cut = passage.rfind(" ", _SNIPPET_LENGTH - 30, _SNIPPET_LENGTH)
        passage = passage[: cut if cut > 0 else _SNIPPET_LENGTH] + " …"
    return "… " + passage if start and text[start - 1] != "\n" else passage


def _iter_match_spans(
    passage: str, query_stems: set[str], stems: StemCache
) -> Iterator[tuple[int, int]]:
    initials = {stem[:1] for stem in query_stems}
    for word, match in iter_word_matches(passage):
        if word[:1] in initials and stems[word] in query_stems:
            yield match.span()


def _find_highlights(passage: str, words: Sequence[str], stems: StemCache) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for start, end in _iter_match_spans(passage, {stems[word] for word in words}, stems):
        if spans and passage[spans[-1][1] : start] in ("", " ", "_", "-", "."):
            start = spans.pop()[0]
        spans.append((start, end))
    if len(words) > 1:  # An isolated CJK character is not a match for a multi-character word.
        return [(a, b) for a, b in spans if b - a > 1 or not is_unspaced(passage[a])] or spans
    return spans


def count_occurrences(text: str, words: Sequence[str], stems: StemCache) -> int:
    """Count the occurrences of the phrase `words` in `text`, comparing stems."""
    haystack, needle = (
        "  ".join(map(stems.__getitem__, part)) for part in (tokenize_text(text), words)
    )
    return f" {haystack} ".count(f" {needle} ")
