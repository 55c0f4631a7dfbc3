"""Open, refresh and resume data that releases 0.1.0 and 0.2 wrote. See tests/fixtures/.

These tests use only the command line, the public API and stored formats. If one fails after a
refactoring, fix the code: users' data cannot be regenerated.
"""

import json
import re
import shutil
import sys
import tarfile
import time
from collections import Counter
from hashlib import sha1
from pathlib import Path

import pytest
from fastwarc.warc import ArchiveIterator

import webatlas
from tests.fixtures import released_sites as sites

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs all of 127.0.0.0/8")

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
SERIAL_OPTIONS = ["-s", "CONCURRENT_REQUESTS_PER_DOMAIN=1"]


def create_parameter(archive_name):
    """The tests of one archive bind the same address, so they share an xdist worker."""
    return pytest.param(archive_name, marks=pytest.mark.xdist_group(archive_name))


each_format = pytest.mark.parametrize(
    "archive_name", [create_parameter("format-1"), create_parameter("format-2")]
)
web_crawl = pytest.mark.parametrize("archive_name", [create_parameter("web-crawl")])


@pytest.fixture
def data_directory(cli, tmp_path, archive_name):
    with tarfile.open(FIXTURE_DIRECTORY / f"{archive_name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    directory = tmp_path / "data"
    if (redis_directory := directory / "redis/INODE").exists():
        redis_directory.rename(redis_directory.with_name(str(directory.stat().st_ino)))
    cli.env |= sites.ENVIRONMENT
    return directory


@pytest.fixture
def start_servers(serve_site, archive_name):
    def start_servers(routes_by_site):
        return {
            name: serve_site(routes, sites.get_address(archive_name, name), port=sites.PORTS[name])
            for name, routes in routes_by_site.items()
        }

    return start_servers


def shorten_url(url):
    """Return the path for a URL of the main site, and SITE_NAME/PATH for any other."""
    if url is None:
        return None
    port, path = re.fullmatch(r"http://127\.83\.\d\.\d+:(\d+)(/.*)", url).groups()
    [site_name] = (name for name, number in sites.PORTS.items() if number == int(port))
    return path if site_name == "main" else site_name + path


def get_page_requests(server):
    """Return the logged requests, except for robots.txt and the soft 404 probe."""
    return [r for r in server.log if not re.search("robots.txt|no-such-page", r.target)]


def get_changes(atlas):
    return {shorten_url(row.url): (row.change, row.reason) for row in atlas.tables().changes()}


def search_urls(atlas, query, **options):
    return sorted(shorten_url(hit.url) for hit in atlas.search(query, **options).hits)


# Finished crawls

CALENDAR_PATHS = ["trap/", *(f"trap/{year}-01-01" for year in range(1950, 1959))]
# URL: (outcome, status, depth, referrer, detail)
EXPECTED_ROWS = {
    "/": ("stored", 200, 0, None, None),
    "/403": ("error", 403, 1, "/", "HTTP 403"),
    "/404": ("error", 404, 1, "/", "HTTP 404"),
    "/429": ("deferred", 429, 1, "/", "HTTP 429"),
    "/503": ("deferred", 503, 1, "/", "HTTP 503"),
    "/docs/": ("stored", 200, 1, "/", None),
    "/docs/telescope": ("stored", 200, 2, "/docs/", None),
    "/docs/telescope-copy": ("duplicate", 200, 2, "/docs/", None),
    "/docs/up/up/up/up/up/up": ("trap", None, 2, "/docs/", "its path keeps repeating"),
    "/draft": ("noindex", 200, 1, "/", None),
    "/excluded": ("filtered", None, 1, "/", "it matches the exclude pattern /excluded"),
    "/moved": ("redirect", 301, 1, "/", None),
    "/news": ("stored", 200, 1, "/", None),
    "/obsolete": ("error", 404, 1, "/", "HTTP 404"),
    "/orphan": ("stored", 200, 1, "/sitemap.xml", None),
    "/private/key": ("robots", None, 1, "/", "robots.txt disallows it"),
    "/sitemap.xml": ("sitemap", 200, 0, None, None),
    "/visit": ("stored", 200, 1, "/moved", None),
    "trap/": ("stored", 200, 0, None, None),
    "not-found/": ("error", 404, 0, None, "HTTP 404"),
    "forbidden/": ("error", 403, 0, None, "HTTP 403"),
    "rate-limited/": ("deferred", None, 0, None, "robots.txt answers 429"),
    "unavailable/": ("deferred", None, 0, None, "robots.txt answers 503"),
}
EXPECTED_ROWS_BY_FORMAT = {
    "format-1": {
        **{
            path: ("stored", 200, depth, CALENDAR_PATHS[depth - 1], None)
            for depth, path in enumerate(CALENDAR_PATHS[1:], 1)
        },
        "trap/1959-01-01": ("depth", None, 10, "trap/1958-01-01", "it is 10 links from a seed"),
    },
    "format-2": {
        "/personal": ("removed", None, 0, None, "it was removed"),
        "removed/": ("removed", None, 0, None, "`webatlas remove` took its host out"),
        "scripted/": ("stored", 200, 0, None, None),
        "trap/?day=all": ("stored", 200, 1, "trap/", None),
    },
}
EXPECTED_PARENTS = {
    "/": None,
    "/docs/": "/",
    "/docs/telescope": "/docs/",
    "/docs/telescope-copy": "/docs/",
    "/news": "/",
    "/visit": "/",
    "/draft": "/",
    "/orphan": "/",
    "trap/": None,
}
EXPECTED_PARENTS_BY_FORMAT = {
    "format-1": dict(zip(CALENDAR_PATHS[1:], CALENDAR_PATHS, strict=False)),
    "format-2": {"trap/?day=all": "trap/", "scripted/": None},
}


def assert_bodies(atlas, archive_name):
    routes_by_site = sites.create_finished_sites(archive_name)
    expected = dict(sites.BODIES)
    for url in EXPECTED_PARENTS | EXPECTED_PARENTS_BY_FORMAT[archive_name]:
        site_name, _, path = url.partition("/")
        if site_name:
            expected[url] = routes_by_site[site_name][f"/{path}"]
    assert {shorten_url(page.url): page.body.decode() for page in atlas.pages()} == expected


def assert_build_results(atlas, archive_name):
    origin = sites.get_origin(archive_name)
    parents = {shorten_url(node.url): shorten_url(node.parent) for node in atlas.tree()}
    assert parents == EXPECTED_PARENTS | EXPECTED_PARENTS_BY_FORMAT[archive_name]
    [site] = (site for site in atlas.sites() if site.url == f"{origin}/")
    assert (site.title, site.cluster, site.depths) == ("Observatory", "_ip", [1, 5, 2])
    [source] = atlas.sources()
    assert (source.source, source.rank) == (sites.ADDRESSES[archive_name], 1)
    assert (source.pages, source.sites) == {"format-1": (18, 2), "format-2": (11, 3)}[archive_name]
    assert sum(node.rank for node in atlas.tree()) == pytest.approx(1, abs=0.01)
    assert list(map(shorten_url, atlas.backlinks(f"{origin}/docs/telescope"))) == ["/docs/"]
    findings = {(finding.kind, shorten_url(finding.url)) for finding in atlas.audit(site.url)}
    assert findings >= {
        *(("broken", path) for path in ("/403", "/404", "/503", "/obsolete")),
        ("redirect", "/moved"),
        ("orphan", "/orphan"),
        ("duplicate", "/docs/telescope-copy"),
    }
    assert not atlas.results.stale()


def assert_search_results(atlas, archive_name):
    origin = sites.get_origin(archive_name)
    [hit] = atlas.search("nebula").hits
    assert (hit.url, hit.title, hit.site) == (f"{origin}/docs/telescope", "Telescope", f"{origin}/")
    assert (hit.cluster, hit.type, hit.highlights) == ("_ip", "html", [(35, 41)])
    assert [section.label for section in hit.path] == ["Observatory", "Manuals"]
    copies = ["/docs/telescope", "/docs/telescope-copy"]
    assert search_urls(atlas, "nebula", duplicates=True) == copies
    assert search_urls(atlas, "nebula", under=f"{origin}/docs/", cluster="_ip") == copies[:1]
    assert search_urls(atlas, "comet", under=f"{origin}/docs/") == []
    assert atlas.keyword("comet").clusters == {"_ip": 1}
    is_format_2 = archive_name == "format-2"
    expected = {
        "comets": ["/news"],
        '"comet passes"': ["/news"],
        "sundial": ["/orphan"],
        "eclipse": [],  # replaced
        "astrolabe": [],  # deleted
        "planetarium": [],  # noindex
        "confidential": [],  # removed
        "tripod": [] if is_format_2 else ["/docs/telescope"],  # a text rule drops it
        "humidity": ["scripted/"] if is_format_2 else [],  # rendered
    }
    assert {query: search_urls(atlas, query) for query in expected} == expected


@each_format
@pytest.mark.parametrize("has_catalogue", [True, False])
def test_pages_match_crawled_sites_with_or_without_stored_catalogue(
    data_directory, archive_name, has_catalogue
):
    if not has_catalogue:
        shutil.rmtree(data_directory / "derived")
    address, origin = sites.ADDRESSES[archive_name], sites.get_origin(archive_name)
    detail = f"connection failed: [Errno 111] Connect call failed ('{address}', 23804)"
    expected = EXPECTED_ROWS | EXPECTED_ROWS_BY_FORMAT[archive_name]
    expected["refused/"] = ("deferred", None, 0, None, detail)
    with webatlas.open(data_directory) as atlas:
        rows = {shorten_url(row.url): row for row in atlas.tables().pages()}
        views = [rows.pop(url) for url in list(rows) if re.search(r"day=\d", url)]
        assert {
            url: (row.outcome, row.status, row.depth, shorten_url(row.referrer), row.detail)
            for url, row in rows.items()
        } == expected
        if archive_name == "format-2":
            assert Counter((row.outcome, row.detail) for row in views) == {
                ("sign-in", "the page only asks to sign in"): 40,
                ("trap", "nothing new comes of the pattern /?day"): 20,
            }
        assert (rows["/"].last_outcome, rows["/"].last_status) == ("unchanged", 304)
        assert rows["/moved"].location == f"{origin}/visit"
        assert rows["/docs/telescope-copy"].duplicate_of == f"{origin}/docs/telescope"
        assert_bodies(atlas, archive_name)
        page, body = atlas.get(f"{origin}/moved"), sites.BODIES["/visit"]
        assert (page.title, page.text) == ("Visit", "Tickets are sold at the gate.")
        assert page.content_type.startswith("text/html")
        visit = page.entry.visit
        assert (visit.size, visit.digest) == (len(body), sha1(body.encode()).hexdigest())
        assert (visit.etag, visit.last_modified) == (sites.compute_etag(body), sites.LAST_MODIFIED)
        assert atlas.verify().problems == []


@each_format
def test_runs_verdicts_and_changes_match_stored_crawl(data_directory, archive_name):
    verdicts = {
        "/": "blocked",
        "trap/": "capped",
        "refused/": "dead",
        "not-found/": "dead",
        "forbidden/": "blocked",
        "rate-limited/": "blocked",
        "unavailable/": "dead",
    }
    changes = {"/news": ("changed", "content"), "/obsolete": ("deleted", "404")}
    if archive_name == "format-2":
        verdicts |= dict.fromkeys(["trap/", "scripted/", "removed/"], "complete")
        verdicts["/personal"] = "blocked"
        changes |= dict.fromkeys(["/personal", "removed/"], ("deleted", "removed"))
    with webatlas.open(data_directory) as atlas:
        seeds = {shorten_url(row.seed): row for row in atlas.tables().seeds()}
        assert {url: row.verdict for url, row in seeds.items()} == verdicts
        if archive_name == "format-2":
            assert (seeds["trap/"].traps, seeds["/"].columns) == (["/?day"], {"owner": "Ada"})
        assert get_changes(atlas) == changes
        policy = {"exclude": ["/excluded"], "max_depth": 9, "delay": 0}
        assert [
            (row.name, row.refresh, row.seeds, json.loads(row.policy))
            for row in atlas.tables().runs()
        ] == [("web", None, len(verdicts), policy), ("web", "all", 0, policy)]


@pytest.mark.parametrize("archive_name", ["format-2"])
def test_rendered_page_and_text_rules_apply_in_format_2(data_directory, archive_name):
    with webatlas.open(data_directory) as atlas:
        page = atlas.get(sites.get_origin(archive_name, "scripted"))
        assert (page.title, page.body.decode()) == ("Forecast", sites.SCRIPTED_BODY)
        assert b'<div id="app"><p>Tonight the humidity' in page.rendered
        assert page.text == "Tonight the humidity stays low and the sky is clear."
        page = atlas.get(f"{sites.get_origin(archive_name)}/docs/telescope")
        assert page.text == "Align the mirror before tracking a nebula."


@each_format
def test_build_results_are_correct_before_and_after_rebuild(data_directory, archive_name):
    with webatlas.open(data_directory) as atlas:
        assert_build_results(atlas, archive_name)
        if archive_name == "format-1":  # Release 0.2 changed the index schema.
            with pytest.raises(webatlas.WebatlasError, match="webatlas build"):
                atlas.search("nebula")
        else:
            assert_search_results(atlas, archive_name)
    with webatlas.open(data_directory) as atlas:
        atlas.build(workers=1)
        assert_build_results(atlas, archive_name)
        assert_search_results(atlas, archive_name)
        findings = atlas.audit(sites.get_origin(archive_name), "unchecked")
        assert "/429" in [shorten_url(finding.url) for finding in findings]


def list_segments(data_directory):
    return set(data_directory.glob("clusters/*/*.warc.zst"))


def read_stored_field_names(segments):
    """Return the JSON keys of the visits, runs and policies in `segments`."""
    names = set()
    for segment in segments:
        with segment.open("rb") as file:
            for record in ArchiveIterator(file, parse_http=False):
                if visit := record.headers.get("Webatlas-Visit"):
                    names |= {f"visit.{name}" for name in json.loads(visit)}
                else:
                    run = json.loads(record.reader.read())
                    names |= {f"run.{name}" for name in run}
                    names |= {f"policy.{name}" for name in run.get("policy", ())}
    return names


def create_refresh_sites(archive_name):
    """Return the stored sites, with a 404 where a refused connection would retry for 15 s."""
    routes_by_site = sites.create_finished_sites(archive_name) | {"refused": {}}
    routes_by_site.get("removed", {})["/new"] = sites.create_html("New", "Also confidential.")
    return routes_by_site


@pytest.mark.slow
@each_format
def test_refresh_sends_validators_and_reports_no_change_when_sites_are_unchanged(
    cli, data_directory, archive_name, start_servers
):
    servers = start_servers(create_refresh_sites(archive_name))
    old_segments = list_segments(data_directory)
    new_seeds = [servers["removed"].url + "new"] if archive_name == "format-2" else []
    cli.crawl(*new_seeds, "--refresh=all", "-s", "RETRY_TIMES=0", *SERIAL_OPTIONS)

    headers = {request.target: request.headers for request in get_page_requests(servers["main"])}
    assert {
        path: (headers[path]["If-None-Match"], headers[path]["If-Modified-Since"])
        for path in sites.BODIES
    } == {
        path: (sites.compute_etag(body), sites.LAST_MODIFIED) for path, body in sites.BODIES.items()
    }
    assert not headers.keys() & {"/excluded", "/private/key", "/personal"}
    assert "/1959-01-01" not in [request.target for request in servers["trap"].log]
    if archive_name == "format-2":
        assert servers["removed"].log == []
    with webatlas.open(data_directory) as atlas:
        assert len(list(atlas.tables().runs())) == 3
        # The feed repeats a removal after the next run.
        assert {url: c for url, c in get_changes(atlas).items() if c[1] != "removed"} == {}
        assert atlas.get(servers["main"].url + "draft").outcome == "noindex"
        assert_bodies(atlas, archive_name)
    new_segments = list_segments(data_directory) - old_segments
    visit_names = "url outcome run time status depth referrer seed sitemap detail location title"
    visit_names += " content_type size digest provisional"
    assert read_stored_field_names(new_segments) >= {
        *(f"visit.{name}" for name in visit_names.split()),
        *(f"run.{name}" for name in ("id", "name", "refresh", "policy", "finished", "written")),
        *(f"policy.{name}" for name in ("exclude", "max_depth", "delay")),
    }


@pytest.mark.slow
@each_format
def test_refresh_reports_only_edited_page_before_and_after_compaction(
    cli, data_directory, archive_name, start_servers
):
    routes_by_site = create_refresh_sites(archive_name)
    old_segments = list_segments(data_directory)
    body = sites.create_html("Visit", "Admission is free during the meteor shower.", "/")
    routes_by_site["main"] |= {"/visit": body, "/429": (404, {}, ""), "/503": (404, {}, "")}
    # These change the bytes and the ETag, but not the content.
    routes_by_site["main"]["/news"] = sites.BODIES["/news"] + "<!-- cached -->"
    routes_by_site["main"]["/draft"] = sites.create_conditional_route(
        sites.BODIES["/draft"] + "<!-- cached -->", X_Robots_Tag="noindex"
    )
    url = start_servers(routes_by_site)["main"].url + "visit"
    cli.crawl("--refresh=all", *SERIAL_OPTIONS)

    field_names = read_stored_field_names(list_segments(data_directory) - old_segments)
    assert field_names >= {"visit.etag", "visit.last_modified", "visit.robots_tag"}
    with webatlas.open(data_directory) as atlas:
        assert get_changes(atlas) == {"/visit": ("changed", "content")}
        atlas.compact()
        atlas.build(workers=1)
        assert get_changes(atlas) == {"/visit": ("changed", "content")}
        assert atlas.get(url).body.decode() == body
        assert (search_urls(atlas, "meteor"), search_urls(atlas, "tickets")) == (["/visit"], [])
        assert_search_results(atlas, archive_name)
        assert atlas.verify().problems == []


# Interrupted crawls

LAST_TRAP_DAY = 79


def get_append_only_file(data_directory):
    [path] = data_directory.glob("redis/*/appendonlydir/*.incr.aof")
    return path


def assert_web_crawl_is_complete(data_directory, servers):
    paths = {name: [r.target for r in get_page_requests(s)] for name, s in servers.items()}
    # One of the two attempts at /retry was made before the interruption.
    assert sorted(paths["main"]) == ["/fourth", "/retry", "/second", "/third"]
    cookies = {request.headers["Cookie"] for request in get_page_requests(servers["main"])}
    assert cookies == {"session=stored-by-0.2"}
    # The limit of 100 pages includes the 95 that were stored.
    assert paths["budget"] == [f"/entry/{index}" for index in range(96, 101)]
    # Without the stored statistics, the trap would get over 72 more requests.
    assert paths["trap"] == [f"/day/{index}" for index in range(60, LAST_TRAP_DAY + 1)]
    with webatlas.open(data_directory) as atlas:
        assert {shorten_url(row.url): row.outcome for row in atlas.tables().pages()} == {
            **dict.fromkeys(["/", "/first", "/second", "/third", "/fourth"], "stored"),
            **dict.fromkeys(["/private/early", "/private/late", "/report.bak"], "robots"),
            "/retry": "deferred",
            "/excluded": "filtered",
            "trap/": "stored",
            **{f"trap/day/{index}": "stored" for index in range(1, LAST_TRAP_DAY + 1)},
            f"trap/day/{LAST_TRAP_DAY + 1}": "trap",
            "budget/": "stored",
            **{f"budget/entry/{index}": "stored" for index in range(1, 101)},
            **{f"budget/entry/{index}": "budget" for index in (95, *range(101, 110))},
        }
        assert len(list(atlas.tables().runs())) == 1


@pytest.mark.slow
@web_crawl
def test_web_crawl_fetches_only_missing_urls_when_resumed(cli, data_directory, start_servers):
    servers = start_servers(sites.create_web_crawl_sites())
    status = cli.get_status()
    assert (status["state"], status["totals"]["pages"], status["queued"]) == ("stopped", 157, 22)
    cli.crawl("-s", "RETRY_TIMES=1", *SERIAL_OPTIONS, delay=None)
    assert_web_crawl_is_complete(data_directory, servers)


@pytest.mark.slow
@web_crawl
def test_web_crawl_uses_cached_robots_rules_when_joined_during_upgrade(
    cli, data_directory, start_servers
):
    # Only a worker that joins a live crawl uses its cached robots.txt, and only for 24 hours.
    # So postpone the expiry times, keeping their length, and register another worker.
    path = get_append_only_file(data_directory)
    commands = re.sub(rb'"expires":\d', b'"expires":9', path.read_bytes())
    heartbeat = ["ZADD", "web:{0}:workers", str(int(time.time() + 600) * 1000), "old-worker"]
    commands += b"*4\r\n" + "".join(f"${len(part)}\r\n{part}\r\n" for part in heartbeat).encode()
    path.write_bytes(commands)
    servers = start_servers(sites.create_web_crawl_sites())
    cli.crawl("-s", "RETRY_TIMES=1", *SERIAL_OPTIONS, delay=None)

    assert_web_crawl_is_complete(data_directory, servers)
    assert all(server.log == get_page_requests(server) for server in servers.values())
    # A renamed field is ignored on reading, but then its name is no longer written.
    field_names = "attempt origins robots prefixes lengths wildcards expires has_answered traps"
    field_names += " accounts seen has_indexable has_idle_links cookies is_probed slowdown"
    field_names += " trouble suspect postponed"
    new_commands = path.read_bytes()[len(commands) :].decode(errors="replace")
    assert set(re.findall(r'"(\w+)":', new_commands)) >= set(field_names.split())


@pytest.mark.parametrize(
    "archive_name", [create_parameter("addon-checkout"), create_parameter("addon-installed")]
)
def test_addon_crawl_yields_each_item_once_when_resumed(
    cli, tmp_path, data_directory, archive_name, start_servers
):
    server = start_servers({"main": sites.create_addon_routes()})["main"]
    spider_path = shutil.copy(FIXTURE_DIRECTORY / "released_spider.py", tmp_path)
    options = ["-a", f"start_url={server.url}", "-s", f"WEBATLAS_DATA={data_directory}"]
    cli.wait_for_exit(
        cli.spawn_module("scrapy", "runspider", spider_path, "-O", "items.jsonl", *options)
    )

    assert [(r.target, r.headers["Cookie"], r.headers["X-Token"]) for r in server.log] == [
        ("/product/3", "session=stored-by-0.2", "token-3"),
        ("/product/4", "session=stored-by-0.2", "token-4"),
    ]
    assert list(map(json.loads, (tmp_path / "items.jsonl").read_text().splitlines())) == [
        {
            "title": f"Product {position}",
            "position": position,
            "outcome": "stored",
            "page": {"status": 200},
            "has_original_types": True,
        }
        for position in (1, 2, 3, 4)
    ]
