"""Similarity features for matching old and new pages: text, titles, URLs and links."""

import re
from collections.abc import Iterator
from itertools import pairwise
from urllib.parse import unquote

import numpy as np
from scipy.sparse import csr_array

from webatlas.core.parsing.urls import get_request_target
from webatlas.reports.compare.crawl_view import CrawlView
from webatlas.reports.compare.shingles import ShingleIndex
from webatlas.reports.compare.vectors import (
    Hashes,
    IndexArray,
    Matrix,
    MatrixBuilder,
    SimilarityFeature,
    compute_document_frequencies,
    hash_words,
    vectorize_sets,
)
from webatlas.storage.derived.aliases import compute_alias_key

_WORD = re.compile(r"[^\W_]+")
_PAGE_SUFFIX = re.compile(r"\.(?:[sx]?html?|php|aspx?|jsp|cfm)\b")
_MIN_NAME_NORM = 0.7  # A name with a lower norm is common, so its similarity is scaled down.
_MAX_LINK_DEGREE = 300  # The links of a page with a higher in- or out-degree are ignored.


class MatchFeatures:
    """Computes the similarity features between the pages of `old` and `new`."""

    def __init__(self, old: CrawlView, new: CrawlView) -> None:
        self._old, self._new = old, new
        self._links = _build_link_matrix(old), _build_link_matrix(new)
        bags = MatrixBuilder(), MatrixBuilder()
        self.phrases = ShingleIndex(
            _iter_word_hashes(old, bags[0]), _iter_word_hashes(new, bags[1])
        )
        self.page_features = {
            "text": self.phrases.containment,
            "words": SimilarityFeature.from_cosine(bags[0].build_matrix(), bags[1].build_matrix()),
            "title": SimilarityFeature.from_cosine(
                _vectorize_titles(old), _vectorize_titles(new), _MIN_NAME_NORM
            ),
            "link texts": SimilarityFeature.from_cosine(
                _vectorize_anchors(old), _vectorize_anchors(new), _MIN_NAME_NORM
            ),
            "name": SimilarityFeature.from_cosine(
                _vectorize_url_names(old), _vectorize_url_names(new), _MIN_NAME_NORM
            ),
            "address": SimilarityFeature.from_cosine(_vectorize_urls(old), _vectorize_urls(new)),
        }

    def compute_neighbor_features(self, successors: IndexArray) -> dict[str, SimilarityFeature]:
        """Compare link and tree neighbors. `successors` has each old page's match so far, or -1."""
        old, new = self._old, self._new
        successor_matrix = _build_one_hot_matrix(successors, len(new.pages))
        matched_indexes = np.where(
            compute_document_frequencies(successor_matrix) > 0, np.arange(len(new.pages)), -1
        )
        matched_matrix = _build_one_hot_matrix(matched_indexes, len(new.pages))
        links, new_links = self._links
        parents, new_parents = (
            _build_one_hot_matrix(old.parents, len(old.pages)),
            _build_one_hot_matrix(new.parents, len(new.pages)),
        )
        adjacency = {
            "links to it": (links.T, new_links.T),
            "its links": (links, new_links),
            "place": (parents + parents.T, new_parents + new_parents.T),
        }
        return {
            name: SimilarityFeature.from_cosine(
                _to_binary_matrix(old_matrix @ successor_matrix),
                _to_binary_matrix(new_matrix @ matched_matrix),
                min_norm=1.0,
            )
            for name, (old_matrix, new_matrix) in adjacency.items()
        }


def _iter_word_hashes(crawl: CrawlView, bags: MatrixBuilder) -> Iterator[Hashes]:
    for node, content in crawl.iter_contents():
        words = hash_words(content.text)
        bags.add_bag(np.concatenate([hash_words(node.label), words]))
        yield words


def _vectorize_titles(crawl: CrawlView) -> Matrix:
    def extract_terms(label: str) -> list[str]:
        words = _WORD.findall(label.lower())
        return [*words, *map(" ".join, pairwise(words))]

    return vectorize_sets(extract_terms(node.label) for node in crawl.pages)


def _vectorize_anchors(crawl: CrawlView) -> Matrix:
    return vectorize_sets(
        _WORD.findall(" ".join(texts).lower()) for texts in crawl.load_anchor_texts()
    )


def _vectorize_url_names(crawl: CrawlView) -> Matrix:
    """Vectorize the last path segment and the query of each page's URL."""

    def extract_terms(url: str) -> list[str]:
        path, _, query = unquote(compute_alias_key(url)).partition("/")[2].partition("?")
        words = _WORD.findall(f"{_PAGE_SUFFIX.sub('', path.rpartition('/')[2])} {query}")
        return [*words, " ".join(words)]

    return vectorize_sets(extract_terms(node.url) for node in crawl.pages)


def _vectorize_urls(crawl: CrawlView) -> Matrix:
    return vectorize_sets(
        [compute_alias_key(f"http://host{get_request_target(node.url)}")] for node in crawl.pages
    )


def _build_link_matrix(crawl: CrawlView) -> Matrix:
    links: Matrix = crawl.load_link_graph().astype(np.float32)
    counts = np.diff(links.indptr)
    links.data[np.repeat(counts > _MAX_LINK_DEGREE, counts)] = 0
    links.data[(compute_document_frequencies(links) > _MAX_LINK_DEGREE)[links.indices]] = 0
    links.eliminate_zeros()
    return links.copy()


def _build_one_hot_matrix(columns: IndexArray, width: int) -> Matrix:
    """Return a matrix whose row `i` has a 1 in `columns[i]`, or is empty if that is -1."""
    rows = np.flatnonzero(columns >= 0).astype(np.int32)
    coordinates = rows, columns[rows].astype(np.int32)
    return csr_array((np.ones(len(rows), np.float32), coordinates), shape=(len(columns), width))


def _to_binary_matrix(matrix: Matrix) -> Matrix:
    matrix = csr_array(matrix)
    matrix.sort_indices()
    matrix.data[:] = 1
    return matrix
