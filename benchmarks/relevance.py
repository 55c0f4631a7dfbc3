"""Mean reciprocal rank at 10 of webatlas and of SQLite FTS5's BM25, on the same text.

    python -m benchmarks.relevance SITE=INDEX[,INDEX...] ...

SITE is a directory with a documentation site, and each INDEX is a glob for its alphabetical index
pages. Their entries are the queries, and the pages that an entry links to are its relevant results.
The site is stored as a crawl from index.html would find it, but without the index pages.
FTS5 is queried in three configurations, and its best score is reported.
"""

import argparse
import random
import re
import sqlite3
import tempfile
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from statistics import mean
from urllib.parse import unquote
from uuid import uuid4

import lxml.html

import webatlas
from tests.support.stored import make_page, store_run
from webatlas.core.parsing.html import parse_page_links
from webatlas.core.parsing.urls import resolve_url

ORIGIN = "http://docs.example.org/"
ITEMS = ("li", "dt", "tr")


def get_file_name(url: str) -> str:
    return unquote(url.removeprefix(ORIGIN).partition("?")[0])


def read_reachable_pages(site: Path, excluded_patterns: list[str]) -> dict[str, bytes]:
    bodies, queue = {}, [ORIGIN + "index.html"]
    for url in queue:
        name = get_file_name(url)
        is_new_page = url.startswith(ORIGIN) and url.endswith(".html") and url not in bodies
        if (
            is_new_page
            and (site / name).is_file()
            and not any(fnmatch(name, p) for p in excluded_patterns)
        ):
            bodies[url] = (site / name).read_bytes()
            queue += parse_page_links(url, bodies[url], "text/html").links
    return bodies


def extract_term(item: lxml.html.HtmlElement) -> str:
    """Return an item's first text, or the whole of its link if it starts with one."""
    link = item.find(".//a[@href]")
    first = next(iter(item.xpath(".//text()[normalize-space()]")), "")
    whole = link.text_content() if link is not None else ""
    return whole if whole.strip().startswith(first.strip()) else str(first)


def read_index_entries(site: Path, patterns: list[str]) -> dict[str, set[str]]:
    """Map each index entry's text, prefixed with its parent entry's, to the URLs it links to."""
    urls_by_query: dict[str, set[str]] = {}
    for path in sorted(path for pattern in patterns for path in site.glob(pattern)):
        url = ORIGIN + path.relative_to(site).as_posix()
        for link in lxml.html.parse(path).iterfind(".//a[@href]"):
            item = next(link.iterancestors(*ITEMS), None)
            if item is None:
                continue
            parent_items = item.xpath("../parent::li | ../parent::dd/preceding-sibling::dt[1]")
            text = "".join(extract_term(outer).partition(" (")[0] + " " for outer in parent_items)
            query = " ".join(re.findall(r"\w+(?:[.-]\w+)*", (text + extract_term(item)).lower()))
            if len(query) > 1 and (target := resolve_url(url, link.get("href"))):
                urls_by_query.setdefault(query, set()).add(target)
    return urls_by_query


def search_fts5(db: sqlite3.Connection, operator: str, title_weight: int, query: str) -> list[str]:
    match = f" {operator} ".join(f'"{word}"' for word in query.split())
    sql = "SELECT url FROM pages WHERE pages MATCH ? ORDER BY bm25(pages, 0, ?, 1) LIMIT 10"
    return [url for (url,) in db.execute(sql, (match, title_weight))]


def compute_mrr(search: Callable[[str], list[str]], queries: dict[str, set[str]]) -> float:
    return mean(
        next((1 / rank for rank, url in enumerate(search(query), 1) if url in relevant_urls), 0)
        for query, relevant_urls in queries.items()
    )


def measure_site(
    site: Path, patterns: list[str], max_queries: int, index: str
) -> tuple[int, int, float, float]:
    bodies = read_reachable_pages(site, patterns)
    usable = [
        item for item in read_index_entries(site, patterns).items() if item[1] & bodies.keys()
    ]
    queries = dict(random.Random(1).sample(usable, min(max_queries, len(usable))))
    with tempfile.TemporaryDirectory() as data:
        records = [make_page(url, body, "text/html") for url, body in bodies.items()]
        store_run(data, records, [ORIGIN + "index.html"])
        with webatlas.open(data) as atlas:
            atlas.build(index=index and f"{index}/relevance-{uuid4().hex}")
            db = sqlite3.connect(":memory:")
            db.execute(
                "CREATE VIRTUAL TABLE pages USING fts5(url UNINDEXED, title, text, tokenize=porter)"
            )
            for url in bodies:
                if content := atlas.results.get_content(url):
                    db.execute(
                        "INSERT INTO pages VALUES (?,?,?)", (url, content.title, content.text)
                    )
            webatlas_mrr = compute_mrr(
                lambda query: [hit.url for hit in atlas.search(query).hits], queries
            )
    configurations = [("AND", 1), ("OR", 1), ("OR", 10)]
    peer = max(
        compute_mrr(partial(search_fts5, db, *configuration), queries)
        for configuration in configurations
    )
    return len(bodies), len(queries), webatlas_mrr, peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", nargs="+", metavar="SITE=INDEX")
    parser.add_argument("--queries", type=int, default=1000, help="maximum per site")
    parser.add_argument("--index", default="", help="an OpenSearch node; indexes are not deleted")
    args = parser.parse_args()
    print("  pages queries webatlas   FTS5  site")
    for argument in args.sites:
        site, _, patterns = argument.partition("=")
        pages, queries, webatlas_mrr, peer = measure_site(
            Path(site), patterns.split(","), args.queries, args.index
        )
        print(f"{pages:7} {queries:7} {webatlas_mrr:8.3f} {peer:6.3f}  {site}", flush=True)


if __name__ == "__main__":
    main()
