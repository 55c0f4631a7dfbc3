"""Read evaluation sites from disk as a crawl of a plain file server would find them.

A site is a directory with `declared/` (the site as published), `blind/` (the same without its
breadcrumbs and other declarations), `truth.tsv` (page, tab, parent) and optionally `start.txt`.
"""

import argparse
import os
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from turbohtml import parse

from tests.support.generated_sites import KINDS, GeneratedSite
from webatlas.core.parsing.markup import decode_body
from webatlas.extraction.outline import read_outline
from webatlas.mapper.tree import PageInput

VARIANTS = ("declared", "blind")
ORIGIN = "http://site.test/"


class Crawl(NamedTuple):
    """The pages reachable from a site's start page, and their true parents."""

    pages: list[PageInput]
    aliases: dict[str, str]
    seeds: list[str]
    truth: dict[str, str]  # Parent by URL. Unreachable pages are identified by file name.


def find_sites(directories: Iterable[Path]) -> list[Path]:
    """Return the sites in `directories` that have a non-empty `truth.tsv`."""
    truths = (truth for directory in directories for truth in sorted(directory.glob("*/truth.tsv")))
    return [truth.parent for truth in truths if truth.stat().st_size]


def crawl_site(site: Path, variant: str) -> Crawl:
    """Follow links from the site's start page."""
    start = site / "start.txt"
    seed = ORIGIN + (start.read_text().strip() if start.exists() else "")
    queue, seen = [seed], {seed}
    urls_by_file: dict[str, list[str]] = {}
    pages_by_file: dict[str, PageInput] = {}
    for url in queue:
        name = unquote(urlsplit(url).path).lstrip("/")
        if os.path.isdir(site / variant / name):  # Unlike pathlib, tolerates an overlong name.
            name = f"{name.rstrip('/')}/index.html".lstrip("/")
        if not name.endswith((".html", ".htm")) or not os.path.isfile(site / variant / name):
            continue
        urls_by_file.setdefault(name, []).append(url)
        if name in pages_by_file:
            continue
        html, encoding = decode_body((site / variant / name).read_bytes(), "text/html")
        base = url if url.endswith("/") or ".htm" in url or "?" in url else url + "/"
        document = parse(html, positions=False)
        outline = read_outline(base, document, encoding)
        title = document.select_one("title")
        pages_by_file[name] = PageInput(url, " ".join(title.text.split()) if title else "", outline)
        new_urls = [to for to in outline.targets if to.startswith(ORIGIN) and to not in seen]
        seen.update(new_urls)
        queue += new_urls
    urls = {
        name: min(file_urls, key=lambda url: (len(url), url))
        for name, file_urls in urls_by_file.items()
    }
    rows = (line.split("\t") for line in (site / "truth.tsv").read_text().splitlines())
    return Crawl(
        [page._replace(url=urls[name]) for name, page in pages_by_file.items()],
        {url: urls[name] for name in urls for url in urls_by_file[name] if url != urls[name]},
        [seed],
        {urls.get(page, page): urls.get(parent, parent) for page, parent in rows},
    )


def write_generated_sites(directory: Path, seeds: range) -> None:
    """Write one generated site of each kind for each seed."""
    for kind, seed in product(KINDS, seeds):
        generated, site = GeneratedSite(kind, seed), directory / f"{kind}-{seed}"
        for variant in VARIANTS:
            for name, html in generated.render_files(declared=variant == "declared").items():
                (site / variant / name).parent.mkdir(parents=True, exist_ok=True)
                (site / variant / name).write_text(html, encoding="utf-8")
        rows = (f"{page}\t{parent}\n" for page, parent in generated.get_expected_parents().items())
        (site / "truth.tsv").write_text("".join(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write generated sites in this layout.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    write_generated_sites(args.directory, range(args.first_seed, args.first_seed + args.seeds))
