"""Fixtures shared by all tests: the CLI, loopback servers, a built crawl and a browser."""

import itertools
import shutil
import sys

import pytest
from playwright.sync_api import sync_playwright

import webatlas
from tests.support.campus import UNI_URL, iter_campus_records, serve_app, store_and_build
from tests.support.cli_runner import CliRunner
from tests.support.servers import RedisServer, SiteServer


@pytest.fixture
def cli(tmp_path):
    cli = CliRunner(tmp_path)
    yield cli
    for process in cli.processes:
        process.kill()
        process.communicate()


@pytest.fixture
def serve_site():
    """Return a function that serves `routes`, by default on a new loopback address per site."""
    sites, numbers = [], itertools.count(1)

    def serve_site(routes, address=None, **options):
        default_address = f"127.0.7.{next(numbers)}" if sys.platform == "linux" else "127.0.0.1"
        sites.append(SiteServer(routes, address or default_address, **options))
        return sites[-1]

    yield serve_site
    for site in sites:
        site.stop()


@pytest.fixture
def start_redis(tmp_path):
    servers = []

    def start(*options, **keyword_options):
        servers.append(RedisServer(tmp_path / f"redis-{len(servers)}", *options, **keyword_options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture(scope="session")
def campus_path(tmp_path_factory):
    return store_and_build(tmp_path_factory.mktemp("campus"), iter_campus_records(), [UNI_URL])


@pytest.fixture(scope="session")
def atlas(campus_path):
    with webatlas.open(campus_path) as opened_atlas:
        yield opened_atlas


@pytest.fixture(scope="session")
def server_url(campus_path):
    with serve_app(campus_path, "--allow-host", "atlas.test") as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def tab(browser):
    """A browser tab that fails the test on a script error or a request to another host."""
    tab = browser.new_page()
    errors = tab.errors = []
    local_prefixes = ("file:", "data:", "http://127.0.0.1:")
    tab.on("pageerror", errors.append)
    tab.on(
        "request",
        lambda request: request.url.startswith(local_prefixes) or errors.append(request.url),
    )
    yield tab
    assert tab.evaluate("window.ran") is None
    tab.close()
    assert not errors
