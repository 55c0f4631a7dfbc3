"""Recognizes the page that a host returns with a success status for nonexistent URLs."""

import re
from urllib.parse import unquote
from zlib import crc32

import msgspec

from webatlas.core.parsing.markup import extract_visible_text

_WORD = re.compile(r"\w+")
_MEDIA_URL = re.compile(r"<(?:img|video|source|iframe|embed)\b[^<>]*?\bsrc\W{1,3}([^\s\"'<>?]+)")
_MAX_WORD_COUNT = 4000
_MAX_TIME_TOKENS = 6  # numbers that simultaneous samples share, such as the time of day


class NotFoundPage(msgspec.Struct, array_like=True):
    """The signature of a soft 404 page: hashes of the words that two samples have in common."""

    title: set[int]
    fixed_words: set[int]
    varying_count: int  # the number of words that occur in only one sample

    @classmethod
    def from_samples(cls, samples: list[tuple[str, str, str]]) -> NotFoundPage | None:
        """Compare two (URL, title, lowercase markup) samples. Return None if too different."""
        titles = [_hash_words(title.lower()) - _hash_url_words(url) for url, title, _ in samples]
        first, second = (
            _extract_tokens(markup)[0] - _hash_url_words(url) for url, _, markup in samples
        )
        fixed_words, varying_count = first & second, len(first ^ second)
        if (
            titles[0] != titles[1]
            or varying_count > len(fixed_words)
            or len(fixed_words) > _MAX_WORD_COUNT
        ):
            return None
        return cls(titles[0], fixed_words, varying_count)

    def matches_title(self, url: str, title: str) -> bool:
        url_words = _hash_url_words(url)
        return _hash_words(title.lower()) - url_words == self.title - url_words

    def matches_content(self, url: str, markup: str) -> bool:
        """Whether `markup` has nearly all `fixed_words`, and at most `varying_count` others."""
        (words, numbers), url_words = _extract_tokens(markup), _hash_url_words(url)
        extra_words = words - self.fixed_words - url_words
        return (
            len(self.fixed_words - words) <= self.varying_count // 4
            and len(extra_words) <= self.varying_count
            and (len(numbers) <= _MAX_TIME_TOKENS or len(self.fixed_words) > len(numbers))
        )


def _extract_tokens(markup: str) -> tuple[set[int], set[str]]:
    """Return the hashes of words and media URLs, and the tokens that contain a digit."""
    tokens = set(_WORD.findall(extract_visible_text(markup)))
    words = {token for token in tokens if token.isalpha()}
    return set(map(_hash_word, words | set(_MEDIA_URL.findall(markup)))), tokens - words


def _hash_words(text: str) -> set[int]:
    return {_hash_word(word) for word in _WORD.findall(text) if word.isalpha() or word == "404"}


def _hash_url_words(url: str) -> set[int]:
    """Return the hashed words of `url`, which a not-found page often repeats."""
    return _hash_words(unquote(url).lower())


def _hash_word(word: str) -> int:
    return crc32(word.encode(errors="replace"))
