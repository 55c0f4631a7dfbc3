"""Findings about titles, descriptions and main headings that are missing or repeated."""

from collections.abc import Iterator

from webatlas.core.models.rows import Node
from webatlas.extraction.outline import Outline
from webatlas.storage.derived.audits import StoredFinding

_MAX_QUOTE_LENGTH = 100  # Characters.


class MetadataAudit:
    """Collects the title, description and main heading of each page, to compare them per site."""

    def __init__(self) -> None:
        self._urls_by_text: dict[tuple[str, str, str], list[str]] = {}  # By site, kind and text.

    def add_page(self, node: Node, outline: Outline) -> None:
        if node.duplicate_of or outline.canonical not in (None, node.url):
            return  # A duplicate is expected to repeat its original's metadata.
        if (audit_data := outline.audit_data).ids is None:
            return  # The page exceeded the parse limits.
        texts = {
            "title": node.title,
            "description": audit_data.description,
            "heading": audit_data.heading,
        }
        for kind, text in texts.items():
            self._urls_by_text.setdefault((node.site, kind, text), []).append(node.url)

    def iter_findings(self) -> Iterator[StoredFinding]:
        for (site, kind, text), urls in self._urls_by_text.items():
            if not text:
                yield from (StoredFinding(site, kind, url, "missing") for url in urls)
            elif len(urls) > 1:
                detail = f"the same on {len(urls):,} pages: “{text[:_MAX_QUOTE_LENGTH]}”"
                for url in urls:
                    other_url = urls[1] if url == urls[0] else urls[0]
                    yield StoredFinding(site, kind, url, detail, other_url)
