"""Serializes main content as plain text or as Markdown. Both modify the tree."""

import html
import re

from turbohtml import Element, Markdown, PlainText, Text, parse

from webatlas.core.parsing.urls import resolve_url
from webatlas.extraction.content.formulas import FORMULA_TAG
from webatlas.extraction.content.notation import (
    STRIKETHROUGH_SELECTOR,
    annotate_code_languages,
    normalize_notation,
)
from webatlas.extraction.content.tables import normalize_tables

_LAYOUT = PlainText(layout="strict", bullet="")
_MARKDOWN = Markdown(
    tables=Markdown.Tables(cell_blocks="text"),
    converters={
        FORMULA_TAG: lambda formula, _: formula.text.replace("<", "< ").replace("](", "] (")
    },
)
_SOURCE_ATTRIBUTES = ("data-src", "data-lazy-src", "data-original", "data-lazy", "data-url", "src")
_SRCSET_ATTRIBUTES = ("data-srcset", "data-lazy-srcset", "srcset")
_MAX_TOTAL_URL_LENGTH = 20_000_000  # a long <base> is repeated in every link
_EMPTY_LINES = re.compile(r"\n[\s|]*\n")
_SOFT_HYPHEN = "\xad"


def to_plain_text(root: Element) -> str:
    """Return a line for each block, and for each row of a table."""
    normalize_notation(root)
    for strikethrough in root.select(STRIKETHROUGH_SELECTOR):
        if strikethrough.text.strip():
            strikethrough.insert(0, Text("~~"))
            strikethrough.append(Text("~~"))
    for table in normalize_tables(root):
        for cell in table.select(":is(td, th) + :is(td, th):not(:empty:last-child)"):
            cell.insert(0, Text(" | "))
        # The library would pad each cell to its column's width, which takes quadratic space.
        for part in (table, *table.select("caption, tr")):
            part.tag = "div"
    text = _EMPTY_LINES.sub("\n", f"\n{root.to_text(_LAYOUT)}\n")
    return text.strip().replace(_SOFT_HYPHEN, "")


def to_markdown(root: Element, base_url: str, encoding: str) -> str:
    normalize_notation(root)
    annotate_code_languages(root)
    _resolve_urls(root, base_url, encoding)
    for table in normalize_tables(root):
        for code in table.select("pre"):
            code.tag = "code"
            code.set_text(" ".join(code.text.split()))
    for line_break in root.select(":is(b, strong, i, em) > br"):
        _move_out_of_emphasis(line_break)
    return root.to_markdown(_MARKDOWN).replace(_SOFT_HYPHEN, "")


def convert_text_to_markdown(text: str) -> str:
    """Escape plain `text` as Markdown."""
    paragraphs = "<p>".join(re.split(r"\n\s*\n", html.escape(text)))
    return parse("<p>" + paragraphs.replace("\n", "<br>")).to_markdown()


def _resolve_urls(root: Element, base_url: str, encoding: str) -> None:
    remaining_length = _MAX_TOTAL_URL_LENGTH
    for element in root.select("a[href], img"):
        name = "href" if element.tag == "a" else "src"
        value = (
            element.attr("href") or "" if name == "href" else _get_image_source(element)
        ).strip()
        url, separator, fragment = value.partition("#")
        if (
            target := (value or name == "href")
            and remaining_length > 0
            and resolve_url(base_url, url, encoding)
        ):
            value = target + separator + fragment
        elif remaining_length <= 0 or not url.startswith(("mailto:", "tel:")):
            value = ""  # a javascript: or data: URL
        remaining_length -= len(value) + len(element.attr("title") or "")
        if value:
            element.attrs[name] = value
        elif name == "href":
            element.tag = "span"
        else:
            element.replace_with(Text(element.attr("alt") or ""))


def _get_image_source(image: Element) -> str:
    """Return the real URL of `image`, whose `src` may be a lazy-loading placeholder."""
    sources = [image.attr(name) or "" for name in _SOURCE_ATTRIBUTES]
    sources += ((image.attr(name) or "").strip().partition(" ")[0] for name in _SRCSET_ATTRIBUTES)
    return next((source for source in sources if source and not source.startswith("data:")), "")


def _move_out_of_emphasis(line_break: Element) -> None:
    """Move a leading or trailing <br> out of emphasis, whose delimiters must touch the words."""
    emphasis = line_break.parent
    assert emphasis
    before, after = line_break.previous_sibling, line_break.next_sibling
    if not before or (not before.previous_sibling and not before.text.strip()):
        emphasis.insert_before(line_break)
    elif not after or (not after.next_sibling and not after.text.strip()):
        emphasis.insert_after(line_break)
