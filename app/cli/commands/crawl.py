"""The `crawl` and `demo` commands."""

import argparse
import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from webatlas.app.cli.commands.options import Subparsers, add_command
from webatlas.core.errors import UsageError

if TYPE_CHECKING:
    from webatlas.app.last_crawl import LastCrawlRecorder
    from webatlas.core.models.crawl_status import CrawlStatus

_MAX_PAGES_FOR_VERDICTS = 1000  # Applies only with `--no-build`.


class Option(NamedTuple):
    """A command-line option that sets one Scrapy setting."""

    flag: str
    setting: str
    help: str
    argparse_options: dict[str, Any]


def _make_value_options(metavar: str, **options: Any) -> dict[str, Any]:
    return {"metavar": metavar, **options}


def _make_list_options(metavar: str) -> dict[str, Any]:
    return {"metavar": metavar, "action": "append"}


def _make_flag_options(value: object) -> dict[str, Any]:
    return {"action": "store_const", "const": value}


_OPTIONS = {
    "throttling and order": [
        Option(
            "--delay",
            "DOWNLOAD_DELAY",
            "delay between requests to a host (default: 1); 0 also allows parallel requests",
            _make_value_options("SECONDS", type=float),
        ),
        Option(
            "--ip-delay",
            "WEBATLAS_IP_DELAY",
            "delay between requests to an IP address (default: a tenth of --delay)",
            _make_value_options("SECONDS", type=float),
        ),
        Option(
            "--order",
            "WEBATLAS_ORDER",
            "traversal order within each host (default: breadth)",
            {"choices": ("breadth", "depth")},
        ),
        Option(
            "--refresh",
            "WEBATLAS_REFRESH",
            "revisit all known pages, or those that are due",
            {"choices": ("all", "due")},
        ),
        Option(
            "--render",
            "WEBATLAS_RENDER",
            "run JavaScript in a browser (default: auto, only on pages where it adds content)",
            {"choices": ("auto", "always", "never")},
        ),
        Option(
            "--max-age",
            "WEBATLAS_MAX_AGE",
            "--refresh due revisits every page within this time (default: 7)",
            _make_value_options("DAYS", type=float),
        ),
        Option(
            "--believe",
            "WEBATLAS_BELIEVE",
            "accept the loss or move of a whole site or section immediately, without quarantine",
            _make_flag_options(True),
        ),
        Option(
            "--join-only",
            "WEBATLAS_JOIN_ONLY",
            "join an unfinished run, but never start one",
            _make_flag_options(True),
        ),
        Option(
            "--wait",
            "WEBATLAS_WAIT",
            "keep waiting for seeds when the crawl is done",
            _make_flag_options(True),
        ),
    ],
    "scope and budgets (saved for later runs and other workers)": [
        Option(
            "--scope",
            "WEBATLAS_SCOPE",
            "which URLs to follow, relative to a seed (default: host)",
            {"choices": ("folder", "host", "domain", "any")},
        ),
        Option(
            "--check",
            "WEBATLAS_CHECK",
            "also check, without crawling them: assets (images, scripts, style sheets, media), "
            "external (out-of-scope and nofollow links), or assets,external",
            _make_list_options("WHAT"),
        ),
        Option(
            "--include",
            "WEBATLAS_INCLUDE",
            "fetch only URLs that match",
            _make_list_options("REGEX"),
        ),
        Option(
            "--exclude",
            "WEBATLAS_EXCLUDE",
            "fetch no URL that matches",
            _make_list_options("REGEX"),
        ),
        Option(
            "--allow-domain",
            "WEBATLAS_ALLOW_DOMAINS",
            "fetch only from this domain or suffix",
            _make_list_options("NAME"),
        ),
        Option(
            "--deny-domain",
            "WEBATLAS_DENY_DOMAINS",
            "never fetch from this domain or suffix",
            _make_list_options("NAME"),
        ),
        Option(
            "--only-network",
            "WEBATLAS_ONLY_NETWORKS",
            "fetch only from this IP range",
            _make_list_options("CIDR"),
        ),
        Option(
            "--deny-network",
            "WEBATLAS_DENY_NETWORKS",
            "never fetch from this IP range",
            _make_list_options("CIDR"),
        ),
        Option(
            "--type",
            "WEBATLAS_TYPES",
            "store this media type, such as 'image/*' (default: pages and documents)",
            _make_list_options("TYPE"),
        ),
        Option(
            "--max-depth",
            "DEPTH_LIMIT",
            "maximum link depth from a seed; 0 sets no limit",
            _make_value_options("N", type=int),
        ),
        Option(
            "--max-pages",
            "WEBATLAS_MAX_PAGES",
            "maximum total page count; 0 sets no limit",
            _make_value_options("N", type=int),
        ),
        Option(
            "--max-pages-per-host",
            "WEBATLAS_MAX_PAGES_PER_HOST",
            "maximum page count per host",
            _make_value_options("N", type=int),
        ),
        Option(
            "--no-sitemaps",
            "WEBATLAS_SITEMAPS",
            "do not read the sitemaps in robots.txt",
            _make_flag_options(False),
        ),
        Option(
            "--bloom",
            "WEBATLAS_BLOOM",
            "track seen URLs in a Bloom filter of this capacity; it skips 1 new URL in 11,000",
            _make_value_options("URLS", type=int),
        ),
    ],
    "access": [
        Option(
            "--allow-network",
            "WEBATLAS_ALLOW_NETWORKS",
            "allow links into this private IP range",
            _make_list_options("CIDR"),
        ),
        Option(
            "--resolve",
            "WEBATLAS_RESOLVE",
            "use this address for a host",
            _make_list_options("HOST=ADDRESS"),
        ),
        Option(
            "--proxy",
            "WEBATLAS_PROXY",
            "an HTTP proxy (default: $http_proxy and $https_proxy)",
            _make_value_options("URL"),
        ),
        Option(
            "--ca-file",
            "WEBATLAS_CA_FILE",
            "also trust these certificate authorities",
            _make_value_options("FILE"),
        ),
        Option(
            "--login",
            "WEBATLAS_LOGIN",
            "basic login for the seeds' origins (default: $WEBATLAS_LOGIN)",
            _make_value_options("USER:PASSWORD"),
        ),
        Option(
            "--header",
            "WEBATLAS_HEADERS",
            "send this header to the seeds' origins",
            _make_list_options("'NAME: VALUE'"),
        ),
        Option(
            "--ignore-robots",
            "ROBOTSTXT_OBEY",
            "for your own site: ignore robots.txt and nofollow on the seeds' origins",
            _make_flag_options(False),
        ),
    ],
}


def register_commands(commands: Subparsers) -> None:
    crawl = add_command(commands, "crawl", "crawl from seeds, then build", _run_crawl, is_live=True)
    crawl.add_argument("seeds", nargs="*", metavar="SEED", help="a URL, or a file of URLs")
    _add_run_options(crawl)
    for title, options in _OPTIONS.items():
        group = crawl.add_argument_group(title)
        for option in options:
            group.add_argument(
                option.flag, dest=option.setting, help=option.help, **option.argparse_options
            )
    demo = add_command(commands, "demo", "crawl and map a small local web", _run_demo, is_live=True)
    _add_run_options(demo)


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers", type=int, metavar="N", help="default: based on the core and host counts"
    )
    parser.add_argument("--no-build", action="store_true", help="stop after the crawl")
    parser.add_argument(
        "-s", "--set", action="append", default=[], metavar="NAME=VALUE", help="any Scrapy setting"
    )


def _run_demo(args: argparse.Namespace) -> int:
    from webatlas.app.demo.server import serve_demo

    with serve_demo() as demo:
        args.seeds, args.DOWNLOAD_DELAY = demo.seeds, 0
        args.WEBATLAS_RESOLVE = [f"{host}={address}" for host, address in demo.resolve.items()]
        args.workers = args.workers or 1
        return _run_crawl(args)


def _run_crawl(args: argparse.Namespace) -> int:
    if args.workers is not None and args.workers < 1:
        raise UsageError("--workers must be at least 1")
    settings = _collect_settings(args)
    has_seed_source = (
        args.store or args.redis or settings.get("REDIS_URL") or settings.get("WEBATLAS_WAIT")
    )
    if not (
        args.seeds
        or has_seed_source
        or os.path.isdir(os.path.expanduser(settings["WEBATLAS_DATA"]))
    ):
        raise UsageError("name a seed: a URL, or a file of URLs")

    gc.disable()  # Imports create no garbage. The scheduler re-enables collection.
    if "." not in "".join(args.set):  # A dotted path may load user code that uses these.
        _import_aiohttp_without_certificates()
        _import_redis_without_telemetry()
    from webatlas.app.last_crawl import LastCrawlRecorder

    with LastCrawlRecorder(settings["WEBATLAS_DATA"]) as recorder:
        return _crawl_and_build(args, settings, recorder)


def _import_aiohttp_without_certificates() -> None:
    """Import aiohttp without loading the system CA certificates for its two unused TLS contexts."""
    cert_file, os.environ["SSL_CERT_FILE"] = os.environ.get("SSL_CERT_FILE"), os.devnull
    import_module("aiohttp")
    del os.environ["SSL_CERT_FILE"]
    if cert_file is not None:
        os.environ["SSL_CERT_FILE"] = cert_file


def _import_redis_without_telemetry() -> None:
    """Import redis-py without its optional OpenTelemetry support. FastAPI installs that package."""
    if "opentelemetry" in sys.modules:  # The process is instrumented.
        return
    sys.modules["opentelemetry"] = None  # type: ignore[assignment]  # raises ImportError
    try:
        import_module("redis")
    finally:
        del sys.modules["opentelemetry"]


def _crawl_and_build(
    args: argparse.Namespace, settings: dict[str, Any], recorder: LastCrawlRecorder
) -> int:
    from webatlas.app.cli.progress import ProgressHandler, format_summary, format_verdicts
    from webatlas.crawler.engine.launch import launch_workers

    with ProgressHandler() as progress:

        def on_status(status: CrawlStatus) -> None:
            progress.show_status(status)
            recorder.record_progress(status)

        shutdown_state = launch_workers(args.seeds, settings, args.workers, on_status)
    if shutdown_state.error:
        recorder.record_stage("crashed", shutdown_state.status, str(shutdown_state.error))
        return 2 if isinstance(shutdown_state.error, UsageError) else 1
    data_path = settings["WEBATLAS_DATA"]
    if shutdown_state.status:
        print(
            format_summary(shutdown_state.status, progress.elapsed_seconds, data_path), flush=True
        )
    if shutdown_state.is_interrupted:
        recorder.record_stage("stopped", shutdown_state.status)
        print("Stopped. Rerunning the same command resumes the crawl.", file=sys.stderr)
        return 0 if settings.get("WEBATLAS_WAIT") else 130
    recorder.record_stage("finished" if args.no_build else "building", shutdown_state.status)
    # Verdicts need the catalogue. Creating it is left to the build, not to a joining worker.
    if (
        args.no_build
        and shutdown_state.status
        and shutdown_state.status.totals.pages > _MAX_PAGES_FOR_VERDICTS
    ):
        print("`webatlas export seeds` gives a verdict on each seed.", flush=True)
    elif (args.seeds or not args.store) and (report := format_verdicts(data_path)):
        print(report, flush=True)
    if not args.no_build:
        from webatlas.app.cli.commands.build import run_build

        run_build(data_path)
    return 0


def _collect_settings(args: argparse.Namespace) -> dict[str, Any]:
    settings = {name: v for name, v in vars(args).items() if name.isupper() and v is not None}
    settings |= {"WEBATLAS_DATA": args.data, "WEBATLAS_NAME": args.name, "REDIS_URL": args.redis}
    settings["WEBATLAS_STORE"] = args.store
    for pair in args.set:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError("-s takes NAME=VALUE")
        settings[name] = value
    return settings
