"""Logs the outcome of each request in an add-on spider's latest run, for `webatlas why`."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from webatlas.core.models.visit import Run, Visit
from webatlas.core.parsing.urls import compute_url_id
from webatlas.crawler.storage_protocols import RecordWriter
from webatlas.storage.repository.writer import SYNC_SECONDS

_encode_json = msgspec.json.Encoder().encode
_decode_visit = msgspec.json.Decoder(Visit).decode


class Journal:
    """A `RecordWriter` for JSON Lines files. It forwards runs and flushes to `page_store`."""

    def __init__(
        self, data_directory: Path, name: str, page_store: RecordWriter | None = None
    ) -> None:
        self._directory = data_directory / "spiders" / name
        self._page_store = page_store
        self.store = page_store.store if page_store else ""
        self.commit_seconds = page_store.commit_seconds if page_store else SYNC_SECONDS
        self._run_id = 0
        self._lines: list[bytes] = []

    @property
    def is_full(self) -> bool:
        return bool(self._page_store and self._page_store.is_full)

    @property
    def is_flush_due(self) -> bool:
        return not self._page_store or self._page_store.is_flush_due

    @staticmethod
    def list_crawl_names(data_directory: Path) -> list[str]:
        """Return the add-on crawls that have run in `data_directory`, most recent first."""
        runs = sorted(data_directory.glob("spiders/*/run.json"), key=os.path.getmtime, reverse=True)
        return [path.parent.name for path in runs]

    def get_last_run(self) -> Run | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self._directory / "run.json").read_bytes(), type=Run)
        return None

    def find_latest_visit(self, hex_url_id: str) -> Visit | None:
        matches = (
            visit for visit in self._iter_visits() if compute_url_id(visit.url).hex() == hex_url_id
        )
        return max(matches, key=lambda visit: visit.time, default=None)

    def append(self, visit: Visit, head: bytes = b"", body: bytes | None = None) -> None:
        self._lines.append(_encode_json(msgspec.structs.replace(visit, time=time.time())) + b"\n")

    def write_run(self, run: Run) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        (self._directory / "run.json").write_bytes(_encode_json(run))
        for path in self._directory.glob("*.jsonl"):
            if path.stem != str(run.id):
                path.unlink(missing_ok=True)
        if self._page_store:
            self._page_store.write_run(run)

    def select_run(self, run: Run) -> None:
        self._run_id = run.id
        if self._page_store:
            self._page_store.select_run(run)

    async def flush(self) -> None:
        if self._lines:
            lines, self._lines = self._lines, []
            with (self._directory / f"{self._run_id}.jsonl").open("ab") as file:
                file.write(b"".join(lines))
        if self._page_store:
            await self._page_store.flush()

    def close(self) -> None:
        if self._page_store:
            self._page_store.close()

    def _iter_visits(self) -> Iterator[Visit]:
        for path in self._directory.glob("*.jsonl"):
            with path.open("rb") as lines:
                for line in lines:
                    with suppress(msgspec.DecodeError):  # A crash may leave a partial line.
                        yield _decode_visit(line)
