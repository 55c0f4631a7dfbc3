"""Parses seeds from URLs, bare domains, text files, spreadsheets and JSON pushed to Redis."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import can_ada
import msgspec

from webatlas.core.errors import UsageError
from webatlas.core.parsing.domains import get_registered_domain, is_ip_address
from webatlas.core.parsing.markup import decode_body
from webatlas.core.parsing.urls import canonicalize_url, extract_scheme, get_host, get_hostname
from webatlas.core.utils.lazy_regex import compile_lazily

# Whitespace, and the invisible characters that pasted text often contains.
_PADDING = " \t\v\f\x1a\xa0\u200b\u200e\u200f\u202a\u202c\u202f\u2060\u3000\ufeff"
_QUOTED = compile_lazily(r"""["'“‘<](.*)["'”’>]""")
_HOST_NAME = compile_lazily(r"[\w-]+(?:\.[\w-]+)*\.?")
_PRIVATE_SUFFIXES = frozenset(
    {
        "corp",
        "example",
        "home",
        "internal",
        "intranet",
        "invalid",
        "lan",
        "local",
        "localhost",
        "test",
    }
)
_COLUMN_NAME = compile_lazily(r"(?:url|seed|web ?site|home ?page|domain|address|link)s?", re.I)
_DELIMITERS = "\t;,|"
_SAMPLED_ROWS = 200
_MAX_CELL_LENGTH = 1000
# OLE (old workbooks), gzip and PDF.
_BINARY_MAGICS = (b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"%PDF")

type _Row = tuple[int, list[str]]  # a line number and its cells


class Seed(msgspec.Struct, frozen=True):
    """A start URL, with its credentials and metadata."""

    url: str
    login: str | None = None  # `user:password`, which `url` never contains
    guessed: bool = False  # no scheme was given: `url` has https, with a fallback to http
    meta: dict[str, Any] | None = None
    columns: dict[str, str] | None = None  # the other cells in its row of a table

    def __repr__(self) -> str:
        return f"Seed({self.url!r})"  # keeps the password out of logs


class _PushedSeed(msgspec.Struct):
    url: str
    meta: dict[str, Any] | None = None
    method: str = "GET"


def read_seeds(arguments: Iterable[str]) -> tuple[list[Seed], list[str]]:
    """Return the distinct seeds in URLs, domains and files, and a message for each bad line."""
    seeds: dict[str, Seed] = {}
    warnings: list[str] = []
    for argument in arguments:
        path = os.path.expanduser(argument)
        is_file = os.path.exists(path) and not os.path.isdir(path)
        for seed in (
            _read_seed_file(Path(path), warnings) if is_file else [_parse_argument(argument)]
        ):
            seeds[seed.url] = _merge_seeds(seeds[seed.url], seed) if seed.url in seeds else seed
    return list(seeds.values()), warnings


def _merge_seeds(first: Seed, second: Seed) -> Seed:
    """Merge two seeds with the same URL, retaining the cells of both rows."""
    columns = dict(first.columns or {})
    for name, cell in (second.columns or {}).items():
        if cell not in columns.setdefault(name, cell).split("; ") and cell != columns[name]:
            columns[name] = f"{columns[name]}; {cell}"[:_MAX_CELL_LENGTH]
    return msgspec.structs.replace(second if second.login else first, columns=columns or None)


def parse_pushed_seed(raw: bytes) -> Seed:
    """Read one entry of scrapy-redis's start_urls key: a URL, or JSON with `url` and `meta`."""
    try:
        text = raw.decode().strip().strip(_PADDING)
        pushed = (
            msgspec.json.decode(text, type=_PushedSeed) if text[:1] in "{[" else _PushedSeed(text)
        )
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"neither a URL nor a JSON object with a url: {error}") from error
    if pushed.method.upper() != "GET":
        raise ValueError(f"only GET is supported, not {_redact_and_quote(pushed.method)}")
    return msgspec.structs.replace(_parse_seed(pushed.url), meta=pushed.meta or None)


def _parse_argument(argument: str) -> Seed:
    try:
        return _parse_seed(argument)
    except ValueError as error:
        if extract_scheme(argument):
            raise UsageError(f"bad seed: {error}") from error
        if os.path.isdir(argument):
            raise UsageError(
                f"{_redact_and_quote(argument)} is a directory, not a seed file"
            ) from error
        raise UsageError(
            f"no such seed file: {_redact_and_quote(argument)} "
            "(for a host, prefix it with http:// or https://)"
        ) from error


def _parse_seed(text: str) -> Seed:
    """Parse a URL or a bare host. Raise ValueError if `text` is neither."""
    text = text.strip().strip(_PADDING)
    text = quoted[1].strip() if (quoted := _QUOTED.fullmatch(text)) else text
    scheme = extract_scheme(text)
    if scheme not in ("", "http", "https"):
        raise ValueError(f"{_redact_and_quote(text)} is not an http or https URL")
    schemeless = text.removeprefix("//")
    absolute_url = text if scheme else "https://" + schemeless
    url = canonicalize_url(absolute_url) if absolute_url.isprintable() else None
    if url is None or not (
        is_ip_address(name := get_hostname(get_host(url))) or _HOST_NAME.fullmatch(name)
    ):
        raise ValueError(f"{_redact_and_quote(text)} has no valid host and port")
    parsed = can_ada.parse(absolute_url)
    login = f"{unquote(parsed.username)}:{unquote(parsed.password)}"
    if not scheme and (parsed.has_credentials() or not _is_unambiguous_host(name, schemeless)):
        raise ValueError(f"{_redact_and_quote(text)} is not a URL or a domain with a known suffix")
    return Seed(url, login if parsed.has_credentials() else None, guessed=not scheme)


def _is_unambiguous_host(name: str, text: str) -> bool:
    """Distinguish a bare host from `seeds.txt`, `URL` or `3.5`, which are also valid hosts."""
    if text.startswith(("/", "\\")):
        return False
    if is_ip_address(name):
        return text.startswith((name, "["))
    name = name.rstrip(".")
    if name == "localhost" or re.match(r"[^/]*:\d", text):
        return True
    # The `www.` prefix accepts a name that is itself a public suffix, such as gov.uk.
    return "." in name and (
        name.rpartition(".")[2] in _PRIVATE_SUFFIXES or bool(get_registered_domain("www." + name))
    )


def _redact_and_quote(text: str) -> str:
    """Quote `text` for a message, without credentials or control characters."""
    if "@" in text:
        scheme = re.match(r"\w+://", text)
        text = f"{scheme[0] if scheme else ''}...@{text.rpartition('@')[2]}"
    # A non-numeric port may be the password of a URL that lacks `@host`.
    text = re.sub(r"(://[^/:\[]*:)(?!\d+(?:/|$))[^/]+", r"\1...", text[:400])
    return repr(text if len(text) <= 200 else text[:197] + "...")


def _read_seed_file(path: Path, warnings: list[str]) -> list[Seed]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the seed file {path}: {error.strerror}") from error
    if content.startswith(_BINARY_MAGICS):
        raise UsageError(f"the seed file {path} is not text: save it as CSV, text or .xlsx")
    if content.startswith(b"PK\x03\x04"):
        rows, is_table = _read_workbook_rows(path, content), True
    else:
        lines = re.split(r"\r\n?|\n", decode_body(content, "")[0])
        delimiter = _detect_delimiter(lines, is_table=path.suffix.lower() in (".csv", ".tsv"))
        rows, is_table = list(_iter_rows(lines, delimiter)), bool(delimiter)
    columns = _detect_url_columns(rows) if is_table and rows else [0]
    header: list[str] = []
    seeds: list[Seed] = []
    errors: list[str] = []
    for line_number, cells in rows:
        other_cells = _map_cells_to_columns(cells, header, columns)
        for cell in [
            cells[column] for column in columns if column < len(cells) and cells[column]
        ] or [""]:
            try:
                seeds.append(
                    msgspec.structs.replace(_parse_cell(cell, is_table), columns=other_cells)
                )
            except ValueError as error:
                # Text above the first seed is a title or a header.
                if seeds or ":/" in cell or re.fullmatch(r"\S*\w\.\w\S*", cell[:400]):
                    errors.append(f"{path}, line {line_number}: {error}")
                else:
                    header = cells
    if not seeds:
        raise UsageError(
            f"no seed in {errors[0]}" if errors else f"no seed in {path}: no line is a URL"
        )
    warnings += errors
    return seeds


def _read_workbook_rows(path: Path, content: bytes) -> list[_Row]:
    """Return the rows of the first sheet that has a seed."""
    from webatlas.core.parsing.workbooks import read_sheets  # imports an XML parser

    try:
        for sheet in read_sheets(content):
            rows = [(n, [cell.strip().strip(_PADDING) for cell in cells]) for n, cells in sheet]
            rows = [(number, cells) for number, cells in rows if any(cells)]
            if any(_is_seed(cell) for _, cells in rows[:_SAMPLED_ROWS] for cell in cells):
                return rows
    except ValueError as error:
        raise UsageError(f"cannot read the seed file {path}: {error}") from None
    return []


def _map_cells_to_columns(
    cells: list[str], header: list[str], skipped: list[int]
) -> dict[str, str] | None:
    cells_by_name: dict[str, str] = {}
    for column, cell in enumerate(cells):
        if cell and column not in skipped:
            name = header[column][:_MAX_CELL_LENGTH] if column < len(header) else ""
            # Another URL in the row may contain the same password as the seed.
            text = re.sub(r"://[^/\s]*@", "://", cell[:_MAX_CELL_LENGTH])
            cells_by_name[
                name if name and name not in cells_by_name else f"column {column + 1}"
            ] = text
    return cells_by_name or None


def _parse_cell(cell: str, in_table: bool) -> Seed:
    if not cell:
        raise ValueError("the column of URLs is empty")
    seed = _parse_seed(cell)
    if not in_table and " " in cell:
        raise ValueError(
            f"{_redact_and_quote(cell)} has a space: encode it as %20, or start a comment with #"
        )
    return seed


def _is_seed(cell: str) -> bool:
    try:
        _parse_cell(cell, in_table=False)
    except ValueError:
        return False
    return True


def _iter_rows(lines: list[str], delimiter: str) -> Iterator[_Row]:
    """Yield the rows that are neither blank nor comments."""
    position = 0
    while position < len(lines):
        line_number, line = position + 1, lines[position]
        cells, line_count = [re.split(r"\s#", line)[0].strip().rstrip(",;")], 1
        if delimiter and not line.lstrip().startswith("#"):
            rest = (lines[index] + "\n" for index in range(position, len(lines)))
            reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                cells, line_count = next(reader), reader.line_num
            except csv.Error:  # An unbalanced quote must not consume the following lines.
                cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
        position += line_count
        cells = [cell.strip().strip(_PADDING) for cell in cells]
        is_comment = cells and cells[0].startswith("#") and not re.match(r"#\d+$", cells[0])
        if any(cells) and not is_comment:
            yield line_number, cells


def _detect_delimiter(lines: list[str], is_table: bool) -> str:
    """Return the column delimiter, or "" for a plain list, whose URLs may contain commas."""
    nonblank = (line for line in lines if line.strip() and not line.startswith("# "))
    sample = list(islice(nonblank, _SAMPLED_ROWS))
    if not is_table and all(_is_seed(cells[0]) for _, cells in _iter_rows(sample, "")):
        return ""
    best, max_split_count = "", 0
    for delimiter in _DELIMITERS:
        rows = [cells for _, cells in _iter_rows(sample, delimiter)]
        widths = [len(cells) for cells in rows if any(map(_is_seed, cells))]
        split_count = sum(len(cells) > 1 for cells in rows)
        # A header takes precedence: under a single-column header, commas belong to the URLs.
        header = next((cells for cells in rows if any(map(_COLUMN_NAME.fullmatch, cells))), None)
        is_split = len(header) > 1 if header else 2 * sum(n > 1 for n in widths) > len(widths)
        if is_split and widths and split_count > max_split_count:
            best, max_split_count = delimiter, split_count
    return best


def _detect_url_columns(rows: list[_Row]) -> list[int]:
    """Return the index of the seed column, or all indexes if every cell is a seed."""
    sample = [cells for _, cells in rows[:_SAMPLED_ROWS]]
    seeds_by_row = [
        {column: cell for column, cell in enumerate(cells) if _is_seed(cell)} for cells in sample
    ]
    columns = sorted(set().union(*seeds_by_row))
    if all(
        len(seeds) == sum(map(bool, cells))
        for seeds, cells in zip(seeds_by_row, sample, strict=True)
    ):
        return list(range(max(len(cells) for _, cells in rows)))
    first = next((index for index, seeds in enumerate(seeds_by_row) if seeds), 0)
    header = dict(enumerate(sample[first - 1])) if first else {}
    counts = {column: sum(column in seeds for seeds in seeds_by_row) for column in columns}

    def score_column(column: int) -> tuple[bool, ...]:
        return (
            2 * counts[column] > max(counts.values()),
            bool(_COLUMN_NAME.search(header.get(column, ""))),
            any(extract_scheme(seeds.get(column, "")) for seeds in seeds_by_row),
        )

    return [max(columns, key=score_column, default=0)]
