"""General utilities with no knowledge of crawling."""
