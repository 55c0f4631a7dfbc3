"""Extraction of a page's main content and link outline from its stored body."""
