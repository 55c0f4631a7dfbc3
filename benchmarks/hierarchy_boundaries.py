"""Measure the fraction of pages assigned to the correct site, on webs composed of two sites.

python -m benchmarks.hierarchy_boundaries SITES...
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import mean

from benchmarks.hierarchy_sites import crawl_site, find_sites
from tests.support.composed_webs import compute_site_accuracy, iter_composed_webs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sites", type=Path, nargs="+")
    sites = find_sites(parser.parse_args().sites)
    crawls = [crawl_site(site, "blind")[:2] for site in sites]
    scores = defaultdict(list)
    for site, one, other in zip(sites, crawls, crawls[1:] + crawls[:1], strict=True):
        for name, web in iter_composed_webs(one, other):
            scores[name].append((compute_site_accuracy(web), site.name))
    for name, results in scores.items():
        worst, site_name = min(results)
        average = mean(score for score, _ in results)
        print(f"{name:36}mean {average:6.1%}, worst {worst:6.1%} ({site_name})")


if __name__ == "__main__":
    main()
