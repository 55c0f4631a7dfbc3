"""The cells of an .xlsx workbook, as text.

python-calamine is not used because it allocates a dense grid: a 5 kB file with two distant cells
makes it request 3 GB, and a failed allocation aborts the process.
"""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

_MAX_PART_BYTES = 100 * 1024 * 1024
_MAX_COLUMN_COUNT = 1024

type Sheet = list[tuple[int, list[str]]]
"""Each row's number and cells."""


def read_sheets(content: bytes) -> Iterator[Sheet]:
    """Yield the visible sheets in order. Raise ValueError if `content` is not a workbook."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as package:
            parts = _read_relations(package, "xl/workbook.xml")
            strings = []
            if "xl/sharedStrings.xml" in package.namelist():
                strings = [
                    _extract_text(item) for item in _read_part(package, "xl/sharedStrings.xml")
                ]
            for sheet in _read_part(package, "xl/workbook.xml").iterfind(".//{*}sheet"):
                if sheet.get("state", "visible") == "visible":
                    name = posixpath.join("/xl", parts[_get_relation_id(sheet)]).lstrip("/")
                    yield _parse_sheet(
                        _read_part(package, name), strings, _read_relations(package, name)
                    )
    except zipfile.BadZipFile, zlib.error, LookupError, ElementTree.ParseError, RuntimeError:
        raise ValueError("it is not an .xlsx workbook, or is damaged") from None


def _parse_sheet(root: Element, strings: list[str], relations: dict[str, str]) -> Sheet:
    links = {
        link.get("ref"): relations.get(_get_relation_id(link), "")
        for link in root.iterfind(".//{*}hyperlink")
    }
    rows: Sheet = []
    for row in root.iterfind(".//{*}row"):
        cells: list[str] = []
        for cell in row.iterfind("{*}c"):
            text = cell.findtext("{*}v") or _extract_text(cell)
            text = strings[int(text)] if cell.get("t") == "s" and text else text
            # For a cell with a label such as "Website", use its hyperlink target.
            if (link := links.get(cell.get("r"), "")).startswith("http") and "." not in text:
                text = link
            if text and (column := _parse_column_index(cell.get("r", ""))) < _MAX_COLUMN_COUNT:
                cells += [""] * (column - len(cells)) + [text]
        rows.append((int(row.get("r") or len(rows) + 1), cells))
    return rows


def _parse_column_index(reference: str) -> int:
    letters = re.sub(r"[^A-Z]", "", reference)[:3]
    return sum((ord(letter) - 64) * 26**n for n, letter in enumerate(reversed(letters))) - 1


def _extract_text(item: Element) -> str:
    """Join the text runs of a string item, excluding phonetic guides."""
    paths = ("{*}t", "{*}r/{*}t", "{*}is/{*}t", "{*}is/{*}r/{*}t")
    return "".join(run.text or "" for path in paths for run in item.iterfind(path))


def _get_relation_id(element: Element) -> str:
    return next((value for name, value in element.items() if name.endswith("}id")), "")


def _read_relations(package: zipfile.ZipFile, part: str) -> dict[str, str]:
    directory, name = posixpath.split(part)
    if (path := f"{directory}/_rels/{name}.rels") not in package.namelist():
        return {}
    return {
        relation.get("Id", ""): relation.get("Target", "") for relation in _read_part(package, path)
    }


def _read_part(package: zipfile.ZipFile, name: str) -> Element:
    if package.getinfo(name).file_size > _MAX_PART_BYTES:
        raise ValueError(f"a workbook part is larger than {_MAX_PART_BYTES >> 20} MiB")
    return ElementTree.fromstring(package.read(name))
