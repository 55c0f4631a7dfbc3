"""Matches each page of an old crawl to its successor in a new one, and writes the redirect map."""

COMPARISON_FILENAME = "compare.html"  # In the new crawl's `maps` directory.
COMPARE_FORMATS = ("jsonl", "csv", "excel", "xlsx", "parquet", "nginx", "apache", "html")
