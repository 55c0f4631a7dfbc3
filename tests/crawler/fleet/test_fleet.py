"""Tests for multi-worker crawls: crashes, Redis outages, load balancing, budgets and monitoring."""

import json
import os
import random
import resource
import shutil
import signal
import time
from itertools import pairwise

import pytest

from tests.support.servers import generate_words, make_html, make_tree_routes, wait_until

pytestmark = pytest.mark.slow

SHORT_LEASE = ("-s", "WEBATLAS_LEASE=2")


def count_requests(sites):
    return sum(len(site.requested) for site in sites)


def get_seed_urls(sites):
    return [site.url for site in sites]


def test_no_page_is_lost_when_workers_and_redis_are_killed(cli, serve_site, start_redis):
    sites = [serve_site(make_tree_routes(60)) for _ in range(6)]
    redis = start_redis("--appendonly", "yes", password="hunter2")
    options = (*get_seed_urls(sites), "--redis", redis.url, *SHORT_LEASE)
    workers = [cli.start_crawl(*options, delay=0.1) for _ in range(2)]
    for threshold in (30, 90, 150):
        wait_until(lambda threshold=threshold: count_requests(sites) > threshold)
        workers.pop(0).kill()
        workers.append(cli.start_crawl(*options, delay=0.1))
    wait_until(lambda: len(cli.get_status("--redis", redis.url)["workers"]) >= 2)
    wait_until(lambda: count_requests(sites) > 220)
    redis.kill()
    time.sleep(1.5)
    redis.start()
    worker_logs = [cli.wait_for_exit(worker).stderr for worker in workers]
    cli.assert_stored(*sites)
    assert min(site.get_min_interval() for site in sites) >= 0.1
    assert count_requests(sites) < 360 * 1.25
    assert max(text.count("is unavailable") for text in worker_logs) == 1
    status = cli.get_status("--redis", redis.url)
    assert (status["state"], status["totals"]["pages"]) == ("finished", 360)
    assert "hunter2" not in json.dumps([worker_logs, status])
    assert b"hunter2" not in cli.read_stored_bytes()


def test_frozen_worker_loses_no_page_and_violates_no_delay(cli, serve_site, start_redis):
    sites, redis = [serve_site(make_tree_routes(70)) for _ in range(2)], start_redis()
    options = (*get_seed_urls(sites), "--redis", redis.url, *SHORT_LEASE)
    frozen_worker = cli.start_crawl(*options, delay=0.1)
    wait_until(lambda: count_requests(sites) > 10)
    frozen_worker.send_signal(signal.SIGSTOP)
    previous_count = count_requests(sites)
    other_worker = cli.start_crawl(*options, delay=0.1)
    wait_until(lambda: count_requests(sites) > previous_count + 20)
    frozen_worker.send_signal(signal.SIGCONT)
    cli.wait_for_exit(frozen_worker), cli.wait_for_exit(other_worker)
    cli.assert_stored(*sites)
    assert min(site.get_min_interval() for site in sites) >= 0.1


def test_only_page_that_crashes_workers_gets_crash_outcome(cli, serve_site, start_redis):
    workers = []

    def kill_worker(request):
        workers[-1].kill()

    def respond_slowly(request):
        time.sleep(0.1)
        return make_html(request.path)

    pages = [f"/{n}" for n in range(12)]
    site = serve_site(
        {
            "/": make_html("/", *pages[:6], "/poison", *pages[6:]),
            "/poison": kill_worker,
            "*": respond_slowly,
        }
    )
    other_site, redis = (
        serve_site({"/": make_html("/", *pages), "*": respond_slowly}),
        start_redis(),
    )
    while not workers or workers[-1].wait(100):
        assert len(workers) < 8
        workers.append(
            cli.start_crawl(site.url, other_site.url, "--redis", redis.url, *SHORT_LEASE)
        )
    outcomes = cli.get_outcomes()
    assert outcomes.pop(site.origin + "/poison") == "crash"
    assert list(outcomes.values()) == ["stored"] * 26


def test_lost_redis_data_is_rebuilt_from_data_directory(cli, serve_site, start_redis):
    sites, redis = [serve_site(make_tree_routes(50)) for _ in range(3)], start_redis()
    options = ("--redis", redis.url, "--exclude", "/p49")
    first_worker = cli.start_crawl(*get_seed_urls(sites), *options, delay=0.05)
    wait_until(lambda: count_requests(sites) > 30)
    redis.client.flushall()
    wait_until(lambda: count_requests(sites) > 80)
    first_worker.terminate()
    cli.wait_for_exit(first_worker, expected_status=130)
    stored = {url for url, outcome in cli.get_outcomes().items() if outcome == "stored"}
    assert count_requests(sites) <= len(stored) + len(
        sites
    )  # Only in-flight requests are repeated.
    for site in sites:
        site.log.clear()
    redis.client.flushall()
    cli.crawl("--redis", redis.url)  # The seeds and filters also come from the data directory.
    for site in sites:
        assert not stored & {site.origin + target for target in site.requested}
        del site.routes["/p49"]
    cli.assert_stored(*sites)
    assert cli.get_status("--redis", redis.url)["totals"]["pages"] == 147


def test_embedded_redis_recovers_from_kill_and_corrupt_aof(cli, serve_site):
    site = serve_site(make_tree_routes(60))
    crawl = cli.start_crawl(site.url, delay=0.03)
    wait_until(lambda: len(site.requested) > 10)
    (log,) = cli.data_path.glob("redis/*/server.log")
    os.kill(int(log.read_text().split(":")[0]), signal.SIGKILL)
    wait_until(lambda: len(site.requested) > 30)
    crawl.terminate()
    cli.wait_for_exit(crawl, expected_status=130)
    for path in cli.data_path.glob("redis/*/appendonlydir/*.aof"):
        path.write_bytes(b"*1\r\nnonsense" * 100)
    cli.crawl(site.url)
    cli.assert_stored(site)
    assert len(site.requested) <= 62


def test_full_disk_stops_worker_without_data_loss(cli, serve_site, start_redis):
    site = serve_site(
        {path: page + generate_words(path, 500) for path, page in make_tree_routes(80).items()}
    )
    options = (site.url, "--redis", start_redis().url)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    result = cli.wait_for_exit(
        cli.start_crawl(*options, preexec_fn=limit_file_size), expected_status=1
    )
    assert "cannot write" in result.stderr and len(result.stderr.splitlines()) == 1
    cli.crawl(*options)
    cli.assert_stored(site)


def test_redis_maxmemory_stops_worker_without_data_loss(cli, serve_site, start_redis):
    site, redis = serve_site(make_tree_routes(80)), start_redis()
    crawl = cli.start_crawl(site.url, "--redis", redis.url, *SHORT_LEASE, delay=0.05)
    wait_until(lambda: len(site.requested) > 5)
    redis.client.config_set("maxmemory", 1)
    result = cli.wait_for_exit(crawl, expected_status=1)
    assert "reached maxmemory" in result.stderr and len(result.stderr.splitlines()) == 1
    redis.client.config_set("maxmemory", 0)
    cli.crawl(site.url, "--redis", redis.url)
    cli.assert_stored(site)


@pytest.mark.parametrize("push_command", ["lpush", "sadd"])
def test_waiting_worker_crawls_seeds_pushed_to_redis(cli, serve_site, start_redis, push_command):
    sites, redis = [serve_site(make_tree_routes(5)) for _ in range(3)], start_redis()
    settings = [f"REDIS_URL={redis.url}", "WEBATLAS_WAIT=1", "DOWNLOAD_DELAY=0"]
    worker = cli.start_scrapy("crawl", "web", *(part for s in settings for part in ("-s", s)))
    json_seed = json.dumps({"url": sites[1].url, "meta": {"job": 7}})
    getattr(redis.client, push_command)(
        "web:start_urls", sites[0].url, "{bad", b"\xff", "ftp://x/", json_seed
    )
    wait_until(lambda: redis.client.hmget("web:stats", "state", "pages") == ["finished", "10"])
    getattr(redis.client, push_command)("web:start_urls", sites[2].url)
    wait_until(lambda: redis.client.hget("web:stats", "outcome/stored") == "15")
    assert not redis.client.exists("web:start_urls") and worker.poll() is None
    worker.terminate()
    assert cli.wait_for_exit(worker).stderr.count("Skipping a seed") == 3
    cli.assert_stored(*sites)


def test_joining_worker_adopts_policy_and_leases_half_of_hosts(cli, serve_site, start_redis):
    sites, redis = [serve_site(make_tree_routes(70)) for _ in range(4)], start_redis()
    options = ("--redis", redis.url, "--exclude", "/p69", "--max-pages-per-host", 60)
    first_worker = cli.start_crawl(*get_seed_urls(sites), *options, delay=1)
    wait_until(lambda: count_requests(sites) > 0)
    joining_worker = cli.start_scrapy("crawl", "web", "-s", f"REDIS_URL={redis.url}")

    def get_host_counts():
        return [json.loads(text)["hosts"] for text in redis.client.hvals("web:workers")]

    wait_until(lambda: get_host_counts() == [2, 2])
    assert min(site.get_min_interval() for site in sites) >= 1
    cli.crawl("--redis", redis.url, delay=0.02)  # The other workers adopt this delay.
    cli.wait_for_exit(first_worker), cli.wait_for_exit(joining_worker)
    for site in sites:
        assert len(site.requested) == 60 and site.get_min_interval() >= 0.02
        assert cli.get_outcomes(site)["/p69"] == "filtered"


def test_page_budget_is_exact_across_workers_and_can_be_raised(cli, serve_site):
    sites = [serve_site(make_tree_routes(60) | {"/p2": (404, {}, "")}) for _ in range(4)]
    for budget in (50, 120):
        result = cli.crawl(*get_seed_urls(sites), "--max-pages", budget, "--workers", 2)
        assert list(cli.get_outcomes().values()).count("stored") == budget
        assert "--max-pages" in result.stdout


def test_crawl_pauses_resumes_and_reports_status(cli, serve_site):
    site = serve_site(make_tree_routes(60) | {"/p3": (404, {}, "")})
    crawl = cli.start_crawl(site.url, delay=0.5)
    wait_until(lambda: len(site.requested) > 2)
    cli.run("pause")
    time.sleep(0.6)
    previous_count = len(site.requested)
    status = cli.get_status()
    assert "paused" in cli.run("status").stdout
    assert len(site.requested) == previous_count
    assert status["queued"] + status["leased"] > 0 and len(status["workers"]) == 1
    assert status["busiest"][0]["host"] == site.host
    cli.run("resume")
    wait_until(lambda: len(site.requested) > previous_count)
    cli.crawl()
    cli.wait_for_exit(crawl)
    status, pages = cli.get_status(), len(site.requested) - 1
    assert status["outcomes"] == {"stored": pages, "error": 1}
    assert status["statuses"] == {"200": pages, "404": 1}
    assert status["clusters"] == {"_ip": pages}
    size = sum(len(site.routes[target]) for target in site.requested if target != "/p3")
    assert status["content_types"] == {"text/html": size}


def test_named_crawls_are_independent_in_one_redis(cli, serve_site, start_redis):
    site, redis = serve_site(make_tree_routes(10)), start_redis()
    crawls = [
        cli.start_crawl(
            site.url, "--redis", redis.url, "--name", name, "--data", cli.directory / name
        )
        for name in ("a", "b")
    ]
    for name, crawl in zip("ab", crawls, strict=True):
        cli.wait_for_exit(crawl)
        assert len(cli.get_entries(data_path=cli.directory / name)) == 10
    assert {key.split(":")[0] for key in redis.client.scan_iter()} == {"a", "b"}


def test_ip_delay_applies_across_hosts_and_workers(cli, serve_site):
    sites = [serve_site(make_tree_routes(4), address="127.0.0.1") for _ in range(6)]
    cli.crawl(*get_seed_urls(sites), "--workers", 2, "--ip-delay", 0.15)
    times = sorted(request.time for site in sites for request in site.log)
    # Permits are evenly spaced, but a loaded machine may use one late.
    assert len(times) == 36 and times[-1] - times[0] > 33 * 0.15
    assert sorted(b - a for a, b in pairwise(times))[8] > 0.1


def test_data_directories_merged_by_copying_equal_single_crawl(cli, serve_site, start_redis):
    sites, redis = [serve_site(make_tree_routes(40)) for _ in range(4)], start_redis()
    directories = [cli.directory / name for name in ("one", "two")]
    options = (*get_seed_urls(sites), "--redis", redis.url)
    workers = [cli.start_crawl(*options, "--data", data_path, delay=1) for data_path in directories]
    wait_until(
        lambda: sum(json.loads(w)["pages"] > 0 for w in redis.client.hvals("web:workers")) == 2
    )
    for worker in [*workers, cli.start_crawl(*options, "--data", directories[0])]:
        cli.wait_for_exit(worker)
    assert all(0 < len(cli.get_entries(data_path=data_path)) < 160 for data_path in directories)
    for data_path in random.Random(1).sample(directories * 2, 4):
        shutil.copytree(data_path, cli.data_path, dirs_exist_ok=True)
    reference_options = ("--data", cli.directory / "alone")
    cli.crawl(*get_seed_urls(sites), *reference_options)
    cli.run("build"), cli.run("build", *reference_options)
    assert cli.run("export", "tree").stdout == cli.run("export", "tree", *reference_options).stdout
    cli.assert_stored(*sites)
