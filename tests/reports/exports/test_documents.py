"""Tests the `documents` and `chunks` exports with text rules, canonical URLs and filters."""

import pytest

import webatlas
from tests.support.corpus import ORIGIN, generate_text, read_change_feed
from tests.support.stored import make_outcome, make_page, store_run
from webatlas.core.errors import UsageError
from webatlas.core.models.outcomes import Outcome


def make_story(name, text, canonical=""):
    link = f"<link rel=canonical href={canonical}>" if canonical else ""
    return f"<title>{name}</title>{link}<h1>{name}</h1><p>{text}</p>"


def get_paths(rows):
    return {row.url.removeprefix(ORIGIN) for row in rows}


def test_documents_apply_canonicals_and_filters(tmp_path):
    shared_text = generate_text("delivery", 400)
    bodies = {
        "/": "<html lang=de>" + "".join(f"<li><a href=/{n}>Item</a>" for n in ("red", "blue", "W")),
        "/Wool_socks": make_story("Wool", generate_text(1), "/Wool_socks"),
        "/W": make_story("Wool", "Redirected. " + generate_text(1), "/Wool_socks"),
        "/fees": make_story("Fees", generate_text(2), "/"),
        "/red": make_story("Red hat", shared_text),
        "/red/print": make_story("Red hat", shared_text + " Printed."),
        "/blue": make_story("Blue hat", shared_text),
    }
    store_run(tmp_path, [make_page(ORIGIN + path, body) for path, body in bodies.items()])
    with webatlas.open(tmp_path) as atlas:
        atlas.build(workers=1)
        documents = atlas.tables().documents
        assert get_paths(documents()) == bodies.keys() - {"/W"}
        assert get_paths(documents(unique=True)) == bodies.keys() - {"/W", "/red/print"}
        assert get_paths(documents(min_words=300)) == {"/red", "/red/print", "/blue"}
        assert get_paths(documents(kind="listing", language="fi,de")) == {"/"}
        assert {row.digest for row in documents(kind="listing")} == {
            make_page(ORIGIN, bodies["/"]).visit.digest
        }
        with pytest.raises(UsageError, match="no kind"):
            documents(kind="poem")


def test_build_settings_persist_and_apply_to_stored_pages(tmp_path):
    def store_fee_page(fee, advert):
        body = make_story("Fees", fee) + f"<p class=x>{advert}</p>"
        return store_run(tmp_path, [make_page(ORIGIN + "/", body, outcome=Outcome.NOINDEX)])

    store_fee_page("Five", "Quokka")
    with webatlas.open(tmp_path) as atlas:
        atlas.build("folders", workers=1)
        assert not get_paths(atlas.tables().documents())
        with pytest.raises(UsageError, match="not a CSS selector"):
            atlas.set_text_rules(drop="p[")
        atlas.set_text_rules(drop=".x", include_noindex=True, host="example.edu")
    with webatlas.open(tmp_path) as atlas:
        assert [row.text for row in atlas.tables().documents()] == ["Fees\nFive"]
        atlas.build(workers=1)
        assert atlas.results.settings.method == "folders"
        assert [len(atlas.search(word).hits) for word in ("five", "quokka")] == [1, 0]
    assert read_change_feed(store_fee_page("Five", "Wombat")) == {}
    assert read_change_feed(store_fee_page("Six", "Wombat")) == {"/": "changed"}


@pytest.mark.parametrize("compacted", [False, True])
def test_changed_chunks_update_an_index_to_current_state(tmp_path, compacted):
    def make_manual(*seeds):
        return "".join(f"<h2>Part {seed}</h2><p>{generate_text(seed, 30)}</p>" for seed in seeds)

    store_run(
        tmp_path,
        [make_page(ORIGIN + "/a", make_manual(1, 2, 3)), make_page(ORIGIN + "/b", make_manual(4))],
    )
    with webatlas.open(tmp_path) as atlas:
        index = {row.id: row.url for row in atlas.tables().chunks()}
    store_run(
        tmp_path,
        [
            make_page(ORIGIN + "/a", make_manual(1, 5, 3)),
            make_outcome(ORIGIN + "/b", "error", status=404),
        ],
    )
    with webatlas.open(tmp_path) as atlas:
        if compacted:
            atlas.compact()
        rows = list(atlas.tables().chunks(changed=True))
        for row in rows:
            if row.change == "add":
                index[row.id] = row.url
            else:
                index = {i: url for i, url in index.items() if (i, url) != (row.id or i, row.url)}
        assert index == {row.id: row.url for row in atlas.tables().chunks()}
        assert sum(row.change == "add" for row in rows) == (3 if compacted else 1)


@pytest.mark.slow
@pytest.mark.parametrize("table", [["chunks"], ["documents", "--markdown"]])
def test_output_is_independent_of_worker_count(cli, table):
    bodies = (make_story(f"Story {n}", f"<b>{n}</b> {generate_text(n)}") for n in range(600))
    store_run(cli.data_path, [make_page(f"{ORIGIN}/{n}", body) for n, body in enumerate(bodies)])
    serial_output, parallel_output = (
        cli.run("export", *table, "--workers", n).stdout for n in (1, 3)
    )
    assert (
        serial_output == parallel_output
        and serial_output.count("\n") == 600
        and "**599**" in serial_output
    )
    assert "at least one" in cli.run("export", *table, "--workers", 0, expected_status=2).stderr
