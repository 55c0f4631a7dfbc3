"""Selects the rows and the writer for an export, and writes output files atomically."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import Struct

from webatlas.core.errors import UsageError
from webatlas.core.models.rows import FINDING_DESCRIPTIONS, Link, Node, Site, Source
from webatlas.reports.exports import TABLE_FORMATS, TREE_FORMATS
from webatlas.reports.exports.formats import write_table
from webatlas.reports.exports.host_links import HostLink
from webatlas.reports.exports.output_file import replace_output_file
from webatlas.reports.exports.rows import (
    AssetRow,
    AuditRow,
    ChangeRow,
    ChunkRow,
    DocumentRow,
    PageRow,
    RunRow,
)
from webatlas.reports.exports.sitemap import write_sitemaps
from webatlas.reports.exports.tables import Tables
from webatlas.reports.exports.trees import format_json_tree, format_opml_tree, format_text_tree
from webatlas.reports.exports.warc import write_warc
from webatlas.reports.seeds.verdicts import SeedRow

type Output = str | os.PathLike[str] | BinaryIO

_ROW_TYPES: dict[str, type[Struct]] = {
    "seeds": SeedRow,
    "pages": PageRow,
    "links": Link,
    "tree": Node,
    "sites": Site,
    "sources": Source,
    "audit": AuditRow,
    "assets": AssetRow,
    "documents": DocumentRow,
    "chunks": ChunkRow,
    "changes": ChangeRow,
    "runs": RunRow,
}
_FILTER_OPTIONS = {"language", "kind", "min_words", "unique", "noindex"}
_DOCUMENT_OPTIONS = {"changed", "since", "workers", *_FILTER_OPTIONS}
_OPTIONS_BY_TABLE = {
    "links": {"by"},
    "audit": {"all_pages", "kind"},
    "assets": {"all_pages"},
    "documents": {"markdown", *_DOCUMENT_OPTIONS},
    "chunks": {"max_chars", *_DOCUMENT_OPTIONS},
    "changes": {"since", "moved"},
}
_TREE_WRITERS: dict[str, Callable[[Iterable[Node]], Iterator[str]]] = {
    "json": format_json_tree,
    "opml": format_opml_tree,
    "text": format_text_tree,
}
_SUFFIXES = {
    "jsonl": (".jsonl", ".ndjson"),
    "csv": (".csv",),
    "xlsx": (".xlsx",),
    "parquet": (".parquet",),
    "json": (".json",),
    "opml": (".opml",),
    "sitemap": (".xml",),
    "text": (".txt",),
    "warc": (".gz", ".warc"),
    "html": (".html",),
    "nginx": (".nginx",),
    "apache": (".htaccess",),
}


def export_table(
    tables: Tables, table: str, output: Output, format: str | None, options: dict[str, Any]
) -> None:
    target = resolve_output(output)
    if table not in (*_ROW_TYPES, "warc"):
        raise UsageError(f"there is no table {table!r}: choose from {', '.join(_ROW_TYPES)}, warc")
    if unknown_options := options.keys() - _OPTIONS_BY_TABLE.get(table, set()):
        raise UsageError(f"--{min(unknown_options).replace('_', '-')} does not apply to {table}")
    formats = {"tree": TABLE_FORMATS + TREE_FORMATS, "warc": ("warc",)}.get(table, TABLE_FORMATS)
    format = select_format(table, target, format, formats)
    if format == "sitemap":
        write_sitemaps(tables, target, is_directory=str(output).endswith("/"))
        return
    rows: Any = tables.iter_entries() if table == "warc" else getattr(tables, table)(**options)
    with open_output(target) as file:
        if table == "warc":
            write_warc(tables.catalogue, file, rows)
        elif (table, format) == ("audit", "xlsx"):
            _write_audit(tables, options, file)
        elif format in _TREE_WRITERS:
            file.writelines(piece.encode() for piece in _TREE_WRITERS[format](rows))
        else:
            write_table(
                rows, HostLink if options.get("by") == "host" else _ROW_TYPES[table], format, file
            )


def resolve_output(output: Output) -> Path | BinaryIO:
    return Path(output).expanduser() if isinstance(output, str | os.PathLike) else output


def select_format(
    table: str, target: Path | BinaryIO, format: str | None, formats: Sequence[str]
) -> str:
    """Return `format`, or else the one that the suffix of `target` implies, or `formats[0]`."""
    name = target.name.lower() if isinstance(target, Path) else ""
    if not format and "." in name:
        suffixes = {
            suffix: candidate for candidate in formats for suffix in _SUFFIXES.get(candidate, ())
        }
        if not (format := suffixes.get(name[name.rindex(".") :])):
            raise UsageError(
                f"cannot infer a format for {table} from the filename {name!r}: "
                f"use one of the suffixes {' '.join(suffixes)}, or give --format"
            )
    if format and format not in formats:
        raise UsageError(f"{table} cannot be written as {format}: choose from {', '.join(formats)}")
    return format or formats[0]


def _write_audit(tables: Tables, options: dict[str, Any], file: BinaryIO) -> None:
    from webatlas.reports.exports.workbook import open_workbook

    counts: Counter[str] = Counter()
    for site in tables.sites():
        counts.update(site.findings)
    kinds = [kind for kind in FINDING_DESCRIPTIONS if options.get("kind") in (None, kind)]
    with open_workbook(file) as book:
        summary = ((kind, counts[kind], FINDING_DESCRIPTIONS[kind]) for kind in kinds)
        book.add_sheet("summary", ("kind", "findings", "meaning"), summary)
        for kind in filter(counts.get, kinds):
            book.add_table(kind, AuditRow, tables.audit(options.get("all_pages", False), kind))


@contextmanager
def open_output(path: Path | BinaryIO) -> Iterator[BinaryIO]:
    """Open `path` for writing, atomically for a regular file. Yield a file object unchanged."""
    if not isinstance(path, Path):
        yield path
        return
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no directory {path.parent}")
    if path.is_symlink() or (path.exists() and not path.is_file()):  # Such as a pipe or a device.
        with path.open("wb") as file:
            yield file
    else:
        with replace_output_file(path) as file:
            yield file
