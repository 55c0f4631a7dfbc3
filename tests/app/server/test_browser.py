"""Browser tests of the web app and the static site maps."""

import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.campus import UNI_URL, make_html, serve_app, store_and_build
from tests.support.stored import make_outcome, make_page, store_run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

expect.set_options(timeout=30_000)


@pytest.fixture(params=["maps", "app"])
def base_url(request, campus_path, tmp_path):
    """The URL prefix of the views, in the web app and in a standalone copy of the maps."""
    if request.param == "app":
        return request.getfixturevalue("server_url")
    return (
        shutil.copytree(campus_path / "maps", tmp_path / "a copy") / "index.html"
    ).as_uri() + "#"


def locate_selected_label(tab):
    return tab.locator("[aria-selected] > .row .label")


def test_search_hit_opens_tree_and_page_views(tab, server_url):
    tab.goto(server_url)
    tab.get_by_role("searchbox").fill("lunhc")
    tab.keyboard.press("Enter")
    tab.get_by_role("link", name="lunch", exact=True).click()
    expect(tab.locator("mark")).to_have_text("lunch")
    expect(tab.locator(".hit .crumbs")).to_have_text("Arts")
    tab.get_by_role("button", name="Show this page in its site's tree").click()
    expect(locate_selected_label(tab)).to_have_text("Café")
    tab.keyboard.press("ArrowLeft")
    tab.keyboard.press("Enter")
    expect(tab.locator("h1")).to_have_text("Arts")
    tab.reload()
    expect(tab.locator(".text")).to_contain_text("The faculty.")
    tab.go_back()
    expect(tab.get_by_role("searchbox")).to_have_value("lunch")


def test_cluster_chip_filters_results(tab, server_url):
    tab.goto(server_url + "/search?q=light")
    tab.locator(".chip", has_text=".de").click()
    expect(tab.locator(".hit h3")).to_have_text(["Start"])


def test_site_view_shows_tree_treemap_and_audit(tab, base_url):
    tab.goto(base_url + "/sites")
    tab.locator(".chip", has_text=".edu").click()
    tab.get_by_role("link", name="Uni", exact=True).click()
    tab.get_by_role("treeitem", name="News").click()
    expect(tab.locator("[aria-selected] > .row .count")).to_have_text("451")
    tab.get_by_text("250 more…").click()
    expect(locate_selected_label(tab)).to_have_text("Bulletin 200")
    tab.keyboard.press("/")
    tab.keyboard.type("bulletin 444")
    tab.locator(".match", has_text="Bulletin 444").click()
    tab.reload()
    expect(locate_selected_label(tab)).to_have_text("Bulletin 444")
    expect(locate_selected_label(tab)).to_be_in_viewport()
    tab.keyboard.press("ArrowUp")
    expect(tab.locator(".details h2")).to_have_text("Bulletin 443")
    tab.get_by_role("link", name="Sections").click()
    tab.locator(".heading .crumbs").get_by_role("link", name="Uni", exact=True).click()
    expect(tab.get_by_role("link", name="News: 451 pages")).to_be_visible()
    tab.get_by_role("link", name="Audit").click()
    expect(tab.get_by_role("row", name="/gone")).to_contain_text("404")


def test_crawled_text_is_not_parsed_as_html(tab, base_url):
    tab.goto(f"{base_url}/site?" + urlencode({"url": UNI_URL, "page": UNI_URL + "arts/odd"}))
    expect(locate_selected_label(tab)).to_contain_text("<img src=x")
    expect(tab.locator("main img, main script")).to_have_count(0)


def test_every_view_fits_narrow_viewport(tab, server_url):
    tab.set_viewport_size({"width": 360, "height": 700})
    site, odd_page_path = f"/site?url={UNI_URL}&tab=", f"/page?url={UNI_URL}arts/odd"
    paths = [
        "/",
        "/search?q=peculiar",
        "/sites",
        site,
        site + "sections",
        site + "audit",
        odd_page_path,
    ]
    for path in [*paths, "/crawl", "/docs"]:
        tab.goto(server_url + path)
        expect(tab.locator("main > *:not(noscript)").first).to_be_attached()
        assert tab.title() != "Nothing to show", path
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360, path
        expect(tab.locator("main img, main script")).to_have_count(0)


SHOP = "http://shop.org/"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A staging site with many findings, many single-page sections and an unlinked page."""
    names = ["Vacuum cleaners", "Old vacuum", "Vacuum", *(f"Thing {n}" for n in range(11))]
    dead_links = [(f"/dead/{n}", "Dead") for n in range(250)]
    products = [(f"/goods/g{n}-é.html", name) for n, name in enumerate(names)]
    home = make_html("Shop", "", [*products, *dead_links, ("http://elsewhere.org/x", "Out")])
    records = [
        make_page(SHOP, home, outcome="noindex"),
        make_page(SHOP + "lost", make_html("Lost", "Alone.")),
    ]
    for path, name in products:
        url = SHOP + path[1:].replace("é", "%C3%A9")
        records.append(
            make_page(url, make_html(name, name, [("/dead/0", "Dead")]), outcome="noindex")
        )
    records += [make_outcome(SHOP + path[1:], "error", status=404) for path, _ in dead_links]
    data_path = store_and_build(tmp_path_factory.mktemp("shop"), records, [SHOP])
    with serve_app(data_path) as server_url:
        yield {"app": server_url, "maps": (data_path / "maps/index.html").as_uri() + "#"}


@pytest.mark.parametrize("kind", ["app", "maps"])
def test_tree_filter_matches_labels_and_urls(tab, shop, kind):
    tab.goto(f"{shop[kind]}/site?url={SHOP}")
    for query, names in {
        "vacuum": ["Vacuum", "Vacuum cleaners", "Old vacuum"],
        "Vacuu": ["Vacuum cleaners", "Vacuum", "Old vacuum"],
        "g1-e.html": ["Old vacuum"],
        SHOP + "goods/g2-%C3%A9.html": ["Vacuum"],
    }.items():
        tab.get_by_role("searchbox").fill(query)
        expect(tab.locator(".match > :first-child")).to_have_text(names)


@pytest.mark.parametrize("kind", ["app", "maps"])
def test_audit_expands_all_referrers_on_narrow_viewport(tab, shop, kind):
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(f"{shop[kind]}/site?url={SHOP}&tab=audit")
    tab.get_by_text("15 pages").click()
    tab.get_by_role("button", name="and 5 more").click()
    expect(tab.locator("details a")).to_have_count(15)
    assert tab.locator(".findings td").first.bounding_box()["width"] > 280


def test_double_click_loads_rows_once_while_request_is_pending(tab, shop):
    tab.goto(f"{shop['app']}/site?url={SHOP}&tab=audit")
    more_button, pending_routes = tab.get_by_role("button", name="Show more"), []
    expect(more_button).to_be_visible()
    tab.route("**/api/audit?*", lambda route: pending_routes.append(route))
    more_button.dblclick()
    while not pending_routes:
        tab.wait_for_timeout(20)
    tab.unroute("**/api/audit?*")  # Releases the pending requests.
    expect(tab.locator(".findings tbody tr")).to_have_count(200)
    more_button.click()
    expect(tab.locator(".findings tbody tr")).to_have_count(250)
    assert len(set(tab.locator(".findings td:first-child").all_inner_texts())) == 250


def test_audit_shows_unknown_finding_kind(tab, shop):
    site = tab.request.get(f"{shop['app']}/api/site?url={SHOP}").json()
    site["findings"]["novel"] = 3
    tab.route("**/api/site?*", lambda route: route.fulfill(json=site))
    tab.goto(f"{shop['app']}/site?url={SHOP}&tab=audit")
    expect(tab.locator(".chip", has_text="Novel")).to_have_text("Novel3")


def test_uncrawled_url_view_shows_external_link_and_backlinks(tab, shop):
    tab.goto(f"{shop['app']}/page?url=http://elsewhere.org/x")
    expect(tab.get_by_role("link", name="Open it on the web")).to_be_visible()
    tab.get_by_role("link", name="shop.org/").click()
    expect(tab.locator("h1")).to_have_text("Shop")


def test_stale_build_shows_notice(tab, tmp_path):
    with serve_app(
        store_and_build(tmp_path, [make_page(SHOP, make_html("Shop"))], [SHOP])
    ) as server_url:
        store_run(tmp_path, [make_page(SHOP + "new", make_html("New"))])
        tab.goto(f"{server_url}/site?url={SHOP}")
        expect(tab.get_by_text("out of date")).to_be_visible()


def test_deep_link_selects_page_and_tabs_preserve_selection(tab, base_url):
    tab.goto(f"{base_url}/site?url={UNI_URL}physics/lasers")
    expect(locate_selected_label(tab)).to_have_text("Lasers")
    tab.get_by_role("treeitem", name="Arts").click()
    for name in ("Sections", "Audit", "Tree"):
        tab.get_by_role("link", name=name).first.click()
        expect(tab.locator(".tabs [aria-current]").last).to_contain_text(name)
    expect(locate_selected_label(tab)).to_have_text("Arts")


def test_back_restores_expanded_nodes_and_scroll_position(tab, base_url):
    tab.set_viewport_size({"width": 1000, "height": 400})
    tab.goto(f"{base_url}/site?url={UNI_URL}")
    for name in ("Physics", "News", "Bulletin 150"):
        tab.get_by_role("treeitem", name=name, exact=True).locator(".row").first.click()
    scroll_expression = "[scrollY, document.querySelector('.tree').scrollTop]"
    before = tab.evaluate(scroll_expression)
    tab.get_by_role("link", name="Audit").dispatch_event("click")
    expect(tab.locator(".findings")).to_be_visible()
    tab.go_back()
    expect(locate_selected_label(tab)).to_have_text("Bulletin 150")
    expect(tab.get_by_role("treeitem", name="Lasers")).to_be_attached()
    assert tab.evaluate(scroll_expression) == before and min(before) > 0


def test_expanding_hit_scrolls_tree_or_error_into_view(tab, server_url):
    tab.goto(server_url + "/search?q=item")
    toggle_button = tab.locator(".plus").nth(9)
    toggle_button.evaluate("plus => plus.scrollIntoView(false)")
    tab.route("**/api/site?*", lambda route: route.abort(), times=1)
    with tab.expect_event("pageerror"):
        toggle_button.click()
    tab.errors.clear()
    expect(tab.get_by_role("alert")).to_be_in_viewport()
    tab.get_by_role("button", name="Close").click()
    toggle_button.click()
    expect(locate_selected_label(tab)).to_be_in_viewport()
    tab.get_by_role("link", name="Page details").click()
    expect(tab.locator(".text")).to_be_visible()
    tab.go_back()
    expect(locate_selected_label(tab)).to_be_in_viewport()


def test_results_preserve_order_and_filter_links_work(tab, server_url, atlas):
    tab.goto(server_url + "/search?q=light")
    hits = atlas.search("light").hits
    expect(tab.locator(".hit h3 a")).to_have_text([hit.title for hit in hits])
    tab.get_by_role("link", name="Show duplicates").click()
    expect(tab.locator(".hit")).to_have_count(len(hits) + 1)
    tab.goto(server_url + "/search?q=lunch OR gift OR")
    tab.locator(".group", has_text="haus.de").get_by_text("Only this site").click()
    expect(tab.locator(".hit h3")).to_have_text(["Start"])
    tab.goto(server_url + "/search?q=light -lunch")
    tab.get_by_role("link", name="Look for all the words instead").click()
    expect(tab.locator(".hit h3")).to_have_text(["Café"])


def test_treemap_lists_single_pages_without_truncated_words(tab, base_url):
    tab.set_viewport_size({"width": 700, "height": 700})
    tab.goto(f"{base_url}/site?url={UNI_URL}&tab=sections")
    expect(tab.locator(".names a").first).to_have_text("Bulletin 0")
    truncated_count_script = (
        "spans => spans.filter(span => span.scrollWidth > span.clientWidth).length"
    )
    assert tab.locator(".box > a span").evaluate_all(truncated_count_script) == 0


def test_low_confidence_parent_is_tagged(tab, server_url):
    branch = tab.request.get(f"{server_url}/api/tree?url={UNI_URL}").json()
    for child in branch["children"]:
        child["confidence"] = 0.4 if child["label"] == "Arts" else 0.9
    tab.route("**/api/tree?*", lambda route: route.fulfill(json=branch))
    tab.goto(f"{server_url}/site?url={UNI_URL}")
    expect(tab.locator(".row:has(.low-confidence) .label")).to_have_text(["Arts"])


def test_rendered_page_is_tagged(tab, tmp_path):
    url = SHOP + "#/fees"
    with serve_app(
        store_and_build(tmp_path, [make_page(url, make_html("Fees"), sent="0" * 40)], [SHOP])
    ) as server_url:
        tab.goto(f"{server_url}/page?" + urlencode({"url": url}))
        expect(tab.locator(".tag")).to_have_text("rendered")


def test_maps_show_rendered_tags_and_seed_verdicts(tab, tmp_path):
    gone = "http://gone.org/"
    home = make_page(SHOP, make_html("Shop", "", [("/fees", "Fees"), ("/team", "Team")]))
    records = [
        home,
        make_page(SHOP + "team", make_html("Team")),
        make_outcome(gone, "error", status=403),
    ]
    shell = make_page(SHOP + "fees", "<script></script>", outcome="source")
    for sent, expected_labels, verdict in [
        ("", [], "unfinished"),
        (shell.visit.digest, ["Fees"], "complete"),
    ]:
        fees = make_page(SHOP + "fees", make_html("Fees"), sent=sent)
        data_path = store_and_build(
            tmp_path, [*records, shell, fees], [SHOP, gone], "all", verdict == "complete"
        )
        tab.goto((data_path / "maps/index.html").as_uri())
        expect(tab.locator(".row .label")).to_have_text(["Shop", "Fees", "Team"])
        expect(tab.locator(".row:has(.tag:text('rendered')) .label")).to_have_text(expected_labels)
        tab.get_by_role("link", name="Seeds").click()
        expect(tab.get_by_text(f"1 blocked, 1 {verdict}")).to_be_visible()
    expect(tab.locator("tbody tr")).to_contain_text(["gone.org/blocked", "shop.org/complete3"])
