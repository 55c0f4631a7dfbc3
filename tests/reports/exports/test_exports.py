"""Tests the `export`, `get` and `map` commands, and the Python API."""

import csv
import io
import json
import os
import pty
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pyarrow.parquet
import pytest
from warcio.archiveiterator import ArchiveIterator

import webatlas
from tests.support.stored import make_outcome, make_page, store_run
from tests.support.webs import (
    build_atlas,
    make_html,
    make_not_found,
    make_redirect,
    make_small_site,
)
from webatlas.app.cli.main import main
from webatlas.core.models.outcomes import Outcome
from webatlas.reports.exports import TABLES, sitemap

ORG_ORIGIN, EDU_ORIGIN = "http://a.org", "https://www.b.edu"
UNSAFE_TITLE = '=HYPERLINK("x") \x1b[2J <b> & \x9b'
LOC_TAG = "{http://www.sitemaps.org/schemas/sitemap/0.9}loc"


def make_records():
    return [
        *make_small_site(
            ORG_ORIGIN, links=["/odd?a=1&b=|", "/hidden", "/notes.txt", "/gone", "/moved"]
        ),
        make_page(ORG_ORIGIN + "/odd?a=1&b=|", make_html(UNSAFE_TITLE, ["/"]), title=UNSAFE_TITLE),
        make_page(ORG_ORIGIN + "/hidden", make_html("Hidden", ["/"]), outcome=Outcome.NOINDEX),
        make_page(
            ORG_ORIGIN + "/notes.txt",
            "Minutes of May\n\nNothing happened.",
            "text/plain",
            title=None,
        ),
        make_not_found(ORG_ORIGIN + "/gone"),
        make_redirect(ORG_ORIGIN + "/moved", ORG_ORIGIN + "/p0"),
        *make_small_site(EDU_ORIGIN, size=2),
    ]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data")
    build_atlas(path, make_records(), [ORG_ORIGIN + "/"]).close()
    return path


@pytest.fixture
def run_command(data, capsysbinary):
    def run_command(*arguments, status=0, data=data):
        assert main([*map(str, arguments), "--data", str(data)]) == status
        captured = capsysbinary.readouterr()
        return captured.err.decode() if status else captured.out

    return run_command


def parse_jsonl(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("table", sorted(TABLES.keys() - {"assets"}))
def test_table_has_same_rows_in_every_format(run_command, tmp_path, table):
    expected = parse_jsonl(run_command("export", table))
    assert expected
    key = next(iter(expected[0]))
    for format, encoding in (("csv", "utf-8"), ("excel", "utf-8-sig")):
        text = run_command("export", table, "--format", format).decode(encoding)
        actual = list(csv.DictReader(io.StringIO(text)))
        assert [row[key] for row in actual] == [str(row[key]) for row in expected]
        assert list(actual[0]) == list(expected[0])
    run_command("export", table, "-o", tmp_path / "out.parquet")
    actual = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert actual.column_names == list(expected[0])
    # Hugging Face cannot load a map type.
    assert not any(map(pyarrow.types.is_map, actual.schema.types))
    assert actual[key].to_pylist() == [row[key] for row in expected]


def test_pages_links_and_get_work_without_build(run_command, tmp_path):
    store_run(tmp_path, make_records())
    assert run_command("export", "links", data=tmp_path) == run_command("export", "links")
    pages = {row["url"]: row for row in parse_jsonl(run_command("export", "pages", data=tmp_path))}
    assert (pages[ORG_ORIGIN + "/gone"]["status"], pages[EDU_ORIGIN + "/"]["cluster"]) == (
        404,
        "edu",
    )
    for user_url in (ORG_ORIGIN + "/p0#top", "A.ORG/p0", ORG_ORIGIN + "/moved"):
        assert run_command("get", user_url, data=tmp_path) == make_records()[1].body
    assert "run `webatlas build`" in run_command("export", "tree", data=tmp_path, status=1)


def test_document_has_title_after_build(run_command):
    titles = {row["url"]: row["title"] for row in parse_jsonl(run_command("export", "pages"))}
    assert titles[ORG_ORIGIN + "/notes.txt"] == "Minutes of May"


def test_crawled_text_is_sanitized_in_csv_and_terminal(run_command, data):
    actual = csv.DictReader(io.StringIO(run_command("export", "pages", "--format", "csv").decode()))
    (title,) = (row["title"] for row in actual if "/odd" in row["url"])
    assert title.startswith("'=HYPERLINK")
    assert not {"\x1b", "\x9b"} & {*title, *run_command("map", "a.org").decode()}
    master_fd, slave_fd = pty.openpty()
    command = [sys.executable, "-m", "webatlas", "get", ORG_ORIGIN + "/odd?a=1&b=|", "--data", data]
    subprocess.run(command, stdout=slave_fd, check=True)
    output = os.read(master_fd, 1 << 16)
    os.close(master_fd)
    os.close(slave_fd)
    assert b"HYPERLINK" in output
    assert b"\x1b" not in output


def test_nested_formats_contain_same_tree(run_command):
    def iter_edges(items, get_url, get_children, parent=None):
        for item in items:
            yield get_url(item), parent
            yield from iter_edges(get_children(item), get_url, get_children, get_url(item))

    expected = [(row["url"], row["parent"]) for row in parse_jsonl(run_command("export", "tree"))]
    trees = json.loads(run_command("export", "tree", "--format", "json"))
    assert (
        list(iter_edges(trees, lambda node: node["url"], lambda node: node["children"])) == expected
    )
    body = ElementTree.fromstring(run_command("export", "tree", "--format", "opml")).find("body")
    assert list(iter_edges(body, lambda node: node.get("url"), list)) == expected
    assert [line.split()[-1] for line in run_command("map").decode().splitlines()] == list(
        dict(expected)
    )
    assert len(run_command("map", "b.edu", "--depth", "0").splitlines()) == 1


def test_sitemap_lists_indexable_pages_of_one_host(run_command, tmp_path):
    def parse_urls(document):
        return [loc.text for loc in ElementTree.fromstring(document).iter(LOC_TAG)]

    sitemap_urls = parse_urls(
        run_command("export", "tree", "--format", "sitemap", "--site", "a.org")
    )
    assert len(sitemap_urls) == 7
    assert ORG_ORIGIN + "/odd?a=1&b=%7C" in sitemap_urls
    assert ORG_ORIGIN + "/hidden" not in sitemap_urls
    assert "--site" in run_command("export", "tree", "--format", "sitemap", status=2)
    run_command("export", "tree", "--format", "sitemap", "-o", f"{tmp_path}/maps/")
    assert parse_urls((tmp_path / "maps/a.org/sitemap.xml").read_bytes()) == sitemap_urls
    assert len(parse_urls((tmp_path / "maps/www.b.edu/sitemap.xml").read_bytes())) == 3


@pytest.mark.parametrize(("limit", "value"), [("MAX_SITEMAP_URLS", 3), ("MAX_SITEMAP_BYTES", 340)])
def test_sitemap_is_split_at_url_or_byte_limit(run_command, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(sitemap, limit, value)
    run_command("export", "tree", "--site", "a.org", "-o", tmp_path / "sitemap.xml")
    index = ElementTree.parse(tmp_path / "sitemap.xml")
    parts = [tmp_path / loc.text.removeprefix(ORG_ORIGIN + "/") for loc in index.iter(LOC_TAG)]
    counts = [len(list(ElementTree.parse(part).iter(LOC_TAG))) for part in parts]
    assert (sum(counts), max(counts)) == (7, 3)
    assert all(part.stat().st_size <= sitemap.MAX_SITEMAP_BYTES for part in parts)


def test_documents_have_text_and_section_path_and_exclude_noindex(run_command):
    documents = {
        row["url"]: row
        for row in parse_jsonl(run_command("export", "documents", "--site", ORG_ORIGIN + "/p1"))
    }
    assert len(documents) == 7
    assert ORG_ORIGIN + "/hidden" not in documents
    assert "Nothing happened." in documents[ORG_ORIGIN + "/notes.txt"]["text"]
    assert len(documents[ORG_ORIGIN + "/p1"]["section_path"]) == 1
    assert 0 < documents[ORG_ORIGIN + "/p1"]["rank"] < documents[ORG_ORIGIN + "/"]["rank"]
    markdown_rows = parse_jsonl(
        run_command("export", "documents", "--cluster", "edu", "--markdown")
    )
    assert [row["text"][:2] for row in markdown_rows] == ["# "] * 3


def test_warc_export_contains_bodies_of_selected_cluster(run_command):
    archive = ArchiveIterator(io.BytesIO(run_command("export", "warc", "--cluster", "edu")))
    bodies = [record.content_stream().read() for record in archive if record.rec_type == "response"]
    assert bodies == [record.body for record in make_small_site(EDU_ORIGIN, size=2)]


def test_feed_lists_moves_only_with_moved_option(run_command, tmp_path):
    def export_changes(*options):
        actual = parse_jsonl(run_command("export", "changes", *options, data=tmp_path))
        return {row["url"].removeprefix(ORG_ORIGIN): row["change"] for row in actual}

    def store_and_build_pages(**pages):
        changed = [
            make_page(f"{ORG_ORIGIN}/{name}", make_html(name, links))
            for name, links in pages.items()
        ]
        build_atlas(tmp_path, changed, method="clicks").close()

    store_and_build_pages(**{"": ["/a", "/b"]}, a=["/leaf"], b=[], leaf=[])
    store_and_build_pages(a=[], b=["/leaf", "/new"], new=[])
    assert export_changes() == {"/new": "added"}
    assert export_changes("--moved") == {"/new": "added", "/leaf": "moved"}
    move = parse_jsonl(run_command("export", "changes", "--moved", data=tmp_path))[-1]
    assert (move["old_parent"], move["new_parent"]) == (ORG_ORIGIN + "/a", ORG_ORIGIN + "/b")
    (document,) = parse_jsonl(run_command("export", "documents", "--changed", data=tmp_path))
    assert document["url"] == ORG_ORIGIN + "/new"
    store_and_build_pages(a=["/leaf"], b=["/new"])
    first, _, _ = (row["run"] for row in parse_jsonl(run_command("export", "runs", data=tmp_path)))
    assert export_changes("--moved") == {"/leaf": "moved"}
    assert export_changes("--moved", "--since", first) == {"/new": "added"}


@pytest.mark.parametrize(
    ("arguments", "status", "expected_text"),
    [
        (["get", ORG_ORIGIN + "/gone"], 1, "404"),
        (["get", ORG_ORIGIN + "/never"], 1, "has no record of"),
        (["get", "ftp://a.org/"], 2, "not a web address"),
        (["map", "c.com"], 1, "in no site map"),
        (["export", "pages", "--format", "opml"], 2, "cannot be written as opml"),
        (["export", "pages", "--markdown"], 2, "does not apply"),
        (["export", "pages", "--cluster", "fr"], 2, "no cluster 'fr'"),
        (["export", "pages", "-o", "no/such/file"], 2, "no directory"),
        (["export", "changes", "--since", "5"], 2, "no run 5"),
        (["build", "--method", "best"], 2, "no tree method"),
        (["build", "--workers", "0"], 2, "at least one"),
    ],
)
def test_invalid_arguments_print_one_line_error(run_command, arguments, status, expected_text):
    (line,) = run_command(*arguments, status=status).splitlines()
    assert expected_text in line


def test_python_api_works_before_and_after_build(tmp_path):
    store_run(tmp_path, make_records())
    with webatlas.open(tmp_path) as atlas:
        page = atlas.get(ORG_ORIGIN + "/p1")
        unbuilt = (page.title, page.text, page.links)
        assert (page.node, atlas.get(ORG_ORIGIN + "/gone")) == (None, None)
        atlas.build()
        page = atlas.get(ORG_ORIGIN + "/p1")
        assert (page.title, page.text, page.links) == unbuilt
        assert page.node.parent == ORG_ORIGIN + "/"
        assert [p.url for p in atlas.pages(site="b.edu")] == [
            EDU_ORIGIN + "/",
            EDU_ORIGIN + "/p0",
            EDU_ORIGIN + "/p1",
        ]
        assert [hit.url for hit in atlas.search("minutes").hits] == [ORG_ORIGIN + "/notes.txt"]
        assert {report.cluster for report in atlas.compact()} == {"edu", "org"}
        assert atlas.verify().ok
        assert atlas.get(ORG_ORIGIN + "/p0").body == make_records()[1].body
        assert atlas.build().pages_read == 0


def test_documented_api_example_runs(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[3] / "docs/python-api.md").read_text()
    build_atlas(tmp_path / "webatlas-data", make_records()).close()
    monkeypatch.chdir(tmp_path)
    exec(manual.split("```")[1].removeprefix("python"))
    assert ORG_ORIGIN + "/gone HTTP 404" in capsys.readouterr().out
    assert pyarrow.parquet.read_table("corpus.parquet").num_rows == 10


def test_outcomes_are_exported_as_strings(tmp_path):
    store_run(tmp_path, [make_outcome("http://a.edu/", Outcome.TOO_LARGE)])
    files = {format: io.BytesIO() for format in ("jsonl", "csv", "parquet")}
    with webatlas.open(tmp_path) as atlas:
        for format, file in files.items():
            atlas.export("pages", file, format)
    rows = [
        json.loads(files["jsonl"].getvalue()),
        *csv.DictReader(files["csv"].getvalue().decode().splitlines()),
        *pyarrow.parquet.read_table(files["parquet"]).to_pylist(),
    ]
    assert [row["outcome"] for row in rows] == ["too-large"] * 3
