"""Tests for the per-host delay that all workers share."""

import pytest

from tests.support.servers import make_html, make_redirect, make_tree_routes

pytestmark = pytest.mark.slow


def test_redirected_robots_txt_obeys_delay_of_target_host(cli, serve_site):
    leased_site = serve_site(make_tree_routes(6) | {"/rules": "User-agent: *\nDisallow: /secret"})
    unleased_site = serve_site({"/rules": "User-agent: *\nDisallow: /secret"})
    home = {"/": make_html("Home", "/secret")}
    sites = [
        serve_site(home | {"/robots.txt": make_redirect(f"{target.origin}/rules")})
        for target in (leased_site, unleased_site) * 3
    ]
    seeds = [site.url for site in (leased_site, *sites)]
    options = ["--allow-network", "127.0.0.0/8", "--ip-delay", 0, "--workers", 2]
    cli.crawl(*seeds, *options, delay=0.2)
    assert [site.requested for site in sites] == [["/"]] * 6
    for target in (leased_site, unleased_site):
        assert target.requested.count("/rules") == 3
        assert target.get_min_interval() >= 0.195
