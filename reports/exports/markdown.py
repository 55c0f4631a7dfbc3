"""Converts documents to Markdown. A build stores no Markdown, so each body is parsed again."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

from webatlas.core.models.text_rules import TextRules
from webatlas.core.utils.batching import batch_by_size
from webatlas.core.utils.workers import create_local_pool
from webatlas.extraction.content.reader import extract_markdown
from webatlas.reports.exports.rows import DocumentRow
from webatlas.reports.lookup.pages import Page

_BATCH_BYTES = 1 << 20
_PAGE_OVERHEAD_BYTES = 5000  # The fixed cost of parsing a page, as an equivalent body size.

type _Batch = list[tuple[DocumentRow, bytes, TextRules]]


def convert_to_markdown[R](
    documents: Iterable[tuple[DocumentRow, Page]],
    create_rows: Callable[[DocumentRow], Iterable[R]],
    workers: int,
) -> Iterator[R]:
    """Yield the rows of each document, in order. `create_rows` runs in the worker processes."""
    convert = partial(_convert_batch, create_rows)
    return chain.from_iterable(create_local_pool(workers).map(convert, _iter_batches(documents)))


def to_single_row(document: DocumentRow) -> list[DocumentRow]:
    return [document]


def _iter_batches(documents: Iterable[tuple[DocumentRow, Page]]) -> Iterator[_Batch]:
    items = ((document, page.rendered, page.rules) for document, page in documents)
    return batch_by_size(items, lambda item: len(item[1]) + _PAGE_OVERHEAD_BYTES, _BATCH_BYTES)


def _convert_batch[R](create_rows: Callable[[DocumentRow], Iterable[R]], batch: _Batch) -> list[R]:
    for document, body, rules in batch:
        document.text = extract_markdown(body, document.content_type, document.url, rules)
    return [row for document, _, _ in batch for row in create_rows(document)]
