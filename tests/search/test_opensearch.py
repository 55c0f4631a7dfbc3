"""Tests that a real two-node OpenSearch cluster returns the same results as the embedded index."""

import re
import shutil
import socket
import time
from contextlib import closing, suppress
from uuid import uuid4

import pytest
import urllib3
from msgspec.structs import replace

import webatlas
from tests.support.campus import UNI_URL, make_html, store_and_build
from tests.support.error_proxy import ErrorProxy
from tests.support.queries import QUERIES
from tests.support.servers import generate_words
from tests.support.services import SearchCluster
from tests.support.stored import make_outcome, make_page, store_run
from webatlas.core.errors import UsageError, WebatlasError
from webatlas.search import remote_updater

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("opensearch")]

MORE_QUERIES = [
    *(
        "bulletin",
        "item OR light",
        "-light",
        "lang:german",
        "type:text/plain",
        UNI_URL + "arts/cafe",
    ),
    *("colapse", "heavy stars lunch", "car", "C++ .NET --force", "light.is", "item -bulletin"),
    " OR ".join(f"running{n}s" for n in range(32)),
]


@pytest.fixture(scope="module")
def cluster():
    search_cluster = SearchCluster(node_count=2)
    yield search_cluster
    search_cluster.kill()


def copy_to_cluster(data_path, directory, address):
    atlas = webatlas.open(shutil.copytree(data_path, directory / "copy"))
    atlas.build(workers=1, index=address)
    return atlas


def assert_same_results(embedded, remote, queries, **options):
    for query in queries:
        expected, actual = embedded.search(query, **options), remote.search(query, **options)
        scores = [[hit.score for hit in result.hits] for result in (expected, actual)]
        assert scores[0] == pytest.approx(scores[1], abs=2e-3), query
        for result in (expected, actual):
            result.hits = [replace(hit, score=0) for hit in result.hits]
        assert expected == actual, query


def test_every_query_form_matches_embedded_results(cluster, campus_path, atlas, tmp_path):
    queries = [*(query for query, _ in QUERIES), *MORE_QUERIES]
    with copy_to_cluster(campus_path, tmp_path, cluster.urls[0]) as remote:
        assert not list(remote.data_directory.derived.glob("search.*"))
        assert_same_results(atlas, remote, queries)
        assert_same_results(atlas, remote, ["light"], cluster="edu", offset=1, duplicates=True)
        assert_same_results(atlas, remote, ["light"], limit=10**7)
        assert remote.keyword("light") == atlas.keyword("light")
    response = urllib3.request("GET", f"{cluster.urls[0]}/webatlas/_search?q=text:coherent").json()
    assert [hit["_source"]["url"] for hit in response["hits"]["hits"]] == [
        UNI_URL + "physics/lasers"
    ]


def test_update_writes_only_changes_and_recovers_from_failed_build(cluster, tmp_path, monkeypatch):
    def make_pages(animal, *hosts):
        return [
            make_page(f"http://{host}.edu/", make_html(host, f"{animal} {host}")) for host in hosts
        ]

    def search_titles(query):
        return sorted(hit.title for hit in atlas.search(query).hits)

    address = f"{cluster.urls[0]}/{uuid4().hex}"
    data_path = store_and_build(tmp_path / "own", make_pages("otter", *"abcd"), ["http://a.edu/"])
    with webatlas.open(data_path) as atlas:
        assert atlas.build(workers=1, index=address).pages_indexed == 4
        assert atlas.build(workers=1).pages_indexed == 0
        not_found_record = make_outcome("http://d.edu/", "error", status=404)
        store_run(data_path, [*make_pages("heron", "a"), not_found_record], [], "all")
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(remote_updater, "batched", lambda *_, strict: 1 / 0)
            atlas.build(workers=1)
        assert search_titles("otter OR heron") == [*"abcd"]
        store_run(data_path, make_pages("otter", "a") + make_pages("heron", "b"), [], "all")
        assert atlas.build(workers=1).pages_indexed == 2
        assert (search_titles("otter"), search_titles("heron")) == (["a", "c"], ["b"])
        store_run(data_path, make_pages("stoat", "c"), [], "all")
        assert atlas.build(workers=1).pages_indexed == 1
        assert (search_titles("otter"), search_titles("stoat")) == (["a"], ["c"])

        urllib3.request("DELETE", address)
        with pytest.raises(WebatlasError, match="there is no index"):
            search_titles("otter")
        assert atlas.build(workers=1).pages_indexed == 3
        assert atlas.build(workers=1, index="").pages_indexed == 3
        assert search_titles("heron") == ["b"]
    with webatlas.open(store_and_build(tmp_path / "other", make_pages("vole", "e"))) as atlas:
        with pytest.raises(UsageError, match="other than this crawl"):
            atlas.build(workers=1, index=address)
        assert search_titles("vole") == ["e"]


def store_pages(data_path, refresh="", **texts):
    pages = [make_page(f"http://{name}.edu/", make_html(name, t)) for name, t in texts.items()]
    store_run(data_path, pages, [] if refresh else [pages[0].visit.url], refresh)
    return data_path


def list_titles(atlas, query):
    return sorted(hit.title for hit in atlas.search(query).hits)


@pytest.fixture
def address(cluster):
    index_url = f"{cluster.urls[0]}/{uuid4().hex}"
    yield index_url
    urllib3.request("DELETE", f"{index_url}*", timeout=60)


@pytest.fixture
def proxy(cluster):
    with closing(ErrorProxy(cluster.urls[0])) as error_proxy:
        yield error_proxy


def test_large_request_is_split_and_oversized_page_is_named(address, tmp_path, caplog):
    texts = {name: f"otter {generate_words(name, 16_000)}" for name in "abcd"}
    with webatlas.open(store_pages(tmp_path, **texts, e=generate_words("e", 70_000))) as atlas:
        assert atlas.build(workers=1, index=address).pages_indexed == 4
        assert list_titles(atlas, "otter") == [*"abcd"]
    assert re.findall(r"rejected (\S+),.*size limit", caplog.text) == ["http://e.edu/"]


def test_rejected_page_is_named_and_retried_by_next_build(address, tmp_path, caplog, monkeypatch):
    with webatlas.open(store_pages(tmp_path, a="otter", b="otter stoat")) as atlas:
        atlas.build(workers=1, index=address)
        store_pages(tmp_path, "all", a="heron", b="heron " + "7" * 7999)
        with monkeypatch.context() as patch:
            patch.setattr(remote_updater, "_OVERLONG_TERM", re.compile("$^"))
            assert atlas.build(workers=1).pages_indexed == 1
        assert "OpenSearch rejected http://b.edu/" in caplog.text
        assert list_titles(atlas, "otter OR heron") == ["a"]
        assert atlas.build(workers=1).pages_indexed == 1
        assert list_titles(atlas, "heron") == ["a", "b"]


def test_build_waits_for_rate_limit(address, proxy, tmp_path):
    responses = [(429, {"Retry-After": "1"}, "{}"), (503, {}, "{}")]
    proxy.inject_error = lambda _, path: "_bulk" in path and responses and responses.pop(0)
    with webatlas.open(store_pages(tmp_path, a="otter")) as atlas:
        atlas.build(workers=1, index=address.replace(proxy.upstream, proxy.origin))
        assert list_titles(atlas, "otter") == ["a"]
    first, second, _ = [request.time for request in proxy.log if "_bulk" in request.target][:3]
    assert second - first >= 1


def test_silent_node_is_skipped_but_slow_request_is_awaited(address, proxy, tmp_path):
    proxy.inject_error = lambda _, path: time.sleep(2.5 if "stamps/_bulk" in path else 0)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent_node,
        webatlas.open(store_pages(tmp_path, a="otter")) as atlas,
    ):
        nodes = f"http://127.0.0.1:{silent_node.getsockname()[1]},{proxy.origin}"
        atlas.build(workers=1, index=address.replace(proxy.upstream, nodes))
        assert list_titles(atlas, "otter") == ["a"]
    assert sum("stamps/_bulk" in request.target for request in proxy.log) == 1


@pytest.mark.parametrize("change", ["refresh", "divergence", "removal"])
def test_older_copy_does_not_modify_shared_index(address, tmp_path, change):
    data_path = store_pages(tmp_path / "new", a="otter", b="otter stoat")
    with webatlas.open(data_path) as atlas:
        atlas.build(workers=1, index=address)
        old_path = shutil.copytree(data_path, tmp_path / "old")
        if change == "removal":
            atlas.remove("http://b.edu/")
        else:
            store_pages(data_path, "all", c="otter vole")
            atlas.build(workers=1)
        if change == "divergence":
            store_pages(old_path, "all", d="otter heron")
        with webatlas.open(old_path) as old, pytest.raises(UsageError, match="newer copy"):
            old.build(workers=1)
        assert list_titles(atlas, "otter") == (["a"] if change == "removal" else [*"abc"])


def test_remove_erases_text_from_files_or_names_index(cluster, address, proxy, tmp_path):
    word = uuid4().hex

    def is_on_disk():
        for path in cluster.list_files():
            with suppress(FileNotFoundError):
                if word[8:].encode() in path.read_bytes():
                    return True
        return False

    with webatlas.open(store_pages(tmp_path, a="otter", b=f"otter {word}")) as atlas:
        atlas.build(workers=1, index=address.replace(proxy.upstream, proxy.origin))
        proxy.inject_error = lambda method, _: method == "DELETE" and (403, {}, "{}")
        with pytest.raises(WebatlasError, match=r"remains in the files of the OpenSearch.*403"):
            atlas.remove("http://b.edu/")
        assert list_titles(atlas, "otter") == ["a"]
        assert is_on_disk()
        proxy.inject_error = lambda *_: None
        shutil.rmtree(atlas.data_directory.derived)
        atlas.remove("http://b.edu/")
        assert list_titles(atlas, "otter") == ["a"]
    assert not is_on_disk()


def test_search_fails_over_when_node_is_killed(cluster, campus_path, atlas, tmp_path):
    with copy_to_cluster(campus_path, tmp_path, ",".join(reversed(cluster.urls))) as remote:
        health = f"{cluster.urls[0]}/_cluster/health?wait_for_status=green&timeout=60s"
        assert urllib3.request("GET", health, timeout=70).status == 200
        cluster.processes[1].kill()
        assert_same_results(atlas, remote, ["light", "bulletin"])


def test_password_in_index_url_is_rejected_and_not_echoed(tmp_path):
    with (
        webatlas.open(store_and_build(tmp_path, [make_page(UNI_URL, make_html("Uni"))])) as atlas,
        pytest.raises(UsageError, match="WEBATLAS_INDEX_LOGIN") as exception_info,
    ):
        atlas.build(index="http://admin:hunter2@127.0.0.1:9")
    assert "hunter2" not in str(exception_info.value)
