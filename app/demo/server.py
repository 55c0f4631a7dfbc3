"""Serves the demo's generated sites on loopback, so that `webatlas demo` needs no internet."""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from webatlas.app.demo.sites import HOSTS, Resource, generate_resources

# The port is part of every URL, so a second run can resume only on the same port.
PORT = 28417
_NOT_FOUND = Resource("<!doctype html><title>Not found</title><h1>Not found</h1>", status=404)


@dataclass(frozen=True)
class DemoWeb:
    """The seed URLs and DNS overrides for crawling a running demo server."""

    seeds: list[str]
    resolve: dict[str, str]  # IP address by hostname.


@contextmanager
def serve_demo() -> Iterator[DemoWeb]:
    """Serve the sites from a background thread until the context exits."""
    try:
        server = _Server(PORT)
    except OSError:
        server = _Server(0)
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            seeds = [f"http://{host}:{server.server_address[1]}/" for host in HOSTS]
            yield DemoWeb(seeds, dict.fromkeys(HOSTS, "127.0.0.1"))
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.resources = generate_resources(self.server_address[1])


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # An interrupted crawl closes its connections.
            super().handle()

    def do_GET(self) -> None:
        resource = self.server.resources.get(
            f"http://{self.headers['Host']}{self.path}", _NOT_FOUND
        )
        body = resource.text.encode()
        etag = f'"{zlib.crc32(body):x}"'
        is_unchanged = resource.status == 200 and self.headers["If-None-Match"] == etag
        self.send_response(304 if is_unchanged else resource.status)
        self.send_header("Content-Type", f"{resource.type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", etag)
        if resource.location:
            self.send_header("Location", resource.location)
        self.end_headers()
        if not is_unchanged:
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Disable request logging, which would overwrite the crawl's progress line."""
