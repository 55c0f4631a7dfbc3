"""An add-on crawl loses no item when its processes are stopped, killed or redeployed."""

import gzip
import json
import random
import signal

import pytest

from tests.support.addon_runner import get_site_urls, read_items
from tests.support.servers import make_html, make_tree_routes, wait_until

pytestmark = pytest.mark.slow

GZIP_FEED = {
    "format": "jsonl",
    "mode": "overwrite",
    "postprocessing": ["scrapy.extensions.postprocessing.GzipPlugin"],
}


@pytest.fixture
def flat_site(serve_site):
    paths = [f"/p{number}" for number in range(12)]
    return serve_site({"/": make_html("Home", *paths), **dict.fromkeys(paths, "page")})


@pytest.fixture
def interrupt_spider(start_spider):
    """Return a function that starts a spider, and signals it after five requests."""

    def interrupt_spider(name, site, *arguments, signal_number=signal.SIGTERM, **settings):
        request_count = len(site.log) + 5
        process = start_spider(name, site, *arguments, DOWNLOAD_DELAY=0.15, **settings)
        wait_until(lambda: len(site.log) >= request_count)
        process.send_signal(signal_number)
        process.communicate(timeout=100)

    return interrupt_spider


def read_urls(directory, pattern):
    """Return the union of the URLs in the JSON Lines feeds that match `pattern`."""
    contents = (
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for path in directory.glob(pattern)
    )
    return {json.loads(line)["url"] for content in contents for line in content.splitlines()}


@pytest.mark.parametrize(("seed", "is_deferred"), [(1, False), (2, True)])
def test_feeds_have_every_item_after_random_stops_kills_and_starts(
    cli, serve_site, start_spider, seed, is_deferred
):
    rng, sites = random.Random(seed), [serve_site(make_tree_routes(30)) for _ in range(3)]
    home = serve_site({"/": make_html("Home", *(site.url for site in sites))})
    plain_feed = {"format": "jsonl", "mode": "overwrite"}
    feeds = {"plain.jsonl": plain_feed}
    if is_deferred:
        feeds |= {"upload://bucket/uploaded.jsonl": plain_feed, "compressed.gz": GZIP_FEED}

    def start_process():
        return start_spider(
            "lambdas", home, FEEDS=json.dumps(feeds), DOWNLOAD_DELAY=0.2, LOG_LEVEL="ERROR"
        )

    processes, stopped_processes = [start_process(), start_process()], []
    for page_count in sorted(rng.sample(range(3, 60), 5)):
        wait_until(lambda n=page_count: sum(len({*site.requested}) for site in sites) >= n)
        action = rng.choice(["kill", "kill", "stop", "add"])
        if action != "add":
            stopped_processes.append(processes.pop(rng.randrange(len(processes))))
            stopped_processes[-1].send_signal(
                signal.SIGKILL if action == "kill" else signal.SIGTERM
            )
        if action == "add" or not processes or rng.random() < 0.5:
            processes.append(start_process())
    for process in processes:
        cli.wait_for_exit(process)
    for process in stopped_processes:
        process.communicate(timeout=100)
    expected_urls = {url for site in (home, *sites) for url in get_site_urls(site)}
    for pattern in ("plain*", "uploaded*", "compressed*")[: len(feeds)]:
        assert read_urls(cli.directory, pattern) == expected_urls, pattern


def test_failed_upload_is_repeated_and_a_new_crawl_removes_numbered_feeds(
    cli, flat_site, start_spider, interrupt_spider
):
    feeds = json.dumps(
        {"upload://bucket/uploaded.jsonl": {"format": "jsonl"}, "items.gz": GZIP_FEED}
    )
    (cli.directory / "items.2.gz").write_bytes(unrelated := gzip.compress(b""))
    interrupt_spider("walk", flat_site, FEEDS=feeds)
    (cli.directory / "outage").touch()
    log = cli.wait_for_exit(start_spider("walk", flat_site, FEEDS=feeds), expected_status=1).stderr
    assert "feed could not be stored" in log
    (cli.directory / "outage").unlink()
    cli.wait_for_exit(start_spider("walk", flat_site, FEEDS=feeds))
    assert read_urls(cli.directory, "uploaded*") == get_site_urls(flat_site)
    assert flat_site.requested.count("/") == 1

    cli.wait_for_exit(start_spider("walk", flat_site, FEEDS=feeds))
    assert not read_urls(cli.directory, "uploaded.*.jsonl")
    assert {path.name for path in cli.directory.glob("items*")} == {"items.gz", "items.2.gz"}
    assert (cli.directory / "items.2.gz").read_bytes() == unrelated


@pytest.mark.parametrize(
    ("storage", "signal_number", "resumes"),
    [
        ("attribute", signal.SIGTERM, False),
        ("state", signal.SIGTERM, True),
        ("state", signal.SIGKILL, False),
    ],
)
def test_crawl_resumes_only_if_the_spider_state_was_saved(
    cli, flat_site, start_spider, interrupt_spider, storage, signal_number, resumes
):
    arguments = ("-a", f"storage={storage}", "-O", "items.jsonl")
    interrupt_spider("work_list", flat_site, *arguments, signal_number=signal_number)
    cli.wait_for_exit(start_spider("work_list", flat_site, *arguments))
    assert read_urls(cli.directory, "items*") == get_site_urls(flat_site)
    assert flat_site.requested.count("/") == (1 if resumes else 2)


def test_surviving_process_fails_if_a_work_list_was_lost(cli, flat_site, start_spider):
    first = start_spider("work_list", flat_site, DOWNLOAD_DELAY=3)
    wait_until(lambda: flat_site.log)
    second = start_spider("work_list", flat_site)
    wait_until(lambda: len(cli.get_status()["workers"]) == 2)
    first.kill()
    assert "unsaved state (paths)" in cli.wait_for_exit(second, expected_status=1).stderr


def test_items_that_a_killed_pipeline_buffered_are_scraped_again(
    cli, flat_site, start_spider, interrupt_spider
):
    pipelines = '{"tests.support.shop_spiders.CollectingPipeline": 1}'
    settings = {"ITEM_PIPELINES": pipelines, "SCHEDULER_PERSIST": True}
    interrupt_spider("walk", flat_site, signal_number=signal.SIGKILL, **settings)
    cli.wait_for_exit(start_spider("walk", flat_site, **settings))
    [path] = cli.directory.glob("collected-*")
    assert set(path.read_text().split()) == get_site_urls(flat_site)


@pytest.mark.parametrize("setting", ["WEBATLAS_RESUME_TIMEOUT=0", "SCHEDULER_FLUSH_ON_START=1"])
def test_crawl_starts_afresh_just_after_a_kill(
    cli, flat_site, start_spider, interrupt_spider, setting
):
    interrupt_spider("walk", flat_site, signal_number=signal.SIGKILL, WEBATLAS_LEASE=3)
    cli.wait_for_exit(start_spider("walk", flat_site, "-s", setting, "-O", "items.jsonl"))
    assert read_urls(cli.directory, "items*") == get_site_urls(flat_site)


def test_only_equal_arguments_share_a_crawl(cli, flat_site, start_spider, interrupt_spider):
    interrupt_spider("walk", flat_site, "-a", "_job=1", "-o", "first.jsonl")
    cli.wait_for_exit(start_spider("walk", flat_site, "-a", "region=eu", "-o", "other.jsonl"))
    cli.wait_for_exit(start_spider("walk", flat_site, "-a", "_job=2", "-o", "first.jsonl"))
    for name in ("first.jsonl", "other.jsonl"):
        urls = [item["url"] for item in read_items(cli.directory / name)]
        assert sorted(urls) == sorted(get_site_urls(flat_site))


def test_queued_requests_keep_their_rule_or_stay_queued(
    cli, flat_site, start_spider, interrupt_spider
):
    arguments = ("deployed", flat_site, "-O", "items.jsonl")
    cli.env["RULE_CALLBACKS"] = "parse_page"
    interrupt_spider(*arguments)
    cli.env["RULE_CALLBACKS"] = "parse_review"
    assert "stays queued" in cli.wait_for_exit(start_spider(*arguments), expected_status=1).stderr
    cli.env["RULE_CALLBACKS"] = "parse_review parse_page"
    cli.wait_for_exit(start_spider(*arguments))
    assert read_urls(cli.directory, "items*") == get_site_urls(flat_site) - {flat_site.url}
    assert flat_site.requested.count("/") == 1


def test_failed_unserializable_request_can_be_retried(cli, flat_site, start_spider):
    (cli.directory / "fault").write_text(f"raise {flat_site.url}p2")
    log = cli.wait_for_exit(start_spider("lambdas", flat_site, "-o", "items.jsonl")).stderr
    assert "WEBATLAS_RETRY_FAILED" in log
    (cli.directory / "fault").unlink()
    assert f"{flat_site.url}p2" in cli.run("failures").stdout
    cli.run("retry")
    cli.wait_for_exit(start_spider("lambdas", flat_site, "-o", "items.jsonl"))
    assert f"{flat_site.url}p2" not in cli.run("failures").stdout
    assert read_urls(cli.directory, "items*") == get_site_urls(flat_site)
    assert flat_site.requested.count("/p1") == 1


def test_oversized_download_reaches_the_errback(cli, flat_site, start_spider):
    cli.wait_for_exit(start_spider("oversize", flat_site, "-o", "items.jsonl"))
    assert read_items(cli.directory / "items.jsonl") == [{"error": "DownloadCancelledError"}]
