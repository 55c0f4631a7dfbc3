"""Tests the demo's HTTP server and generated sites."""

from collections import Counter
from http.client import HTTPConnection

import pytest

from webatlas.app.demo.server import serve_demo
from webatlas.core.parsing.html import parse_page_links
from webatlas.core.parsing.robots import parse_robots
from webatlas.core.parsing.sitemaps import parse_sitemap
from webatlas.core.parsing.urls import get_host, get_origin, get_request_target, resolve_url


def fetch_url(url, **headers):
    connection = HTTPConnection("127.0.0.1", int(get_host(url).partition(":")[2]))
    connection.request("GET", get_request_target(url), headers={"Host": get_host(url), **headers})
    response = connection.getresponse()
    body = response.read()
    connection.close()
    return response, body


@pytest.mark.slow
def test_demo_sites_contain_expected_audit_issues():
    with serve_demo() as demo:
        robots = {seed: parse_robots(fetch_url(seed + "robots.txt")[1]) for seed in demo.seeds}
        [sitemap] = robots[demo.seeds[0]].sitemaps
        sitemap_urls = {url for url, _ in parse_sitemap(sitemap, fetch_url(sitemap)[1]).pages}
        urls, statuses, bodies = list(demo.seeds), Counter(), Counter()
        for url in urls:
            if not robots[get_origin(url) + "/"].allows(get_request_target(url)):
                statuses["robots"] += 1
                continue
            response, body = fetch_url(url)
            statuses[response.status] += 1
            links = parse_page_links(url, body, "text/html").links
            if location := response.headers["Location"]:
                links = [resolve_url(url, location)]
            bodies[body] += response.status == 200
            urls += [link for link in links if link not in urls]
    assert statuses.pop(200) > 250
    assert statuses == {301: 1, 302: 1, 404: 2, "robots": 2}
    assert [count for count in bodies.values() if count > 1] == [2]
    assert [get_request_target(url) for url in sitemap_urls - set(urls)] == ["/summer-school/"]


def test_second_demo_uses_another_port_and_supports_conditional_requests():
    with serve_demo() as first, serve_demo() as second:
        assert first.seeds != second.seeds
        etag = fetch_url(second.seeds[0])[0].headers["ETag"]
        assert fetch_url(second.seeds[0], **{"If-None-Match": etag})[0].status == 304
