"""Removal of index filenames from URLs."""

import pytest

from webatlas.core.parsing.index_files import strip_index_filename


@pytest.mark.parametrize("filename", ["index.html", "index.php", "Default.aspx"])
def test_index_filename_is_stripped(filename):
    assert strip_index_filename(f"a.org/news/{filename}") == "a.org/news"


@pytest.mark.parametrize("path", ["", "reindex.html", "index.pdf", "index.php?page=2"])
def test_other_paths_are_unchanged(path):
    assert strip_index_filename(f"a.org/{path}") == f"a.org/{path}"
