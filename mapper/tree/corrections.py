"""User-defined parents from `parents.txt`, which override any tree method."""

from collections.abc import Mapping
from pathlib import Path

from webatlas.core.errors import WebatlasError
from webatlas.core.parsing.urls import canonicalize_url, extract_route
from webatlas.mapper.tree.model import ParentChoice
from webatlas.storage.repository.data_directory import read_text_lines

CORRECTIONS_FILE = "parents.txt"
CORRECTION_EVIDENCE = "set by the owner"


def read_corrections(path: Path) -> dict[str, str]:
    """Return the parent of each page that the file names. A line is a page and its parent."""
    parents = {}
    for line_number, line in enumerate(read_text_lines(path), 1):
        if (fields := line.split()) and not fields[0].startswith("#"):
            urls = [
                url + extract_route(field) for field in fields if (url := canonicalize_url(field))
            ]
            if len(fields) != 2 or len(urls) != 2:
                raise WebatlasError(
                    f"{path}, line {line_number}: expected a page URL and its parent URL"
                )
            parents[urls[0]] = urls[1]
    return parents


def apply_corrections(
    choices: list[ParentChoice], urls: list[str], parents: Mapping[str, str]
) -> None:
    """Apply `parents` to one site's `choices`, skipping those that would break the tree."""
    index_by_url = {url: page for page, url in enumerate(urls)} if parents else {}
    for url, parent_url in parents.items():
        page, parent = index_by_url.get(url, -1), index_by_url.get(parent_url, -1)
        if min(page, parent) < 0 or choices[page].parent < 0:
            continue
        ancestors, current = [], parent
        while current not in (page, -1):
            ancestors.append(current)
            current = choices[current].parent
        if current == page:  # The new parent is a descendant, so its subtree moves up first.
            movable = [
                ancestor
                for ancestor in ancestors
                if choices[ancestor].evidence != CORRECTION_EVIDENCE
            ]
            if not movable:
                continue
            choices[movable[-1]] = choices[page]._replace(evidence="no better parent")
        choices[page] = ParentChoice(parent, choices[page].order, CORRECTION_EVIDENCE, 1.0)
