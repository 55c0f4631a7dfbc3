"""Tests the audit findings of built sites."""

import openpyxl
import pytest

from tests.support.stored import make_outcome, make_page
from tests.support.webs import (
    build_atlas,
    generate_text,
    make_html,
    make_not_found,
    make_redirect,
    make_small_site,
)
from webatlas.core.errors import UsageError

ORIGIN = "http://a.org"


def get_findings_by_url(atlas, kind):
    return {finding.url: finding for finding in atlas.audit(ORIGIN, kind)}


def test_broken_links_and_redirect_chains_list_referring_pages(tmp_path):
    links = ["/gone", "/hop1", "/loop", "/to-gone", "http://b.edu/down", "http://unknown.com/"]
    records = [
        *make_small_site(ORIGIN, links=links, size=2),
        make_not_found(ORIGIN + "/gone"),
        make_not_found(ORIGIN + "/unlinked"),
        make_redirect(ORIGIN + "/hop1", ORIGIN + "/hop2"),
        make_redirect(ORIGIN + "/hop2", ORIGIN + "/p0"),
        make_redirect(ORIGIN + "/loop", ORIGIN + "/loop"),
        make_redirect(ORIGIN + "/to-gone", ORIGIN + "/gone"),
        make_outcome("http://b.edu/down", "deferred", status=503),
    ]
    with build_atlas(tmp_path, records) as atlas:
        broken = get_findings_by_url(atlas, "broken")
        assert {url: finding.detail for url, finding in broken.items()} == {
            ORIGIN + "/gone": "HTTP 404",
            ORIGIN + "/to-gone": "HTTP 404",
            ORIGIN + "/loop": "endless redirects",
            "http://b.edu/down": "HTTP 503",
        }
        assert broken[ORIGIN + "/gone"].pages == [ORIGIN + "/", ORIGIN + "/p0", ORIGIN + "/p1"]
        assert list(atlas.backlinks(ORIGIN + "/gone")) == broken[ORIGIN + "/gone"].pages
        assert list(atlas.backlinks("http://unknown.com/")) == broken[ORIGIN + "/gone"].pages
        assert list(atlas.backlinks(ORIGIN + "/hop2")) == []
        (chain,) = get_findings_by_url(atlas, "redirect").values()
        assert (chain.url, chain.related) == (ORIGIN + "/hop1", [ORIGIN + "/hop2", ORIGIN + "/p0"])
        assert chain.statuses == [301, 301, 200]
        counts = {"broken": 4, "redirect": 1, "description": 3, "unchecked": 2}
        assert atlas.results.site(ORIGIN + "/").findings == counts
        assert len(list(atlas.tables().audit())) == 20


def test_audit_reports_orphans_duplicates_and_deep_pages(tmp_path):
    sitemap_entries = "".join(
        f"<url><loc>{ORIGIN}{path}</loc></url>" for path in ("/", "/p0", "/lonely")
    )
    text = generate_text(1, 400)
    records = [
        *make_small_site(ORIGIN, links=["/n1"]),
        *(make_page(f"{ORIGIN}/n{n}", make_html(f"Step {n}", [f"/n{n + 1}"])) for n in range(1, 7)),
        make_page(
            ORIGIN + "/sitemap.xml",
            f"<urlset>{sitemap_entries}</urlset>",
            "text/xml",
            outcome="sitemap",
        ),
        make_page(ORIGIN + "/lonely", make_html("Lonely", ["/"])),
        *(make_page(ORIGIN + path, make_html("Same", ["/"])) for path in ("/same", "/same-again")),
        make_page(ORIGIN + "/like", make_html("Like", ["/"], text)),
        make_page(ORIGIN + "/likewise", make_html("Like", ["/"], text + " too")),
    ]
    with build_atlas(tmp_path, records) as atlas:
        assert list(get_findings_by_url(atlas, "orphan")) == [ORIGIN + "/lonely"]
        assert list(get_findings_by_url(atlas, "deep")) == [ORIGIN + "/n6"]
        assert get_findings_by_url(atlas, "duplicate")[ORIGIN + "/same-again"].related == [
            ORIGIN + "/same"
        ]
        assert get_findings_by_url(atlas, "near-duplicate")[ORIGIN + "/likewise"].related == [
            ORIGIN + "/like"
        ]
        similar = {row.url: row.similar_to for row in atlas.tables().pages() if row.similar_to}
        assert similar == {ORIGIN + "/likewise": ORIGIN + "/like"}
        assert atlas.results.node(ORIGIN + "/lonely").clicks is None


def test_audit_reports_missing_fragments(tmp_path):
    valid_links = [
        "#here",
        "#top",
        "#",
        "/b#caf%C3%A9",
        "/b#old",
        "/b#:~:text=x",
        "/b#/route",
        "/r#old",
    ]
    broken_links = [
        ("#nowhere", "Jump"),
        ("/b#Old", "Case"),
        ("/b#here", "Other"),
        ("/r#inert", "Inert"),
    ]
    anchor_markup = '<p id="café"><a name=old></a><template><p id=inert></template>'
    records = [
        make_page(
            ORIGIN + "/",
            make_html(
                "Home",
                [*valid_links, *broken_links, "/f.txt#part", "/gone#part"],
                "<b id=here></b>",
            ),
        ),
        make_page(ORIGIN + "/b", make_html("B", ["/"], anchor_markup)),
        make_page(ORIGIN + "/f.txt", "Text", "text/plain"),
        make_redirect(ORIGIN + "/r", ORIGIN + "/b"),
        make_not_found(ORIGIN + "/gone"),
    ]
    with build_atlas(tmp_path, records) as atlas:
        texts_by_url = {
            url: finding.texts for url, finding in get_findings_by_url(atlas, "fragment").items()
        }
        assert texts_by_url == {
            f"{ORIGIN}/{href.lstrip('/')}": [text] for href, text in broken_links
        }


def test_audit_reports_metadata_issues(tmp_path):
    description_tag = '<meta name=description content="Ours">'
    head = "<link rel=canonical href=/moved><link rel=alternate hreflang=de href=/de>"
    sitemap_entries = "".join(
        f"<url><loc>{ORIGIN}{path}</loc></url>" for path in ("/a", "/de", "/moved")
    )
    records = [
        make_page(
            ORIGIN + "/", make_html("Home", ["/a", "/b", "/c", "/d", "/stub"], head=description_tag)
        ),
        make_page(ORIGIN + "/a", make_html("Twice", ["/"], generate_text(1), description_tag)),
        make_page(ORIGIN + "/b", make_html("Twice", ["/"], generate_text(2))),
        make_page(ORIGIN + "/c", f"<meta name=description content=Own><p>{generate_text(3)}"),
        make_page(ORIGIN + "/d", make_html("Twice", ["/"], generate_text(4), head)),
        make_page(
            ORIGIN + "/sitemap.xml",
            f"<urlset>{sitemap_entries}</urlset>",
            "text/xml",
            outcome="sitemap",
        ),
        make_outcome(ORIGIN + "/stub", "soft-redirect", status=200, location=ORIGIN + "/a"),
        make_redirect(ORIGIN + "/moved", ORIGIN + "/a"),
        make_not_found(ORIGIN + "/de"),
    ]
    expected = {
        "title": {"/a", "/b", "/c"},
        "heading": {"/a", "/b", "/c"},
        "description": {"/", "/a", "/b"},
        "canonical": {"/moved"},
        "hreflang": {"/de"},
        "sitemap": {"/de", "/moved"},
        "refresh": {"/stub"},
        "broken": set(),
    }
    with build_atlas(tmp_path, records) as atlas:
        for kind, paths in expected.items():
            assert get_findings_by_url(atlas, kind).keys() == {ORIGIN + path for path in paths}, (
                kind
            )
        titles = get_findings_by_url(atlas, "title")
        assert titles[ORIGIN + "/c"].detail == "missing"
        assert titles[ORIGIN + "/b"].detail == "the same on 2 pages: “Twice”"


def test_audit_reports_conflicting_breadcrumb_menu_and_url(tmp_path):
    def make_section_page(path, crumb, menu, links=()):
        items = "".join(
            f'<li{" class=current" * (name == menu)}><a href="/{name}/">{name}</a>'
            for name in ("news", "shop")
        )
        trail = f'<a href="/">Home</a> <a href="/{crumb}/">{crumb}</a>' if crumb else ""
        head = f"<nav><ul>{items}</ul></nav><nav class=breadcrumb>{trail}</nav>"
        return make_page(ORIGIN + path, make_html(path, links, head=head))

    records = [make_section_page("/", "", "")]
    for name in ("news", "shop"):
        paths = [f"/{name}/{n}" for n in range(3)]
        records += [make_section_page(f"/{name}/", "", name, [*paths, f"/{name}/odd"])]
        records += [make_section_page(path, name, name) for path in paths]
    records += [
        make_section_page("/news/odd", "shop", "news"),
        make_section_page("/shop/odd", "shop", "news"),
    ]
    with build_atlas(tmp_path, records) as atlas:
        assert {
            url: finding.detail for url, finding in get_findings_by_url(atlas, "section").items()
        } == {
            ORIGIN + "/news/odd": "breadcrumb: “/shop/”, menu: “/news/”, URL: “/news/”",
            ORIGIN + "/shop/odd": "breadcrumb: “/shop/”, menu: “/news/”, URL: “/shop/”",
        }


def test_sitewide_broken_link_is_one_row_and_workbook_has_sheet_per_kind(tmp_path):
    records = [
        *make_small_site(ORIGIN, links=[("/gone", "=1+1")], size=12),
        make_not_found(ORIGIN + "/gone"),
    ]
    with build_atlas(tmp_path, records) as atlas:
        (row,) = atlas.tables().audit(kind="broken")
        assert (row.count, row.page, row.text, row.statuses) == (13, ORIGIN + "/", "=1+1", [404])
        assert len(list(atlas.tables().audit(all_pages=True, kind="broken"))) == 13
        atlas.export("audit", tmp_path / "report.xlsx")
        atlas.export("pages", tmp_path / "pages.xlsx")
        with pytest.raises(UsageError, match=r"\.xlsx"):
            atlas.export("audit", tmp_path / "report.xls")
    book = openpyxl.load_workbook(tmp_path / "report.xlsx")
    assert book.sheetnames == ["summary", "broken", "description", "unchecked"]
    assert [cell.value for cell in book["summary"][2]][:2] == ["broken", 1]
    cells = {name.value: cell for name, cell in zip(*book["broken"].rows, strict=True)}
    assert (cells["text"].value, cells["text"].data_type, cells["count"].value) == ("=1+1", "s", 13)
    assert openpyxl.load_workbook(tmp_path / "pages.xlsx").active.max_row == 15
