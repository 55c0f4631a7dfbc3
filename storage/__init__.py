"""Persistence: the repository of crawled records, build results and build settings."""
