"""Filters for the `documents` and `chunks` exports."""

import re
from dataclasses import dataclass
from itertools import islice

from webatlas.core.errors import UsageError
from webatlas.core.models.outcomes import Outcome
from webatlas.reports.lookup.pages import Page

DOCUMENT_KINDS = ("content", "listing")

# Chinese, Japanese and Thai have no spaces between words, so two characters count as one word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|\w[^\s{_UNSPACED}]*")
_LANGUAGE_CODES = re.compile(r"([a-z]{2,3}(, ?|$))+", re.I)


@dataclass(frozen=True)
class DocumentFilter:
    """The conditions that a page must meet to be exported."""

    language: str | None = None  # Comma-separated language codes.
    kind: str | None = None
    min_words: int = 0
    unique: bool = False  # Export one page of each group of duplicates and near-duplicates.
    noindex: bool = False  # Also export pages marked noindex.

    def __post_init__(self) -> None:
        if self.kind not in (None, *DOCUMENT_KINDS):
            raise UsageError(
                f"there is no kind {self.kind!r}: choose from {', '.join(DOCUMENT_KINDS)}"
            )
        if self.language is not None and not _LANGUAGE_CODES.fullmatch(self.language):
            raise UsageError(
                f"--language takes ISO 639 codes, such as en,de, not {self.language!r}"
            )
        if self.min_words < 0:
            raise UsageError("--min-words cannot be negative")

    def accepts_page(self, page: Page) -> bool:
        if page.outcome == Outcome.NOINDEX and not (self.noindex or page.rules.include_noindex):
            return False
        if self.unique and (page.duplicate_of or (page.node and page.node.similar_to)):
            return False
        content = page.content
        if self.language and content.language not in re.split(", ?", self.language.lower()):
            return False
        word_count = sum(1 for _ in islice(_WORD.finditer(content.text), self.min_words))
        return self.kind in (None, content.kind) and word_count >= self.min_words
