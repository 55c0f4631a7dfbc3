"""Tests for JavaScript rendering, with a real browser."""

import asyncio
import gzip
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.servers import generate_words, make_html, wait_until
from tests.support.single_page_app import (
    SHELL,
    make_app_page,
    make_app_routes,
    make_script_route,
    make_shell,
)
from webatlas.crawler.render.browser import Browser, find_browser_executable

pytestmark = pytest.mark.slow

FILL_SCRIPT = 'const fill = (markup) => (document.getElementById("app").innerHTML += markup);'


@pytest.fixture
def browser_cli(cli):
    if not find_browser_executable(None):
        pytest.skip("chromium is not on PATH")
    del cli.env["WEBATLAS_BROWSER"]
    return cli


def iter_descendant_pids(pid):
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                yield child
                yield from iter_descendant_pids(child)


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def test_app_is_stored_as_source_and_rendered_and_is_refreshed(browser_cli, serve_site):
    pages = {
        "/": make_app_page("Home", "/a", "/old", "/none", "#/fees"),
        "/a": make_app_page("Page A"),
        "/old": {"moved": "/new"},
        "/new": make_app_page("New"),
        "/fees": make_app_page("Fees"),
    }
    site = serve_site(make_app_routes(pages))
    browser_cli.crawl(site.url)
    assert browser_cli.get_outcomes(site) == {
        **dict.fromkeys(["/", "/a", "/new", "/#/fees"], "stored"),
        "/old": "soft-redirect",
        "/none": "soft-404",
    }
    assert site.requested.count("/app.js") == 1
    assert browser_cli.run("get", site.url + "a").stdout == SHELL
    assert (
        generate_words("Fees") in browser_cli.run("get", "--rendered", site.url + "#/fees").stdout
    )

    pages["/a"]["text"] = "Herons nest here now, behind a shell that is the same as before."
    browser_cli.crawl("--refresh", "all")
    assert browser_cli.get_changes(site) == {"/a": "changed"}
    for command in ("compact", "verify", "build"):
        browser_cli.run(command)
    assert browser_cli.run("get", site.url + "a").stdout == SHELL
    assert site.url + "a" in browser_cli.run("search", "herons").stdout
    assert browser_cli.export_table("tree", site)["/#/fees"]["parent"] == site.url
    browser_cli.run("export", "warc", "-o", "pages.warc.gz")
    warc = gzip.decompress((browser_cli.directory / "pages.warc.gz").read_bytes())
    assert warc.count(SHELL.encode()) == warc.count(b"WARC-Type: conversion") == 4

    browser_cli.env["WEBATLAS_BROWSER"] = "none"
    browser_cli.crawl("--refresh", "all")
    assert browser_cli.get_changes(site) == {}


def test_delayed_scrolled_and_shadow_dom_content_is_captured(browser_cli, serve_site):
    scroll_script = """
    fill('<div style="height: 3000px">top</div>');
    let remaining = 3;
    onscroll = () =>
      remaining && fill(`<p style="height: 3000px">part${remaining--} of the long list</p>`);
    """
    routes = {
        "/": make_html("Home", "/late", "/shadow", "/list", "/slow"),
        "/slow": make_shell(
            f"{FILL_SCRIPT} fill('Loading'); "
            f"setInterval(() => (app.innerText = '{generate_words(3)}'), 1500)"
        ),
        "/late": make_shell(f"{FILL_SCRIPT} setTimeout(() => fill('{generate_words(1)}'), 700)"),
        "/shadow": make_shell(
            f"app.attachShadow({{mode: 'open'}}).innerHTML = '{generate_words(2)}'"
        ),
        "/list": make_shell(FILL_SCRIPT + scroll_script),
    }
    site = serve_site(routes)
    browser_cli.crawl(site.url)
    assert not browser_cli.get_entries(site)["/"].visit.sent
    for target, text in (
        ("late", generate_words(1)),
        ("shadow", generate_words(2)),
        ("list", "part1"),
        ("slow", generate_words(3)),
    ):
        assert text.encode() in browser_cli.read_body(site.url + target)


def test_page_requests_obey_ssrf_filter_robots_txt_and_delay(browser_cli, serve_site):
    outside_site = serve_site({"*": "secret"})
    request_script = f"""
    const outsideUrl = "{outside_site.url}";
    fetch(outsideUrl).catch(() => {{}});
    fetch("/private").catch(() => {{}});
    fetch("/bounce").catch(() => {{}});
    new WebSocket(outsideUrl.replace("http", "ws"));
    navigator.sendBeacon(outsideUrl);
    new Worker(URL.createObjectURL(new Blob([`fetch("${{outsideUrl}}")`])));
    fill(`<img src="/picture.png"><iframe src="${{outsideUrl}}"></iframe>{generate_words(1)}`);
    """
    routes = {
        "/": make_shell(FILL_SCRIPT + request_script),
        "/robots.txt": "User-agent: *\nDisallow: /private",
        "/bounce": (302, {"Location": outside_site.url}, ""),
    }
    site = serve_site(routes)
    browser_cli.crawl(site.url, delay=0.2)
    assert generate_words(1).encode() in browser_cli.read_body(site.url)
    assert not outside_site.log
    assert site.requested == ["/", "/bounce"]
    assert site.get_min_interval() > 0.15


def test_third_party_scripts_load_again_after_robots_txt_failure(browser_cli, serve_site):
    responses = iter([(503, {}, "")])
    code = make_script_route(f"{FILL_SCRIPT} fill('{generate_words(1)}')")
    cdn = serve_site({"/robots.txt": lambda _: next(responses, ""), "/app.js": code}, "127.0.0.2")
    shell = SHELL.replace("/app.js", cdn.url + "app.js")

    def respond_after_retry_delay(_):
        wait_until(lambda: cdn.log and time.monotonic() > cdn.log[0].time + 5)
        return shell

    site = serve_site(
        {
            "/": make_html("Home", "/early", "/late"),
            "/early": shell,
            "/late": respond_after_retry_delay,
        }
    )
    browser_cli.crawl(site.url, "--allow-network", "127.0.0.2/32")
    assert generate_words(1).encode() in browser_cli.read_body(site.url + "late")


def test_page_that_exhausts_memory_does_not_affect_other_pages(browser_cli, serve_site):
    allocation_script = "for (const all = []; ; ) all.push(new Array(1e6).fill(0.5))"
    routes = {
        "/": make_html("Home", "/greedy", "/fine", "/dead"),
        "/greedy": make_shell(allocation_script),
        "/dead": SHELL,
        "/fine": make_shell(f"{FILL_SCRIPT} fill('{generate_words(1)}')"),
    }
    site = serve_site(routes)
    browser_cli.crawl(site.url)
    assert browser_cli.get_outcomes(site) == {
        "/": "stored",
        "/greedy": "shell",
        "/fine": "stored",
        "/dead": "shell",
    }


def test_template_is_only_sampled_if_rendering_adds_no_content(browser_cli, serve_site):
    paths = [f"/{n}" for n in range(12)]
    empty_container = '<div id="extra"></div><script src="/idle.js"></script>'
    routes = {
        path: make_html(path, text=generate_words(path, 60)) + empty_container for path in paths
    }
    routes |= {
        "/": make_html("Home", *paths),
        "/idle.js": make_script_route("fetch('/ran', {method: 'POST'})"),
    }
    site = serve_site(routes)
    browser_cli.crawl(site.url)
    browser_cli.crawl("--refresh", "all")
    assert site.requested.count("/ran") == 2
    assert {(e.outcome, e.visit.sent) for e in browser_cli.get_entries(site).values()} == {
        ("stored", "")
    }


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="needs /proc")
def test_no_page_is_lost_when_browser_and_worker_are_killed(browser_cli, serve_site):
    paths = [f"/{n}" for n in range(8)]
    site = serve_site(
        make_app_routes(
            {"/": make_app_page("Home", *paths), **{path: make_app_page(path) for path in paths}}
        )
    )
    crawl = browser_cli.start_crawl(site.url, "-s", "WEBATLAS_LEASE=2")

    def wait_for_browser_pids(pages):
        wait_until(lambda: site.requested.count("/api") >= pages, 60)
        name_paths = {pid: Path(f"/proc/{pid}/comm") for pid in iter_descendant_pids(crawl.pid)}
        return [pid for pid, name in name_paths.items() if "chrom" in name.read_text()]

    for pid in wait_for_browser_pids(3):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    restarted_pids = wait_for_browser_pids(7)
    crawl.kill()
    wait_until(lambda: not any(map(is_running, restarted_pids)))
    browser_cli.crawl(site.url)
    assert restarted_pids
    for path in paths:
        assert generate_words(path).encode() in browser_cli.read_body(site.origin + path)


def test_shell_is_reported_without_browser_and_retried_with_one(browser_cli, serve_site):
    site = serve_site(make_app_routes({"/": make_app_page("Home")}))
    errors = browser_cli.crawl(site.url, "--render", "never", expected_status=1).stderr
    assert "apt-get install chromium" in errors
    assert browser_cli.get_outcomes(site) == {"/": "shell"}
    browser_cli.crawl(site.url, "--render", "auto")
    assert browser_cli.get_outcomes(site) == {"/": "stored"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root changes the browser's user")
def test_root_starts_browser_as_unprivileged_user(caplog):
    if not (executable := find_browser_executable(None)):
        pytest.skip("Chromium is not installed")

    async def read_browser_process():
        browser = await Browser.start(executable)
        try:
            info = await browser.call_method("SystemInfo.getProcessInfo")
            pid = next(row["id"] for row in info["processInfo"] if row["type"] == "browser")
            return [Path(f"/proc/{pid}/{name}").read_text() for name in ("status", "cmdline")]
        finally:
            await browser.close()

    status, command = asyncio.run(read_browser_process())
    fields = dict(line.split(":", 1) for line in status.splitlines())
    assert "0" not in " ".join(fields[name] for name in ("Uid", "Gid", "Groups")).split()
    assert ("--no-sandbox" in command) == ("sandbox is unavailable" in caplog.text)
