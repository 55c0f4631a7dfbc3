"""Computes the index fields of one page."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import msgspec

from webatlas.core.parsing.domains import get_cluster, strip_www
from webatlas.core.parsing.urls import compute_url_id, get_host, get_hostname, get_request_target
from webatlas.search.languages import StemCache, get_stem_cache, normalize_language_tag
from webatlas.search.schema import LEVEL_SEPARATOR, WEIGHT_LEVELS, StoredFields
from webatlas.search.tokenizer import extract_prefixed_words, fold_text

if TYPE_CHECKING:
    from webatlas.extraction.content.reader import Content

type IndexFields = dict[str, Any]

# BM25F, with a constant in place of the collection's average document length.
BM25_K1 = 6.0
BM25_B = 0.3
AVERAGE_WORD_COUNT = 600
TITLE_WEIGHT = 15.0
HEADING_WEIGHT = 4.0
ANCHOR_WEIGHT = 8.0
METADATA_WEIGHT = 3.0
# Each doubling of a rank raises the score by this fraction.
PAGE_RANK_GAIN = 0.04
SOURCE_RANK_GAIN = 0.04
DUPLICATE_SCORE_FACTOR = 0.7  # So that the original usually represents a group of duplicates.

_MAX_RANK_BUCKET = 8
_MAX_PATH_DEPTH = 8
_LEVEL_SUFFIXES = [f"{LEVEL_SEPARATOR}{level}" for level in range(1, WEIGHT_LEVELS + 1)]
_SHORT_TYPES = {
    "xhtml": "html",
    "plain": "txt",
    "markdown": "md",
    "msword": "doc",
    "ms-excel": "xls",
    "ms-powerpoint": "ppt",
    "wordprocessingml": "docx",
    "spreadsheetml": "xlsx",
    "presentationml": "pptx",
    "opendocument.text": "odt",
    "opendocument.spreadsheet": "ods",
    "opendocument.presentation": "odp",
}


def compute_rank_bucket(rank: float) -> int:
    """Quantize `rank` (1 is average) so coarsely that a rebuild rarely changes a page's bucket."""
    return min(_MAX_RANK_BUCKET, round(math.log2(1 + rank)))


@dataclass(slots=True)
class SearchDocument:
    """Everything that is indexed for a page, except its extracted content."""

    url: str
    content_type: str
    content_hash: str  # Changes whenever the page's content does.
    ancestors: Sequence[str] = ()  # From the site's root to the parent.
    anchors: Sequence[str] = ()  # The distinct anchor texts of the page's inlinks.
    original: str | None = None  # The URL of which this is a duplicate or a near-duplicate.
    page_rank: float = 1.0  # 1 for the average page of its source.
    source_rank: float = 1.0
    version: str = ""  # Set by `iter_unindexed_documents`.

    def compute_version_hash(self) -> str:
        """Return a hash of all inputs of the page's index fields."""
        return hash_values(
            *(self.url, self.content_type, self.content_hash, self.ancestors, sorted(self.anchors)),
            *(
                self.original,
                compute_rank_bucket(self.page_rank),
                compute_rank_bucket(self.source_rank),
            ),
        )


def iter_unindexed_documents(
    group_key: str,
    pages: Iterable[SearchDocument],
    indexed_versions: set[str],
    current_versions: set[str],
) -> Iterator[SearchDocument]:
    """Yield the `pages` whose version is not in `indexed_versions`.

    Also sets the `version` of every page and adds it to `current_versions`.
    """
    for page in pages:
        page.version = f"{group_key} {page.compute_version_hash()}"
        current_versions.add(page.version)
        if page.version not in indexed_versions:
            yield page


def hash_values(*values: object) -> str:
    return blake2b(msgspec.msgpack.encode(values), digest_size=8).hexdigest()


@lru_cache(maxsize=1024)
def format_subtree_term(url: str) -> str:
    return "under:" + compute_url_id(url).hex()


def format_page_term(url: str) -> str:
    return "url:" + compute_url_id(url).hex()


def prepare_fields(page: SearchDocument, content: Content) -> IndexFields:
    """Compute the index fields. This is the expensive step, and it can run in any process."""
    language = normalize_language_tag(content.language)
    title, text = fold_text(content.title), fold_text(content.text)
    headings, anchors = _fold_texts(content.headings), _fold_texts(page.anchors)
    metadata = _fold_texts([content.description, content.author, *content.keywords])
    weighted_fields = [
        (title, TITLE_WEIGHT),
        (" ".join(headings), HEADING_WEIGHT),
        (" ".join(anchors), ANCHOR_WEIGHT),
        (" ".join(metadata), METADATA_WEIGHT),
    ]
    media_type = page.content_type.partition(";")[0].strip().lower()
    stored = StoredFields(
        page.url,
        page.ancestors,
        content.title,
        content.description,
        content.text,
        language,
        _get_short_type(media_type),
    )
    type_terms = f"page lang:{language} type:{stored.type} type:{media_type}"
    document_id = _compute_document_id(page.url)
    prefixed_words = extract_prefixed_words(content.title) | extract_prefixed_words(content.text)
    return {
        "weights": _compute_term_weights(text, weighted_fields, get_stem_cache(language)),
        "words": [title, *headings, *anchors, *metadata, text],
        "names": [title, *headings, *anchors, " ".join(sorted(prefixed_words))],
        "scopes": " ".join([type_terms, *_iter_location_terms(page)]),
        "version": page.version,
        "cluster": get_cluster(get_host(page.url)),
        "id": document_id,
        "original": _compute_document_id(page.original) if page.original else document_id,
        "standing": _compute_static_boost(page, document_id),
        "stored": msgspec.msgpack.encode(stored),
    }


def _fold_texts(texts: Sequence[str]) -> list[str]:
    return sorted(set(fold_text("\n".join(texts)).split("\n")) - {""})


def _compute_term_weights(
    text: str, weighted_fields: list[tuple[str, float]], stems: StemCache
) -> str:
    """Return the page's stems with their weight levels, as terms such as `stem|7`."""
    words = text.split()
    length_norm = 1 - BM25_B + BM25_B * len(words) / AVERAGE_WORD_COUNT
    counts: dict[str, float] = {}
    word_counts = Counter(words)
    for stem, frequency in zip(stems.stem_words(word_counts), word_counts.values(), strict=True):
        counts[stem] = counts[stem] + frequency if stem in counts else frequency
    for part, weight in weighted_fields:
        gain = weight * length_norm
        for stem in set(map(stems.__getitem__, part.split())):
            counts[stem] = counts.get(stem, 0) + gain
    suffixes = {
        count: _LEVEL_SUFFIXES[int(WEIGHT_LEVELS * count / (count + BM25_K1 * length_norm))]
        for count in set(counts.values())
    }
    return " ".join([stem + suffixes[count] for stem, count in counts.items()])


def _iter_location_terms(page: SearchDocument) -> Iterator[str]:
    host = get_host(page.url)
    labels = get_hostname(host).split(".")
    yield f"site:{host}"
    yield f"site:{get_cluster(host)}"
    for start in range(len(labels)):
        yield "site:" + ".".join(labels[start:])
    segments = get_request_target(page.url).partition("?")[0].split("/")[1:_MAX_PATH_DEPTH]
    for prefix in dict.fromkeys(map(strip_www, (host, get_hostname(host)))):
        for segment in segments:
            prefix += "/" + segment
            yield "site:" + prefix
    yield format_page_term(page.url)
    yield from map(format_subtree_term, (*page.ancestors, page.url))


@lru_cache(maxsize=1024)
def _get_short_type(media_type: str) -> str:
    short_types = (short for part, short in _SHORT_TYPES.items() if part in media_type)
    return next(short_types, re.sub(r".*/(x-)?|\+.*", "", media_type) or "html")


def _compute_document_id(url: str) -> int:
    return int.from_bytes(compute_url_id(url), signed=True)


def _compute_static_boost(page: SearchDocument, document_id: int) -> float:
    boost = 1 + PAGE_RANK_GAIN * compute_rank_bucket(page.page_rank)
    boost *= 1 + SOURCE_RANK_GAIN * compute_rank_bucket(page.source_rank)
    # Break ties by URL length, then by URL hash, so that indexing order has no effect.
    boost *= 1 + 0.2 / (20 + len(page.url) + document_id % 4096 / 4096)
    if not page.original:
        boost /= DUPLICATE_SCORE_FACTOR
    return float(2**boost - 2)  # tantivy multiplies the score by log2(2 + value).
