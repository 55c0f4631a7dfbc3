"""Tests for `--check`, which verifies assets and external links without storing them."""

import json

import pytest

from tests.support.servers import make_html, make_redirect

pytestmark = pytest.mark.slow

CSS, PNG = {"Content-Type": "text/css"}, (200, {"Content-Type": "image/png"}, b"12345")
CHECK_OPTIONS = (
    "--check",
    "assets,external",
    "--allow-network",
    "127.0.0.0/8",
    "-s",
    "RETRY_TIMES=0",
)


def export_rows(cli, table):
    return list(map(json.loads, cli.run("export", table).stdout.splitlines()))


def get_audit_issues(cli, *kinds):
    cli.run("build", "--workers", 1)
    return {(row["kind"], row["url"]) for row in export_rows(cli, "audit") if row["kind"] in kinds}


def test_checks_report_broken_urls_without_crawling_them(cli, serve_site):
    external_site = serve_site(
        {
            "/robots.txt": "User-agent: *\nDisallow: /private\nSitemap: /sitemap.xml",
            "/fine": make_html("Fine", "/onward", head="<img src=/theirs.png>"),
            "/moved": make_redirect("/dead-end", 301),
            "/from-redirect": (410, {}, ""),
            "/busy": (429, {}, ""),
            "/closed": (403, {}, ""),
            "/guarded": (503, {"cf-mitigated": "challenge"}, ""),
        }
    )
    linked_paths = ["/fine", "/moved", "/busy", "/closed", "/guarded", "/private"]
    head = (
        '<link rel=stylesheet href=/s.css><img src=/ok.png alt="Our hall"><img src=/no.png>'
        "<a rel=nofollow href=/join>Join</a><a rel=nofollow href=/form>Form</a>"
        "<a rel=nofollow href=/both>Both</a>"
    )
    links = [external_site.origin + path for path in linked_paths]
    site = serve_site(
        {
            "/": make_html(
                "Home", "/next", "/out", "/cdn-cgi/l/email-protection#12", *links, head=head
            ),
            "/next": make_html("Next", "/both", head="<img src=/ok.png>"),
            "/both": make_html("Both"),
            "/form": make_html("Form", "/behind"),
            "/out": make_redirect(external_site.origin + "/from-redirect"),
            "/s.css": (200, CSS, '@import "t.css";'),
            "/t.css": (200, CSS, '@import "s.css"; p { background: url(no.gif) }'),
            "/ok.png": PNG,
        }
    )
    cli.crawl(site.url)
    assert not external_site.requested
    cli.crawl(
        *CHECK_OPTIONS, "--max-pages", 3
    )  # A finished crawl is checked without refetching pages.
    assert site.requested.count("/") == site.requested.count("/ok.png") == 1
    assert "/behind" not in site.requested
    assert sorted(external_site.requested) == sorted(
        {*linked_paths, "/dead-end", "/from-redirect"} - {"/private"}
    )
    stored_urls = {url for url, entry in cli.get_entries().items() if entry.visit.digest}
    assert stored_urls == {site.url, site.url + "next", site.url + "both"}
    expected = {
        *(("broken", site.url + path) for path in ("no.png", "no.gif", "join", "out")),
        ("broken", external_site.url + "moved"),
        *(
            ("unchecked", external_site.url + path)
            for path in ("busy", "closed", "guarded", "private")
        ),
    }
    assert get_audit_issues(cli, "broken", "unchecked") == expected
    assets = {row["url"].removeprefix(site.origin): row for row in export_rows(cli, "assets")}
    assert assets.keys() == {"/s.css", "/t.css", "/ok.png", "/no.png", "/no.gif"}
    image = assets["/ok.png"]
    assert (image["status"], image["size"], image["alt"]) == (200, 5, "Our hall")
    assert image["users"] == [site.url, site.url + "next"]
    assert (assets["/no.gif"]["status"], assets["/no.gif"]["users"]) == (404, [site.url + "t.css"])
    assert export_rows(cli, "seeds")[0]["verdict"] == "complete"

    site.routes["/no.png"] = PNG
    del site.routes["/ok.png"]
    cli.crawl("--refresh", "all", *CHECK_OPTIONS[2:])
    expected ^= {("broken", site.url + "no.png"), ("broken", site.url + "ok.png")}
    assert get_audit_issues(cli, "broken", "unchecked") == expected
    assert cli.get_outcomes(site)["/both"] == "stored"


def test_checks_obey_ssrf_filter_and_url_filters(cli, serve_site):
    private_site = serve_site({"/": make_html("Private")})
    site = serve_site(
        {"/": make_html("Home", private_site.url, head="<img src=/skip.png><img src=/a.png>")}
    )
    cli.crawl(site.url, "--check", "assets,external", "--exclude", "skip")
    assert not private_site.log
    assert site.requested == ["/", "/a.png"]
    assert get_audit_issues(cli, "unchecked") == {
        ("unchecked", private_site.url),
        ("unchecked", site.url + "skip.png"),
    }
    assert "'images' is not one of" in cli.crawl("--check", "images", expected_status=2).stderr
