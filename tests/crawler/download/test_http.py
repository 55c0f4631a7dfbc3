"""Tests for HTTP handling: malformed responses, redirects, limits, throttling and robots.txt."""

import gzip
import ssl
import time
import zlib
from email.utils import formatdate

import brotli
import pytest
import trustme
import zstandard
from fastwarc.warc import ArchiveIterator, WarcRecordType

from tests.support.servers import generate_words, make_html, make_redirect, make_tree_routes

pytestmark = pytest.mark.slow

PAGE = make_html("Packed é").encode()


def make_raw_route(*chunks):
    def respond(request):
        for chunk in chunks:
            request.wfile.write(chunk)
            time.sleep(0.02)

    return respond


def make_sequence_route(*responses):
    remaining = list(responses)
    return lambda request: remaining.pop(0) if len(remaining) > 1 else remaining[0]


def serve_linked_routes(serve_site, routes):
    return serve_site({"/": make_html("Home", *routes), **routes})


def test_page_is_stored_for_all_encodings_and_malformed_headers(cli, serve_site):
    start = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n"
    length = b"Content-Length: %d\r\n" % len(PAGE)
    chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(PAGE), PAGE)
    encoded_bodies = {
        "gzip": gzip.compress(PAGE),
        "X-GZIP": gzip.compress(PAGE),
        "deflate": zlib.compress(PAGE),
        "Deflate": zlib.compress(PAGE)[2:-4],
        "br": brotli.compress(PAGE),
        "zstd": zstandard.compress(PAGE),
        "gzip,br": brotli.compress(gzip.compress(PAGE)),
        "UTF-8": PAGE,
    }
    routes = {
        f"/{name}": (200, {"Content-Encoding": name}, v) for name, v in encoded_bodies.items()
    }
    routes |= {
        "/long-header": (200, {"Content-Security-Policy": "x" * 60_000}, PAGE),
        "/many-headers": (200, {f"X-{n}": n for n in range(300)}, PAGE),
        "/untyped": (200, {"Content-Type": None}, PAGE),
        "/no-colon": make_raw_route(
            start + b"no colon here\r\n", length + b"Bad Name: x\r\n\r\n" + PAGE
        ),
        "/no-colon-last": make_raw_route(start + length + b"no colon here\r\n\r\n" + PAGE),
        "/bare-lf": make_raw_route((start + length).replace(b"\r", b"") + b"\n" + PAGE),
        "/two-lengths": make_raw_route(start + length + length + b"\r\n" + PAGE),
        "/length-and-chunks": make_raw_route(
            start + length + b"Transfer-Encoding: chunked\r\n\r\n" + chunked
        ),
        "/until-close": make_raw_route(b"HTTP/1.0 200\r\nContent-Type: text/html\r\n\r\n", PAGE),
        "/early-hints": make_raw_route(
            b"HTTP/1.1 103 Hints\r\n\r\n", start + length + b"\r\n" + PAGE
        ),
        "/folded": make_raw_route(
            start + b"X-A: b\r\n c\r\nX-Latin: \xe9\r\n" + length + b"\r\n" + PAGE
        ),
        "/a%2Fb?x=%2f&flag": PAGE,
    }
    site = serve_linked_routes(serve_site, routes)
    cli.crawl(site.url)
    entries = cli.get_entries(site)
    assert {target: entries[target].visit.title for target in routes} == dict.fromkeys(
        routes, "Packed é"
    )
    assert cli.read_body(site.origin + "/gzip") == PAGE


def test_redirects_are_followed_unless_cyclic_invalid_or_out_of_scope(cli, serve_site):
    def require_cookie(request):
        if "seen=1" in request.headers.get("Cookie", ""):
            return make_html("Paper", "/after")
        return make_redirect("/set")

    routes = {f"/r{code}": make_redirect(f"/t{code}", code) for code in (301, 302, 303, 307, 308)}
    routes |= {
        "/paper": require_cookie,
        "/by-header": (200, {"Refresh": "0; URL='/refreshed?a&copy'"}, make_html("Moved")),
        "/ping": make_redirect("/pong"),
        "/sticky": make_redirect("/sticky", Set_Cookie="again=1"),
        "/utf8": make_redirect("/é x"),
        "/file": make_redirect("file:///etc/passwd"),
        "/away": make_redirect("http://elsewhere.invalid/"),
        "/n0": make_redirect("/n1"),
    }
    site = serve_linked_routes(serve_site, routes)
    site.routes |= {f"/n{n}": make_redirect(f"/n{n + 1}") for n in range(100)}
    site.routes |= {
        "/set": make_redirect("/paper", Set_Cookie="seen=1; Path=/"),
        "/pong": make_redirect("/ping"),
    }
    site.routes["*"] = lambda request: make_html(request.path)
    cli.crawl(site.url)
    outcomes = cli.get_outcomes(site)
    for target in (
        "/t301",
        "/t302",
        "/t303",
        "/t307",
        "/t308",
        "/paper",
        "/%C3%A9%20x",
        "/refreshed?a&copy",
    ):
        assert outcomes[target] == "stored"
    assert "error" in [cli.get_entries(site)[t].latest.outcome for t in ("/ping", "/pong")]
    assert [outcomes[t] for t in ("/sticky", "/file", "/n20")] == ["error"] * 3
    assert outcomes["/away"] == "redirect" and "/n21" not in outcomes
    assert "seen=1" in next(r.headers["Cookie"] for r in site.log if r.target == "/after")
    assert b"seen=1" not in cli.read_stored_bytes()


def test_download_is_aborted_at_size_and_time_limits(cli, serve_site):
    def send_slowly(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n")
        for _ in range(300):
            request.wfile.write(b"x")
            time.sleep(0.1)

    def make_endless_route(media_type):
        def respond(request):
            request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\n\r\n" % media_type)
            for _ in range(3000):
                request.wfile.write(b"x" * 65536)
            finished.append(media_type)

        return respond

    finished = []
    expected = {
        "/drip": (send_slowly, "deferred"),
        "/silent": (lambda request: time.sleep(20), "deferred"),
        "/large": ("x" * 1_000_001, "too-large"),
        "/endless": (make_endless_route(b"text/html"), "too-large"),
        "/video": (make_endless_route(b"video/mp4"), "type"),
        "/bomb": (
            (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(50_000_000))),
            "too-large",
        ),
        "/broken": ((200, {"Content-Encoding": "gzip"}, "not gzip"), "error"),
        "/short": (make_raw_route(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n<p>"), "deferred"),
        "/not-http": (make_raw_route(b"SSH-2.0-x\r\n"), "deferred"),
    }
    site = serve_linked_routes(
        serve_site, {target: respond for target, (respond, _) in expected.items()}
    )
    site.routes["/"] += f'<a href="/{"x" * 10_000}">'
    settings = ["DOWNLOAD_TIMEOUT=2", "DOWNLOAD_MAXSIZE=1000000", "RETRY_TIMES=0"]
    cli.crawl(site.url, *(part for setting in settings for part in ("-s", setting)))
    outcomes = cli.get_outcomes(site)
    assert {target: outcomes.pop(target) for target in expected} == {
        target: outcome for target, (_, outcome) in expected.items()
    }
    assert sorted(outcomes.values()) == ["stored", "too-long"] and not finished


def get_intervals_after(site, target):
    times = [request.time for request in site.log]
    return [times[n + 1] - times[n] for n, r in enumerate(site.log[:-1]) if r.target == target]


def test_host_is_throttled_by_retry_after_crawl_delay_and_latency(cli, serve_site):
    def send_retry_after_date(request):
        retry_date_site.routes["/"] = make_html("Served")
        return 503, {"Retry-After": formatdate(time.time() + 3, usegmt=True)}, ""

    retry_seconds_site = serve_site(
        {"/": make_sequence_route((429, {"Retry-After": "3"}, ""), make_html("Served"))}
    )
    retry_date_site = serve_site({"/": send_retry_after_date})
    crawl_delay_site = serve_site(
        make_tree_routes(4) | {"/robots.txt": "User-agent: *\nCrawl-delay: 0.4"}
    )
    overloaded_site = serve_site(
        {"/": make_sequence_route((503, {}, ""), make_html("Served", "/a")), "/a": make_html("a")}
    )
    slow_site = serve_site(
        {"/": lambda request: time.sleep(1.6) or make_html("Slow", "/a"), "/a": make_html("a")}
    )
    rate_limited_site = serve_site(
        {"/": make_html("Home", "/a"), "/a": (429, {"Retry-After": "86400"}, "")}
    )
    cli.crawl(
        *(
            site.url
            for site in (
                retry_seconds_site,
                retry_date_site,
                crawl_delay_site,
                overloaded_site,
                slow_site,
                rate_limited_site,
            )
        )
    )
    assert (
        get_intervals_after(retry_seconds_site, "/")[0] >= 3
        and get_intervals_after(retry_date_site, "/")[0] >= 1.9
    )
    assert crawl_delay_site.get_min_interval() >= 0.4
    assert (
        get_intervals_after(overloaded_site, "/")[0] >= 0.5
        and get_intervals_after(overloaded_site, "/")[1] >= 0.25
    )
    assert get_intervals_after(slow_site, "/")[0] >= 3.2
    outcomes = cli.get_outcomes()
    assert outcomes.pop(
        rate_limited_site.origin + "/a"
    ) == "deferred" and rate_limited_site.requested == ["/", "/a"]
    assert set(outcomes.values()) == {"stored"}


def test_failed_urls_are_deferred_and_fetched_by_next_run(cli, serve_site):
    unavailable_site = serve_site(make_tree_routes(3) | {"/robots.txt": (503, {}, "")})
    flaky_site = serve_site(make_tree_routes(3) | {"/p1": (500, {}, "")})
    recovering_site = serve_site(make_tree_routes(3))
    recovering_site.routes["/robots.txt"] = make_sequence_route(None, None, None, (404, {}, ""))
    seeds = (unavailable_site.url, flaky_site.url, recovering_site.url)
    result = cli.crawl(*seeds)
    assert not unavailable_site.requested and cli.get_outcomes(unavailable_site) == {
        "/": "deferred"
    }
    assert f"{unavailable_site.host}: robots.txt returned HTTP 503" in result.stdout
    assert (
        flaky_site.requested.count("/p1") == 4 and cli.get_outcomes(flaky_site)["/p1"] == "deferred"
    )
    unavailable_site.routes = flaky_site.routes = make_tree_routes(3)
    cli.crawl(*seeds)
    cli.assert_stored(unavailable_site, flaky_site, recovering_site)
    assert flaky_site.requested.count("/") == 1


def test_robots_rules_are_obeyed_and_sitemaps_are_followed(cli, serve_site):
    rules_site = serve_site({"/rules": "User-agent: *\nDisallow: /p1"})
    redirected_site = serve_site(
        make_tree_routes(3) | {"/robots.txt": make_redirect(rules_site.origin + "/rules", 301)}
    )
    forbidden_site = serve_site(make_tree_routes(3) | {"/robots.txt": (403, {}, "")})
    oversized_site = serve_site(
        make_tree_routes(3) | {"/robots.txt": "User-agent: *\nDisallow: /p2\n" + "#\n" * 2_000_000}
    )
    tagged_site = serve_site({"*": lambda request: make_html(request.path)})
    tagged_site.routes |= {
        "/": make_html("Home", "/meta", "/header") + '<a rel="nofollow" href="/no1">',
        "/meta": make_html("Meta", "/no2", head='<meta name="robots" content="none">'),
        "/header": (200, {"X-Robots-Tag": "nofollow"}, make_html("Header", "/no3")),
        "/robots.txt": "Sitemap: /index0.xml\nSitemap: /bad.xml",
        "/bad.xml": "<urlset",
    }
    for n in range(10):
        entries = f"<sitemap><loc>{tagged_site.origin}/index{n + 1}.xml</loc></sitemap>"
        entries += f"<sitemap><loc>{tagged_site.origin}/list.txt</loc></sitemap>"
        tagged_site.routes[f"/index{n}.xml"] = f"<sitemapindex>{entries}</sitemapindex>"
    tagged_site.routes["/list.txt"] = f"{tagged_site.origin}/orphan\nhttp://elsewhere.invalid/"
    sitemap_site = serve_site({"/only": make_html("Only")})
    xml = f"<urlset><url><loc>{sitemap_site.origin}/only</loc></url></urlset>"
    sitemap_site.routes["/map"] = (200, {"Content-Type": "application/xml"}, xml)
    seeds = (
        redirected_site.url,
        forbidden_site.url,
        oversized_site.url,
        tagged_site.url,
        sitemap_site.origin + "/map",
    )
    cli.crawl(*seeds, "--allow-network", "127.0.0.0/8")
    robots_sites = (redirected_site, forbidden_site, oversized_site)
    assert [sorted(site.requested) for site in robots_sites] == [
        ["/", "/p2"], ["/", "/p1", "/p2"], ["/", "/p1"],
    ]  # fmt: skip
    assert cli.get_outcomes(tagged_site) == {
        "/": "stored", "/meta": "noindex", "/header": "stored", "/orphan": "stored",
        "/bad.xml": "error", "/list.txt": "sitemap",
        **{f"/index{n}.xml": "sitemap" for n in range(5)},
    }  # fmt: skip
    assert cli.get_outcomes(sitemap_site) == {"/map": "sitemap", "/only": "stored"}


def test_certificates_are_verified(cli, serve_site):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    site = serve_site(make_tree_routes(5), address="127.0.0.1", tls=context)
    assert "TLS certificate" in cli.crawl(site.url, expected_status=1).stderr
    assert not site.log
    authority.cert_pem.write_to_path(cli.directory / "ca.pem")
    cli.crawl(site.host, "--ca-file", "ca.pem")
    cli.assert_stored(site)


def test_seed_without_scheme_falls_back_to_http(cli, serve_site):
    site = serve_site(make_tree_routes(5))
    cli.crawl(site.host)
    cli.assert_stored(site)


def test_large_gzipped_page_is_stored_encoded_and_read_decoded(cli, serve_site):
    page = make_html("Large", text=generate_words(1, 3000)).encode()
    compressed = gzip.compress(page)
    site = serve_site({"/": (200, {"Content-Encoding": "gzip"}, compressed)})
    cli.crawl(site.url)
    (segment,) = cli.data_path.glob("clusters/*/*.warc.zst")
    assert compressed[100:2000] in segment.read_bytes()
    with segment.open("rb") as file:
        records = ArchiveIterator(file, WarcRecordType.response, auto_decode="content")
        assert [record.reader.read() for record in records] == [page]
    for command in ("verify", "compact", "verify"):
        cli.run(command)
        assert cli.read_body(site.url) == page


def test_build_reads_page_stored_gzipped(cli, serve_site):
    text = generate_words(1, 3000)
    compressed = gzip.compress(make_html("Large", text=text).encode())
    site = serve_site({"/": (200, {"Content-Encoding": "gzip"}, compressed)})
    cli.crawl(site.url)
    cli.run("build")
    assert text in cli.export_table("documents", site)["/"]["text"]


def test_high_latency_host_gets_concurrent_requests_without_delay(cli, serve_site):
    active_paths, concurrency_samples = set(), []

    def respond_slowly(request):
        active_paths.add(request.path)
        concurrency_samples.append(len(active_paths))
        time.sleep(0.1)
        active_paths.remove(request.path)
        return pages.get(request.path, (404, {}, ""))

    pages = make_tree_routes(41, fan_out=40)
    cli.crawl(serve_site({"*": respond_slowly}).url)
    assert 2 <= max(concurrency_samples) <= 8
