"""Creates the FastAPI application and serves it with Uvicorn."""

import socket
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

import msgspec
import prometheus_client
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from webatlas.app.server.metrics import AtlasCollector
from webatlas.app.server.routes import RESPONSE_MODELS, SCHEMA_REF_TEMPLATE, create_api_router
from webatlas.app.server.security import SecurityMiddleware
from webatlas.app.server.state import AtlasPool, CrawlMonitor
from webatlas.core.errors import UsageError, WebatlasError
from webatlas.reports.maps.writer import SHARED_ASSETS_DIRECTORY, read_scripts

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_VIEW_PATHS = ("/", "/search", "/sites", "/site", "/page", "/crawl", "/docs")


def create_app(
    data_path: str, redis_url: str | None = None, name: str = "web", hosts: Iterable[str] = ()
) -> FastAPI:
    """Return the ASGI app. It accepts `localhost`, IP addresses and `hosts` as the Host header."""
    atlas_pool, monitor = AtlasPool(data_path), CrawlMonitor(data_path, redis_url, name)
    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(title="webatlas", version=version("webatlas"), docs_url=None, redoc_url=None)
    app.add_middleware(SecurityMiddleware, names=list(hosts))
    app.add_exception_handler(WebatlasError, _handle_error)
    app.include_router(create_api_router(atlas_pool, monitor))
    collector = AtlasCollector(atlas_pool, data_path, redis_url)

    @app.get("/metrics", name="metrics", response_class=Response)
    def get_metrics() -> Response:
        """Crawl and build metrics in the Prometheus text format."""
        text = prometheus_client.generate_latest(collector)
        return Response(text, media_type="text/plain; version=0.0.4")

    style = b"".join(
        (directory / "style.css").read_bytes()
        for directory in (SHARED_ASSETS_DIRECTORY, _STATIC_DIRECTORY)
    )
    files = {
        **dict.fromkeys(
            _VIEW_PATHS, ((_STATIC_DIRECTORY / "index.html").read_bytes(), "text/html")
        ),
        "/app.js": (
            (read_scripts(SHARED_ASSETS_DIRECTORY) + read_scripts(_STATIC_DIRECTORY)).encode(),
            "text/javascript",
        ),
        "/app.css": (style, "text/css"),
        "/icon.svg": ((_STATIC_DIRECTORY / "icon.svg").read_bytes(), "image/svg+xml"),
    }
    for path, (content, media_type) in files.items():
        app.add_route(
            path, _create_static_handler(content, media_type), ["GET"], include_in_schema=False
        )
    _, schemas = msgspec.json.schema_components(RESPONSE_MODELS, ref_template=SCHEMA_REF_TEMPLATE)
    app.openapi()["components"]["schemas"].update(schemas)
    return app


def create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        reason = str(error).partition(" (while")[0]
        raise WebatlasError(f"cannot listen on {host} port {port}: {reason}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_app(app: FastAPI, listener: socket.socket) -> None:
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=3)
    uvicorn.Server(config).run([listener])


def _create_static_handler(content: bytes, media_type: str) -> Callable[[Request], Response]:
    return lambda _: Response(content, media_type=media_type)


def _handle_error(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, UsageError) else 503)
