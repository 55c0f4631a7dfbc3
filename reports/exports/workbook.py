"""Streams tables to an Excel workbook. Strings are never converted to formulas or links."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import msgspec
import xlsxwriter
from msgspec import Struct

MAX_SHEET_ROWS = 1_048_575  # Excludes the header row. Further rows go to additional sheets.
_MAX_CELL_LENGTH = 32_000
_CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
_WIDE_COLUMN = re.compile(
    "url|pages?$|old$|new$|site|detail|title|text|related|meaning|parent|now|users"
)


class Workbook:
    """Adds formatted sheets to an XlsxWriter workbook."""

    def __init__(self, book: Any) -> None:
        self._book = book
        self._bold = book.add_format({"bold": True})

    def add_table(self, name: str, row_type: type[Struct], rows: Iterable[Struct]) -> None:
        self.add_sheet(name, row_type.__struct_fields__, map(msgspec.structs.astuple, rows))

    def add_sheet(self, name: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        sheet, last_row = self._create_sheet(name, columns), 0
        for index, row in enumerate(rows):
            sheet_index, row_offset = divmod(index, MAX_SHEET_ROWS)
            if sheet_index and not row_offset:
                sheet = self._create_sheet(f"{name} {sheet_index + 1}", columns)
            for column, value in enumerate(row):
                _write_cell(sheet, last_row := row_offset + 1, column, value)
        sheet.autofilter(0, 0, last_row, len(columns) - 1)

    def _create_sheet(self, name: str, columns: Sequence[str]) -> Any:
        sheet = self._book.add_worksheet(name)
        sheet.freeze_panes(1, 0)
        for column, heading in enumerate(columns):
            sheet.set_column(column, column, 55 if _WIDE_COLUMN.search(heading) else 16)
            sheet.write_string(0, column, heading, self._bold)
        return sheet


@contextmanager
def open_workbook(file: BinaryIO) -> Iterator[Workbook]:
    with TemporaryDirectory() as temporary_directory:
        options = {"constant_memory": True, "tmpdir": temporary_directory, "use_zip64": True}
        options |= {"remove_timezone": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
        with xlsxwriter.Workbook(path := f"{temporary_directory}/book.xlsx", options) as book:
            yield Workbook(book)
        with open(path, "rb") as workbook_file:  # Copied, because `file` may be a pipe.
            copyfileobj(workbook_file, file)


def _write_cell(sheet: Any, row: int, column: int, value: object) -> None:
    if isinstance(value, list):
        value = "\n".join("" if item is None else str(item) for item in value)
    elif isinstance(value, dict):
        value = msgspec.json.encode(value).decode()
    if isinstance(value, str):
        text = _CONTROL_CHARACTERS.sub(" ", value[:_MAX_CELL_LENGTH])
        # XlsxWriter treats a string enclosed in `<r>` tags as raw rich-text XML.
        sheet.write_string(row, column, f"{text} " if text.endswith("</r>") else text)
    elif isinstance(value, int | float | datetime):
        sheet.write(row, column, value)
