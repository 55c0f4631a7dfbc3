"""Tests which differences between two bodies count as content changes."""

import pytest

from tests.support.corpus import ORIGIN, generate_text, make_article, read_change_feed
from tests.support.stored import make_page, store_run
from webatlas.app.operations.compact.compaction import compact_clusters
from webatlas.extraction.content import reader
from webatlas.extraction.content.legacy_fingerprint import compute_legacy_fingerprint
from webatlas.extraction.content.reader import compute_export_fingerprint
from webatlas.reports.changes import edits
from webatlas.storage.repository.compactor import open_compactor

EDIT_TEMPLATES = [
    "<p>The bridge was built {} years ago.</p>",
    "<p>She is {} years old</p>",
    "<p>Price: £{}</p>",
    "<p>The tower offers {} views of the bay, and each of them is worth the climb.</p>",
    "<h2>Concert</h2><p>Monday, {} January 2027</p>",
    "<p><a href=/prices-{}.pdf>Prices</a></p>",
    "<p><a href=/watch?v={}>Film</a></p>",
    "<p><img src=/plan-{}.png alt=Plan></p>",
    "<pre>sent {} days ago</pre>",
    "<meta name=author content=Desk{}>",
]
VOLATILE_TEMPLATES = [
    "<p>Posted {} hours ago</p>",
    "<p>Reader · vor {} Tagen</p>",
    "<p>Answered <time datetime=2026-03-01>{} päivää sitten</time></p>",
    "<p>1,2{} views</p>",
    "<p>Hits: {}</p>",
    "<p><a href=/kit?utm_content={}>Kit</a> <img src=/kit.png?v={} alt=Kit></p>",
]


def has_different_fingerprints(*markups):
    return (
        len(
            {
                compute_export_fingerprint(m.encode(), "text/html; charset=utf-8", ORIGIN)
                for m in markups
            }
        )
        > 1
    )


def is_edit(template):
    padding = "".join(f"<p>{generate_text(n, 20)}</p>" for n in range(4))
    return has_different_fingerprints(
        *(padding + template.replace("{}", n) + padding for n in ("17", "18"))
    )


def test_fingerprint_detects_edits_and_ignores_volatile_text():
    assert [template for template in EDIT_TEMPLATES if not is_edit(template)] == []
    assert [template for template in VOLATILE_TEMPLATES if is_edit(template)] == []
    assert has_different_fingerprints("<pre>if a:\n  b\nc</pre>", "<pre>if a:\n  b\n  c</pre>")
    assert not has_different_fingerprints(
        *(f"<div>Monday, {day} May 2027</div><h1>News</h1>" for day in (3, 10))
    )


@pytest.fixture
def two_runs(tmp_path):
    store_run(tmp_path, [make_page(f"{ORIGIN}/{name}", make_article(name)) for name in "ab"])
    second_run = [
        make_page(ORIGIN + "/a", make_article("edited")),
        make_page(ORIGIN + "/b", make_article("b", footer="later")),
    ]
    return store_run(tmp_path, second_run)


def test_feed_is_unchanged_by_new_extractor_after_compaction(two_runs, monkeypatch):
    compact_clusters(two_runs)
    monkeypatch.setattr(
        edits, "compute_export_fingerprint", lambda *a: reader.compute_export_fingerprint(*a)[::-1]
    )
    assert read_change_feed(two_runs) == {"/a": "changed"}


def test_legacy_fingerprints_detect_edits(two_runs):
    def build_legacy_tombstone(partition, visit):
        return compute_legacy_fingerprint(partition.read_body(visit), visit.content_type)

    with open_compactor(two_runs, build_legacy_tombstone) as compactor:
        assert compactor.rewrite_cluster("edu").reclaimed_count == 2
    assert read_change_feed(two_runs) == {"/a": "changed"}
