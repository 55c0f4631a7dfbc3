"""The filenames that web servers use as a directory's index page."""

_STEMS = ("index", "default")
_EXTENSIONS = ("htm", "html", "shtm", "shtml", "xhtm", "xhtml", "php", "asp", "aspx", "jsp", "cfm")

INDEX_STEM_PATTERN = f"(?:{'|'.join(_STEMS)})"
INDEX_FILENAMES = frozenset(f"{stem}.{extension}" for stem in _STEMS for extension in _EXTENSIONS)


def strip_index_filename(url: str) -> str:
    """Remove a trailing index filename, matched case-insensitively, and the slash before it."""
    directory, _, filename = url.rpartition("/")
    return directory if filename.lower() in INDEX_FILENAMES else url
