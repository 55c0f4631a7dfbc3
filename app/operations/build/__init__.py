"""Derives the link database, sites, trees, ranks, audits, search index and maps of a crawl.

Each layer is computed from the previous ones, in parts. A part is rebuilt only when its input hash
changes. `webatlas.storage.derived` defines the storage format and reads the results.
"""

from webatlas.app.operations.build.builder import BuildReport, run_build

__all__ = ["BuildReport", "run_build"]
