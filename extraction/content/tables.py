"""Converts data tables to plain grids, and layout tables to <div> elements."""

from turbohtml import Element, Text

_ROW_SELECTOR = ":scope > * > tr"
_BLOCK_SELECTOR = (
    "p, div, ul, ol, li, dl, dt, dd, h2, h3, h4, h5, h6, blockquote, br, hr, section, figure"
)
_MAX_CELL_LENGTH = 2000
_MAX_REPEATED_LENGTH = 200
_MAX_ADDED_PER_CELL = 5  # at most, for each cell that the table has
_MAX_COLSPAN = 50


def is_data_table(table: Element) -> bool:
    if table.attr("role") == "presentation" or table.select_one("table, h1"):
        return False
    if not table.select_one(":is(td, th) + :is(td, th)"):
        return not table.select_one("p, div, pre, h2, h3") and bool(table.select_one("th"))
    if table.select_one("th"):
        return True
    if not table.select_one("tr + tr"):
        return not table.select_one("p, pre, ul, h2, h3, h4")
    is_long = len(table.text) > _MAX_CELL_LENGTH
    return not is_long or all(len(cell.text) <= _MAX_CELL_LENGTH for cell in table.select("td"))


def normalize_tables(root: Element) -> list[Element]:
    """Normalize all tables. Return the data tables, where each cell is one line in one column."""
    tables = [(table, is_data_table(table)) for table in root.select("table")]
    for table, is_data in tables:
        if not is_data:
            for part in (table, *table.select(f":scope > *, {_ROW_SELECTOR}, {_ROW_SELECTOR} > *")):
                part.tag = "div"
            continue
        for block in table.select(_BLOCK_SELECTOR):
            block.tag = "span"
            block.insert(0, Text(" "))
            block.append(Text(" "))
        if table.select_one("[rowspan], [colspan]"):
            _expand_spans(table)
    return [table for table, is_data in tables if is_data]


def _expand_spans(table: Element) -> None:
    """Repeat a cell in the rows that it spans, and add empty ones for its further columns."""
    budget = _MAX_ADDED_PER_CELL * len(table.select("td, th")) + 100
    active_spans: dict[int, tuple[int, str]] = {}  # by column: the last spanned row, and the text
    for row_index, row in enumerate(table.select(_ROW_SELECTOR)):
        column = 0
        for cell in [*row.select("td, th"), None]:
            while budget > 0 and active_spans.get(column, (-1, ""))[0] >= row_index:
                copy = Element("td", None, [Text(active_spans[column][1])])
                cell.insert_before(copy) if cell else row.append(copy)
                column, budget = column + 1, budget - 1
            if cell is None:
                break
            row_span = _pop_span(cell, "rowspan")
            width = max(1, min(_pop_span(cell, "colspan"), _MAX_COLSPAN, budget))
            if row_span > 1:
                text = cell.text if len(cell.text) <= _MAX_REPEATED_LENGTH else ""
                for offset in range(width):
                    active_spans[column + offset] = row_index + row_span - 1, "" if offset else text
            if width > 1:
                cell.insert_after(*(Element("td") for _ in range(width - 1)))
            column, budget = column + width, budget - width + 1


def _pop_span(cell: Element, name: str) -> int:
    if (value := cell.attr(name)) is None:
        return 1
    del cell.attrs[name]
    value = value.strip()[:5]
    return int(value) if value.isdecimal() else 1
