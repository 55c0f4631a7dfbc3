"""The main path through the product: a real crawl, a build and a search."""

import webatlas
from tests.support.servers import make_html, make_tree_routes


def test_crawled_page_is_mapped_and_found_by_search(cli, serve_site):
    routes = make_tree_routes(8) | {"/p7": make_html("Herons", text="Herons nest in colonies.")}
    site = serve_site(routes)
    cli.run("crawl", site.url, "--delay", 0)
    cli.assert_stored(site)
    assert site.url + "p7" in cli.run("search", "colony").stdout
    with webatlas.open(cli.data_path) as atlas:
        assert atlas.get(site.url + "p7").node.parent == site.url + "p1"
