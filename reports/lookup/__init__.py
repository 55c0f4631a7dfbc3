"""Looks up a user-supplied URL in the crawl's records."""
