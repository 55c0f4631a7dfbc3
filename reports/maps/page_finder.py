"""Finds a site's pages by label or URL. `offline.js` does the same for the static maps."""

import re
import unicodedata
from collections.abc import Iterable
from heapq import nsmallest
from urllib.parse import unquote

_ACCENTS = re.compile("[\u0300-\u036f]")


class PageFinder:
    """Substring search over `pages`, which are `(url, label)` pairs in tree order."""

    def __init__(self, pages: Iterable[tuple[str, str]]) -> None:
        self._rows = [(url, _fold_text(label), _fold_text(url)) for url, label in pages]

    def find_pages(self, text: str, limit: int) -> tuple[int, list[str]]:
        """Return the match count and the best URLs: exact matches, then by label, then by URL."""
        query = _fold_text(text)
        words, url_suffix = query.split(), "/" + query.strip("/")

        def rank_match(row: tuple[str, str, str]) -> int:
            _, label, url = row
            if label == query or f"/{url}".rstrip("/").endswith(url_suffix):
                return 0
            return 1 if label.startswith(query) else 2 if all(w in label for w in words) else 3

        matches = [row for row in self._rows if all(w in row[1] or w in row[2] for w in words)]
        return len(matches), [url for url, _, _ in nsmallest(limit, matches, key=rank_match)]


def _fold_text(text: str) -> str:
    stripped = unquote(text.strip().removeprefix("http://").removeprefix("https://"))
    return _ACCENTS.sub("", unicodedata.normalize("NFD", stripped)).lower()
