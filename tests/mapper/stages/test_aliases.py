"""Resolution of URL variants, redirects and mirrors to tree pages."""

import pytest

from tests.support.stored import make_page
from tests.support.webs import (
    build_atlas,
    get_parents,
    make_html,
    make_not_found,
    make_redirect,
    make_small_site,
)
from webatlas.storage.derived.aliases import compute_alias_key

ORIGIN = "http://a.org"


@pytest.mark.parametrize(
    ("first_url", "second_url", "is_equal"),
    [
        ("http://a.org/", "https://www.a.org/index.html", True),
        ("http://a.org/Docs", "http://a.org/docs/Default.aspx", True),
        ("http://a.org/p?b=1&a=2", "http://a.org/p?a=2&utm_medium=x&b=1&gclid=7", True),
        ("http://a.org/p?id=1", "http://a.org/p?id=2", False),
        ("http://a.org/reindex.html", "http://a.org/re", False),
        ("http://a.org/", "http://a.org:8080/", False),
        ("http://www.www.a.org/", "http://a.org/", True),
        ("http://www.com/", "http://com/", False),
    ],
)
def test_alias_key_is_equal_only_for_url_variants(first_url, second_url, is_equal):
    assert (compute_alias_key(first_url) == compute_alias_key(second_url)) == is_equal


def test_aliases_have_no_node_but_other_duplicates_do(tmp_path):
    home = make_html(
        "Home", ["/old", "/copy", "/news?utm_source=x", "/news?from=menu", "/index.html"]
    )
    news = make_html("News", ["/index.html"])
    records = [
        *(make_page(ORIGIN + path, home) for path in ("/", "/index.html")),
        make_page("https://a.org/", home),
        *(
            make_page(ORIGIN + path, news)
            for path in ("/news", "/news?utm_source=x", "/news?from=menu")
        ),
        make_page(ORIGIN + "/copy/of/news", news),
        make_redirect(ORIGIN + "/copy", ORIGIN + "/copy/of/news"),
        make_redirect(ORIGIN + "/old", "http://elsewhere.com/hop"),
        make_redirect("http://elsewhere.com/hop", ORIGIN + "/new"),
        make_page(ORIGIN + "/new", make_html("New")),
    ]
    with build_atlas(tmp_path, records, method="clicks") as atlas:
        assert get_parents(atlas) == {
            ORIGIN + "/": None,
            **dict.fromkeys(
                [ORIGIN + "/new", ORIGIN + "/news", ORIGIN + "/copy/of/news"], ORIGIN + "/"
            ),
        }
        assert atlas.results.node(ORIGIN + "/copy").duplicate_of == ORIGIN + "/news"
        assert list(atlas.backlinks(ORIGIN + "/new")) == [ORIGIN + "/"]
        rows = {row.url: row for row in atlas.tables().pages()}
        assert rows[ORIGIN + "/index.html"].outcome == "duplicate"
        assert rows[ORIGIN + "/index.html"].alias_of == ORIGIN + "/"


def test_url_variants_with_different_content_are_separate_pages(tmp_path):
    records = [
        make_page(ORIGIN + path, make_html(path)) for path in ("/", "/index.html", "/A", "/a")
    ]
    with build_atlas(tmp_path, records) as atlas:
        assert len(get_parents(atlas)) == 4


def test_meta_refresh_page_has_node(tmp_path):
    stub = make_html("Moved", head='<meta http-equiv="refresh" content="0; url=/p0">')
    with build_atlas(
        tmp_path, [*make_small_site(ORIGIN), make_page(ORIGIN + "/moved", stub)]
    ) as atlas:
        assert ORIGIN + "/moved" in get_parents(atlas)


def test_redirect_loops_and_broken_urls_resolve_to_none(tmp_path):
    loop = [
        make_redirect(ORIGIN + "/l1", ORIGIN + "/l2"),
        make_redirect(ORIGIN + "/l2", ORIGIN + "/l1"),
        make_not_found(ORIGIN + "/P0"),
    ]
    with build_atlas(tmp_path, make_small_site(ORIGIN) + loop) as atlas:
        assert [atlas.results.resolve(ORIGIN + path) for path in ("/l1", "/P0")] == [None, None]
        assert atlas.results.resolve("https://www.a.org/p0") == ORIGIN + "/p0"


@pytest.mark.parametrize("mirror", ["http://www.a.org", "https://another-name.edu"])
def test_mirror_is_mapped_once_and_its_backlinks_go_to_original(tmp_path, mirror):
    linking_site = make_small_site("http://fan.com", links=[mirror + "/p1", mirror + "/p5"], size=1)
    records = (
        make_small_site(ORIGIN, "A", size=6)
        + make_small_site(mirror, "A", size=6)[:-1]
        + linking_site
    )
    with build_atlas(tmp_path, records, [ORIGIN + "/", "http://fan.com/"]) as atlas:
        site, _ = atlas.sites()
        assert (site.url, site.pages, site.mirrors) == (ORIGIN + "/", 7, [mirror.split("/")[2]])
        for path in ("/p1", "/p5"):
            assert "http://fan.com/" in atlas.backlinks(ORIGIN + path)
        assert atlas.results.get_source("a.org").linked_from == 1
        assert len(list(atlas.tables().documents())) == 9


def test_mirror_is_detected_despite_absolute_links_and_varying_text(tmp_path):
    def iter_site_records(origin):
        for n in range(6):
            links = [f"{origin}/{other}" for other in range(6)]
            canonical = f'<link rel=canonical href="http://the-real-name.org/{n}">'
            text = origin if n == 3 else None
            yield make_page(f"{origin}/{n}", make_html(f"Page {n}", links, text, canonical))

    with build_atlas(
        tmp_path, [*iter_site_records(ORIGIN), *iter_site_records("http://the-real-name.org")]
    ) as atlas:
        assert set(get_parents(atlas)) == {f"http://the-real-name.org/{n}" for n in range(6)}


def test_hosts_sharing_one_page_or_template_are_not_mirrors(tmp_path):
    parked = [make_page(f"http://parked{n}.com/", make_html("For sale")) for n in range(3)]
    www_variants = make_small_site(ORIGIN, "one") + make_small_site("http://www.a.org", "another")
    with build_atlas(tmp_path, parked + www_variants) as atlas:
        assert len(get_parents(atlas)) == 13
        assert not any(site.mirrors for site in atlas.sites())


def test_backlinks_include_redirect_to_unfetched_url_variant(tmp_path):
    moved = [
        make_page(ORIGIN + "/fan", make_html("Fan", ["/old"])),
        make_redirect(ORIGIN + "/old", ORIGIN + "/P1/"),
    ]
    with build_atlas(tmp_path, [*make_small_site(ORIGIN), *moved]) as atlas:
        assert list(atlas.backlinks(ORIGIN + "/p1")) == [ORIGIN + "/", ORIGIN + "/fan"]
