"""Writes a comparison as a table, a workbook, web server rules or an HTML page."""

from pathlib import Path
from string import Template
from typing import BinaryIO

import msgspec

from webatlas.core.models.rows import Node
from webatlas.reports.compare.comparison import (
    LOW_CONFIDENCE_THRESHOLD,
    AddedRow,
    Comparison,
    MatchRow,
)
from webatlas.reports.compare.redirect_rules import (
    build_redirect_rules,
    format_apache_rules,
    format_nginx_rules,
)
from webatlas.reports.exports.formats import write_table
from webatlas.reports.exports.workbook import open_workbook
from webatlas.reports.maps.writer import SHARED_ASSETS_DIRECTORY

_RULE_WRITERS = {"nginx": format_nginx_rules, "apache": format_apache_rules}


def write_comparison(
    comparison: Comparison, format: str, file: BinaryIO, same_host: bool = False
) -> None:
    if format in _RULE_WRITERS:
        lines = _RULE_WRITERS[format](build_redirect_rules(comparison, same_host))
        file.writelines(line.encode() for line in lines)
    elif format == "html":
        file.write(_render_html(comparison).encode())
    elif format == "xlsx":
        with open_workbook(file) as book:
            book.add_sheet("summary", ("what", "count"), comparison.summary().items())
            book.add_table("map", MatchRow, comparison.rows)
            book.add_table("added", AddedRow, comparison.added())
    else:
        write_table(comparison.rows, MatchRow, format, file)


def _render_html(comparison: Comparison) -> str:
    def serialize_node(node: Node, parent: int) -> tuple[object, ...]:
        return node.url, node.label, parent

    old, new = comparison.old, comparison.new
    rows = {row.old: row for row in comparison.rows}
    old_rows = [
        (
            *serialize_node(node, parent),
            *page_match[:3],
            rows[node.url].change,
            rows[node.url].redirect,
        )
        for node, parent, page_match in zip(
            old.pages, old.parents.tolist(), comparison.matches, strict=True
        )
    ]
    new_rows = list(map(serialize_node, new.pages, new.parents.tolist(), strict=True))
    data = msgspec.json.encode(
        {"old": old_rows, "new": new_rows, "unsure": LOW_CONFIDENCE_THRESHOLD}
    )
    template_directory = Path(__file__).parent
    return Template((template_directory / "page.html").read_text("utf-8")).substitute(
        style=(SHARED_ASSETS_DIRECTORY / "style.css").read_text("utf-8"),
        script=(template_directory / "page.js").read_text("utf-8"),
        data=data.decode().replace("<", "\\u003c"),  # Crawled text must not close the <script>.
    )
