"""A generated web of any size, served on loopback addresses (Linux).

    python benchmarks/web.py --hosts 8 --pages 500 > seeds.txt

prints the seeds and serves until Ctrl-C. Host n is 127.1.0.0 + n + 1. Its pages form a tree, and
each has a menu, a breadcrumb, its siblings and children, and links to a few other pages.
"""

import argparse
import asyncio
import gzip
import itertools
import multiprocessing
import random
import re
import resource
import signal
import socket
import ssl
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, fields
from ipaddress import IPv4Address
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import cast

import trustme
import uvloop

_FAN_OUT = 12
_PARAGRAPHS = 10_000
_FIRST_ADDRESS = IPv4Address("127.1.0.1")
_PAGE_NUMBER = re.compile(rb"-(\d+)/$")
_FORK = multiprocessing.get_context("fork")  # The server inherits its sockets and counters.


@dataclass(frozen=True)
class Shape:
    """The size and HTTP features of a generated web."""

    hosts: int = 8
    pages: int = 500  # Per host.
    size: int = 30_000  # Approximate bytes per page.
    script: int = 0  # Additional bytes of inline script, which dominates modern pages.
    latency: float = 0.0  # Seconds before each response.
    gzip: bool = False
    https: bool = False
    etags: bool = False
    seed: int = 1


class Pages:
    """Renders any page on demand from pregenerated paragraphs."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        rng = random.Random(shape.seed)
        syllables = [first + second for first in "bdfghklmnprstvw" for second in "aeiou"]
        words = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(20_000)]
        zipf = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))

        def generate_phrase(length: int) -> str:
            return " ".join(rng.choices(words, cum_weights=zipf, k=length))

        self._paragraphs = [
            f'<div class="block"><h2>{generate_phrase(3)}</h2>\n'
            f"<p>{generate_phrase(20)} <em>{generate_phrase(2)}</em> {generate_phrase(18)} "
            f'<code class="term"><span>{generate_phrase(1)}</span></code>.</p></div>\n'
            for _ in range(_PARAGRAPHS)
        ]
        self._paragraph_size = sum(map(len, self._paragraphs)) // _PARAGRAPHS
        self._data = [
            f'{{"id":{n},"label":"{generate_phrase(4)}","visible":true}},' for n in range(2000)
        ]
        self.paths, self._titles = ["/"], ["Home"]
        for number in range(1, shape.pages):
            name = rng.choice(words)
            self.paths.append(f"{self.paths[_get_parent(number)]}{name}-{number}/")
            self._titles.append(f"{name.title()} {generate_phrase(2)}")
        self._items = [
            f'<li><a href="{path}">{title}</a></li>\n'
            for path, title in zip(self.paths, self._titles, strict=True)
        ]

    def find_page_number(self, path: bytes) -> int | None:
        number = int(match[1]) if (match := _PAGE_NUMBER.search(path)) else 0
        return number if number < len(self.paths) and self.paths[number].encode() == path else None

    def render_html(self, host: int, number: int) -> bytes:
        rng = random.Random(hash((self.shape.seed, host, number)))
        title = f"{self._titles[number]} | Site {host}"
        head = f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title>\n'
        main = f"<main><h1>{self._titles[number]}</h1><ul>{self._render_children(number)}</ul>\n"
        if self.shape.size >= 5000:  # Smaller pages link only to their children.
            trail, ancestor = "", number
            while ancestor:
                ancestor = _get_parent(ancestor)
                trail = self._items[ancestor] + trail
            related = "".join(rng.choices(self._items, k=self.shape.size // 2000))
            head += (
                f"<nav><ul>{self._render_children(0)}</ul></nav>"
                f'<ol class="breadcrumb">{trail}</ol>\n'
                f"<aside><ul>{self._render_children(_get_parent(number))}</ul>"
                f"<ul>{related}</ul></aside>\n"
            )
        count = max(1, (self.shape.size - len(head) - len(main)) // self._paragraph_size)
        text = "".join(rng.choices(self._paragraphs, k=count))
        if self.shape.script:
            data = "".join(rng.choices(self._data, k=self.shape.script // 60))
            head += f"<script>window.state=[{data}]</script>\n"
        return f"{head}{main}{text}</main></html>\n".encode()

    def _render_children(self, number: int) -> str:
        return "".join(self._items[number * _FAN_OUT + 1 : (number + 1) * _FAN_OUT + 1])


def _get_parent(number: int) -> int:
    return max(number - 1, 0) // _FAN_OUT


class Web:
    """A running web. The server counts requests, so results do not rely on crawler statistics."""

    def __init__(self, shape: Shape, seeds: list[str], ca_file: Path | None) -> None:
        self.shape, self.seeds, self.ca_file = shape, seeds, ca_file
        self.hits = _FORK.RawArray("I", shape.hosts * shape.pages)
        self.cpu = _FORK.RawValue("d")  # CPU seconds used by the server.

    def take_counts(self) -> tuple[int, int]:
        """Return the numbers of distinct pages and of page requests, and reset both."""
        hits = self.hits[:]
        self.hits[:] = [0] * len(hits)
        return len(hits) - hits.count(0), sum(hits)


@contextmanager
def serve_web(shape: Shape) -> Iterator[Web]:
    """Serve the web from another process until the block ends."""
    max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    addresses = [str(_FIRST_ADDRESS + host) for host in range(shape.hosts)]
    with ExitStack() as stack:
        tls = ca_file = None
        if shape.https:
            ca_file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "ca.pem"
            authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(*addresses).configure_cert(tls)
            authority.cert_pem.write_to_path(ca_file)
        # One socket for each host: a wildcard address would listen beyond loopback.
        listeners = [
            stack.enter_context(socket.create_server((address, 0))) for address in addresses
        ]
        scheme = "https" if tls else "http"
        seeds = ["{}://{}:{}/".format(scheme, *listener.getsockname()) for listener in listeners]
        web, ready = Web(shape, seeds, ca_file), _FORK.Event()
        server = _FORK.Process(target=lambda: uvloop.run(_run_server(web, listeners, tls, ready)))
        server.start()
        stack.callback(server.join)
        stack.callback(server.kill)
        while not ready.wait(0.1):
            if not server.is_alive():
                raise RuntimeError("the web server did not start")
        yield web


async def _run_server(
    web: Web, listeners: list[socket.socket], tls: ssl.SSLContext | None, ready: Event
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pages, loop = Pages(web.shape), asyncio.get_running_loop()
    servers = []
    for host, listener in enumerate(listeners):
        site = _Site(web, pages, host)
        servers.append(await loop.create_server(site.connect, sock=listener, ssl=tls))
    parent = multiprocessing.parent_process()
    while parent and parent.is_alive():
        web.cpu.value = time.process_time()
        ready.set()
        await asyncio.sleep(0.05)


class _Site:
    def __init__(self, web: Web, pages: Pages, host: int) -> None:
        self.web, self.pages, self.host = web, pages, host
        # Precompressed, because compressing a page costs more CPU than crawling it.
        numbers = range(web.shape.pages if web.shape.gzip else 0)
        self._gzipped_bodies = [
            gzip.compress(pages.render_html(host, number), 4) for number in numbers
        ]

    def connect(self) -> _Connection:
        return _Connection(self)

    def handle_request(self, request: bytes) -> bytes:
        shape, path = self.web.shape, request.split(b" ", 2)[1]
        if path == b"/robots.txt":
            return _build_response(
                "200 OK", "text/plain", "", b"User-agent: *\nDisallow: /private/\n"
            )
        if (number := self.pages.find_page_number(path)) is None:
            return _build_response("404 Not Found", "text/plain", "", b"Not found\n")
        self.web.hits[self.host * shape.pages + number] += 1
        headers = ""
        if shape.etags:
            etag = f'"{shape.seed}-{number}"'
            headers = f"ETag: {etag}\r\n"
            if etag.encode() in request:
                return f"HTTP/1.1 304 Not Modified\r\n{headers}\r\n".encode()
        if shape.gzip and b"gzip" in request:
            headers, body = headers + "Content-Encoding: gzip\r\n", self._gzipped_bodies[number]
        else:
            body = self.pages.render_html(self.host, number)
        return _build_response("200 OK", "text/html; charset=utf-8", headers, body)


def _build_response(status: str, content_type: str, headers: str, body: bytes) -> bytes:
    headers += f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n"
    return f"HTTP/1.1 {status}\r\n{headers}\r\n".encode() + body


class _Connection(asyncio.Protocol):
    """Minimal HTTP/1.1 for GET with keep-alive. A framework would be the bottleneck."""

    def __init__(self, site: _Site) -> None:
        self._site, self._unread = site, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def data_received(self, data: bytes) -> None:
        *requests, self._unread = (self._unread + data).split(b"\r\n\r\n")
        for request in requests:
            if latency := self._site.web.shape.latency:
                asyncio.get_running_loop().call_later(latency, self._send_response, request)
            else:
                self._send_response(request)

    def _send_response(self, request: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(self._site.handle_request(request))
            if b"connection: close" in request.lower():
                self._transport.close()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for field in fields(Shape):
        if field.type is bool:
            parser.add_argument(f"--{field.name}", action="store_true")
        else:
            kind, default = type(field.default), field.default
            parser.add_argument(f"--{field.name}", type=kind, default=default, help=f"({default})")
    with suppress(KeyboardInterrupt), serve_web(Shape(**vars(parser.parse_args()))) as web:
        print(*web.seeds, sep="\n", flush=True)
        print("Serving.", f"The CA file is {web.ca_file}." if web.ca_file else "", file=sys.stderr)
        signal.pause()


if __name__ == "__main__":
    main()
