"""Compare a data directory's size with a .warc.gz of the same pages, and time its maintenance.

    PYTHONPATH=. python benchmarks/storage.py DATA WARC_GZ

DATA is an uncompacted crawl. It is not modified: the commands run on a copy of its clusters.
Make WARC_GZ with `wget -r -l inf --follow-tags=a --delete-after --warc-file=NAME -i SEEDS`.
Times are the CPU seconds of whole commands. The baseline is `gzip` recompressing WARC_GZ.
"""

import argparse
import gzip
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from hashlib import sha1
from pathlib import Path

from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory


def get_directory_size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def compute_body_hashes(data_directory: DataDirectory) -> dict[str, bytes]:
    with Catalogue(data_directory) as catalogue:
        stored = (entry for entry in catalogue.iter_entries() if entry.has_page)
        return {
            entry.url: sha1(catalogue.read_body(entry.visit) or b"").digest() for entry in stored
        }


def measure_command_seconds(name: str, data_directory: DataDirectory) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "webatlas", name, "--data", str(data_directory.path)]
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_gzip_seconds(warc: Path) -> float:
    start = time.process_time()
    with gzip.open(warc) as source, gzip.open(os.devnull, "wb", compresslevel=6) as target:
        shutil.copyfileobj(source, target)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("warc", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        data_directory = DataDirectory(temp_directory)
        shutil.copytree(DataDirectory.open(args.data).clusters, data_directory.clusters)
        bodies = compute_body_hashes(data_directory)
        sizes = {
            ".warc.gz": args.warc.stat().st_size,
            "after the crawl": get_directory_size(data_directory.clusters),
        }
        seconds = {
            "gzip": measure_gzip_seconds(args.warc),
            "compact": measure_command_seconds("compact", data_directory),
        }
        sizes["after compact"] = get_directory_size(data_directory.clusters)
        sizes["dictionaries/"] = get_directory_size(data_directory.dictionaries)
        seconds["compact again"] = measure_command_seconds("compact", data_directory)
        seconds["verify"] = measure_command_seconds("verify", data_directory)
        if compute_body_hashes(data_directory) != bodies:
            sys.exit("compact changed a body")
    print(f"{len(bodies):,} pages, each the same byte for byte after compact")
    for name, size in sizes.items():
        print(f"{name:16}{size / 1e6:9.1f} MB{size / sizes['.warc.gz']:7.2f}x")
    for name, duration in seconds.items():
        print(f"{name:16}{duration:9.2f} s {duration / seconds['gzip']:7.2f}x")


if __name__ == "__main__":
    main()
