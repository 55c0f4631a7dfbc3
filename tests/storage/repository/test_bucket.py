"""Crawls into a real S3 server, from machines that share only that server and Redis."""

import asyncio
import json
import os
import shutil
import time
from contextlib import closing
from uuid import uuid4

import pytest
import zstandard

from tests.support.error_proxy import ErrorProxy
from tests.support.servers import generate_words, make_html, make_tree_routes, wait_until
from tests.support.services import SECRET, S3Server
from tests.support.stored import make_page
from webatlas.core.errors import UsageError
from webatlas.storage.repository.bucket import Bucket, _get_client
from webatlas.storage.repository.data_directory import DataDirectory, parse_store_address
from webatlas.storage.repository.leases import WRITER_ROLE, BucketLease
from webatlas.storage.repository.writer import StoreWriter

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("s3")]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server
    server.kill()


@pytest.fixture
def store(s3, cli):
    return f"s3://crawls/{uuid4().hex}/pages"


@pytest.fixture
def proxy(s3, cli, monkeypatch):
    """Routes the requests of this process and of `cli` through a `ErrorProxy`."""
    with closing(ErrorProxy(s3.url)) as error_proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", error_proxy.origin)
        cli.env["AWS_ENDPOINT_URL"] = error_proxy.origin
        _get_client.cache_clear()
        yield error_proxy
    _get_client.cache_clear()


def make_error(status, code):
    return status, {}, f"<Error><Code>{code}</Code></Error>"


def switch_machine(cli, machine):
    cli.data_path = cli.directory / machine


def make_slow_routes(routes):
    def send_response(handler):
        time.sleep(0.1)
        return routes.get(handler.path, (404, {}, ""))

    return {"*": send_response}


def test_no_page_is_lost_after_machine_loss_and_store_outage(
    s3, store, cli, serve_site, start_redis
):
    # Each site has different text, or they would be mapped as mirrors.
    pages = make_tree_routes(60, fan_out=2).items()
    routes = [
        {path: f"{text}<p>{generate_words((n, path), 30)}" for path, text in pages}
        for n in range(4)
    ]
    sites = [serve_site(make_slow_routes(site_routes)) for site_routes in routes]
    shared_arguments = ("--store", store, "--redis", start_redis().url, "-s", "WEBATLAS_LEASE=4")
    workers = []
    for machine in ("killed", "surviving"):
        switch_machine(cli, machine)
        workers.append(
            cli.start_crawl(*(site.url for site in sites), *shared_arguments, delay=0.01)
        )

    def count_requests():
        return sum(len(site.requested) for site in sites)

    wait_until(lambda: count_requests() > 50)
    workers[0].kill()
    workers[0].wait()
    shutil.rmtree(cli.directory / "killed")
    wait_until(lambda: count_requests() > 110)
    s3.kill()
    try:
        assert any("Waiting for the store: cannot reach" in line for line in workers[1].stderr)
    finally:
        s3.start()
    cli.wait_for_exit(workers[1])
    assert not list(cli.data_path.rglob("*.warc.zst"))

    switch_machine(cli, "third")
    assert "Mapped 240 pages" in cli.run("build", "--store", store).stdout
    assert len(cli.export_table("tree")) == 240
    cli.run("verify")
    assert SECRET.encode() not in cli.read_stored_bytes()


def test_every_command_runs_from_empty_data_directory(store, cli, serve_site):
    site = serve_site(make_tree_routes(30))
    cli.crawl(site.url, "--store", store)
    cli.env["WEBATLAS_STORE"] = store
    site.routes["/p9"] = make_html("new words")

    switch_machine(cli, "refresher")
    cli.crawl("--refresh", "all")
    switch_machine(cli, "compactor")
    with closing(BucketLease(Bucket(store), WRITER_ROLE)):
        assert "A crawl is running" in cli.run("compact").stderr
    cli.crawl("--refresh", "all")  # The bodies of the latest run are retained, as it may resume.
    assert json.loads(cli.run("compact", "--json").stdout)["reclaimed"] == 1
    assert all("-packed-" in name for name in Bucket(store).list_objects("clusters"))
    assert not Bucket(store).list_objects("leases")

    switch_machine(cli, "reader")
    cli.env["WEBATLAS_CACHE"] = "1kB"  # forces a range request for each record
    assert cli.run("get", f"{site.url}p9").stdout == site.routes["/p9"]
    assert not list(cli.data_path.rglob("*.warc.zst"))
    cli.assert_stored(site)
    cli.run("remove", f"{site.url}p9")
    switch_machine(cli, "checker")
    assert cli.export_table("pages", site)["/p9"]["outcome"] == "removed"

    sizes = Bucket(store).list_objects("clusters")
    name = f"clusters/{max(sizes, key=sizes.get)}"
    original_data = Bucket(store).get(name)
    Bucket(store).put(name, original_data[:-40] + bytes(20) + original_data[-20:])
    assert "damaged" in cli.run("verify", expected_status=1).stdout


def test_store_errors_have_cause_but_no_credentials(store, cli, serve_site, start_redis):
    site, redis = serve_site(make_tree_routes(3)), ("--redis", start_redis().url)
    assert "NoSuchBucket" in cli.crawl(site.url, "--store", "s3://none/x", expected_status=1).stderr
    assert "no crawl in s3://" in cli.run("build", "--store", store, expected_status=1).stderr
    cli.crawl(site.url, "--store", store, *redis)
    assert "is the cache of" in cli.crawl("--store", f"{store}2", expected_status=2).stderr
    switch_machine(cli, "without-store")
    assert f"keeps its pages in {store}" in cli.crawl(*redis, expected_status=2).stderr
    cli.crawl(site.url)
    result = cli.run("build", "--store", store, expected_status=2)
    assert "already contains pages" in result.stderr
    switch_machine(cli, "wrong-credentials")
    cli.env["AWS_SECRET_ACCESS_KEY"] = "mistaken-secret"
    (line,) = cli.crawl(site.url, "--store", store, expected_status=1).stderr.splitlines()
    assert "SignatureDoesNotMatch" in line
    assert "mistaken-secret" not in line


def test_rate_limits_and_truncated_downloads_are_retried(store, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr("webatlas.core.utils.backoff.Backoff.sleep", lambda _: None)
    bucket, data = Bucket(store), os.urandom(3 << 20)
    errors = [make_error(429, "TooManyRequests"), make_error(503, "SlowDown")] * 5
    proxy.inject_error = lambda *_: errors and errors.pop()
    (tmp_path / "source").write_bytes(data)
    with (tmp_path / "source").open("rb") as file:
        bucket.put("a/b", file)
    proxy.truncation_count = 2
    with (tmp_path / "copy").open("wb") as file:
        bucket.download("a/b", file)
    assert (tmp_path / "copy").read_bytes() == data
    proxy.truncation_count = 1
    assert bucket.get_range("a/b", 100, 7) == data[7:107]
    proxy.truncation_count = 1
    assert list(bucket.list_objects("a")) == ["b"]
    assert not errors
    assert not proxy.truncation_count


def test_listings_continue_across_pages(store, proxy):
    bucket, names = Bucket(store), [*"abcde"]
    bucket.put_all({f"p/{name}": b"x" for name in names})
    for operation in ("ListObjectsV2", "ListObjectVersions"):
        _get_client(os.getpid()).meta.events.register(
            f"provide-client-params.s3.{operation}", lambda params, **_: params.update(MaxKeys=2)
        )
    assert list(bucket.list_objects("p")) == names
    assert [version.name for version in bucket.list_versions("p")] == [f"p/{n}" for n in names]


def test_aws_region_overrides_default_region(store, proxy, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    Bucket(store).put("a", b"x")
    assert "/eu-west-1/s3/" in proxy.log[0].headers["Authorization"]


def test_request_counts_do_not_grow_with_top_level_domains(store, proxy, tmp_path):
    tlds = ["at", "be", "ch", "cz", "de", "dk", "es", "fi", "fr", "ie", "it", "nl", "no", "se"]

    def append_pages(count):
        for index in range(count):
            page = make_page(f"http://example.{tlds[index % len(tlds)]}/{index}", str(index))
            writer.append(page.visit, page.head, page.body)

    with closing(StoreWriter(tmp_path / "writer", store)) as writer:
        append_pages(2 * len(tlds))
        assert not writer.is_flush_due
        append_pages(50 * len(tlds))
        assert writer.is_flush_due
        asyncio.run(writer.flush())
    data_directory = DataDirectory.open(tmp_path / "reader", store)
    proxy.log.clear()
    assert data_directory.list_clusters_by_tld() == {tld: {tld} for tld in tlds}
    assert len(data_directory.get_segment_sizes()) == len(tlds)
    assert len(proxy.log) == 2


def test_joining_worker_records_seed_without_downloading_segments(
    store, proxy, cli, serve_site, start_redis
):
    old_site, new_site = (serve_site(make_tree_routes(3)) for _ in range(2))
    redis = start_redis()
    arguments = ("--store", store, "--redis", redis.url)
    cli.crawl(old_site.url, *arguments)
    switch_machine(cli, "joining")
    proxy.log.clear()
    redis.client.lpush("web:start_urls", new_site.url)
    worker = cli.start_crawl("--wait", *arguments)
    wait_until(lambda: new_site.requested)
    worker.kill()
    assert not [r for r in proxy.log if r.method == "GET" and r.target.endswith(".warc.zst")]
    assert new_site.url in cli.run("export", "seeds").stdout


def test_remove_deletes_object_versions_or_reports_them(proxy, cli, serve_site):
    client, name = _get_client(os.getpid()), uuid4().hex
    client.create_bucket(Bucket=name)
    client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})

    def read_all_versions():
        versions = client.list_object_versions(Bucket=name, Prefix="web/clusters/")["Versions"]
        bodies = (
            client.get_object(Bucket=name, Key=row["Key"], VersionId=row["VersionId"])["Body"]
            for row in versions
        )
        return b"".join(zstandard.ZstdDecompressor().stream_reader(b).read() for b in bodies)

    site = serve_site({"/": make_html("retained", "/a"), "/a": make_html("a", text="confidential")})
    cli.crawl(site.url, "--store", f"s3://{name}/web")
    for query, permission in (("versions", "ListBucketVersions"), ("versionId", "DeleteObjectV")):
        proxy.inject_error = lambda _, path, query=query: (
            f"?{query}" in path and make_error(403, "AccessDenied")
        )
        stderr = cli.run("remove", f"{site.url}a", expected_status=1).stderr
        assert "noncurrent object versions" in stderr
        assert permission in stderr
    proxy.inject_error = lambda *_: None
    assert b"confidential" in read_all_versions()
    cli.run("remove", f"{site.url}a")
    assert b"confidential" not in read_all_versions()
    assert cli.run("get", site.url).stdout == site.routes["/"]


@pytest.mark.parametrize("text", ["crawls", "s3://", "s3://key:secret@crawls/a", "s3://a//b"])
def test_malformed_address_is_omitted_from_error(text):
    with pytest.raises(UsageError, match="s3://BUCKET/PREFIX") as caught:
        parse_store_address(text)
    assert "secret@" not in str(caught.value)
