"""Rows of the build results: sources, sites, pages, links and audit findings."""

from msgspec import Struct

FINDING_DESCRIPTIONS = {
    "broken": "Links, images, scripts and style sheets that return an error or no response.",
    "fragment": "Links to a fragment that does not exist on the target page.",
    "redirect": "References that reach their target through redirects.",
    "canonical": "Canonical links that lead to an error or a redirect.",
    "hreflang": "Links to other languages that lead to an error or a redirect.",
    "sitemap": "Sitemap entries that lead to an error or a redirect.",
    "refresh": "Pages that only redirect, by meta refresh or by a script.",
    "title": "Titles that are missing or repeated.",
    "description": "Descriptions that are missing or repeated.",
    "heading": "Main headings that are missing or repeated.",
    "section": "Pages whose breadcrumb, menu and URL disagree about their section.",
    "orphan": "Pages that a sitemap lists and no page links to.",
    "duplicate": "Pages with exactly the same content as another.",
    "near-duplicate": "Pages whose main text is almost that of another.",
    "deep": "Pages that are many clicks from the home page.",
    "unchecked": "URLs that were not tested, or whose result was inconclusive. They may work.",
}
MAX_SAMPLE_PAGES = 10  # pages per finding that get their link text stored, and a row each


class Source(Struct):
    """A registered domain."""

    source: str
    rank: float  # 1 for a seed that nothing links to
    cluster: str
    pages: int
    sites: int
    linked_from: int  # number of other sources that link to it


class Site(Struct):
    """A set of pages that form one tree."""

    url: str  # URL of the root page
    title: str
    source: str
    cluster: str
    hosts: list[str]
    mirrors: list[str]  # other hosts that serve the same pages
    pages: int
    depths: list[int]  # page count at each depth of the tree
    findings: dict[str, int] = {}
    stamp: str = ""  # input hash; changes whenever the tree, audit or ranks may have changed


class Node(Struct):
    """A page in its site's tree."""

    url: str
    parent: str | None
    site: str
    position: int  # index among its siblings
    label: str
    title: str
    evidence: str
    confidence: float
    depth: int
    clicks: int | None  # link distance from a home page; None if unreachable
    size: int  # page count of its subtree, including itself
    children: int
    inlinks: int  # number of linking pages within its host group
    outcome: str
    content_type: str
    duplicate_of: str | None
    similar_to: str | None  # the representative of its near-duplicates
    rank: float = 0.0  # fraction of its source's total rank


class Link(Struct):
    """A link from the page `source` to the URL `target`."""

    source: str
    target: str
    text: str
    nofollow: bool


class Finding(Struct):
    """One line of a site's audit."""

    site: str
    kind: str  # a key of FINDING_DESCRIPTIONS
    url: str
    detail: str
    related: list[str]  # each hop of a redirect chain, or a duplicate's original
    count: int  # number of the site's pages that refer to `url`
    pages: list[str]  # the first referring pages
    texts: list[str] = []  # link or alt text on the first few of `pages`
    statuses: list[int | None] = []  # HTTP status of `url`, then of each hop
