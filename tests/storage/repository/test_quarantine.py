"""Quarantine of mass changes, with simulated daily runs and with real crawls."""

import random
import shutil

import pytest

from tests.support.servers import make_html, make_redirect, make_tree_routes
from tests.support.stored import make_outcome, make_page
from webatlas.app.operations.compact.compaction import compact_clusters
from webatlas.core.models.visit import Run
from webatlas.reports.changes.feed import iter_changes
from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.segments import SegmentWriter

SITE = "http://town.test"
PATHS = ["/", *(f"/{section}/{n}" for section in ("news", "shop", "help") for n in range(8))]
SHOP_PATHS = [path for path in PATHS if path.startswith("/shop")]
FAILURE_FACTORIES = {
    "404": lambda url: make_outcome(url, "error", status=404),
    "soft 404": lambda url: make_outcome(url, "soft-404", status=200),
    "funnel": lambda url: make_outcome(
        url, "redirect", status=302, location=f"{SITE}/down?at={url}"
    ),
    "notice": lambda url: make_page(url, f"<title>Back soon</title>{random.random()}"),
    "noindex": lambda url: make_page(url, make_html(url), outcome="noindex"),
}


class DailyRuns:
    """Writes the records of one refresh run per day for a site whose pages are `bodies`."""

    def __init__(self, path):
        self.data_directory, self.day = DataDirectory.create(path), 0
        self.bodies = {path: make_html(path) for path in PATHS}
        self.write_run()

    def write_run(
        self, failure=None, paths=PATHS, requested_paths=PATHS, is_finished=True, **run_fields
    ):
        self.day += 1
        run = Run(self.day * 86_400_000, "web", "all", finished=is_finished, **run_fields)
        writer = SegmentWriter(self.data_directory, "test", "test")
        writer.append(run)
        for path in requested_paths:
            if failure and path in paths and (path in self.bodies or failure != "noindex"):
                record = FAILURE_FACTORIES[failure](SITE + path)
            elif path in self.bodies:
                record = make_page(SITE + path, self.bodies[path])
            else:
                record = FAILURE_FACTORIES["404"](SITE + path)
            visit = record.visit
            visit.run, visit.time, visit.provisional = run.id, run.id / 1000, self.day > 1
            writer.append(record)
        writer.write(writer.drain_buffer())
        writer.close()
        return self.get_changes()

    def get_changes(self):
        with Catalogue(self.data_directory) as catalogue:
            return {row.url.removeprefix(SITE): row.kind for row in iter_changes(catalogue)}

    def read_stored_bodies(self):
        with Catalogue(self.data_directory) as catalogue:
            entries = (entry for entry in catalogue.iter_entries() if entry.outcome == "stored")
            return {
                e.url.removeprefix(SITE): catalogue.read_body(e.visit).decode() for e in entries
            }


@pytest.mark.parametrize("paths", [PATHS, SHOP_PATHS], ids=["site", "section"])
@pytest.mark.parametrize("failure", FAILURE_FACTORIES)
def test_site_failure_is_confirmed_on_fifth_daily_refresh(tmp_path, failure, paths):
    runs = DailyRuns(tmp_path)
    for _ in range(4):
        assert runs.write_run(failure, paths) == {}
        compact_clusters(runs.data_directory)
        assert runs.read_stored_bodies() == runs.bodies
    assert set(changes := runs.write_run(failure, paths)) == set(paths)
    compact_clusters(runs.data_directory)
    assert runs.get_changes() == changes


def test_few_deletions_and_site_rewrite_are_not_quarantined(tmp_path):
    runs = DailyRuns(tmp_path)
    del runs.bodies["/shop/1"], runs.bodies["/shop/2"], runs.bodies["/news/1"]
    assert runs.write_run() == dict.fromkeys(["/news/1", "/shop/1", "/shop/2"], "deleted")
    runs.bodies = {path: make_html(f"new {path}") for path in runs.bodies}
    assert runs.write_run() == dict.fromkeys(runs.bodies, "changed")


@pytest.mark.parametrize(
    "run_options",
    [{"is_finished": False}, {"directory": "first", "directory_count": 2}],
    ids=["unfinished", "split across directories"],
)
def test_compaction_retains_bodies_while_visits_of_the_run_are_missing(tmp_path, run_options):
    runs = DailyRuns(tmp_path)
    runs.write_run("404", SHOP_PATHS, requested_paths=["/", *SHOP_PATHS[:2]], **run_options)
    compact_clusters(runs.data_directory)
    runs.day -= 1
    assert runs.write_run("404", SHOP_PATHS, requested_paths=SHOP_PATHS[2:]) == {}
    assert runs.read_stored_bodies() == runs.bodies


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_existing_page_is_lost_after_transient_failures(tmp_path, seed):
    rng, runs, consecutive_failures = random.Random(seed), DailyRuns(tmp_path), 0
    for _ in range(14):
        consecutive_failures = (
            consecutive_failures + 1 if consecutive_failures < 4 and rng.random() < 0.6 else 0
        )
        if consecutive_failures:
            paths = rng.choice([PATHS, [path for path in PATHS if "help" in path]])
            requested_paths = PATHS if paths is not PATHS else ["/", *rng.sample(PATHS[1:], 6)]
            assert runs.write_run(rng.choice([*FAILURE_FACTORIES]), paths, requested_paths) == {}
        else:
            runs.bodies.pop(rng.choice(SHOP_PATHS), None)
            runs.bodies[rng.choice(PATHS[:9])] += f"<p>Day {runs.day}"
            runs.write_run()
        if rng.random() < 0.7:
            compact_clusters(runs.data_directory)
        if rng.random() < 0.3:
            shutil.rmtree(
                runs.data_directory.derived
            )  # A rebuilt catalogue must equal an updated one.
        assert runs.read_stored_bodies() == runs.bodies


@pytest.mark.slow
def test_crawl_loses_no_page_after_random_site_failures(cli, serve_site):
    failure_handlers = [
        lambda request: (404, {}, ""),
        lambda request: make_redirect(request.path),
        lambda request: make_redirect("/down") if request.path != "/down" else make_html("Down"),
        lambda request: make_html(
            "Maintenance", text=f"Back soon. Request {random.getrandbits(60)}"
        ),
        lambda request: (403, {"cf-mitigated": "challenge"}, ""),
        lambda request: "<h1>This domain is for sale</h1>",
    ]
    rng = random.Random(1)
    sites = {
        serve_site(dict(routes)): routes
        for routes in map(make_tree_routes, [1, 2, 3, 8, 8, 8, 20, 20, 20])
    }
    stable_site = serve_site(make_tree_routes(2))
    cli.crawl(stable_site.url, *(site.url for site in sites))
    for _ in range(3):
        for site, routes in sites.items():
            site.routes = (
                {"*": rng.choice(failure_handlers)} if rng.random() < 0.8 else dict(routes)
            )
        assert "of its pages" in cli.crawl("--refresh", "all").stderr
        compact_clusters(DataDirectory.open(cli.data_path))
        assert cli.export_table("changes") == {}
        for site, routes in sites.items():
            assert {path: cli.read_body(site.origin + path).decode() for path in routes} == routes
    site.routes = {}
    cli.crawl("--refresh", "all", "--believe")
    assert cli.get_changes(site) == dict.fromkeys(routes, "deleted")


@pytest.mark.parametrize(
    ("failure", "page_count", "title"),
    [
        ("404", 25, "Welcome to nginx!"),
        ("404", 25, "/"),
        ("404", 2, "Welcome to nginx!"),
        ("soft 404", 4, ""),
        ("403", 25, "Test page"),
    ],
)
def test_default_page_does_not_replace_home_page(tmp_path, monkeypatch, failure, page_count, title):
    monkeypatch.setitem(FAILURE_FACTORIES, "403", lambda u: make_outcome(u, "error", status=403))
    runs = DailyRuns(tmp_path)
    expected_bodies = dict(runs.bodies)
    runs.bodies["/"] = make_html(title, text="The server works.")
    for _ in range(4):
        assert runs.write_run(failure, PATHS[1:], PATHS[:page_count]) == {}
    compact_clusters(runs.data_directory)
    assert runs.read_stored_bodies() == expected_bodies
    assert runs.write_run(failure, PATHS[1:], PATHS[:page_count])["/"] == "changed"


def test_new_home_page_is_reported_while_only_a_section_fails(tmp_path):
    runs = DailyRuns(tmp_path)
    runs.bodies["/"] = make_html("New home")
    assert runs.write_run("404", SHOP_PATHS) == {"/": "changed"}


def test_site_rewrite_with_one_deletion_is_not_quarantined(tmp_path):
    runs = DailyRuns(tmp_path)
    runs.bodies = {path: make_html(f"new {path}") for path in PATHS[:-1]}
    assert runs.write_run() == dict.fromkeys(runs.bodies, "changed") | {PATHS[-1]: "deleted"}
