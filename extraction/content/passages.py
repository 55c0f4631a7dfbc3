"""Splits Markdown into passages: at headings first, then at the coarsest boundary that fits."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import NamedTuple

from webatlas.extraction.content.volatile import CODE_FENCE, mask_volatile_text

_HEADING = re.compile(r"(#{1,6}) +(.*)")
_LINK = re.compile(r"!?\[((?:[^\[\]\\]|\\.)*+)\]\([^()]*+\)")
_INLINE_MARKUP = re.compile(r"\\(.)|[*`]")
_TABLE_DELIMITER_ROW = re.compile(r"\|[-:| ]+\|")
# These split after a line, a sentence and a word.
_SPLIT_PATTERNS = [
    re.compile(separator) for separator in (r"(?<=\n)", r"(?<=[.!?] )|(?<=[。！？])", r"(?<= )")
]
_MAX_HEADING_LENGTH = 200


class Passage(NamedTuple):
    """A chunk of a page's Markdown, for a search index."""

    id: str
    headings: list[str]  # the heading path, outermost first
    text: str


def split_passages(url: str, markdown: str, max_length: int) -> Iterator[Passage]:
    """Yield passages of at most `max_length` characters. An ID depends on `url` and the text."""
    occurrence_counts: Counter[str] = Counter()
    for headings, blocks in _iter_sections(markdown):
        pieces = (piece for block in blocks for piece in _split_block(block, max_length))
        for text in _pack_parts(pieces, "\n\n", max_length):
            masked_text = mask_volatile_text(text)
            occurrence_counts[masked_text] += 1
            key = f"{url}\0{occurrence_counts[masked_text]}\0{masked_text}".encode(errors="replace")
            yield Passage(blake2b(key, digest_size=12).hexdigest(), headings, text)


def _iter_sections(markdown: str) -> Iterator[tuple[list[str], list[str]]]:
    path: list[tuple[int, str]] = []
    blocks: list[str] = []
    has_text = False
    for block in _iter_blocks(markdown):
        if heading := _HEADING.fullmatch(block):
            level = len(heading[1])
            # A heading with no text of its own opens the passage of its first subheading.
            if has_text or (path and level <= path[-1][0]):
                yield [name for _, name in path], blocks
                blocks, has_text = [], False
            name = _INLINE_MARKUP.sub(r"\1", _LINK.sub(r"\1", heading[2][:5000])).strip()
            path = [
                *(ancestor for ancestor in path if ancestor[0] < level),
                (level, name[:_MAX_HEADING_LENGTH]),
            ]
        else:
            has_text = True
        blocks.append(block)
    yield [name for _, name in path], blocks


def _iter_blocks(markdown: str) -> Iterator[str]:
    """Yield each heading, code block, and other run of lines."""
    lines: list[str] = []
    fence = ""
    for line in markdown.split("\n"):
        if fence:
            lines.append(line)
            if line.strip(" >").startswith(fence):
                yield "\n".join(lines)
                lines, fence = [], ""
            continue
        fence_match, is_heading = CODE_FENCE.match(line), _HEADING.fullmatch(line)
        if lines and (fence_match or is_heading or not line.strip()):
            yield "\n".join(lines)
            lines = []
        if is_heading:
            yield line
        elif line.strip():
            lines.append(line)
            fence = fence_match[1] if fence_match else ""
    if lines:
        yield "\n".join(lines)


def _split_block(block: str, max_length: int) -> Iterable[str]:
    """Split a `block` over `max_length`. Each piece repeats the table header or code fences."""
    if len(block) <= max_length:
        return [block]
    lines = block.split("\n")
    header, rows, footer = "", lines, ""
    if (fence := CODE_FENCE.match(lines[0])) and len(lines) > 2 and fence[1] in lines[-1]:
        header, rows, footer = f"{lines[0]}\n", lines[1:-1], f"\n{lines[-1]}"
    elif len(lines) > 2 and _TABLE_DELIMITER_ROW.fullmatch(lines[1]):
        header, rows = f"{lines[0]}\n{lines[1]}\n", lines[2:]
    capacity = max_length - len(header) - len(footer)
    if capacity < max_length // 2 or any(capacity < len(row) <= max_length for row in rows):
        header, rows, footer, capacity = "", lines, "", max_length
    parts = (part.rstrip().lstrip("\n") for part in _split_text("\n".join(rows), capacity, 0))
    return (header + part + footer for part in parts if part)


def _split_text(text: str, max_length: int, level: int) -> Iterable[str]:
    if len(text.rstrip()) <= max_length:
        return [text]
    if level == len(_SPLIT_PATTERNS):
        return (text[start : start + max_length] for start in range(0, len(text), max_length))
    parts = (
        piece
        for part in _SPLIT_PATTERNS[level].split(text)
        for piece in _split_text(part, max_length, level + 1)
    )
    return _pack_parts(parts, "", max_length)


def _pack_parts(parts: Iterable[str], separator: str, max_length: int) -> Iterator[str]:
    buffer: list[str] = []
    length = 0
    for part in parts:
        if buffer and length + len(part) > max_length:
            yield separator.join(buffer)
            buffer, length = [], 0
        buffer.append(part)
        length += len(part) + len(separator)
    if buffer:
        yield separator.join(buffer)
