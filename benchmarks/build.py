"""Time `build` and the readers of its results on generated sites of two sizes (Linux).

    PYTHONPATH=. python benchmarks/build.py [--pages 20000,200000] [--hosts 1] [--size 10000]
        [--no-readers] [--check]
    PYTHONPATH=. python benchmarks/build.py --data DIR

The baseline is wget crawling the smallest generated web. With --data, a copy of that crawl is
built instead. --check compares the results after each edit with those of a fresh build.
"""

import argparse
import random
import shutil
import sys
import tempfile
from hashlib import sha1
from pathlib import Path

import msgspec
from costs import Cost, measure_command, print_cost
from crawl import measure_crawl
from readers import measure_readers
from web import Pages, Shape, serve_web

import webatlas

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support.stored import make_page, store_run

_PAGES_PER_RUN = 20_000  # `store_run` buffers a whole run in memory.
_EDIT = "An edit with a zyzzyva."


def generate_crawl(data: Path, shape: Shape) -> None:
    pages = Pages(shape)
    for start in range(0, shape.hosts * shape.pages, _PAGES_PER_RUN):
        numbers = range(start, min(start + _PAGES_PER_RUN, shape.hosts * shape.pages))
        page_indexes = (divmod(number, shape.pages) for number in numbers)
        records = (
            make_page(f"http://www.site{host}.edu{pages.paths[n]}", pages.render_html(host, n))
            for host, n in page_indexes
        )
        store_run(data, records)


def measure_builds(data: Path, readers: bool, check: bool) -> tuple[Cost, int]:
    """Print all timings for one crawl. Return the first build's cost and the page count."""
    first = measure_command(data, "build")
    with webatlas.open(data) as atlas:
        urls = [page.url for page in atlas.pages()]
        url, other = random.Random(1).sample(urls, 2)
        body = atlas.get(url).body
    print(f"{len(urls):,} pages")
    print_cost("build", first, len(urls))
    print_cost("build, nothing changed", measure_command(data, "build"), len(urls))
    for name, markup in ("prose edited", _EDIT), ("link added", f'<a href="{other}">{_EDIT}</a>'):
        store_run(data, [make_page(url, body.replace(b"<p>", b"<p>" + markup.encode(), 1))])
        print_cost(f"build, one page's {name}", measure_command(data, "build"), len(urls))
        if check:
            print(f"  the same as a fresh build: {equals_fresh_build(data)}", flush=True)
    if readers:
        measure_readers(data)
    return first, len(urls)


def equals_fresh_build(data: Path) -> bool:
    with tempfile.TemporaryDirectory() as temp_directory:
        shutil.copytree(data / "clusters", Path(temp_directory, "clusters"))
        measure_command(Path(temp_directory), "build")
        return compute_results_digest(data) == compute_results_digest(Path(temp_directory))


def compute_results_digest(data: Path) -> str:
    digest = sha1()
    with webatlas.open(data) as atlas:
        tables = atlas.tables()
        for table in ("pages", "links", "tree", "sites", "sources", "audit", "documents"):
            for row in getattr(tables, table)():
                digest.update(msgspec.json.encode(row))
        for query in (_EDIT, *(site.title for site in atlas.sites())):
            digest.update(msgspec.json.encode(atlas.search(query).hits))
    return digest.hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pages", default="20000,200000", help="on all hosts together")
    parser.add_argument("--hosts", type=int, default=1)
    parser.add_argument("--size", type=int, default=10_000, help="bytes of a page")
    parser.add_argument("--no-readers", action="store_true")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--data", type=Path, metavar="DIR")
    options = parser.parse_args()
    if options.data:
        with tempfile.TemporaryDirectory() as temp_directory:
            shutil.copytree(options.data / "clusters", Path(temp_directory, "clusters"))
            measure_builds(Path(temp_directory), not options.no_readers, options.check)
        return
    sizes = [int(pages) // options.hosts for pages in options.pages.split(",")]
    shapes = [Shape(options.hosts, pages, options.size) for pages in sizes]
    builds = []
    for shape in shapes:
        with tempfile.TemporaryDirectory() as temp_directory:
            generate_crawl(Path(temp_directory), shape)
            builds.append(
                measure_builds(Path(temp_directory), not options.no_readers, options.check)
            )
    small, pages = builds[0]
    for large, large_page_count in builds[1:]:
        print(
            f"{large_page_count / pages:.0f}x the pages took {large.cpu / small.cpu:.1f}x the CPU"
            f" and {large.seconds / small.seconds:.1f}x the time"
        )
    with serve_web(shapes[0]) as web:
        wget = measure_crawl("wget", web, timeout_seconds=120)
    ratio = (small.cpu / pages) / (wget.cpu_seconds / wget.pages)
    print(f"A page's build took {ratio:.2f}x the CPU of its crawl by wget")


if __name__ == "__main__":
    main()
