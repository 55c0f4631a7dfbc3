"""Loopback servers for tests: HTTP sites that log their requests, and Redis."""

import random
import socket
import subprocess
import sys
import threading
import time
from collections import namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import redis

from webatlas.crawler.frontier.embedded import find_server_binary
from webatlas.crawler.hosts.soft_404_detector import PROBE_PATH_PREFIX

LoggedRequest = namedtuple("LoggedRequest", "target headers time method body")


def generate_words(seed, count=12):
    rng = random.Random(str(seed))
    return " ".join("".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(count))


def make_html(title, *links, text=None, head=""):
    anchors = "".join(f'<a href="{link}">link</a>' for link in links)
    text = generate_words(title) if text is None else text
    return f"<!DOCTYPE html><title>{title}</title>{head}<p>{text}</p>{anchors}"


def make_tree_routes(count, fan_out=4):
    """Return the routes of a site with `count` distinct pages."""
    paths = ["/", *(f"/p{n}" for n in range(1, count))]
    return {
        path: make_html(f"page {n}", *paths[n * fan_out + 1 : (n + 1) * fan_out + 1])
        for n, path in enumerate(paths)
    }


def make_redirect(target, status=302, **headers):
    return status, {"Location": target, **{k.replace("_", "-"): v for k, v in headers.items()}}, ""


class SiteServer(ThreadingHTTPServer):
    """An HTTP server that serves `routes`, a dict keyed by request target, and logs requests.

    A route is an HTML string, a (status, headers, body) tuple, or a function that takes the
    handler and returns either. A function that writes the response itself returns None. The
    route "*" matches all other targets except /robots.txt.
    """

    request_queue_size = 256

    def __init__(self, routes, address="127.0.0.1", port=0, tls=None):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.routes = routes
        self.log = []
        self.is_up = True
        self.port = self.server_address[1]
        self.host = f"[{address}]:{self.port}" if ":" in address else f"{address}:{self.port}"
        self.origin = f"{'https' if tls else 'http'}://{self.host}"
        self.url = self.origin + "/"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    @property
    def requested(self):
        """The requested targets, excluding robots.txt and soft 404 probes."""
        targets = (request.target for request in self.log)
        return [
            target
            for target in targets
            if target != "/robots.txt" and PROBE_PATH_PREFIX not in target
        ]

    def get_min_interval(self):
        return min(b - a for a, b in pairwise(sorted(request.time for request in self.log)))

    def stop(self):
        self.is_up = False
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            raise


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        site = self.server
        if not site.is_up:
            self.close_connection = True
            return
        self.path = self.requestline.split(" ")[1]
        request_body = self.request_body = self.rfile.read(
            int(self.headers.get("Content-Length", 0))
        )
        site.log.append(
            LoggedRequest(self.path, self.headers, time.monotonic(), self.command, request_body)
        )
        fallback = site.routes.get("*") if self.path != "/robots.txt" else None
        response = site.routes.get(self.path, fallback or (404, {}, ""))
        response = response(self) if callable(response) else response
        if response is None:
            self.close_connection = True
            return
        status, headers, body = response if isinstance(response, tuple) else (200, {}, response)
        body = body.encode() if isinstance(body, str) else body
        headers = {
            "Content-Type": "text/html; charset=utf-8",
            "Content-Length": len(body),
        } | headers
        lines = [
            f"HTTP/1.1 {status} -",
            *(f"{k}: {v}" for k, v in headers.items() if v is not None),
        ]
        self.wfile.write("\r\n".join([*lines, "", ""]).encode() + body)

    do_POST = do_GET


def find_free_port():
    """Return a free port below the ephemeral range, so that no outgoing connection can take it."""
    while True:
        port = random.SystemRandom().randrange(10_000, 22_000)
        with socket.socket() as listener, socket.socket() as cluster_bus, suppress(OSError):
            listener.bind(("127.0.0.1", port))
            cluster_bus.bind(("127.0.0.1", port + 10_000))
            return port


class RedisServer:
    """A Redis process on a free loopback port. `options` are passed to `redis-server`."""

    def __init__(self, directory, *options, password=None, binary=None):
        directory.mkdir()
        self.port = find_free_port()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, decode_responses=True)
        self._command = [
            binary or find_server_binary(),
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
        ]
        self._command += ["--dir", str(directory), "--save", "", *map(str, options)]
        self._command += ["--requirepass", password] if password else []
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(self._is_ready)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_ready(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


def wait_until(condition, timeout_seconds=60):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"{condition!r} is still false after {timeout_seconds} s"
        )
        time.sleep(0.02)
    return result
