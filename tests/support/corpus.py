"""Deterministic generated pages, and helpers that inspect a data directory."""

import random

from webatlas.reports.changes.feed import iter_changes
from webatlas.storage.repository.catalogue import Catalogue

ORIGIN = "http://www.example.edu"
_rng = random.Random(0)
_WORDS = ["".join(_rng.choices("etaoinshrdlucmfw", k=_rng.randint(3, 9))) for _ in range(3000)]
_MENU = "".join(f'<li><a href="/{word}">{word}</a>' for word in _WORDS[:150])


def generate_text(seed, word_count=120):
    return " ".join(random.Random(seed).choices(_WORDS, k=word_count))


def make_article(seed, footer="2026-01-01", word_count=120):
    return (
        f"<title>Page</title><nav><ul>{_MENU}</ul></nav>"
        f"<p>{generate_text(seed, word_count)}</p><footer>{footer}</footer>"
    )


def read_change_feed(data_directory, since=None):
    with Catalogue(data_directory) as catalogue:
        return {row.url.removeprefix(ORIGIN): row.kind for row in iter_changes(catalogue, since)}


def read_bodies(data_directory):
    with Catalogue(data_directory) as catalogue:
        return {e.url: catalogue.read_body(e.visit) for e in catalogue.iter_entries() if e.has_page}


def snapshot_store(data_directory):
    """Return the runs, entries, visits, change feeds and bodies, which `compact` must preserve."""
    with Catalogue(data_directory) as catalogue:
        runs = catalogue.list_runs()
        entries = [(e.url, e.outcome, e.cluster, e.duplicate_of) for e in catalogue.iter_entries()]
        visits = [
            (v.url, v.time, v.digest) for url, *_ in entries for v in catalogue.get_history(url)
        ]
        feeds = [
            list(iter_changes(catalogue, since)) for since in (None, 0, *(run.id for run in runs))
        ]
    return runs, entries, visits, feeds, read_bodies(data_directory)


def measure_clusters(data_directory):
    return sum(path.stat().st_size for path in data_directory.clusters.glob("*/*"))
