"""The input and output types of tree building."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from webatlas.extraction.outline import Outline


class PageInput(NamedTuple):
    """A page to add to a site tree."""

    url: str
    title: str
    outline: Outline | None  # None for a PDF or another document without markup
    duplicate_of: str | None = None


class TreePosition(NamedTuple):
    """A page's site, parent and label, with the evidence for that parent."""

    url: str
    parent: str | None
    site: str  # the root's URL
    position: int  # among its siblings, in the site's own order
    label: str
    evidence: str
    confidence: float


class ParentChoice(NamedTuple):
    """A page's parent within one site, as a page index. The root has parent -1."""

    parent: int
    order: float  # sorts siblings
    evidence: str
    confidence: float


ROOT_CHOICE = ParentChoice(-1, 0, "home page", 1.0)
PAGINATION_EVIDENCE = "continues the listing"


def compute_subtree_sizes(parents: Sequence[int]) -> list[int]:
    """Return the page count of each page's subtree, including the page itself."""
    sizes, pending_children = [1] * len(parents), Counter(parents)
    ready = [page for page in range(len(parents)) if page not in pending_children]
    for page in ready:
        if (parent := parents[page]) >= 0:
            sizes[parent] += sizes[page]
            pending_children[parent] -= 1
            if not pending_children[parent]:
                ready.append(parent)
    return sizes
