"""Streams stored and derived data as tables and trees. This module has no imports, for speed."""

TABLES = {
    "seeds": "each seed, with the verdict on its crawl",
    "pages": "every URL that the crawl processed",
    "links": "every link of every page",
    "tree": "each page's position in its site's tree",
    "sites": "the sites",
    "sources": "the registered domains, by descending rank",
    "audit": "broken references, redirects, and issues with titles, sections and more",
    "assets": "the images, scripts, style sheets and media that `crawl --check assets` checked",
    "documents": "each page's text and metadata",
    "chunks": "passages of each page's text, for an index",
    "changes": "pages that were added, changed or deleted",
    "runs": "the crawls and refreshes so far",
}
TABLE_FORMATS = ("jsonl", "csv", "excel", "xlsx", "parquet")
TREE_FORMATS = ("json", "opml", "sitemap", "text")
