"""Reduces a page to its main content.

User selectors take precedence. Otherwise the model scores each block, and rules restore likely
content. Dropping too much is the worse error, as an edit in dropped text is not detected.
"""

import re

import numpy as np
from turbohtml import Document as Tree
from turbohtml import Element

from webatlas.core.models.text_rules import TextRules
from webatlas.core.parsing.documents.reader import Document
from webatlas.extraction.content.blocks import (
    CONTEXT_BITS,
    Array,
    TextBlocks,
    find_first_occurrences,
)
from webatlas.extraction.content.boilerplate import (
    remove_explicit_boilerplate,
    remove_likely_boilerplate,
    remove_navigation_bars,
)
from webatlas.extraction.content.model import ContentModel, load_content_model
from webatlas.extraction.content.parsing import parse_page
from webatlas.extraction.content.tables import is_data_table
from webatlas.extraction.content.visible import extract_visible_body
from webatlas.extraction.content.words import extract_word_features

# The training set has few pages outside these bounds, so those use the boilerplate rules instead.
_MIN_CLASS_COUNT = 10  # distinct class attributes
_MIN_BLOCK_COUNT = 25
_MAX_BLOCK_COUNT = 20_000
_MIN_PROSE_SIZE = 150  # total letters outside links; an index or a gallery has fewer
_MIN_SENTENCE_SIZE = 30
_MIN_PARAGRAPH_SIZE = 80
_MIN_SIBLING_RATIO, _LONG_TEXT_SIZE = 0.4, 5000
_MIN_CODE_ELEMENTS, _MIN_CODE_PER_BLOCK = 10, 0.2  # elements
_MIN_PARENT_RATIO = 0.75
_MIN_CHAPTER_SIZE, _MIN_CHAPTER_RATIO = 10_000, 0.8  # letters, and the selected fraction of them
_CONTAINER_COVERAGE = 0.95
_FOOTER = "footer, [role=contentinfo], [id*=footer i], [class*=footer i]"
_FOOTNOTE_NAME = re.compile(r"(foot|end)-?note", re.I)
_LIST_TAGS = ("ul", "ol")
_HEADING_BITS = CONTEXT_BITS["h1"] | CONTEXT_BITS["h2"]


def extract_main_content(
    tree: Tree, markup: str, metadata: Document, rules: TextRules, model: ContentModel | None = None
) -> Element | None:
    """Return an element that contains only the main content. This modifies `tree`.

    If the page has only navigation, `markup` is parsed again and the navigation is returned.
    """
    if (body := _prepare_body(tree, rules)) is None:
        return None
    if rules.keep and (matched_elements := _filter_outermost(tree.select(rules.keep), body)):
        return Element(
            "div", None, [Element("div", None, [element]) for element in matched_elements]
        )
    remove_explicit_boilerplate(body)
    if _has_enough_classes(body) and _is_model_applicable(blocks := TextBlocks(body)):
        probabilities = (model or load_content_model()).predict_probabilities(
            blocks, extract_word_features(blocks, metadata)
        )
        return remove_navigation_bars(
            _remove_unselected(blocks, _select_blocks(blocks, probabilities))
        )
    root = remove_navigation_bars(remove_likely_boilerplate(body))
    if not any(root.stripped_strings) and (body := _prepare_body(parse_page(markup), rules)):
        return body.remove(_FOOTER)
    return root


def _prepare_body(tree: Tree, rules: TextRules) -> Element | None:
    if rules.drop:
        tree.remove(rules.drop)
    return extract_visible_body(tree)


def _filter_outermost(elements: list[Element], body: Element) -> list[Element]:
    if body in elements or body.parent in elements:
        return [body]
    matched = set(elements)
    return [e for e in elements if matched.isdisjoint(e.ancestors) and body in e.ancestors]


def _has_enough_classes(body: Element) -> bool:
    classes = set()
    for element in body.select("[class]"):
        classes.add(element.attr("class"))
        if len(classes) >= _MIN_CLASS_COUNT:
            return True
    return False


def _is_model_applicable(blocks: TextBlocks) -> bool:
    if not _MIN_BLOCK_COUNT <= blocks.count <= _MAX_BLOCK_COUNT:
        return False
    unlinked_size = blocks.size - blocks.link_size
    return bool(unlinked_size[unlinked_size >= _MIN_SENTENCE_SIZE].sum() >= _MIN_PROSE_SIZE)


def _select_blocks(blocks: TextBlocks, probabilities: Array) -> Array:
    """Return a mask of the blocks to retain."""
    # The selection with the best expected F1 has each block whose probability is over F1 / 2.
    order = (-probabilities).argsort(kind="stable")
    true_positives = (probabilities * blocks.size)[order].cumsum()
    expected_f1 = 2 * (true_positives / (blocks.size[order].cumsum() + true_positives[-1])).max()
    selected: Array = probabilities >= expected_f1 / 2
    sizes = blocks.sum_per_element(blocks.size)
    _include_sibling_prose(blocks, selected)
    _include_unnamed_gaps(blocks, selected, sizes)
    _include_long_text(blocks, selected, sizes)
    _include_whole_elements(blocks, selected, sizes)
    _include_api_reference(blocks, selected)
    _adjust_headings(blocks, selected, probabilities)
    return selected


def _adjust_headings(blocks: TextBlocks, selected: Array, probabilities: Array) -> None:
    """Select a heading together with the text that follows it, and always select an <h1>."""
    is_heading = blocks.context_bits & _HEADING_BITS > 0
    first, last = selected.nonzero()[0][[0, -1]]
    if first < last < blocks.count - 1 and is_heading[last] and not blocks.link_size[last]:
        selected[last] = False
    for _ in range(2):
        selected[:-1] |= is_heading[:-1] & selected[1:]
    (titles,) = (blocks.context_bits & CONTEXT_BITS["h1"]).nonzero()
    if len(titles) and not selected[titles].any():
        selected[titles[probabilities[titles].argmax()]] = True


def _include_sibling_prose(blocks: TextBlocks, selected: Array) -> None:
    """Select sibling paragraphs with the same name together, so that a long text keeps its end."""
    (prose,) = (blocks.size - 2 * blocks.link_size >= _MIN_PARAGRAPH_SIZE).nonzero()
    block_elements, size = blocks.block_element[prose], blocks.size[prose]
    names = (
        blocks.element_parent[block_elements] * len(blocks.names)
        + blocks.element_name[block_elements]
    )
    sibling_group = find_first_occurrences(names.tolist())
    selected_size = np.bincount(sibling_group, size * selected[prose])
    is_text = (selected_size > _MIN_SIBLING_RATIO * np.bincount(sibling_group, size)) | (
        selected_size > _LONG_TEXT_SIZE
    )
    selected[prose] |= is_text[sibling_group]


def _include_unnamed_gaps(blocks: TextBlocks, selected: Array, sizes: Array) -> None:
    """Select blocks inside the main text even if they are short, linked or repeated.

    Such a block has no class or id, and most of its parent element's text is selected.
    """
    selected_size = blocks.sum_per_element(blocks.size * selected)
    is_dropped = selected_size == 0
    is_gap = is_dropped & (selected_size > _MIN_PARENT_RATIO * sizes)[blocks.element_parent]
    if is_gap.any():
        is_named = blocks.get_element_flags(" " in name for name in blocks.names)
        has_names = blocks.sum_over_ancestors(is_dropped & is_named & blocks.element_is_block) > 0
        selected |= (blocks.sum_over_ancestors(is_gap) > 0) & ~has_names


def _include_long_text(blocks: TextBlocks, selected: Array, sizes: Array) -> None:
    """Select all prose in a long text's container, as the model mistakes its end for comments."""
    selected_size = blocks.sum_per_element(blocks.size * selected)
    container = np.flatnonzero(selected_size >= _CONTAINER_COVERAGE * selected_size[0])[-1]
    if selected_size[container] > max(_MIN_CHAPTER_SIZE, _MIN_CHAPTER_RATIO * sizes[container]):
        block_range = slice(blocks.element_start[container], blocks.element_end[container])
        selected[block_range] |= (2 * blocks.link_size < blocks.size)[block_range]


def _include_api_reference(blocks: TextBlocks, selected: Array) -> None:
    """Fill the gaps in the <main> of a code-heavy page, whose summaries repeat its details."""
    if "code" not in blocks.tags:
        return
    code_count = np.count_nonzero(blocks.get_element_flags(tag == "code" for tag in blocks.tags))
    if code_count >= max(_MIN_CODE_ELEMENTS, _MIN_CODE_PER_BLOCK * blocks.count):
        first, last = selected.nonzero()[0][[0, -1]]
        is_main = blocks.get_element_flags("main" in name.split(" ")[:3] for name in blocks.names)
        selected[first:last] |= blocks.sum_over_ancestors(is_main)[first:last] > 0


def _include_whole_elements(blocks: TextBlocks, selected: Array, sizes: Array) -> None:
    """Select all footnotes and code, and all of each partly selected table or plain list."""
    is_atomic = blocks.get_element_flags(
        tag in ("pre", "table")
        or name in _LIST_TAGS
        or ("ote" in name and bool(_FOOTNOTE_NAME.search(name)))
        for tag, name in zip(blocks.tags, blocks.names, strict=True)
    )
    selected_size = blocks.sum_per_element(blocks.size * selected)
    for index in (is_atomic & (selected_size < sizes)).nonzero()[0]:
        element = blocks.elements[index]
        is_partly_selected = 4 * selected_size[index] > sizes[index]
        if element.tag == "table":
            is_content = is_partly_selected and is_data_table(element)
        elif blocks.names[blocks.element_name[index]] in _LIST_TAGS:
            is_content = is_partly_selected
        else:
            is_content = element.tag == "pre" or 2 * sizes[index] < sizes[0]
        selected[blocks.element_start[index] : blocks.element_end[index]] |= is_content


def _remove_unselected(blocks: TextBlocks, selected: Array) -> Element:
    """Remove the text outside the `selected` blocks, and return the element that contains them."""
    is_selected = selected[blocks.block_of_text]
    prefix_sums = np.concatenate([[0], np.cumsum(is_selected)])
    selected_counts = prefix_sums[blocks.element_end_text] - prefix_sums[blocks.element_first_text]
    for index in np.flatnonzero(
        (selected_counts == 0) & (selected_counts[blocks.element_parent] > 0)
    ):
        element = blocks.elements[index]
        # An empty cell keeps the others in their columns.
        element.clear() if element.tag in ("td", "th") else element.decompose()
    for index in np.flatnonzero(~is_selected & (selected_counts[blocks.parent_of_text] > 0)):
        blocks.texts[index].data = " "
    # Use the container's parent, which also includes the images that belong to the text.
    container = np.flatnonzero(selected_counts == selected_counts[0])[-1]
    root: Element = blocks.elements[blocks.element_parent[container]]
    return root.closest("table") or root
