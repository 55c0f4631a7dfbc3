"""Streams trees as nested JSON, OPML or indented text, from nodes in preorder."""

from collections.abc import Iterable, Iterator
from html import escape

import msgspec

from webatlas.core.models.rows import Node
from webatlas.core.utils.sanitize import sanitize_text

_MAX_INDENT_LEVEL = 100


def format_json_tree(nodes: Iterable[Node]) -> Iterator[str]:
    """Yield the pieces of a JSON array of trees, in which `children` is an array of nodes."""
    yield "["
    is_first = True
    for node in _insert_end_markers(nodes):
        if node:
            fields = msgspec.structs.asdict(node)
            del fields["children"], fields["parent"], fields["site"]
            prefix = msgspec.json.encode(fields).decode()[:-1]
            yield f'{"" if is_first else ","}\n{prefix},"children":['
        else:
            yield "]}"
        is_first = node is not None
    yield "\n]\n"


def format_opml_tree(nodes: Iterable[Node]) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<opml version="2.0">\n'
    yield "<head><title>Site map</title></head>\n<body>\n"
    for node in _insert_end_markers(nodes):
        if node:
            text = escape(sanitize_text(node.label or node.url))
            yield f'<outline text="{text}" type="link" url="{escape(node.url)}">\n'
        else:
            yield "</outline>\n"
    yield "</body>\n</opml>\n"


def format_text_tree(nodes: Iterable[Node], max_depth: int | None = None) -> Iterator[str]:
    """Yield one line per page, down to `max_depth` levels below each root."""
    level = 0
    for node in _insert_end_markers(nodes):
        if node and (max_depth is None or level <= max_depth):
            size_label = f" ({node.size:,} pages)" if node.children else ""
            indent = "  " * min(level, _MAX_INDENT_LEVEL)
            yield f"{indent}{sanitize_text(node.label) or '(no title)'}{size_label}  {node.url}\n"
        level += 1 if node else -1


def _insert_end_markers(nodes: Iterable[Node]) -> Iterator[Node | None]:
    """Yield each node, and `None` at the end of each subtree."""
    open_depths: list[int] = []
    for node in nodes:
        while open_depths and open_depths[-1] >= node.depth:
            open_depths.pop()
            yield None
        open_depths.append(node.depth)
        yield node
    yield from [None] * len(open_depths)
