"""Derives a page's position in the path hierarchy from its URL."""

import re
from collections.abc import Iterator

from webatlas.core.parsing.index_files import INDEX_STEM_PATTERN

_INDEX_FILE = re.compile(rf"/{INDEX_STEM_PATTERN}\.[a-z]{{3,5}}(?:\.[a-z]{{2}})?(?=/|$)", re.I)
ARCHIVE_PATH = re.compile(r"/(?:tags?|authors?|tagged)/|/(?:19|20)\d\d(?:/\d\d?){0,2}$|[?&]tags?=")
_EXTENSION = re.compile(r"\.(?:[sx]?html?|php|aspx?|jsp|cfm)$", re.I)


def compute_path_key(url: str) -> str:
    """Return the normalized host, path and query of `url`.

    `/a/`, `/a.html`, `/a/index.html` and `/index.php/a` all normalize to `/a`.
    """
    path, separator, query = url.partition("://")[2].partition("?")
    return _EXTENSION.sub("", _INDEX_FILE.sub("", path)).rstrip("/") + separator + query


def iter_ancestor_paths(path_key: str) -> Iterator[str]:
    """Yield the ancestors of `path_key`, nearest first."""
    path, separator, _ = path_key.partition("?")
    if separator:
        yield path
    while path := path.rpartition("/")[0]:
        yield path


def get_url_directory(url: str) -> str:
    """Return the host and directory of `url`, without the trailing slash."""
    return url.partition("://")[2].partition("?")[0].rpartition("/")[0]
