"""Computes each link's layout: its template slot, its traits and the head link of its list.

Only the ancestors of links are visited, each once, because this is the mapper's hottest loop.
"""

import re
from functools import lru_cache
from zlib import crc32

from msgspec import Struct
from turbohtml import Element, Node, Text

from webatlas.extraction.outline.model import (
    CATEGORY,
    CURRENT,
    FRAGMENT,
    IN_HEADING,
    IN_LIST,
    IN_NAVIGATION,
    IN_PROSE,
    IN_TABLE,
    INCIDENTAL,
    LEADING,
    NESTED,
    NO_HEAD,
    NUMBER,
    LinkBlock,
)

_SLOT_PATH_LENGTH = 6  # number of enclosing elements that identify a slot
_MAX_LABEL_LENGTH = 12
_NO_TEXT, _LABEL, _PROSE = range(3)
_WORD = re.compile(r"[^\W\d]{2}")
_LIST_TAGS = frozenset({"ul", "ol", "dl", "table"})
_INLINE_TAGS = frozenset(
    {"a", "b", "big", "cite", "code", "em", "font", "i", "small", "span", "strong", "tt", "u"}
)
# Classes on these tags describe a state (odd, open, first) or the page, not a template slot.
_IGNORED_CLASS_TAGS = frozenset({"li", "tr", "body", "html"})
_IMPLIED_TAGS = frozenset({"li", "tbody", "tr"})  # by their parents, so they add nothing to a path
_TAG_TRAITS = {
    **dict.fromkeys(["li", "dt"], IN_LIST),
    **dict.fromkeys(["h1", "h2", "h3", "h4", "h5", "h6"], IN_HEADING),
    **dict.fromkeys(["nav", "aside", "footer"], IN_NAVIGATION),
    "td": IN_TABLE,
}
# Class names are English whatever the language of the page.
_NAVIGATION_CLASS = re.compile(r"(?:\w+-)?(?:nav|menu|sidebar|footer|widget)")
_INCIDENTAL_CLASSES = frozenset(
    {"tag", "tags", "author", "byline", "prev", "previous", "next", "related", "recent", "also"}
)
_CATEGORY_CLASS = re.compile(r"cat(?<![^-_]cat)(?:egory|egories)?(?:$|[-_]link)")
_CURRENT_CLASS = re.compile(r"(?<![a-z])(?:current|active|selected)")
_DIGITS = re.compile(r"\d+")

type _Path = tuple[str, ...]  # the nearest enclosing elements, each as `tag.class`


def hash_text(text: str) -> int:
    """Return a hash that fits a signed 32-bit integer and is the same in every process."""
    return crc32(text.encode("utf-8", "replace")) >> 1


@lru_cache(maxsize=1 << 14)
def _compute_path_step(tag: str, classes: str | None) -> tuple[_Path, int]:
    """Return what an element adds to a path, and its own traits."""
    traits = _TAG_TRAITS.get(tag, 0)
    name = ""
    if classes and (names := classes.split(None, 1)):
        lower = classes.lower()
        has_state = "current" in lower or "active" in lower or "selected" in lower
        if has_state and tag in ("li", "a") and _CURRENT_CLASS.search(lower):
            traits |= CURRENT
        if tag not in _IGNORED_CLASS_TAGS and not (
            has_state and _CURRENT_CLASS.match(lower.lstrip())
        ):
            name, class_traits = _parse_class_traits(names[0])
            traits |= class_traits
    return () if tag in _IMPLIED_TAGS else (f"{tag}.{name}",), traits


@lru_cache(maxsize=1 << 14)
def _parse_class_traits(class_name: str) -> tuple[str, int]:
    """Return `class_name` without digits, and the traits that it implies."""
    name = _DIGITS.sub("", class_name)
    lower = name.lower()
    traits = IN_NAVIGATION if _NAVIGATION_CLASS.match(lower) else 0
    if not _INCIDENTAL_CLASSES.isdisjoint(lower.replace("_", "-").split("-")):
        traits |= INCIDENTAL
    return name, traits | CATEGORY if "cat" in lower and _CATEGORY_CLASS.search(lower) else traits


def _classify_preceding_text(previous_node: Node) -> int:
    """Classify the node before a link as `_NO_TEXT` (or a number or sign), `_LABEL` or `_PROSE`."""
    if type(previous_node) is not Text or not (text := previous_node.data.strip()):
        return _NO_TEXT
    if len(text) > _MAX_LABEL_LENGTH:
        return _PROSE
    return _LABEL if _WORD.search(text) else _NO_TEXT


class _Container(Struct, gc=False):
    """An element that contains links."""

    node: Element | None
    tag: str
    path: _Path
    traits: int
    first_link: int  # index of its first link
    line_first_link: int  # index of the first link in the nearest non-inline element
    preceding_text: int  # what precedes it within its line
    head: int
    last_child: _Container | None = None  # the last child so far that contains a link


class LinkLayout:
    """Takes a page's links in document order and groups them into blocks."""

    def __init__(self) -> None:
        self._root = _Container(None, "", (), 0, 0, 0, _NO_TEXT, NO_HEAD)
        self._containers: dict[Node | None, _Container] = {}
        self._leading_targets: list[int] = []  # each link's target if `LEADING`, else `NO_HEAD`
        self._blocks: dict[_Path, tuple[LinkBlock, dict[int, int]]] = {}

    def add_link(self, node: Element, target: int, text: str, traits: int) -> None:
        """Record a link. `traits` are those derived from the link's attributes."""
        link_index = len(self._leading_targets)
        container = self._containers.get(parent := node.parent) or self._create_container(
            parent, link_index
        )
        container.last_child = None
        step, link_traits = _compute_path_step("a", node.attr("class"))
        path = container.path + step
        traits |= container.traits | link_traits
        preceding_text, previous_node = container.preceding_text, node.previous_sibling
        if previous_node is not None and not preceding_text:
            preceding_text = _classify_preceding_text(previous_node)
        if preceding_text == _PROSE:
            traits |= IN_PROSE
        if container.line_first_link != link_index:
            traits &= ~CURRENT
        elif not preceding_text:
            traits |= LEADING
        if text.isdecimal():
            traits |= NUMBER
        self._leading_targets.append(target if traits & LEADING else NO_HEAD)

        block_entry = self._blocks.get(path)
        if block_entry is None:
            block_entry = self._blocks[path] = (
                LinkBlock(hash_text(" ".join(path)), [], [], [], []),
                {},
            )
        block, rows = block_entry
        pair = container.head << 32 | target
        if pair not in rows:
            rows[pair] = len(rows)
            block.targets.append(target)
            block.heads.append(container.head)
            block.traits.append(traits)
            block.texts.append(hash_text(text))
        elif not traits & FRAGMENT and block.traits[row := rows[pair]] & FRAGMENT:
            block.traits[row], block.texts[row] = traits, hash_text(text)

    def get_blocks(self) -> list[LinkBlock]:
        """Return the blocks in the order of their first links."""
        return [block for block, _ in self._blocks.values()]

    def _create_container(self, element: Node | None, link_index: int) -> _Container:
        """Create the container of `element`, and those of its ancestors that have none yet."""
        containers = self._containers
        new_elements = []
        while type(element) is Element and element not in containers:
            new_elements.append(element)
            element = element.parent
        container = branch_point = containers.get(element, self._root)
        sibling = container.last_child
        for element in reversed(new_elements):
            outer, tag = container, element.tag
            step, traits = _compute_path_step(tag, element.attr("class"))
            path = (outer.path + step)[1 - _SLOT_PATH_LENGTH :]
            container = _Container(
                element, tag, path, outer.traits | traits, link_index, link_index, 0, outer.head
            )
            containers[element] = outer.last_child = container
            if tag in _INLINE_TAGS:
                previous_node = element.previous_sibling
                container.line_first_link = outer.line_first_link
                container.preceding_text = outer.preceding_text or (
                    _NO_TEXT if previous_node is None else _classify_preceding_text(previous_node)
                )
            elif tag in _LIST_TAGS:
                container.traits &= ~(CURRENT | NESTED)
                if link_index:
                    self._assign_list_head(container, branch_point, sibling, new_elements[-1])
        return container

    def _assign_list_head(
        self, container: _Container, outer: _Container, sibling: _Container | None, branch: Element
    ) -> None:
        """Find the head of a list: the link that leads its item, or else the one just above it.

        `outer` is the nearest ancestor that contains earlier links, `sibling` is its child with
        the last of them, and `branch` is its child that contains the list.
        """
        if outer.tag == "li":
            head_container, is_nested = outer, True
        elif sibling is None:
            head_container, is_nested = outer, False
        elif sibling.tag in _LIST_TAGS or not _follows_sibling(branch, sibling.node):
            return
        elif sibling.tag in ("li", "dt") and branch.tag == "li" and _has_label(branch):
            return  # a sibling of the previous item, not its sublist
        else:
            head_container, is_nested = sibling, sibling.tag in ("li", "dt")
        head = self._leading_targets[head_container.first_link]
        if head != NO_HEAD and (is_nested or head_container.first_link == container.first_link - 1):
            container.head = head
            container.traits |= NESTED * is_nested


def _has_label(item: Element) -> bool:
    """Return whether the list `item` starts with anything other than a sublist."""
    for child in item:
        if isinstance(child, Element):
            return child.tag not in ("ul", "ol")  # a `dl` or a table only lays the item out
        if isinstance(child, Text) and child.data.strip():
            return True
    return False


def _follows_sibling(node: Element, sibling: Element | None) -> bool:
    """Return whether `node` follows `sibling` with at most one paragraph between them."""
    paragraph_count = 0
    for previous_node in node.previous_siblings:
        if previous_node == sibling:
            break
        if isinstance(previous_node, Element):
            paragraph_count += 1
            if previous_node.tag != "p" or paragraph_count > 1:
                return False
    return True
