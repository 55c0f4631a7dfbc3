"""Accuracy on generated sites. The weights were fitted on other seeds."""

from statistics import mean

import pytest

from tests.support.generated_sites import KINDS, generate_map_pages
from webatlas.mapper.tree import build_site_trees

pytestmark = pytest.mark.slow

SEEDS = range(100, 108)


def compute_accuracy(kind, seed, declared, method="inferred"):
    pages, expected_parents = generate_map_pages(kind, seed, declared)
    parents = {
        position.url: position.parent for position in build_site_trees(pages, {}, method=method)
    }
    return mean(parents[url] == parent for url, parent in expected_parents.items())


@pytest.mark.parametrize("kind", KINDS)
def test_declared_parents_are_followed(kind):
    assert mean(compute_accuracy(kind, seed, declared=True) for seed in SEEDS) >= 0.97


@pytest.mark.parametrize("kind", KINDS)
def test_undeclared_parents_are_inferred(kind):
    inferred = mean(compute_accuracy(kind, seed, declared=False) for seed in SEEDS)
    assert inferred >= 0.85
    for method in ("mutual", "clicks", "folders"):
        assert inferred > mean(compute_accuracy(kind, seed, False, method) for seed in SEEDS)


def test_accuracy_is_maintained_over_memory_limits(monkeypatch):
    monkeypatch.setattr("webatlas.mapper.tree.links._MAX_LINKS", 0)
    monkeypatch.setattr("webatlas.mapper.tree.candidates._MAX_PAIRS", 0)
    assert mean(compute_accuracy("shop", seed, declared=False) for seed in SEEDS) >= 0.85
