"""Writes sitemaps.org sitemaps: one host per file, split at the protocol's size limits."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from html import escape
from itertools import chain
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from webatlas.core.errors import UsageError
from webatlas.core.models.outcomes import INDEXABLE_OUTCOMES
from webatlas.core.parsing.urls import get_host, get_origin
from webatlas.reports.exports.output_file import replace_output_file
from webatlas.reports.exports.tables import Tables
from webatlas.storage.repository.catalogue import Entry

MAX_SITEMAP_URLS = 50_000
MAX_SITEMAP_BYTES = 50 * 1024 * 1024
_MAX_URL_LENGTH = 2047
_ENVELOPE_BYTES = 200


def write_sitemaps(tables: Tables, output: Path | BinaryIO, is_directory: bool) -> None:
    """Write one host's sitemap to `output`, or each host's to `output/HOST/sitemap.xml`."""
    roots: dict[str, list[str]] = {}
    for site in tables.sites():
        for host in site.hosts:
            roots.setdefault(host, []).append(site.url)
    if isinstance(output, Path) and (is_directory or output.is_dir()):
        for host, sites in roots.items():
            host_directory = output / quote(host, safe="").strip(".")
            host_directory.mkdir(parents=True, exist_ok=True)
            _write_files(_iter_entries(tables, host, sites), host_directory / "sitemap.xml")
        return
    if len(roots) != 1:
        raise UsageError(
            f"a sitemap lists one host, and these pages are on {len(roots)}: "
            "choose one with --site, or write one for each with -o DIRECTORY/"
        )
    entries = _iter_entries(tables, *roots.popitem())
    if isinstance(output, Path):
        _write_files(entries, output)
        return
    parts = _iter_sitemap_files(entries)
    part = next(parts)
    if next(parts, None):
        raise UsageError("this sitemap needs several files: specify the index with -o sitemap.xml")
    output.write(part)


def _iter_entries(tables: Tables, host: str, sites: list[str]) -> Iterator[Entry]:
    for node in (node for site in sites for node in tables.results.iter_nodes(site)):
        entry = tables.catalogue.get_entry(node.url) if get_host(node.url) == host else None
        if entry and entry.outcome in INDEXABLE_OUTCOMES and not node.duplicate_of:
            yield entry


def _write_files(entries: Iterator[Entry], path: Path) -> None:
    """Write the sitemap to `path`. If split, `path` is an index of parts at the host's root."""
    first_entry = next(entries, None)
    parts = _iter_sitemap_files(chain([first_entry] if first_entry else [], entries))
    root_document = next(parts)
    if first_entry and (second_part := next(parts, None)):
        index_lines = []
        for number, part in enumerate(chain([root_document, second_part], parts), 1):
            name = f"{path.stem}-{number}{path.suffix}"
            _write_file(path.with_name(name), part)
            url = escape(f"{get_origin(first_entry.url)}/{quote(name)}")
            index_lines.append(f"<sitemap><loc>{url}</loc></sitemap>\n")
        root_document = _format_document("sitemapindex", index_lines)
    _write_file(path, root_document)


def _write_file(path: Path, data: bytes) -> None:
    with replace_output_file(path) as file:
        file.write(data)


def _iter_sitemap_files(entries: Iterable[Entry]) -> Iterator[bytes]:
    lines: list[str] = []
    size = _ENVELOPE_BYTES
    for entry in entries:
        # Browser-style URLs may contain unescaped characters that RFC 3986 does not allow.
        origin = get_origin(entry.url)
        url = origin + quote(entry.url[len(origin) :], safe="%/:?@!$&'()*+,;=")
        if len(url) > _MAX_URL_LENGTH:
            continue
        line = f"<url><loc>{escape(url)}</loc>{_format_lastmod(entry)}</url>\n"
        if len(lines) == MAX_SITEMAP_URLS or size + len(line) > MAX_SITEMAP_BYTES:
            yield _format_document("urlset", lines)
            lines, size = [], _ENVELOPE_BYTES
        lines.append(line)
        size += len(line)
    yield _format_document("urlset", lines)


def _format_lastmod(entry: Entry) -> str:
    with suppress(ValueError, OverflowError):
        return f"<lastmod>{parsedate_to_datetime(entry.visit.last_modified).date()}</lastmod>"
    return ""


def _format_document(root_tag: str, lines: list[str]) -> bytes:
    start_tag = f'<{root_tag} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">'
    declaration = '<?xml version="1.0" encoding="UTF-8"?>'
    return f"{declaration}\n{start_tag}\n{''.join(lines)}</{root_tag}>\n".encode()
