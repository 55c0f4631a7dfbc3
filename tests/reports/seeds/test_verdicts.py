"""Tests seed verdicts, and the export of the seed file's columns with each document."""

import json
import zipfile

import pytest

from tests.support.servers import make_html, make_redirect, make_tree_routes, wait_until
from webatlas.core.parsing.seeds import read_seeds

pytestmark = pytest.mark.slow

APP_SHELL_HTML = '<title>App</title><div id="app"></div><script src="/app.js"></script>'
PARKED_HTML = make_html("For sale", text="This domain may be for sale. Buy this domain.")


def export_rows(cli, *arguments):
    return [json.loads(line) for line in cli.run("export", *arguments).stdout.splitlines()]


def test_exports_contain_verdicts_seed_columns_and_host_links(cli, serve_site):
    new, linked = serve_site(make_tree_routes(3)), serve_site(make_tree_routes(2))
    old = serve_site({"/": make_redirect(new.url, 301)})
    linked.routes["/p1"] = make_html("Friends", old.url, "/missing")
    staging = serve_site({"/": make_html("Draft", head="<meta name=robots content=noindex>")})
    expected_verdicts = {
        old: "complete",
        linked: "complete",
        staging: "complete",
        serve_site(make_tree_routes(30)): "capped",
        serve_site(make_tree_routes(3) | {"/robots.txt": "User-agent: *\nDisallow: /"}): "robots",
        serve_site({"/": (403, {}, "No")}): "blocked",
        serve_site({}): "dead",
        serve_site({"*": PARKED_HTML}): "parked",
        serve_site({"/": APP_SHELL_HTML}): "needs-script",
    }
    lines = ["id;website", *(f"U{n};{site.url}" for n, site in enumerate(expected_verdicts))]
    (cli.directory / "seeds.csv").write_text("\n".join(lines))
    output = cli.crawl(
        "seeds.csv", "--max-pages-per-host", 8, "--allow-network", new.server_address[0]
    ).stdout
    assert "Seeds: 3 complete, " in output and "documents --noindex" in output

    seeds = {row["seed"]: row for row in export_rows(cli, "seeds")}
    assert {url: row["verdict"] for url, row in seeds.items()} == {
        site.url: verdict for site, verdict in expected_verdicts.items()
    }
    moved = seeds[old.url]
    assert (moved["final_url"], moved["pages"], moved["columns"]) == (new.url, 3, {"id": "U0"})
    documents = {row["url"]: row for row in export_rows(cli, "documents", "--noindex")}
    assert documents[new.url + "p2"]["seed"] == old.url
    assert documents[staging.url]["seed_columns"] == {"id": "U2"}
    assert export_rows(cli, "links", "--by", "host") == [
        {"source": linked.host, "target": new.host, "links": 1, "nofollow": 0}
    ]


def test_only_interrupted_sites_are_unfinished(cli, serve_site):
    small, large = serve_site(make_tree_routes(1)), serve_site(make_tree_routes(200))
    crawl = cli.start_crawl(small.url, large.url, delay=0.1)
    wait_until(lambda: len(large.requested) > 5)
    crawl.terminate()
    crawl.communicate()
    verdicts = {row["seed"]: row["verdict"] for row in export_rows(cli, "seeds")}
    assert verdicts == {small.url: "complete", large.url: "unfinished"}


def test_seed_redirect_extends_scope_to_domain_only_for_home_page(cli, serve_site):
    def make_url(name, path="/"):
        return f"http://{name}:{site.port}{path}"

    def handle_request(request):
        url = f"http://{request.headers['Host']}{request.path}"
        if url in redirects:
            return make_redirect(redirects[url])
        return make_html(url, *links.get(url, ())) if "no-such" not in url else (404, {}, "")

    site = serve_site({"*": handle_request}, address="127.0.0.1")
    redirects = {
        make_url("old.org"): make_url("new.org", "/en/"),
        make_url("new.org"): make_url("new.org", "/en/"),
        make_url("choir.org"): make_url("shared.org", "/choir"),
        make_url("shared.org", "/choir"): make_url("shared.org", "/choir/"),
    }
    links = {
        make_url("new.org", "/en/"): ["/de/", make_url("physics.new.org")],
        make_url("shared.org", "/choir/"): ["/", "/club/", "songs"],
    }
    names = ("old.org", "new.org", "physics.new.org", "choir.org", "shared.org")
    resolve_options = [f"--resolve={name}=127.0.0.1" for name in names]
    cli.crawl(make_url("old.org"), make_url("choir.org"), "--scope", "domain", *resolve_options)
    cli.crawl("--refresh", "all", *resolve_options)
    assert {row["url"]: row["seed"] for row in export_rows(cli, "documents")} == {
        **{make_url("new.org", path): make_url("old.org") for path in ("/en/", "/de/")},
        make_url("physics.new.org"): make_url("old.org"),
        **{
            make_url("shared.org", path): make_url("choir.org")
            for path in ("/choir/", "/choir/songs")
        },
    }


def test_xlsx_seed_file_yields_seeds_with_columns(tmp_path):
    def make_inline_cell(reference, text):
        return f'<c r="{reference}" t="inlineStr"><is><t>{text}</t></is></c>'

    def make_relationships(target):
        return f'<Relationships><Relationship Id="r1" Target="{target}"/></Relationships>'

    rows = [
        make_inline_cell("A1", "id") + make_inline_cell("C1", "Website"),
        '<c r="A2"><v>7</v></c><c r="C2" t="s"><v>0</v></c>',
        make_inline_cell("A3", "8") + make_inline_cell("C3", "Visit"),
        make_inline_cell("A4", "9") + make_inline_cell("C4", "one.example.org"),
    ]
    parts = {
        "workbook.xml": '<workbook xmlns:r="r"><sheets><sheet r:id="r1"/></sheets></workbook>',
        "_rels/workbook.xml.rels": make_relationships("worksheets/a.xml"),
        "sharedStrings.xml": "<sst><si><r><t>one.</t></r><r><t>example.org</t></r></si></sst>",
        "worksheets/a.xml": '<worksheet xmlns:r="r">'
        + "".join(f"<row>{row}</row>" for row in rows)
        + '<hyperlink ref="C3" r:id="r1"/></worksheet>',
        "worksheets/_rels/a.xml.rels": make_relationships("https://two.example.org/"),
    }
    with zipfile.ZipFile(tmp_path / "seeds.xlsx", "w") as package:
        for name, text in parts.items():
            package.writestr(f"xl/{name}", text)
    seeds, problems = read_seeds([str(tmp_path / "seeds.xlsx")])
    assert not problems and {seed.url: seed.columns for seed in seeds} == {
        "https://one.example.org/": {"id": "7; 9"},
        "https://two.example.org/": {"id": "8"},
    }
