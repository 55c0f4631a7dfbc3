"""Full-text search: `IndexUpdater` writes the index, and `Searcher` queries it."""

from webatlas.search.document import SearchDocument, compute_rank_bucket, prepare_fields
from webatlas.search.searcher import Answer, Hit, Keyword, Searcher
from webatlas.search.updater import IndexUpdater

__all__ = [
    "Answer",
    "Hit",
    "IndexUpdater",
    "Keyword",
    "SearchDocument",
    "Searcher",
    "compute_rank_bucket",
    "prepare_fields",
]
