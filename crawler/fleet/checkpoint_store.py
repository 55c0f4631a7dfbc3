"""Stores checkpoints beside the crawled pages, so that they outlive both worker and Redis."""

from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import msgspec

from webatlas.crawler.frontier.checkpoints import Checkpoint
from webatlas.crawler.frontier.embedded import get_instance_directory
from webatlas.storage.repository.bucket import Bucket
from webatlas.storage.repository.data_directory import write_atomically

_decode_checkpoint = msgspec.json.Decoder(Checkpoint).decode


class CheckpointStore:
    """The checkpoints of one crawl, in the bucket `store` or else in the data directory.

    Each file is written once under a unique name. All methods block.
    """

    def __init__(self, data_directory: Path, store: str, crawl_name: str) -> None:
        self._bucket = Bucket(store) if store else None
        self._key_prefix = f"checkpoints/{crawl_name}"
        self._directory = get_instance_directory(data_directory) / self._key_prefix
        self._own_names: list[str] = []

    def load_checkpoints(self) -> dict[str, Checkpoint]:
        """Return the checkpoints by file name."""
        checkpoints = {}
        for name in self._list_names():
            with suppress(FileNotFoundError):  # Another worker has superseded it.
                content = (
                    self._bucket.get(f"{self._key_prefix}/{name}")
                    if self._bucket
                    else (self._directory / name).read_bytes()
                )
                checkpoints[name] = _decode_checkpoint(content)
        return checkpoints

    def save_checkpoint(self, checkpoint: Checkpoint, superseded_names: list[str]) -> None:
        """Store `checkpoint`, then delete `superseded_names` and this worker's previous file."""
        name, content = f"{uuid4().hex}.json", msgspec.json.encode(checkpoint)
        obsolete_names = {*superseded_names, *self._own_names}
        if self._bucket:
            self._bucket.put(f"{self._key_prefix}/{name}", content)
            self._bucket.delete(f"{self._key_prefix}/{obsolete}" for obsolete in obsolete_names)
        else:
            write_atomically(self._directory / name, content)
            for obsolete in obsolete_names:
                (self._directory / obsolete).unlink(missing_ok=True)
        self._own_names = [name]

    def _list_names(self) -> list[str]:
        if self._bucket:
            return list(self._bucket.list_objects(self._key_prefix))
        return [path.name for path in self._directory.glob("*.json")]
