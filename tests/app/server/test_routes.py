"""Tests the web app's JSON API over HTTP."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

import webatlas
from tests.support.campus import UNI_URL, make_html, serve_app, store_and_build
from tests.support.stored import make_outcome, make_page, store_run

pytestmark = pytest.mark.xdist_group("api")


def fetch_url(url, **options):
    try:
        response = urlopen(Request(url, **options))
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read().decode()


def request_api(server_url, path, expected_status=200, **parameters):
    actual_status, _, body = fetch_url(f"{server_url}/api/{path}?{urlencode(parameters)}")
    assert actual_status == expected_status, body
    return json.loads(body)


def test_endpoints_return_site_tree_links_and_audit_for_page(server_url):
    url = request_api(server_url, "search", q="coherent")["hits"][0]["url"]
    assert request_api(server_url, "site", url=url)["url"] == UNI_URL
    assert [node["label"] for node in request_api(server_url, "tree", url=url)["path"]][1:] == [
        "Physics",
        "Lasers",
    ]
    children = request_api(server_url, "tree", url=UNI_URL + "news/", offset=10, limit=2)[
        "children"
    ]
    assert [child["label"] for child in children] == ["Bulletin 10", "Bulletin 11"]
    details = request_api(server_url, "page", url=url)
    assert "coherent" in details["content"]["text"]
    assert [link["target"] for link in details["links"]] == [UNI_URL + "physics/stars-copy"]
    assert request_api(server_url, "backlinks", url=url) == [UNI_URL + "physics/"]
    assert request_api(server_url, "audit", url=url, kind="broken")[0]["pages"] == [UNI_URL]
    assert request_api(server_url, "page", url=UNI_URL + "gone")["visit"]["status"] == 404
    assert request_api(server_url, "keyword", word="light")["total"] == 6
    assert len(request_api(server_url, "sites")["sources"]) == 4


@pytest.mark.parametrize("path", ["site", "tree", "audit", "page"])
def test_invalid_url_returns_error_detail(server_url, path):
    assert "nowhere" in request_api(server_url, path, 404, url="http://nowhere.org/")["detail"]
    assert "not a web address" in request_api(server_url, path, 400, url="ftp://x/")["detail"]
    assert request_api(server_url, path, 422)["detail"]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:80", 200),
        ("Atlas.test", 200),
        ("other.test", 400),
        ("127.0.0.1.other.test", 400),
        ("", 400),
    ],
)
def test_only_allowed_host_headers_are_accepted(server_url, host, status):
    assert fetch_url(server_url + "/api/status", headers={"Host": host})[0] == status


def test_server_rejects_post_and_sets_content_security_policy(server_url):
    assert fetch_url(server_url + "/api/search?q=a", method="POST")[0] == 405
    assert "default-src 'self'" in fetch_url(server_url + "/docs")[1]["content-security-policy"]


def test_openapi_document_has_all_schemas_and_descriptions(server_url):
    text = fetch_url(server_url + "/openapi.json")[2]
    document = json.loads(text)
    referenced_schemas = set(re.findall(r'"#/components/schemas/(\w+)"', text))
    assert (
        {"Answer", "Hit", "Node"} <= referenced_schemas <= document["components"]["schemas"].keys()
    )
    assert all(path["get"]["description"] for path in document["paths"].values())


def test_metrics_and_status_work_without_live_crawl(server_url):
    families = text_string_to_metric_families(fetch_url(server_url + "/metrics")[2])
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert (values["webatlas_mapped_pages", "de"], values["webatlas_crawl_up",]) == (1, 0)
    status = request_api(server_url, "status")
    assert status["built"] and not status["stale"] and status["live"]["crawl"] is None


def test_concurrent_clients_get_correct_results(server_url):
    with ThreadPoolExecutor(50) as clients:
        results = clients.map(lambda n: request_api(server_url, "search", q=f"n{n}"), range(200))
    assert [result["hits"][0]["url"] for result in results] == [
        f"{UNI_URL}news/{n}" for n in range(200)
    ]


def test_server_reloads_after_build_and_compaction(tmp_path):
    store_run(
        tmp_path,
        [
            make_page(UNI_URL, make_html("Uni", "otter")),
            make_page(UNI_URL + "a", make_html("A", "otter pup")),
        ],
    )
    with serve_app(tmp_path) as server_url:
        assert "webatlas build" in request_api(server_url, "search", 503, q="otter")["detail"]
        store_and_build(tmp_path, [])
        assert request_api(server_url, "search", q="otter")["total"] == 2
        assert request_api(server_url, "page", url=UNI_URL)["content"]["text"] == "otter"
        changes = [
            make_page(UNI_URL, make_html("Uni", "beaver")),
            make_outcome(UNI_URL + "a", "error", status=404),
        ]
        store_and_build(tmp_path, changes, refresh="all")
        with webatlas.open(tmp_path) as atlas:
            atlas.compact()
        assert request_api(server_url, "search", q="otter")["total"] == 0
        assert request_api(server_url, "page", url=UNI_URL)["content"]["text"] == "beaver"
        assert request_api(server_url, "page", url=UNI_URL + "a")["outcome"] == "error"
