"""Splits a page into blocks: runs of text that share their nearest block-level element.

Only elements that contain text are listed. They are in document order, so each spans a range of
text nodes, and sums over an element or over a node's ancestors are differences of prefix sums.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import compress, count, repeat
from operator import attrgetter, is_
from typing import Any

import numpy as np
from numpy.typing import NDArray
from turbohtml import Element, Text

type Array = NDArray[Any]

_BLOCK_TAGS = """
address article aside blockquote body caption center dd details div dl dt fieldset figcaption figure
footer form h1 h2 h3 h4 h5 h6 header hgroup legend li main menu nav ol p pre section summary table
tbody td tfoot th thead tr ul
"""
_BLOCK_TAG_SET = frozenset(_BLOCK_TAGS.split())
# Groups of ancestor tags that give a text its context. Each group is one bit.
CONTEXT_TAG_GROUPS = (
    "a", "h1", "h2 h3 h4 h5 h6", "p", "li", "pre", "table", "main", "article", "header", "footer",
    "aside", "form", "button label", "blockquote", "figure", "b strong", "dl details", "time",
)  # fmt: skip
CONTEXT_BITS = {tag: 1 << n for n, tags in enumerate(CONTEXT_TAG_GROUPS) for tag in tags.split()}

_GET_TAG = attrgetter("tag")
_BLOCK_BIT = 1 << len(CONTEXT_TAG_GROUPS)
_TAG_FLAGS = {
    tag: CONTEXT_BITS.get(tag, 0) | _BLOCK_BIT * (tag in _BLOCK_TAG_SET)
    for tag in (*CONTEXT_BITS, *_BLOCK_TAG_SET)
}
_MAX_NAME_LENGTH = 160
_PREFIX_BYTES = 100

# The size that each UTF-8 byte adds to a text. A three-byte character, as in Chinese, counts as
# two letters, which carry about as much information.
_BYTE_WEIGHTS = bytes((32 < byte < 128) + (byte >= 0xC0) + (byte >= 0xE3) for byte in range(256))
_SENTENCE_END_TABLE = bytes(byte in b".!?" for byte in range(256))
_DIGIT_TABLE = bytes(byte in b"0123456789" for byte in range(256))


class TextBlocks:
    """The text blocks of an element tree, as parallel arrays.

    Arrays named `element_*` have a row for each element, `*_of_text` for each text node, and the
    others for each block. `names` has each distinct combination of tag, id, role and class, and
    `tags` has the tag of each name.
    """

    def __init__(self, root: Element) -> None:
        # All loops over nodes run in C, through `map`: this is the costliest step of a build.
        nodes: list[Any] = [root, *root.descendants]
        strings = list(map(str.strip, root.strings))
        is_text = np.fromiter(map(is_, map(type, nodes), repeat(Text)), bool, len(nodes))
        is_text[is_text] = np.fromiter(strings, bool, len(strings))
        self.texts: list[Text] = list(compress(nodes, is_text.tobytes()))
        self.count = 0
        if self.texts:
            self._list_elements(nodes, is_text)
            self._name_elements(root)
            self._split_blocks(list(filter(None, strings)))

    def _list_elements(self, nodes: list[Any], is_text: Array) -> None:
        parent, last_descendant = _compute_tree_indexes(_to_int_array(map(len, nodes)))
        text_counts = is_text.cumsum()
        end = text_counts[last_descendant]
        has_text = end > text_counts
        element_index = has_text.cumsum() - 1
        self.elements: list[Element] = list(compress(nodes, has_text.tobytes()))
        self.element_parent, self.parent_of_text = (
            element_index[parent[has_text]],
            element_index[parent[is_text]],
        )
        self.element_first_text, self.element_end_text = text_counts[has_text], end[has_text]

    def _name_elements(self, root: Element) -> None:
        classes = map(Element.attr, self.elements, repeat("class"))
        labels = {
            e: f"{e.attr('id', '')} {e.attr('role', '')} {e.attr('class', '')}"
            for e in root.select("[id], [role]")
        }
        index_by_name: dict[tuple[str, str | None], int] = defaultdict(count().__next__)
        attribute_texts = map(labels.get, self.elements, classes, strict=True)
        name_keys = zip(map(_GET_TAG, self.elements), attribute_texts, strict=True)
        self.element_name = _to_int_array(map(index_by_name.__getitem__, name_keys))
        self.tags = [tag for tag, _ in index_by_name]
        self.names = [
            f"{tag} {rest}"[:_MAX_NAME_LENGTH] if rest else tag for tag, rest in index_by_name
        ]

    def _split_blocks(self, strings: list[str]) -> None:
        bits = _to_int_array(map(_TAG_FLAGS.get, self.tags, repeat(0)))[self.element_name]
        self.element_is_block = bits >= _BLOCK_BIT
        block_elements = np.arange(len(bits)) * self.element_is_block
        for ancestor in _iter_ancestor_jumps(self.element_parent):
            block_elements, bits = (
                np.maximum(block_elements, block_elements[ancestor]),
                bits | bits[ancestor],
            )
        text_parents = self.parent_of_text
        block_element = block_elements[text_parents]
        is_first = np.concatenate([[True], block_element[1:] != block_element[:-1]])
        (first_texts,) = is_first.nonzero()
        self.count = len(first_texts)
        self.block_of_text = is_first.cumsum() - 1
        self.element_start = self.block_of_text[self.element_first_text]
        self.element_end = self.block_of_text[self.element_end_text - 1] + 1
        self.block_element = block_element[first_texts]

        # Parsed text never contains NUL, so it is a safe separator.
        data = "\0".join(["", *strings]).replace("。", ".").encode(errors="replace")
        starts = (np.frombuffer(data, np.uint8) == 0).nonzero()[0][: len(strings)]
        offsets = starts[first_texts]
        sizes = np.maximum(_sum_byte_values(data, _BYTE_WEIGHTS, starts), 1)
        self.size = np.add.reduceat(sizes, first_texts)
        self.sentence_counts, self.digit_counts = (
            _sum_byte_values(data, _SENTENCE_END_TABLE, offsets),
            _sum_byte_values(data, _DIGIT_TABLE, offsets),
        )
        self.link_size = np.add.reduceat(
            sizes * (bits[text_parents] & CONTEXT_BITS["a"]), first_texts
        )
        self.text_node_counts = np.bincount(self.block_of_text)
        # A block takes its parent and context from its longest text node.
        longest = np.maximum.reduceat(sizes << 32 | np.arange(len(sizes)), first_texts)
        self.longest_text = longest & 0xFFFFFFFF
        self.text_parent = text_parents[self.longest_text]
        self.context_bits = bits[self.text_parent]
        ends = np.minimum(np.concatenate([offsets[1:], [len(data)]]), offsets + _PREFIX_BYTES)
        self.prefixes = [data[a:b] for a, b in zip(offsets.tolist(), ends.tolist(), strict=True)]

    def sum_over_ancestors(self, values: Array) -> Array:
        """Given `values` for each element, return each block's sum over its ancestors."""
        length = len(self.parent_of_text) + 1
        deltas = np.bincount(self.element_first_text, values, length)
        deltas -= np.bincount(self.element_end_text, values, length)
        sums: Array = deltas.cumsum()[self.longest_text]
        return sums

    def sum_per_element(self, values: Array) -> Array:
        """Given a value for each block, return each element's sum."""
        prefix_sums = np.zeros(self.count + 1, int)
        values.cumsum(out=prefix_sums[1:])
        sums: Array = prefix_sums[self.element_end] - prefix_sums[self.element_start]
        return sums

    def get_element_flags(self, name_flags: Iterable[bool]) -> Array:
        """Given a flag for each name, return each element's."""
        flags: Array = np.fromiter(name_flags, bool, len(self.names))[self.element_name]
        return flags


def find_first_occurrences(values: Sequence[Hashable]) -> Array:
    """Return for each value the index of the first that equals it."""
    seen: dict[Hashable, int] = {}
    return _to_int_array(map(seen.setdefault, values, count()))


def _compute_tree_indexes(child_counts: Array) -> tuple[Array, Array]:
    """Return each node's parent and last descendant, given `child_counts` in document order.

    Querying the nodes is several times slower. The root is its own parent.
    """
    size, index = len(child_counts), np.arange(len(child_counts))
    # A subtree ends where the count of pending nodes first drops below its value before the root.
    pending_counts = (child_counts - 1).cumsum()
    sorted_keys = np.sort(pending_counts * size + index)
    last_descendant = (
        sorted_keys[sorted_keys.searchsorted((pending_counts - child_counts) * size + index)] % size
    )
    # A parent is the latest node one level up.
    depth = index - np.bincount(last_descendant + 1).cumsum()[:-1]
    sorted_keys = np.sort(depth * size + index)
    parent = (
        sorted_keys[np.maximum(sorted_keys.searchsorted((depth - 1) * size + index), 1) - 1] % size
    )
    return parent, last_descendant


def _iter_ancestor_jumps(parent: Array) -> Iterator[Array]:
    """Yield each element's ancestor 1, 2, 4... levels up, until all are the root."""
    yield parent
    while np.count_nonzero(parent):
        yield (parent := parent[parent])


def _to_int_array(values: Iterable[int]) -> Array:
    return np.fromiter(values, int)


def _sum_byte_values(data: bytes, table: bytes, starts: Array) -> Array:
    """Sum the table's value for each byte, from each start to the next."""
    return np.add.reduceat(np.frombuffer(data.translate(table), np.uint8), starts, dtype=int)
