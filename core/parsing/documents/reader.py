"""Reads PDF and Office files in a subprocess, so that a malformed file cannot crash the caller.

It is a plain subprocess, because a daemonic worker may not use `multiprocessing`. It is reused
for later documents, and exits when its stdin closes, even if its parent was killed.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from webatlas.core.parsing.links import MAX_LINKS
from webatlas.core.parsing.urls import resolve_url

CPU_SECONDS = 20.0
MEMORY_BYTES = 1 << 30
MAX_TEXT_LENGTH = 6_000_000  # characters
MAX_FIELD_LENGTH = 2000
MAX_ITEM_COUNT = 500  # headings, or keywords


class Document(msgspec.Struct):
    """A file's text and metadata."""

    title: str = ""
    description: str = ""
    keywords: str = ""
    author: str = ""
    language: str = ""
    published: str = ""  # as YYYY-MM-DD
    is_listing: bool = False
    headings: list[str] = []
    text: str = ""
    markdown: str = ""  # only on request, and only where the format has structure
    links: list[str] = []  # of a PDF, only on request
    error: str = ""


class DocumentReader:
    """Client of one reader subprocess, with CPU time and memory limits for each document."""

    def __init__(self, cpu_seconds: float = CPU_SECONDS, memory_bytes: int = MEMORY_BYTES) -> None:
        self._cpu_seconds = cpu_seconds
        self._memory_bytes = memory_bytes
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def read(self, body: bytes, as_markdown: bool = False) -> Document:
        return self._read_document(body, "markdown" if as_markdown else "text")

    def extract_pdf_links(self, body: bytes) -> list[str]:
        return self._read_document(body, "links").links

    def _read_document(self, body: bytes, output_format: str) -> Document:
        with self._lock:
            try:
                response = self._send_request(body, output_format)
            except BaseException:
                self.close()  # Otherwise the next request would read this response.
                raise
            if response.endswith(b"\n"):
                # Lone surrogates, which a broken file can give, cannot be stored.
                fields = json.dumps(json.loads(response), ensure_ascii=False)
                return msgspec.json.decode(fields.encode(errors="replace"), type=Document)
            if self.close() in (-signal.SIGPROF, -signal.SIGALRM):
                return Document(error=f"reading it took over {self._cpu_seconds:g} s")
            return Document(
                error=f"reading it crashed, or took over {self._memory_bytes >> 20} MiB"
            )

    def close(self) -> int | None:
        """Kill the subprocess and return its exit status, or None if there is none."""
        process, self._process = self._process, None
        if process is None:
            return None
        with suppress(BrokenPipeError), process:
            process.kill()
        return process.wait()

    def _send_request(self, body: bytes, output_format: str) -> bytes:
        if self._process is None or self._process.poll() is not None:
            self.close()
            script_path = Path(__file__).with_name("reader_process.py")
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    script_path,
                    *map(str, (self._cpu_seconds, self._memory_bytes, MAX_TEXT_LENGTH)),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"},
            )
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([len(body), output_format]).encode() + b"\n")
            self._process.stdin.write(body)
            self._process.stdin.flush()
        return self._process.stdout.readline()


def read_document(body: bytes, as_markdown: bool = False) -> Document:
    return _get_reader(os.getpid()).read(body, as_markdown)


def extract_pdf_links(url: str, body: bytes) -> list[str]:
    """Return the HTTP(S) URLs that the PDF at `url` links to, or [] if it is unreadable."""
    # A link is an object with the key /URI, which is visible unless it is in an object stream.
    if b"/URI" not in body and b"/ObjStm" not in body:
        return []
    raw_hrefs = _get_reader(os.getpid()).extract_pdf_links(body)[:MAX_LINKS]
    # PDF viewers treat an href such as www.example.org as a host, not as a relative path.
    hrefs = (f"http://{href}" if href.startswith("www.") else href for href in raw_hrefs)
    return list(dict.fromkeys(filter(None, (resolve_url(url, href) for href in hrefs))))


@cache
def _get_reader(process_id: int) -> DocumentReader:
    """Return the reader for `process_id`. A forked process must not share its parent's pipes."""
    reader = DocumentReader()
    atexit.register(reader.close)
    return reader
