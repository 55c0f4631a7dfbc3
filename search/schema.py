"""The schema and the location of the search index.

tantivy's BM25 statistics include deleted documents, so an updated index would rank differently
from a fresh one. Instead, a stem's weight in a page is computed from that page only and indexed as
part of the term, and its IDF is computed from the live pages at query time.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import tantivy

from webatlas.storage.repository.data_directory import DataDirectory

INDEX_VERSION = 4
WEIGHT_LEVELS = 32  # A stem's weight in a page is quantized to this many levels.
LEVEL_SEPARATOR = "|"


class StoredFields(msgspec.Struct, array_like=True):
    """The stored fields that are needed to display a hit."""

    url: str
    ancestors: Sequence[str]
    title: str
    description: str
    text: str
    language: str
    type: str


def get_index_path(data_directory: DataDirectory) -> Path:
    return data_directory.derived / f"search.{INDEX_VERSION}"


def get_remote_marker_path(data_directory: DataDirectory) -> Path:
    """Return the path of the file that contains the OpenSearch index URL, if the build uses one."""
    return data_directory.derived / "index-address"


@contextmanager
def open_utf8_path(path: Path) -> Iterator[str]:
    """Yield a UTF-8 path that resolves to `path`, because tantivy accepts only UTF-8."""
    if str(path).isprintable():
        yield str(path)
        return
    # tantivy resolves the symlink once, when it opens the index.
    with TemporaryDirectory() as temporary_directory:
        Path(temporary_directory, "index").symlink_to(path.absolute())
        yield f"{temporary_directory}/index"


def _build_schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("weights", tokenizer_name="whitespace", index_option="basic")  # stem|7
    builder.add_text_field("words", tokenizer_name="whitespace")  # Every word, for phrases.
    builder.add_text_field("names", tokenizer_name="whitespace")  # Title, headings, anchors, .net
    builder.add_text_field("scopes", tokenizer_name="whitespace", index_option="basic")  # lang:de
    builder.add_text_field("version", tokenizer_name="raw", index_option="basic")
    builder.add_text_field("cluster", tokenizer_name="raw", index_option="basic", fast=True)
    builder.add_integer_field("id", fast=True)
    builder.add_integer_field("original", fast=True)  # The id that duplicates share.
    builder.add_float_field("standing", fast=True)  # Static boost from page rank and source rank.
    builder.add_bytes_field("stored", stored=True)
    return builder.build()


SCHEMA = _build_schema()
