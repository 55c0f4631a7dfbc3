"""The rows of `export chunks`: each document's passages, or only the changed ones."""

from collections.abc import Callable, Iterable, Iterator

from webatlas.extraction.content.passages import split_passages
from webatlas.extraction.content.reader import extract_markdown
from webatlas.reports.changes.edits import load_previous_body
from webatlas.reports.changes.feed import Change
from webatlas.reports.exports.rows import ChunkRow, DocumentRow
from webatlas.storage.build_settings import BuildSettings
from webatlas.storage.repository.catalogue import Catalogue

MIN_CHUNK_LENGTH = 50  # Characters.


def iter_chunk_rows(document: DocumentRow, max_length: int) -> Iterator[ChunkRow]:
    """Yield the passages of a document whose text is Markdown."""
    for position, passage in enumerate(split_passages(document.url, document.text, max_length)):
        yield ChunkRow(
            id=passage.id,
            url=document.url,
            change="add",
            position=position,
            title=document.title,
            section_path=document.section_path,
            headings=passage.headings,
            language=document.language,
            text=passage.text,
        )


def iter_changed_chunks(
    catalogue: Catalogue,
    feed: Iterable[Change],
    get_document: Callable[[str], DocumentRow | None],
    max_length: int,
    is_filtered: bool,
) -> Iterator[ChunkRow]:
    """Yield, for each page in the feed, the ids to delete and then the passages to add."""
    settings = BuildSettings.load(catalogue.data_directory)
    for change in feed:
        url, previous_visit = change.url, change.previous_visit
        document = get_document(url) if change.kind != "deleted" else None
        new_rows = list(iter_chunk_rows(document, max_length)) if document else []
        old_headings: dict[str | None, list[str]] = {}
        if previous_visit and (body := load_previous_body(catalogue, previous_visit)) is not None:
            text = extract_markdown(
                body, previous_visit.content_type, url, settings.get_text_rules(url)
            )
            old_headings = {
                passage.id: passage.headings for passage in split_passages(url, text, max_length)
            }
        elif previous_visit:
            yield ChunkRow(None, url, "delete")
        ids = {row.id for row in new_rows}
        yield from (ChunkRow(id, url, "delete") for id in old_headings if id not in ids)
        # Resend all passages if the page may have been excluded before, or if its title changed.
        has_new_title = previous_visit is not None and previous_visit.title != change.title
        is_indexed = not (is_filtered or change.surviving_copy or has_new_title)
        yield from (
            row for row in new_rows if not is_indexed or old_headings.get(row.id) != row.headings
        )
