"""Measure the CPU time and memory that one generated shop of a given size takes to map.

python -m benchmarks.hierarchy_scale PAGES
"""

import argparse
import resource
import time
from collections.abc import Iterator

from webatlas.extraction.outline import read_outline
from webatlas.mapper.tree import PageInput, build_site_trees

FAN_OUT = 20
ORIGIN = "http://shop.test"


def get_path(page: int) -> str:
    return f"/item-{page}.html" if page else "/"


def render_links(pages: range | list[int]) -> str:
    return "".join(f'<li><a href="{get_path(page)}">Item {page}</a>' for page in pages)


def get_children(page: int, size: int) -> range:
    return range(page * FAN_OUT + 1, min(size, (page + 1) * FAN_OUT + 1))


class Shop:
    """Every page has a menu of 120 links, its children, six related pages and a footer."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.seconds = 0.0  # CPU time spent generating and parsing pages, excluding mapping.

    def iter_pages(self) -> Iterator[PageInput]:
        size = self.size
        menu = "".join(
            f"{render_links([top])}<ul>{render_links(get_children(top, size)[:5])}</ul>"
            for top in get_children(0, size)
        )
        for page in range(size):
            start = time.process_time()
            related = [(page * 7919 + step * 104_729) % size for step in range(6)]
            html = (
                f'<a href="/">Shop</a><nav><ul>{menu}</ul></nav><h1>Item {page}</h1>'
                f"<main><ul>{render_links(get_children(page, size))}</ul>"
                f"<ol>{render_links(related)}</ol></main>"
                f"<footer><ul>{render_links(range(1, 6))}</ul></footer>"
            )
            url = ORIGIN + get_path(page)
            outline = read_outline(url, html)
            self.seconds += time.process_time() - start
            yield PageInput(url, f"Item {page} | Shop", outline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pages", type=int)
    shop = Shop(parser.parse_args().pages)
    start = time.process_time()
    parents = {
        placement.url: placement.parent for placement in build_site_trees(shop.iter_pages(), {})
    }
    mapping = time.process_time() - start - shop.seconds
    correct_count = sum(
        parents[ORIGIN + get_path(page)] == ORIGIN + get_path((page - 1) // FAN_OUT)
        for page in range(1, shop.size)
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"reading {shop.seconds:.1f} s, mapping {mapping:.1f} s, peak {peak:.0f} MB, ", end="")
    print(f"{correct_count / (shop.size - 1):.1%} correct parents")


if __name__ == "__main__":
    main()
