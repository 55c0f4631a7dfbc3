"""The program that reads PDF and Office files for `webatlas.core.parsing.documents.reader`.

It reads length-prefixed files from stdin, and writes one line of JSON for each. The OS kills it if
it exceeds its limits. It is run by path, so it imports nothing from webatlas.
"""

import ctypes
import io
import json
import resource
import signal
import sys
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from xml.etree import ElementTree

import anydoc
import pypdfium2

type Fields = dict[str, str | list[str]]

# By local name, in OOXML's core properties and OpenDocument's meta.xml.
_PROPERTIES = {
    "title": "title",
    "description": "description",
    "creator": "author",
    "keywords": "keywords",
    "keyword": "keywords",
    "language": "language",
}
_PDF_PROPERTIES = {
    "Title": "title",
    "Subject": "description",
    "Author": "author",
    "Keywords": "keywords",
}


def parse_document(data: bytes, output_format: str) -> Fields:
    """Parse `data`, detecting its format from the content, as Content-Type is often wrong."""
    if output_format == "links":
        with closing(pypdfium2.PdfDocument(data)) as pdf:
            return {"links": list(dict.fromkeys(_iter_pdf_links(pdf)))}
    if b"%PDF-" in data[:1024] and not data.startswith(b"PK"):
        return _parse_pdf(data)
    if output_format == "markdown":
        return {"markdown": anydoc.to_markdown_bytes(data)}
    document = anydoc.to_document(data)
    blocks = [*document.blocks, *(block for note in document.notes for block in note.blocks)]
    headings = [block for block in blocks if block.kind == "heading"]
    return {
        **(_read_properties(data) if data.startswith(b"PK") else {}),
        "text": "\n".join(_iter_lines(blocks)),
        "headings": [line[:2000] for line in islice(_iter_lines(headings), 500)],
    }


def _parse_pdf(data: bytes) -> Fields:
    with closing(pypdfium2.PdfDocument(data)) as pdf:
        fields: Fields = {
            field: pdf.get_metadata_value(pdf_key) for pdf_key, field in _PDF_PROPERTIES.items()
        }
        texts = []
        for page in pdf:
            with closing(page):
                texts.append(page.get_textpage().get_text_bounded())
    # PDFium returns U+0002 for a hyphen that ends a line, which may or may not be part of the word.
    text = "\n\n".join(texts).replace("\r\n", "\n").strip()
    return {**fields, "text": text, "error": "" if text else "the PDF has no text layer"}


def _iter_pdf_links(pdf: pypdfium2.PdfDocument) -> Iterator[str]:
    """Yield the unresolved URI of each link annotation."""
    raw = pypdfium2.raw
    buffer = ctypes.create_string_buffer(8192)
    for page in pdf:
        with closing(page):
            position, link = ctypes.c_int(0), raw.FPDF_LINK()
            while raw.FPDFLink_Enumerate(page, position, link):
                action = raw.FPDFLink_GetAction(link)
                size = raw.FPDFAction_GetURIPath(pdf, action, buffer, len(buffer))
                if 1 < size <= len(buffer):
                    yield buffer.value.decode(errors="replace")


def _read_properties(data: bytes) -> dict[str, str]:
    values_by_field: dict[str, list[str]] = {}
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        for name in sorted({"docProps/core.xml", "meta.xml"}.intersection(package.namelist())):
            for element in ElementTree.fromstring(package.read(name)).iter():
                if (field := _PROPERTIES.get(element.tag.rpartition("}")[2])) and element.text:
                    values_by_field.setdefault(field, []).append(element.text)
    return {field: ", ".join(values)[:20_000] for field, values in values_by_field.items()}


def _iter_lines(blocks: list[anydoc.Block]) -> Iterator[str]:
    for block in blocks:
        if text := block.text or _join_inlines(block.content or []):
            yield text
        yield from _iter_lines(block.blocks or [])
        for item in block.list.items if block.list else []:
            yield from _iter_lines(item.blocks)
        for row in block.table.grid if block.table else []:
            cells = [" ".join(_iter_lines(slot.cell.blocks)) for slot in row if slot.cell]
            if any(cells):
                yield " | ".join(cells)


def _join_inlines(inlines: list[anydoc.Inline]) -> str:
    return "".join(
        "\n" if inline.kind == "line_break" else inline.text or _join_inlines(inline.content or [])
        for inline in inlines
    )


def serve_requests(cpu_seconds: float, memory_bytes: int, max_text_length: int) -> None:
    """Parse documents from stdin until it closes. The limits apply to each document."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # This fails on macOS, and on any system whose hard limit is already lower.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    while request := sys.stdin.buffer.readline():
        length, output_format = json.loads(request)
        data = sys.stdin.buffer.read(length)
        # Limit CPU time, so that the result does not depend on the machine's load.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        signal.setitimer(signal.ITIMER_REAL, 20 * cpu_seconds)
        try:
            fields = parse_document(data, output_format)
        except Exception as error:
            fields = {"error": str(error) or type(error).__name__}
        signal.setitimer(signal.ITIMER_REAL, 0)
        # The extra character lets the caller detect truncation.
        for name in {"text", "markdown"}.intersection(fields):
            fields[name] = fields[name][: max_text_length + 1]
        print(json.dumps(fields), flush=True)


if __name__ == "__main__":
    serve_requests(float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
