"""Updates the embedded search index in a single commit."""

import shutil
from collections.abc import Iterable, Iterator
from typing import Self

import tantivy

from webatlas.search.document import (
    IndexFields,
    SearchDocument,
    format_page_term,
    hash_values,
    iter_unindexed_documents,
)
from webatlas.search.schema import SCHEMA, get_index_path, open_utf8_path
from webatlas.storage.repository.data_directory import DataDirectory

_WRITER_MEMORY_BYTES = 256_000_000


class IndexUpdater:
    """A context manager that commits on successful exit. Only one may be open at a time.

    Pages are updated in groups. Each group's input hash and each page's version are stored in the
    index itself, so they are always consistent with its content.
    """

    def __init__(self, data_directory: DataDirectory) -> None:
        path = get_index_path(data_directory)
        path.mkdir(parents=True, exist_ok=True)
        for other_version in set(data_directory.derived.glob("search.*")) - {path}:
            shutil.rmtree(other_version)
        with open_utf8_path(path) as name:
            try:
                index = tantivy.Index(SCHEMA, name)
            except ValueError:  # Corrupt, partly copied, or written by another tantivy release.
                shutil.rmtree(path)
                path.mkdir()
                index = tantivy.Index(SCHEMA, name)
        self._indexed_versions: dict[str, set[str]] = {}
        all_query = tantivy.Query.all_query()
        for version, _ in index.searcher().terms_with_prefix("version", "", all_query):
            self._indexed_versions.setdefault(version.partition(" ")[0], set()).add(version)
        self._writer = index.writer(_WRITER_MEMORY_BYTES, 1)
        self._has_changes = False
        self.indexed_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type:
            self._writer.rollback()
        elif self._has_changes:
            self._writer.commit()
        self._writer.wait_merging_threads()

    def is_group_current(self, group: str, input_hash: str) -> bool:
        """Return whether `group` was last indexed with `input_hash`."""
        return _format_group_marker(group, input_hash) in self._indexed_versions.get(
            hash_values(group), ()
        )

    def replace_group(
        self, group: str, input_hash: str, pages: Iterable[SearchDocument]
    ) -> Iterator[SearchDocument]:
        """Replace the group's pages with `pages`. Yield those that need `add_document`."""
        key, marker = hash_values(group), _format_group_marker(group, input_hash)
        indexed_versions, current_versions = self._indexed_versions.get(key, set()), {marker}
        if marker not in indexed_versions:
            self._writer.add_document(tantivy.Document(version=marker))
            self._has_changes = True
        yield from iter_unindexed_documents(key, pages, indexed_versions, current_versions)
        self._delete_versions(indexed_versions - current_versions)
        self._indexed_versions[key] = current_versions

    def patch_group(
        self, group: str, previous_hash: str, input_hash: str, pages: Iterable[SearchDocument]
    ) -> Iterator[SearchDocument]:
        """Like `replace_group`, but retain other pages. The group must be at `previous_hash`."""
        self._delete_versions([_format_group_marker(group, previous_hash)])
        self._writer.add_document(tantivy.Document(version=_format_group_marker(group, input_hash)))
        for page in iter_unindexed_documents(hash_values(group), pages, set(), set()):
            self._writer.delete_documents_by_term("scopes", format_page_term(page.url))
            yield page

    def add_document(self, fields: IndexFields) -> None:
        """Add the `prepare_fields` output for a changed page."""
        self._writer.add_document(tantivy.Document.from_dict(fields, SCHEMA))
        self._has_changes = True
        self.indexed_count += 1

    def retain_groups(self, groups: Iterable[str]) -> None:
        """Delete the pages of every group that is not in `groups`."""
        for key in self._indexed_versions.keys() - map(hash_values, groups):
            self._delete_versions(self._indexed_versions.pop(key))

    def _delete_versions(self, versions: Iterable[str]) -> None:
        for version in versions:
            self._writer.delete_documents_by_term("version", version)
            self._has_changes = True


def _format_group_marker(group: str, input_hash: str) -> str:
    return f"{hash_values(group)} stamp {hash_values(input_hash)}"
