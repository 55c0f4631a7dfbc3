"""Browser tests of the Crawl view during real crawls."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.support.campus import make_html, serve_app
from webatlas.storage.derived.snapshot import acquire_build_lock, get_results_directory
from webatlas.storage.repository.data_directory import DataDirectory

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("live-view")]

expect.set_options(timeout=60_000)


def make_large_site():
    """Return routes for more pages than a throttled crawl can fetch during a test."""
    pages = {n: [(f"/{3 * n + step}", "on") for step in (1, 2, 3)] for n in range(9000)}
    return {f"/{n or ''}": make_html(f"Page {n}", "", links) for n, links in pages.items()}


def locate_tile(tab, name):
    return tab.locator(".tile", has_text=name).locator("strong")


@pytest.mark.parametrize("external_redis", [False, True])
def test_final_view_matches_terminal_summary(tab, cli, serve_site, start_redis, external_redis):
    pages = {f"/{n}": make_html(f"Page {n}", f"Text {n}") for n in range(60)}
    site = serve_site(
        {"/": make_html("Home", "", [(path, "on") for path in [*pages, "/gone"]]), **pages}
    )
    redis = start_redis() if external_redis else None
    options = ["--redis", redis.url] if redis else []
    with serve_app(cli.data_path, *options) as server_url:  # The directory does not exist yet.
        tab.goto(server_url + "/crawl")
        expect(tab.locator(".empty")).to_be_visible()
        summary = cli.run("crawl", site.url, "--delay", 0, "--workers", 2, *options).stdout
        count, size = re.search(r"Crawled (\S+) pages \((.+?)\)", summary).groups()
        outcomes = re.findall(r"(\d+) ([\w-]+)", re.search("Outcomes: .*", summary)[0])
        for _ in range(2):
            expect(tab.locator(".state")).to_have_text("finished")
            expect(locate_tile(tab, "Pages")).to_have_text(count)
            expect(locate_tile(tab, "Downloaded")).to_have_text(size)
            expect(locate_tile(tab, "Still queued")).to_have_text("0")
            expected_text = "".join(word + number for number, word in outcomes)
            expect(tab.locator(".bars").first).to_have_text(expected_text)
            expect(tab.locator(".seeds tbody")).to_contain_text("complete")
            if redis:
                redis.kill()
            tab.reload()
        expect(locate_tile(tab, "Stored")).to_have_text("61")
    expect(tab.locator(".state")).to_have_text("unreachable")


def test_view_shows_running_lost_worker_stopped_and_crashed_states(
    tab, cli, serve_site, start_redis
):
    redis = start_redis()
    options = [serve_site(make_large_site()).url, "--redis", redis.url, "-s", "WEBATLAS_TRAPS=0"]
    state, pages = tab.locator(".state"), locate_tile(tab, "Pages")
    with serve_app(cli.data_path, "--redis", redis.url) as server_url:
        tab.goto(server_url + "/crawl")
        crawl, other = (cli.start_crawl(*options, delay=0.05) for _ in range(2))
        workers = tab.locator(".card", has_text="Workers").locator("tbody tr")
        expect(workers).to_have_count(2)
        expect(state).to_have_text("running")
        tab.get_by_role("heading", name="This run", exact=True).select_text()
        expect(pages).not_to_have_text(pages.inner_text())
        assert tab.evaluate("String(getSelection())").strip() == "This run"
        assert "webatlas_crawl_pages_total" in tab.request.get(server_url + "/metrics").text()
        other.kill()
        expect(workers.last).to_contain_text("lost")
        crawl.send_signal(signal.SIGINT)
        expect(state).to_have_text("stopped")
        crawl = cli.start_crawl(*options, delay=0.05)
        expect(state).to_have_text("running")
        redis.kill()
        expect(state).to_have_text("unreachable")
        crawl.kill()
        expect(state).to_have_text("crashed")


def test_view_shows_building_state(tab, cli, serve_site):
    with serve_app(cli.data_path) as server_url:
        results_directory = get_results_directory(DataDirectory.create(cli.data_path))
        with acquire_build_lock(results_directory, print):  # Blocks the crawl's build.
            cli.spawn_module(
                "webatlas", "crawl", serve_site({"/": make_html("A")}).url, "--data", cli.data_path
            )
            tab.goto(server_url + "/crawl")
            expect(tab.locator(".state")).to_have_text("building")
        expect(tab.locator(".state")).to_have_text("finished")
