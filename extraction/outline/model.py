"""The data model of a page's outline, which is the mapper's input."""

import msgspec

OUTLINE_VERSION = 9

# Traits of a link, as bits. Those up to CATEGORY are inherited from ancestor elements.
IN_LIST = 1 << 0
IN_TABLE = 1 << 1
IN_HEADING = 1 << 2
IN_NAVIGATION = 1 << 3  # in a menu, sidebar or footer
INCIDENTAL = 1 << 4  # marked as a tag, an author, a neighbour or a related page
CATEGORY = 1 << 5
CURRENT = 1 << 6  # a menu item that is marked as open
LEADING = 1 << 7  # nothing comes before it in its item or paragraph
IN_PROSE = 1 << 8
FRAGMENT = 1 << 9  # its href has a fragment
NUMBER = 1 << 10  # its text is a bare number
NESTED = 1 << 11  # its head is an outer list item, not just a heading above the list

NO_HEAD = -1


class LinkBlock(msgspec.Struct, array_like=True, gc=False):
    """The links of a page that share a template slot, such as one menu or listing.

    `slot` is a hash of the element path, equal on all pages with the same template.
    The lists are parallel. `targets` and `heads` are indexes into `Outline.targets`; a link's
    head is the link that its list is nested under. `texts` contains hashes of the anchor texts.
    """

    slot: int
    targets: list[int]
    heads: list[int]
    traits: list[int]
    texts: list[int]


class Declarations(msgspec.Struct, array_like=True, gc=False):
    """The ancestors that a page declares, as absolute URLs."""

    breadcrumbs: list[str]  # from the top down
    up: str | None
    category: str | None


class AuditData(msgspec.Struct, array_like=True, gc=False):
    """The page data that only the audit uses."""

    ids: str | None = None  # newline-separated fragment targets; None if the page was not parsed
    description: str = ""
    heading: str = ""  # the first <h1>
    alternates: list[str] = []  # the targets of its hreflang links
    # The target, fragment and text of links with a fragment. Same-page links only if broken.
    fragments: list[tuple[str, str, str]] = []
    assets: list[tuple[str, str, str | None]] = []  # each an `Asset`; only if they are checked


class Outline(msgspec.Struct, array_like=True, gc=False):
    """A page's links and their layout. It depends only on that page, so it can be cached."""

    targets: list[str]
    anchors: list[int]  # each link's index into `targets`, in document order
    texts: list[str]
    nofollow: list[int]
    blocks: list[LinkBlock]
    declarations: Declarations
    canonical: str | None
    styles: list[str]
    headings: list[str]
    audit_data: AuditData = msgspec.field(default_factory=AuditData)

    def get_links(self) -> list[tuple[str, str]]:
        """Return (absolute target, anchor text) in document order, without same-page links."""
        return list(zip(map(self.targets.__getitem__, self.anchors), self.texts, strict=True))

    def get_nofollow_targets(self) -> set[str]:
        """Return the targets that the page links to only with `rel=nofollow`."""
        return {self.targets[index] for index in self.nofollow}
