"""User-defined parents from `parents.txt`."""

import random

import pytest

import webatlas
from tests.support.campus import UNI_URL, make_html, store_and_build
from tests.support.stored import make_page
from webatlas.core.errors import WebatlasError
from webatlas.mapper.tree.corrections import CORRECTION_EVIDENCE, apply_corrections
from webatlas.mapper.tree.model import ROOT_CHOICE, ParentChoice, compute_subtree_sizes


def test_build_applies_corrections_and_reports_unapplied_ones(tmp_path):
    stored = [make_page(UNI_URL, make_html("Uni", "", [("/a", "A"), ("/b", "B")]))]
    stored += [
        make_page(url, make_html(url))
        for url in (UNI_URL + "a", UNI_URL + "b", "http://other.org/")
    ]
    corrections_path = store_and_build(tmp_path, stored, [UNI_URL]) / "parents.txt"
    with webatlas.open(tmp_path) as atlas:
        corrections_path.write_text(
            f"# moved\n{UNI_URL}b {UNI_URL}a\n{UNI_URL}a {UNI_URL}b\n{UNI_URL}gone {UNI_URL}a\n"
        )
        report = atlas.build(workers=1)
        assert (report.sites_mapped, report.unapplied_corrections) == (
            1,
            [UNI_URL + "a", UNI_URL + "gone"],
        )
        (moved,) = atlas.tree(UNI_URL + "b")
        assert (moved.parent, moved.evidence, moved.confidence) == (
            UNI_URL + "a",
            CORRECTION_EVIDENCE,
            1,
        )
        corrections_path.write_text("\n/b /a")
        with pytest.raises(WebatlasError, match="line 2"):
            atlas.build(workers=1)
        corrections_path.unlink()
        atlas.build(workers=1)
        assert next(atlas.tree(UNI_URL + "b")).parent == UNI_URL


def test_corrections_preserve_tree_and_consistent_ones_all_apply():
    rng, urls = random.Random(3), list("abcdefgh")
    for _ in range(500):
        choices = [
            ROOT_CHOICE,
            *(ParentChoice(rng.randrange(index), 0, "", 1) for index in range(1, 8)),
        ]
        order = ["a", *rng.sample(urls[1:], 7)]
        consistent_corrections = {
            order[index]: rng.choice(order[:index]) for index in rng.sample(range(1, 8), 4)
        }
        for corrections in (
            consistent_corrections,
            {rng.choice(urls): rng.choice(urls) for _ in range(5)},
        ):
            corrected_choices = list(choices)
            apply_corrections(corrected_choices, urls, corrections)
            assert compute_subtree_sizes([choice.parent for choice in corrected_choices])[0] == 8
            if corrections is consistent_corrections:
                assert {
                    url: urls[corrected_choices[urls.index(url)].parent]
                    for url in consistent_corrections
                } == consistent_corrections
