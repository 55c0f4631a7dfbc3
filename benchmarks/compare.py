"""Time `compare` on generated migrations of two sizes, and score its map (Linux).

    PYTHONPATH=. python benchmarks/compare.py [--pages 20000,200000] [--words 600] [--keep DIR]

Each site moves to another host and to numbered URLs. Half of its pages are unchanged, and the
rest are edited, rewritten, merged or dropped. The two builds take far longer than `compare`
and are not timed; --keep saves them for another run. Memory is the peak resident size.
"""

import argparse
import csv
import sys
import tempfile
from itertools import islice
from pathlib import Path

from costs import Cost, measure_command, print_cost

import webatlas

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support.migrations import Migration
from tests.support.stored import store_run

_PAGES_PER_RUN = 20_000  # `store_run` buffers a whole run in memory.


def measure_compare(directory: Path, migration: Migration) -> Cost:
    for side in ("old", "new"):
        if not (directory / side / "maps/index.html").exists():
            records = migration.iter_records(is_new=side == "new")
            while batch := list(islice(records, _PAGES_PER_RUN)):
                store_run(directory / side, batch)
            with webatlas.open(directory / side) as atlas:
                atlas.build()
    cost = measure_command(
        directory, "compare", "old", "new", "-o", "map.csv", pass_data_option=False
    )
    print_cost(f"compare, {migration.size:,} pages", cost, migration.size)
    expected = migration.get_expected_successors()
    with (directory / "map.csv").open() as file:
        correct_count = sum(
            expected[row["old"]] == (row["new"] or None) for row in csv.DictReader(file)
        )
    print(f"  {correct_count / len(expected):.2%} correct matches")
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pages", default="20000,200000", help="in the old site")
    parser.add_argument("--words", type=int, default=600, help="on a page")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    options = parser.parse_args()
    sizes, costs = [int(pages) for pages in options.pages.split(",")], []
    with tempfile.TemporaryDirectory() as temp_directory:
        for size in sizes:
            directory = (options.keep or Path(temp_directory)).resolve() / f"{size}x{options.words}"
            costs.append(measure_compare(directory, Migration(size, word_count=options.words)))
    for size, cost in zip(sizes[1:], costs[1:], strict=True):
        print(
            f"{size / sizes[0]:.0f}x the pages took {cost.cpu / costs[0].cpu:.1f}x the CPU"
            f" and {cost.seconds / costs[0].seconds:.1f}x the time"
        )


if __name__ == "__main__":
    main()
