"""Options that a later run or a joining worker gives, or leaves out."""

import time

import pytest

from tests.support.servers import make_tree_routes, wait_until

pytestmark = pytest.mark.slow


def test_delay_is_retained_by_the_next_run(cli, serve_site):
    site = serve_site(make_tree_routes(1))
    cli.crawl(site.url, "-s", "WEBATLAS_PROBES=0", delay=1.5)
    site.log.clear()
    cli.crawl("--refresh", "all", delay=None)
    assert site.get_min_interval() >= 1.5


def test_delay_of_a_joining_worker_applies_to_the_running_one(cli, serve_site):
    site = serve_site(make_tree_routes(60))
    first = cli.start_crawl(site.url, delay=3)
    wait_until(lambda: site.log)
    started = time.monotonic()
    cli.crawl(delay=0)
    cli.wait_for_exit(first)
    cli.assert_stored(site)
    assert time.monotonic() - started < 90  # half of what the first delay would take


def test_refresh_all_starts_a_new_run_after_an_interrupted_due_refresh(cli, serve_site):
    site = serve_site(make_tree_routes(6) | {"/p5": (503, {}, "")})
    cli.crawl(site.url, "-s", "RETRY_TIMES=0")
    site.log.clear()
    worker = cli.start_crawl("--refresh", "due", delay=1)
    wait_until(lambda: site.log)
    worker.terminate()
    worker.wait()
    site.log.clear()
    cli.crawl("--refresh", "all", "-s", "RETRY_TIMES=0")
    assert sorted(site.requested) == sorted(site.routes)


def test_bloom_filter_larger_than_a_redis_bitmap_works_and_can_be_resized(
    cli, serve_site, start_redis
):
    site, server = serve_site(make_tree_routes(3)), start_redis()
    for url_count, expected_bytes in (10**10, 500_000_001), (1000, 2501):
        cli.crawl(site.url, "--redis", server.url, "--bloom", url_count)
        cli.assert_stored(site)
        assert server.client.strlen("web:{0}:bloom:0") == expected_bytes


def test_database_in_redis_params_is_selected(cli, serve_site, start_redis):
    site, server = serve_site(make_tree_routes(1)), start_redis()
    settings = ("REDIS_HOST=127.0.0.1", f"REDIS_PORT={server.port}", 'REDIS_PARAMS={"db": 2}')
    cli.crawl(site.url, *(f"--set={setting}" for setting in settings))
    assert list(server.client.info("keyspace")) == ["db2"]
