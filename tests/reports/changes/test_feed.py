"""Tests the change feed."""

import pytest

from tests.support.corpus import ORIGIN, make_article, read_change_feed
from tests.support.stored import make_outcome, make_page, store_run
from webatlas.core.errors import UsageError
from webatlas.core.models.outcomes import Outcome
from webatlas.reports.changes import feed as changes_module
from webatlas.reports.changes.feed import iter_changes
from webatlas.storage.repository.catalogue import Catalogue


def store_articles(path, names="abcdefgh"):
    return store_run(path, [make_page(f"{ORIGIN}/{name}", make_article(name)) for name in names])


def get_changes_by_path(data_directory):
    with Catalogue(data_directory) as catalogue:
        return {row.url.removeprefix(ORIGIN): row for row in iter_changes(catalogue)}


def test_first_crawl_adds_only_indexable_pages(tmp_path):
    records = [
        make_page(ORIGIN + "/a", "a"),
        make_page(ORIGIN + "/hidden", "b", outcome=Outcome.NOINDEX),
        make_page(ORIGIN + "/sitemap.xml", "<urlset/>", outcome=Outcome.SITEMAP),
        make_outcome(ORIGIN + "/gone", Outcome.ERROR, status=404),
        make_outcome(ORIGIN + "/old", Outcome.REDIRECT, status=301, location=ORIGIN + "/a"),
    ]
    assert read_change_feed(store_run(tmp_path, records)) == {"/a": "added"}


def test_feed_lists_exactly_the_changed_pages(tmp_path):
    store_articles(tmp_path)
    second_run = [
        make_page(ORIGIN + "/a", make_article("edited")),
        make_page(ORIGIN + "/b", make_article("b", footer="2027-05-05")),
        make_outcome(ORIGIN + "/c", Outcome.ERROR, status=404),
        make_outcome(ORIGIN + "/d", Outcome.ERROR, status=410),
        make_page(ORIGIN + "/e", make_article("e"), outcome=Outcome.NOINDEX),
        make_outcome(ORIGIN + "/f", Outcome.REDIRECT, status=301, location=ORIGIN + "/a"),
        make_outcome(ORIGIN + "/g", Outcome.UNCHANGED, status=304),
        make_page(ORIGIN + "/new", make_article("new")),
    ]
    changes = get_changes_by_path(store_run(tmp_path, second_run))
    assert {url: (row.kind, row.reason) for url, row in changes.items()} == {
        "/a": ("changed", "content"),
        "/c": ("deleted", "404"),
        "/d": ("deleted", "410"),
        "/e": ("deleted", "noindex"),
        "/f": ("changed", "redirect"),
        "/new": ("added", "new"),
    }
    assert changes["/f"].location == ORIGIN + "/a"


@pytest.mark.parametrize(
    ("outcome", "status"),
    [("deferred", 503), ("deferred", None), ("robots", None), ("error", 403), ("evicted", None)],
)
def test_failure_and_recovery_produce_no_changes(tmp_path, outcome, status):
    store_articles(tmp_path, "a")
    assert (
        read_change_feed(store_run(tmp_path, [make_outcome(ORIGIN + "/a", outcome, status=status)]))
        == {}
    )
    assert read_change_feed(store_articles(tmp_path, "a")) == {}


def test_since_returns_net_changes(tmp_path):
    store_articles(tmp_path, "abc")
    not_found_records = [
        make_outcome(f"{ORIGIN}/{name}", Outcome.ERROR, status=404) for name in "bx"
    ]
    store_run(
        tmp_path,
        [make_page(ORIGIN + "/a", "v2"), not_found_records[0], make_page(ORIGIN + "/x", "x")],
    )
    data_directory = store_run(
        tmp_path,
        [
            make_page(ORIGIN + "/a", make_article("a")),
            make_page(ORIGIN + "/b", "back"),
            not_found_records[1],
        ],
    )
    with Catalogue(data_directory) as catalogue:
        first, _, last = (run.id for run in catalogue.list_runs())
    assert read_change_feed(data_directory) == {"/a": "changed", "/b": "added", "/x": "deleted"}
    assert read_change_feed(data_directory, first) == {"/b": "changed"}
    assert read_change_feed(data_directory, last) == {}
    assert read_change_feed(data_directory, 0) == dict.fromkeys(["/a", "/b", "/c"], "added")
    with pytest.raises(UsageError, match=str(first)):
        read_change_feed(data_directory, 5)


def test_deleted_original_reports_surviving_copy(tmp_path):
    data_directory = store_run(
        tmp_path, [make_page(ORIGIN + path, make_article(1)) for path in ("/a", "/copy")]
    )
    assert get_changes_by_path(data_directory)["/copy"].duplicate_of == ORIGIN + "/a"
    changes = get_changes_by_path(
        store_run(tmp_path, [make_outcome(ORIGIN + "/a", Outcome.ERROR, status=404)])
    )
    assert {url: row.surviving_copy for url, row in changes.items()} == {"/a": ORIGIN + "/copy"}


def test_unchanged_refresh_compares_no_pages(tmp_path, monkeypatch):
    store_articles(tmp_path)
    data_directory = store_articles(tmp_path)
    monkeypatch.delattr(changes_module, "_compute_change")
    assert read_change_feed(data_directory) == {}
