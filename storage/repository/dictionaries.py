"""The zstd dictionaries that `compact` trains and later crawls reuse.

Only writers need these files: each segment embeds a copy of its dictionary.
"""

from pathlib import Path
from urllib.parse import quote

from webatlas.storage.repository.data_directory import DataDirectory, write_atomically


def get_dictionary_path(data_directory: DataDirectory, tld: str, host: str | None = None) -> Path:
    """Return the dictionary path for a large `host`, or for `tld` if `host` is None."""
    name = f"host-{quote(host, safe='')[:200]}" if host else "cluster"
    return data_directory.dictionaries / tld / f"{name}.zdict"


def save_dictionary(path: Path, dictionary: bytes | None) -> None:
    """Save `dictionary` for later crawls, unless the existing one is over twice as large."""
    if dictionary and not (path.exists() and path.stat().st_size > 2 * len(dictionary)):
        write_atomically(path, dictionary)
