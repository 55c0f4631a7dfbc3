"""End-to-end tests of `webatlas crawl` and `webatlas demo`."""

import json
import random
import signal
from pathlib import Path

import pytest
from fastwarc.warc import ArchiveIterator, WarcRecordType

from tests.support.servers import (
    find_free_port,
    make_html,
    make_redirect,
    make_tree_routes,
    wait_until,
)

pytestmark = pytest.mark.slow


def test_crawl_command_fetches_stores_and_maps_site(cli, serve_site):
    binary = b"%PDF-1.4" + random.Random(1).randbytes(300_000)
    site = serve_site(
        {
            "/": make_html(
                "Home", "/a", "/copy-of-a", "/gone", "/old", "/f.pdf", "/i.png", "/private/x"
            ),
            "/robots.txt": "User-agent: *\nDisallow: /private/",
            "/a": make_html("A", "/", "http://elsewhere.invalid/", "mailto:x@example.org"),
            "/copy-of-a": make_html("A", "/", "http://elsewhere.invalid/", "mailto:x@example.org"),
            "/old": make_redirect("/new", 301),
            "/new": make_html("New", head='<meta name="robots" content="noindex">'),
            "/f.pdf": (200, {"Content-Type": "application/pdf"}, binary),
            "/i.png": (200, {"Content-Type": "image/png"}, b"png"),
        }
    )
    result = cli.run("crawl", site.url, "--delay", 0)
    assert str(cli.data_path / "maps" / "index.html") in result.stdout
    assert cli.get_outcomes() == {
        site.origin + target: outcome
        for target, outcome in {
            "/": "stored", "/a": "stored", "/copy-of-a": "duplicate", "/gone": "error",
            "/old": "redirect", "/new": "noindex", "/f.pdf": "stored", "/i.png": "type",
            "/private/x": "robots",
        }.items()
    }  # fmt: skip
    assert len(site.requested) == len(set(site.requested)) == 8
    assert all(request.headers["User-Agent"].startswith("webatlas/") for request in site.log)
    assert cli.run("get", site.origin + "/copy-of-a").stdout == site.routes["/a"]
    (segment,) = cli.data_path.glob("clusters/_ip/*.warc.zst")
    with segment.open("rb") as file:
        responses = ArchiveIterator(file, record_types=WarcRecordType.response)
        bodies = [record.reader.read() for record in responses]
    pages = [site.routes[target].encode() for target in ("/", "/a", "/new")]
    assert sorted(bodies) == sorted([binary, *pages])
    explanation = cli.run("why", site.origin + "/new").stdout
    assert (
        "noindex" in explanation and f"found on {site.origin}/old\n  via {site.url}" in explanation
    )
    assert "out of scope" in cli.run("why", "http://elsewhere.invalid/").stdout


def test_demo_writes_map_and_stops_embedded_redis(cli):
    assert "1 needs-script" in cli.run("demo").stdout
    assert {"edu", "com"} <= {path.name for path in cli.data_path.glob("clusters/*")}
    assert (cli.data_path / "maps" / "index.html").exists()
    (runtime,) = cli.data_path.glob("redis/*/runtime")
    wait_until(lambda: not Path(runtime.read_text()).exists())


@pytest.mark.parametrize(
    ("order", "expected"),
    [("breadth", "/ /a /b /a1 /a2 /b1"), ("depth", "/ /a /a1 /a2 /b /b1")],
)
def test_requests_follow_order_option(cli, serve_site, order, expected):
    routes = {
        "/": make_html("/", "/a", "/b"),
        "/a": make_html("a", "/a1", "/a2"),
        "/b": make_html("b", "/b1"),
    }
    site = serve_site(routes | {"*": lambda request: make_html(request.path)})
    cli.crawl(site.url, "--order", order, delay=0.01)
    assert site.requested == expected.split()


def test_interrupted_crawl_exits_cleanly_and_resumes(cli, serve_site):
    site = serve_site(make_tree_routes(60))
    crawl = cli.start_crawl(site.url, delay=0.03)
    wait_until(lambda: len(site.requested) > 10)
    crawl.send_signal(signal.SIGINT)
    result = cli.wait_for_exit(crawl, expected_status=130)
    assert "resumes" in result.stderr and "Traceback" not in result.stderr
    assert len(site.requested) < 60
    queued_target = next(target for target in site.routes if target not in site.requested)
    assert "queued" in cli.run("why", site.origin + queued_target).stdout
    cli.crawl(site.url, delay=0.03)
    assert sorted(site.requested) == sorted(site.routes)
    assert site.get_min_interval() >= 0.03
    assert "Nothing new" in cli.crawl(site.url).stdout
    assert len(site.requested) == 60


def test_unresponsive_host_does_not_block_other_hosts(cli, serve_site):
    fast_site = serve_site(make_tree_routes(200))

    def respond_after_fast_site(request):
        wait_until(lambda: len(fast_site.requested) == 200)
        return make_html(request.path)

    slow_site = serve_site(
        {"/": make_html("/", *(f"/{n}" for n in range(12))), "*": respond_after_fast_site}
    )
    cli.crawl(slow_site.url, fast_site.url, "-s", "CONCURRENT_REQUESTS=6")
    assert set(cli.get_outcomes().values()) == {"stored"}


def test_crawl_opens_no_listening_port(cli, serve_site):
    site = serve_site(make_tree_routes(200))
    crawl = cli.start_crawl(site.url, delay=0.1)
    wait_until(lambda: site.requested)
    if not Path("/proc/net/tcp").exists():
        pytest.skip("needs Linux's /proc")
    crawl_sockets = {
        str(path.readlink()) for path in Path(f"/proc/{crawl.pid}/fd").iterdir() if path.exists()
    }
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    listening_sockets = {f"socket:[{row[9]}]" for row in rows if row[3] == "0A"}
    assert listening_sockets and not crawl_sockets & listening_sockets


def assert_one_line_error(result, expected_text):
    assert expected_text in result.stderr and len(result.stderr.splitlines()) == 1, result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["ftp://example.org/"], "ftp://example.org/"),
        (["missing-seeds.txt"], "missing-seeds.txt"),
        (["http://127.0.0.1:1/", "--exclude", "("], "WEBATLAS_EXCLUDE"),
        (["http://127.0.0.1:1/", "--resolve", "nonsense"], "HOST=ADDRESS"),
        (["http://127.0.0.1:1/", "--redis", "localhost"], "not a Redis URL"),
        (["http://127.0.0.1:1/", "--name", "a{b"], "crawl name"),
        ([], "name a seed"),
    ],
)
def test_invalid_arguments_print_one_line_error(cli, arguments, expected_text):
    assert_one_line_error(cli.crawl(*arguments, expected_status=2), expected_text)


def test_unusable_data_directory_prints_one_line_error(cli, serve_site):
    site = serve_site(make_tree_routes(1))
    cli.data_path.write_text("a file")
    assert_one_line_error(cli.crawl(site.url, expected_status=1), "cannot write")
    cli.data_path.unlink()
    cli.data_path.mkdir()
    (cli.data_path / "format.json").write_text(json.dumps({"format": 99}))
    assert_one_line_error(cli.crawl(site.url, expected_status=1), "upgrade webatlas")
    assert not site.log


def test_unreachable_redis_error_omits_password(cli):
    url = f"redis://:hunter2@127.0.0.1:{find_free_port()}"
    result = cli.crawl("http://127.0.0.1:1/", "--redis", url, expected_status=1)
    assert_one_line_error(result, "cannot reach Redis at redis://127.0.0.1:")
    assert "hunter2" not in result.stderr


def test_empty_data_directory_is_rejected_for_finished_crawl(cli, serve_site, start_redis):
    site, redis = serve_site(make_tree_routes(3)), start_redis()
    cli.crawl(site.url, "--redis", redis.url)
    other_options = ("--redis", redis.url, "--data", cli.directory / "other")
    assert_one_line_error(
        cli.crawl(site.url, *other_options, expected_status=1), "already finished"
    )


def test_crawl_reports_reason_when_all_seeds_fail(cli, serve_site):
    site = serve_site({"/robots.txt": "User-agent: *\nDisallow: /"})
    assert_one_line_error(cli.crawl(site.url, expected_status=1), "robots.txt disallows")


def test_local_workers_share_hosts_and_stop_together(cli, serve_site):
    sites = [serve_site(make_tree_routes(40)) for _ in range(4)]
    crawl = cli.start_crawl(*(site.url for site in sites), "--workers", 2, delay=1)
    wait_until(lambda: all(site.requested for site in sites))
    wait_until(lambda: [worker["hosts"] for worker in cli.get_status()["workers"]] == [2, 2])
    crawl.terminate()
    cli.wait_for_exit(crawl, expected_status=130)
    assert cli.get_status()["workers"] == []
    cli.crawl("--workers", 2)
    cli.assert_stored(*sites)
    assert all(len(site.requested) == 40 for site in sites)


def test_redis_aof_is_small_after_finished_crawl(cli, serve_site):
    links = [f"/{n}-{'x' * 3000}" for n in range(400)]
    site = serve_site({"/": make_html("Home", *links)})
    cli.crawl(site.url, "--max-depth", "1")
    assert len(site.requested) > 400
    assert sum(path.stat().st_size for path in cli.data_path.glob("redis/*/append*/*")) < 200_000
