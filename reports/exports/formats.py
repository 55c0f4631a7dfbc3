"""Streams the rows of any table as JSON Lines, CSV, Parquet or an Excel workbook."""

import codecs
import csv
import re
from collections.abc import Iterable
from datetime import datetime
from typing import BinaryIO

import msgspec
from msgspec import Struct

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_MAX_EXCEL_CELL_LENGTH = 32_000


def write_table(
    rows: Iterable[Struct], row_type: type[Struct], format: str, file: BinaryIO
) -> None:
    if format == "jsonl":
        encode = msgspec.json.Encoder().encode
        file.writelines(encode(row) + b"\n" for row in rows)
    elif format == "xlsx":
        from webatlas.reports.exports.workbook import open_workbook

        with open_workbook(file) as book:
            book.add_table("table", row_type, rows)
    elif format == "parquet":
        from webatlas.reports.exports.parquet import write_parquet

        write_parquet(rows, row_type, file)
    else:
        _write_csv(rows, row_type, file, excel=format == "excel")


def _write_csv(rows: Iterable[Struct], row_type: type[Struct], file: BinaryIO, excel: bool) -> None:
    text = codecs.getwriter("utf-8-sig" if excel else "utf-8")(file)
    csv.writer(text).writerow(row_type.__struct_fields__)
    # Quote all text, or a spreadsheet that splits at ";" could evaluate the rest as a formula.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    max_length = _MAX_EXCEL_CELL_LENGTH if excel else None
    for row in rows:
        writer.writerow([_format_cell(value, max_length) for value in msgspec.structs.astuple(row)])


def _format_cell(value: object, max_length: int | None) -> object:
    if isinstance(value, list | dict | bool):
        value = _to_json(value)
    elif isinstance(value, datetime):
        value = msgspec.to_builtins(value)
    if not isinstance(value, str):
        return value
    text = _CONTROL_CHARACTERS.sub(" ", value[:max_length])
    return f"'{text}" if _FORMULA.match(text) else text


def _to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
