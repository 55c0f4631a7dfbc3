"""The change feed: which pages were added, edited or removed between runs."""
