"""Measure the fraction of pages that get the parent that the site's author intended.

python -m benchmarks.hierarchy SITES... [--method inferred]
"""

import argparse
from pathlib import Path
from statistics import mean

from benchmarks.hierarchy_sites import VARIANTS, Crawl, crawl_site, find_sites
from webatlas.mapper.tree import TREE_METHODS, build_site_trees


def compute_accuracy(crawl_result: Crawl, method: str) -> float:
    placements = build_site_trees(
        crawl_result.pages, crawl_result.aliases, crawl_result.seeds, method
    )
    parents = {placement.url: placement.parent for placement in placements}
    return mean(parents.get(url) == parent for url, parent in crawl_result.truth.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sites", type=Path, nargs="+")
    parser.add_argument("--method", choices=TREE_METHODS, default="inferred")
    args = parser.parse_args()
    table = {
        site.name: [
            compute_accuracy(crawl_site(site, variant), args.method) for variant in VARIANTS
        ]
        for site in find_sites(args.sites)
    }
    table["mean"] = [mean(column) for column in zip(*table.values(), strict=True)]
    print(f"{'':24}{VARIANTS[0]:>9}{VARIANTS[1]:>9}")
    for name, scores in table.items():
        print(f"{name:24}" + "".join(f"{score:9.1%}" for score in scores))


if __name__ == "__main__":
    main()
