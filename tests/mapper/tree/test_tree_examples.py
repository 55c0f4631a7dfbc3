"""Parents, sibling order and labels in small example sites."""

from itertools import pairwise

import pytest

from tests.support.small_sites import ORIGIN, make_link_list, make_page, map_by_path, map_parents
from webatlas.mapper.tree import PageInput, build_site_trees


@pytest.mark.parametrize(
    ("declaration", "evidence"),
    [
        ('<p class=breadcrumb><a href="/">Home</a> <a href="/old-b">B</a></p>', "breadcrumb"),
        ('<link rel=up href="/b">', "up link"),
        ('<a rel="category tag" href="/b">B</a>', "category link"),
        ('<ul><li><a href="/a">A</a><li class=active><a href="/b">B</a></ul>', "open menu item"),
    ],
)
def test_declared_parent_overrides_listing(declaration, evidence):
    pages = [
        make_page("/", make_link_list("/a", "/b")),
        make_page("/a", make_link_list("/x", "/y")),
        make_page("/b"),
        make_page("/y"),
    ]
    tree = map_by_path([*pages, make_page("/x", declaration)], {ORIGIN + "/old-b": ORIGIN + "/b"})
    assert (tree["/x"].parent, tree["/x"].evidence) == (ORIGIN + "/b", evidence)
    assert (tree["/y"].parent, tree["/y"].evidence) == (ORIGIN + "/a", "listed by its parent")


def test_cyclic_declarations_produce_tree():
    pages = [
        make_page("/"),
        make_page("/a", "<link rel=up href=/b>"),
        make_page("/b", "<link rel=up href=/a>"),
    ]
    assert map_parents(pages) in (
        {"/": None, "/a": "/", "/b": "/a"},
        {"/": None, "/a": "/b", "/b": "/"},
    )


def test_children_keep_the_order_of_their_listing():
    order = ["/zebra", "/ant", "/mole"]
    tree = map_by_path([make_page("/", make_link_list(*order)), *map(make_page, order)])
    assert [tree[path].position for path in order] == [0, 1, 2]


@pytest.mark.parametrize("later_path", ["/news/page/2/", "/news/?start=10", "/news/index2.html"])
def test_paginated_items_are_children_of_first_page(later_path):
    next_link = f'<p><a href="{later_path}">→</a></p>'
    pages = [
        make_page("/", make_link_list("/news/", "/about")),
        make_page("/news/", make_link_list("/d", "/c") + next_link, "Nachrichten"),
        make_page(later_path, make_link_list("/b", "/a"), "Nachrichten – Seite 2"),
        *map(make_page, ["/a", "/b", "/c", "/d", "/about"]),
    ]
    children = [node for node in map_by_path(pages).values() if node.parent == ORIGIN + "/news/"]
    children.sort(key=lambda node: node.position)
    assert [node.url for node in children] == [
        ORIGIN + target for target in ("/d", "/c", "/b", "/a", later_path)
    ]


def test_numbered_items_are_not_pagination():
    items = [f"/news/{number}" for number in range(60)]
    pages = [
        make_page("/", make_link_list("/news/", "/about")),
        make_page("/about"),
        make_page("/news/", make_link_list(*items)),
    ]
    tree = map_by_path(pages + [make_page(item, make_link_list("/", "/news/")) for item in items])
    assert {tree[item].parent for item in items} == {ORIGIN + "/news/"}
    assert {tree[item].evidence for item in items} == {"listed by its parent"}


def test_html_sitemap_is_not_parent_of_listed_pages():
    sections = {f"/{name}": [f"/{name}{item}" for item in "xyz"] for name in "abcd"}
    items = [item for listed in sections.values() for item in listed]
    menu = f"<nav>{make_link_list(*sections, '/map')}</nav>"
    pages = [make_page(path, menu + make_link_list(*listed)) for path, listed in sections.items()]
    pages += [make_page(path, menu) for path in ("/", *items)]
    tree = map_parents([*pages, make_page("/map", menu + make_link_list(*sections, *items))])
    assert {item: tree[item] for item in items} == {item: item[:2] for item in items}


def test_document_has_parent_but_no_children():
    report = PageInput(ORIGIN + "/files/annual%20report.pdf", "", None)
    pages = [
        make_page("/", make_link_list("/a", "/b")),
        make_page("/a", make_link_list(report.url)),
        make_page("/b"),
        report,
    ]
    tree = map_by_path([*pages, make_page("/x", f'<link rel=up href="{report.url}">')])
    assert tree["/files/annual%20report.pdf"].parent == ORIGIN + "/a"
    assert tree["/files/annual%20report.pdf"].label == "annual report.pdf"
    assert tree["/x"].parent != report.url


def test_root_is_home_page_rather_than_seed():
    pages = [
        make_page("/en/start", make_link_list("/about")),
        make_page("/about"),
        make_page("/en/deep/page"),
    ]
    aliases, seeds = {ORIGIN + "/": ORIGIN + "/en/start"}, [ORIGIN + "/en/deep/page"]
    assert map_parents(pages, aliases, seeds=seeds)["/en/start"] is None


@pytest.mark.parametrize("title", ["{} | Shop", "Shop: {}", "{} – Shop – 2", "{} (Shop)", "{}｜店"])
def test_labels_drop_the_site_name(title):
    names = {"/a": "Saws - and blades", "/b": "Nails", "/c": "Glue"}
    tree = map_by_path(
        [make_page("/"), *(make_page(path, "", title.format(names[path])) for path in names)]
    )
    assert {path: tree[path].label for path in names} == names


def test_label_is_heading_if_title_is_site_name():
    pages = [
        make_page(path, f"<h1>Shop</h1><h2>On {path}</h2>", "Shop") for path in ("/", "/a", "/b")
    ]
    assert map_by_path(pages)["/a"].label == "On /a"


@pytest.mark.parametrize(
    ("method", "parent"), [("mutual", "/b"), ("clicks", "/"), ("folders", "/a")]
)
def test_baseline_methods_select_expected_parents(method, parent):
    pages = [
        make_page("/", make_link_list("/a", "/b", "/a/x")),
        make_page("/a", make_link_list("/")),
        make_page("/b", make_link_list("/", "/a/x")),
        make_page("/a/x", make_link_list("/b")),
    ]
    assert map_parents(pages, method=method) == {"/": None, "/a": "/", "/b": "/", "/a/x": parent}


def test_long_chain_needs_no_recursion():
    chain = ["/", *(f"/{number}x" for number in range(3000))]
    pages = [make_page(path, f"<link rel=up href={above}>") for above, path in pairwise(chain)]
    assert map_parents([make_page("/"), *pages]) == {"/": None} | {
        target: parent_path for parent_path, target in pairwise(chain)
    }


def test_empty_input_is_accepted_and_unknown_method_is_rejected():
    assert build_site_trees([], {}) == []
    with pytest.raises(ValueError, match="choose one of inferred"):
        build_site_trees([], {}, method="best")


def make_breadcrumbs(*paths):
    return (
        "<p class=breadcrumb>"
        + "".join(f'<a href="{target}">{target}</a>' for target in paths)
        + "</p>"
    )


@pytest.mark.parametrize("posts", [["/x", "/y", "/z"], ["/z"]])
def test_listing_does_not_inherit_category_of_its_posts(posts):
    def make_post(title, category):
        return f'<article><h2>{title}</h2><a rel="category" href="{category}">In</a></article>'

    category_by_post = {"/x": "/category/a", "/y": "/category/a", "/z": "/category/b"}
    teasers = {
        target: make_post(f'<a href="{target}">{target}</a>', category)
        for target, category in category_by_post.items()
    }
    menu = f"<nav>{make_link_list('/blog/', '/about', '/contact')}</nav>"
    pages = [make_page(path, menu) for path in ("/", "/about", "/contact")]
    pages += [make_page(path, menu + teaser) for path, teaser in teasers.items()]
    pages += [
        make_page(path, menu + "".join(map(teasers.get, posts))) for path in ("/blog/", "/2024/")
    ]
    pages += [make_page("/category/a", menu + teasers["/x"] + teasers["/y"])]
    tree = map_parents([*pages, make_page("/category/b", menu + teasers["/z"])])
    assert tree == tree | category_by_post | {"/blog/": "/", "/2024/": "/"}


def test_placeholder_breadcrumb_page_has_no_children():
    items = [f"/jobs/detail/{name}" for name in "abcd"]
    pages = [
        make_page("/", make_link_list("/jobs")),
        make_page("/jobs", make_breadcrumbs("/") + make_link_list(*items)),
    ]
    pages += [
        make_page(path, make_breadcrumbs("/", "/jobs", "/jobs/detail"))
        for path in (*items, "/jobs/detail")
    ]
    assert {map_parents(pages)[item] for item in items} == {"/jobs"}


def test_numeric_suffix_without_pager_is_not_pagination():
    items = ["/news/prize", "/news/prize-1", "/news/other"]
    pages = [
        make_page("/", make_link_list("/news/", "/a", "/b", "/c")),
        make_page("/news/", make_link_list(*items)),
    ]
    pages += [
        make_page(item, make_link_list("/a", "/b"), item.removesuffix("-1")) for item in items
    ]
    assert map_parents([*pages, *map(make_page, ["/a", "/b", "/c"])])["/news/prize-1"] == "/news/"


def test_item_parent_is_narrowest_category_that_lists_it():
    items = [f"/item/{name}" for name in "abcdef"]
    top, middle, leaf = "/category/t", "/category/t/m", "/category/t/m/l"
    pages = [
        make_page("/", make_link_list(top)),
        make_page(top, make_link_list(*items)),
        make_page(middle, make_link_list(*items[:3])),
    ]
    tree = map_parents(
        [*pages, make_page(leaf, make_link_list(*items[:3])), *map(make_page, items)]
    )
    assert [tree[item] for item in items] == [leaf] * 3 + [top] * 3


def test_link_before_main_menu_is_not_its_head():
    topics = [f"/{name}" for name in "abcdef"]
    menu = f'<a href="/phone">Call</a><ul><li><a href="/">Topics</a>{make_link_list(*topics)}</ul>'
    tree = map_parents([make_page(path, menu) for path in ("/", "/phone", *topics)])
    assert {tree[topic] for topic in topics} == {"/"}


def test_siblings_with_same_title_are_labeled_by_heading():
    others = [f"/{name}" for name in "cdefghi"]
    pages = [make_page(path, f"<h1>On {path}</h1>", "Plone") for path in ("/a", "/b")]
    tree = map_by_path(
        [make_page("/", make_link_list("/a", "/b", *others)), *pages, *map(make_page, others)]
    )
    assert (tree["/a"].label, tree["/b"].label) == ("On /a", "On /b")


def test_large_sections_come_first_and_tags_last():
    sections = {"/small": ["/s"], "/the-largest": ["/x", "/y"]}
    pages = [make_page("/", make_link_list("/tag/a")), make_page("/tag/a")]
    for section, items in sections.items():
        pages += [
            make_page(section, make_breadcrumbs("/")),
            *(make_page(target, make_breadcrumbs("/", section)) for target in items),
        ]
    tree = map_by_path(pages)
    assert [tree[path].position for path in ("/the-largest", "/small", "/tag/a")] == [0, 1, 2]


def test_heading_above_page_heading_determines_parent():
    pages = [
        make_page("/", make_link_list("/a", "/b", "/c")),
        make_page("/a", "", "Health"),
        make_page("/b"),
        make_page("/c"),
    ]
    node = map_by_path([*pages, make_page("/x", "<h2>Health</h2><h1>Vaccines</h1>", "Vaccines")])[
        "/x"
    ]
    assert (node.parent, node.evidence) == (ORIGIN + "/a", "section heading")


def test_home_page_teaser_does_not_override_directory_parent():
    courses = [f"/courses/{name}" for name in "abcd"]
    home = make_page(
        "/", f"<nav>{make_link_list('/courses/', '/about')}</nav>{make_link_list(*courses)}"
    )
    pages = [make_page(path, '<p><a href="/courses/">All</a>') for path in courses]
    tree = map_parents(
        [home, *pages, *map(make_page, ["/courses/", "/about", "/w", "/x", "/y", "/z"])]
    )
    assert {tree[course] for course in courses} == {"/courses/"}


def test_menu_item_without_breadcrumbs_is_child_of_root():
    topics = {f"/{name}": [f"/{name}{item}" for item in "uvwxyz"] for name in "abc"}
    menu = f"<nav>{make_link_list(*topics)}</nav>"
    pages = [make_page("/", menu)]
    for topic, items in topics.items():
        listing = make_link_list(*items, *["/b"] * (topic == "/a"))
        pages += [make_page(topic, f'{menu}<div><h2><a href="{topic}">On</a></h2>{listing}</div>')]
        pages += [make_page(item, menu + make_breadcrumbs("/", topic)) for item in items]
    node = map_by_path(pages)["/b"]
    assert node.parent == ORIGIN + "/"
    assert node.confidence > 0.85


def test_subcategory_gets_parent_that_its_breadcrumbs_skip():
    top, sub = "/category/t", "/category/t/s"
    pages = [
        make_page("/"),
        *(make_page(path, make_breadcrumbs("/")) for path in (top, sub, top + "/empty")),
    ]
    tree = map_parents([*pages, make_page("/post", make_breadcrumbs("/", top, sub))])
    assert tree[sub] == tree[top + "/empty"] == top


def test_submenu_shown_on_home_page_is_not_treated_as_open():
    def make_menu(is_open):
        submenu = make_link_list("/x", "/y") * is_open
        return f'<ul><li><a href="/a">A</a>{submenu}<li><a href="/b">B</a></ul>'

    pages = [make_page(path, make_menu(True)) for path in ("/", "/a", "/x", "/y", "/lone")]
    assert (
        map_parents([*pages, *(make_page(f"/b{end}", make_menu(False)) for end in ("", *"cd"))])[
            "/lone"
        ]
        == "/"
    )


def test_rows_laid_out_as_definition_lists_are_siblings():
    forums = ["/a", "/b", "/c"]
    rows = "".join(
        f'<li><dl><dt><a href="{target}">{target}</a></dt></dl></li>' for target in forums
    )
    pages = [
        make_page("/", make_link_list("/all")),
        make_page("/all", f"<ul>{rows}</ul>"),
        *map(make_page, forums),
    ]
    assert {map_by_path(pages)[forum].evidence for forum in forums} == {"listed by its parent"}


@pytest.mark.parametrize(
    ("text", "later_path"), [("{0}1 to {0}9", "/news/{}"), ("{}", "/news?at={}")]
)
def test_pager_without_listing_is_detected_as_pagination(text, later_path):
    def make_pager(*paths):
        return "".join(
            f'<a href="{target}">{text.format(index)}</a>' for index, target in enumerate(paths)
        )

    later_paths = [later_path.format(number) for number in (2, 3)]
    others = [f"/{name}" for name in "abcdefg"]
    pages = [
        make_page("/", make_link_list("/news", *others)),
        make_page("/news", make_pager(*later_paths), "News"),
    ]
    tree = map_by_path(
        [
            *pages,
            *(make_page(path, make_pager("/news"), "News") for path in later_paths),
            *map(make_page, others),
        ]
    )
    assert {tree[path].evidence for path in later_paths} == {"continues the listing"}


def test_labels_drop_site_name_after_any_separator():
    titles = {f"/{name}": f"{name} | Tool Shop" for name in "abcde"}
    titles |= {"/x": "Saws | Tool Shop | Page 2", "/y": "Nails – Tool Shop", "/z": "The Tool Shop"}
    tree = map_by_path(
        [make_page("/"), *(make_page(path, "", title) for path, title in titles.items())]
    )
    assert [tree[path].label for path in ("/x", "/y", "/z")] == [
        "Saws | Page 2",
        "Nails",
        "The Tool Shop",
    ]


def test_labels_drop_a_word_that_titles_add_to_headings():
    names = ["Saws", "Nails", "Glue"]
    pages = [make_page(f"/{name}", f"<h1>{name}</h1>", f"{name} Archives") for name in names]
    assert [map_by_path([make_page("/"), *pages])[f"/{name}"].label for name in names] == names


def test_labels_retain_word_that_distinguishes_page_from_section():
    names = ["Saws", "Nails", "Glue"]
    pages = [make_page(f"/{name}", f"<h1>{name}</h1>", name) for name in names]
    pages += [make_page(f"/{name}/faq", f"<h1>{name}</h1>", f"{name} FAQ") for name in names]
    assert map_by_path([make_page("/"), *pages])["/Saws/faq"].label == "Saws FAQ"


def test_section_is_sorted_before_many_leaf_pages():
    singles, photos = (
        [f"/g/{prefix}{number}x" for number in range(40)] for prefix in ("", "album/")
    )
    pages = [
        make_page("/", make_link_list("/g/")),
        make_page("/g/", make_link_list(*singles, "/g/album/")),
    ]
    tree = map_by_path(
        [*pages, make_page("/g/album/", make_link_list(*photos)), *map(make_page, singles + photos)]
    )
    assert [tree[path].position for path in ("/g/album/", *singles)] == list(range(41))


def test_utility_links_follow_the_main_menus_sections():
    tools = f'<a href="/cart">Cart</a><div class="tools">{make_link_list("/search")}</div>'
    menus = f"{tools}<nav>{make_link_list('/about', '/goods', '/news')}</nav>"
    pages = [
        make_page(path, menus) for path in ("/", "/cart", "/search", "/about", "/goods", "/news")
    ]
    pages += [
        make_page(f"/goods/{name}", menus + make_breadcrumbs("/", "/goods"))
        for name in "abcdefghij"
    ]
    tree = map_by_path(pages)
    order = ["/about", "/goods", "/news", "/cart", "/search"]
    assert [tree[path].position for path in order] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("titles", "labels"),
    [
        (["Forum - Saws", "Forum - Glue"], ["Saws", "Glue"]),
        (["Forum - Saws", "Forum - Glue", "Rules"], None),
        (["Saw (old)", "Saw (new)"], None),
    ],
)
def test_labels_drop_prefix_common_to_all_siblings(titles, labels):
    paths = [f"/talk/{name}" for name in "abc"[: len(titles)]]
    pages = [
        make_page("/"),
        make_page("/talk/", make_link_list(*paths)),
        *(make_page(f"/{name}") for name in "stuvwxyz"),
    ]
    tree = map_by_path(
        pages + [make_page(at, "", title) for at, title in zip(paths, titles, strict=True)]
    )
    assert [tree[path].label for path in paths] == (labels or titles)


def test_labels_drop_a_part_of_the_site_name():
    pages = [make_page(f"/{name}", "", f"{name} - Saws and glue | Shop") for name in "abcde"]
    tree = map_by_path(
        [make_page("/"), *pages, make_page("/cart", "", "Cart - Saws and glue | Shop Ltd")]
    )
    assert tree["/cart"].label == "Cart | Shop Ltd"
