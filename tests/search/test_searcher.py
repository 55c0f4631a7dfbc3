"""Tests query syntax, ranking, snippets and suggestions on the embedded index."""

import random
import shutil

import pytest

import webatlas
from tests.support.campus import UNI_URL, make_html, store_and_build
from tests.support.queries import QUERIES
from tests.support.stored import make_page, store_run
from webatlas.core.errors import UsageError, WebatlasError


def search_paths(atlas, query, **options):
    return [hit.url.removeprefix(UNI_URL) for hit in atlas.search(query, **options).hits]


@pytest.mark.parametrize(("query", "pages"), QUERIES)
def test_query_returns_expected_pages(atlas, query, pages):
    assert sorted(search_paths(atlas, query)) == sorted(pages)


def test_hit_has_snippet_and_section_path(atlas):
    (hit,) = atlas.search("run").hits
    assert [hit.snippet[start:end] for start, end in hit.highlights] == ["running"]
    assert [section.url for section in hit.path] == [UNI_URL, UNI_URL + "physics/"]
    assert (hit.site, hit.cluster, hit.type) == (UNI_URL, "edu", "html")


def test_snippet_is_found_deep_in_long_page(tmp_path):
    text = "Alpha filler words here. " * 4000 + "The alpha Ömega meet. " + "More filler. " * 100
    with webatlas.open(
        store_and_build(tmp_path, [make_page(UNI_URL, make_html("Long", text))])
    ) as atlas:
        (hit,) = atlas.search("alpha omega").hits
    assert "alpha Ömega" in [hit.snippet[start:end] for start, end in hit.highlights]
    assert len(hit.snippet) < 250


def test_cluster_filter_restricts_hits_but_not_counts(atlas):
    result = atlas.search("light", cluster="de")
    assert (result.clusters, result.total) == ({"edu": 5, "de": 1}, 1)
    assert [hit.site for hit in result.hits] == ["http://haus.de/"]


def test_paginated_results_equal_full_results(atlas):
    all_paths = search_paths(atlas, "item", limit=1000)
    parts = [
        url
        for offset in range(0, 500, 70)
        for url in search_paths(atlas, "item", limit=70, offset=offset)
    ]
    assert parts == all_paths and len(all_paths) == 450
    assert atlas.search("item", limit=449).more and not atlas.search("item", limit=450).more


def test_misspelled_query_gets_suggestion(atlas):
    assert atlas.search('cohrent "ligth" tld:edu').suggestion == 'coherent "light" tld:edu'
    assert atlas.search("lunch collapse").suggestion is None


def test_long_query_falls_back_to_majority_of_words(atlas):
    result = atlas.search("heavy stars lunch")
    assert result.partial and result.hits[0].url == UNI_URL + "physics/stars"
    assert not atlas.search("heavy AND stars AND lunch").hits


def test_keyword_lists_clusters_pages_and_frequencies(atlas):
    keyword = atlas.keyword("Lights")
    assert (keyword.total, keyword.clusters) == (6, {"edu": 5, "de": 1})
    assert {page.url: page.frequency for page in keyword.documents}[UNI_URL + "physics/lasers"] == 2


def test_synonyms_apply_without_rebuild(campus_path, tmp_path):
    data_path = shutil.copytree(campus_path, tmp_path / "data")
    with webatlas.open(data_path) as atlas:
        assert not search_paths(atlas, "car")
        (data_path / "synonyms.txt").write_text("# vehicles\ncar, automobile, motor vehicle\n")
        assert (
            search_paths(atlas, "car") == search_paths(atlas, "park motor vehicle") == ["arts/cafe"]
        )
        assert not search_paths(atlas, '"car"')


def test_rank_breaks_ties_between_equal_texts(tmp_path):
    def make_equivalent_page(url, word):
        return make_page(url, make_html("Page", f"Otter {word}."))

    linking_urls = [f"http://fan{n}.org/" for n in range(8)]
    internal_links = [(f"/{n}", "") for n in range(8)]
    records = [
        make_equivalent_page("http://a.org/", "one"),
        make_equivalent_page("http://much-linked.org/", "two"),
    ]
    records += [
        make_page(linking_url, make_html(linking_url, "", [("http://much-linked.org/", "")]))
        for linking_url in linking_urls
    ]
    records += [make_page(UNI_URL, make_html("Uni", "", [*internal_links, ("/a", "")]))]
    records += [
        make_page(f"{UNI_URL}{n}", make_html(n, "", [("/much-linked", "")])) for n in range(8)
    ]
    records += [
        make_equivalent_page(UNI_URL + "a", "three"),
        make_equivalent_page(UNI_URL + "much-linked", "four"),
    ]
    with webatlas.open(
        store_and_build(tmp_path, records, [*linking_urls, UNI_URL, "http://a.org/"])
    ) as atlas:
        assert search_paths(atlas, "otter tld:org") == ["http://much-linked.org/", "http://a.org/"]
        assert search_paths(atlas, "otter tld:edu") == ["much-linked", "a"]


@pytest.mark.slow
def test_random_queries_do_not_raise(atlas):
    rng = random.Random(7)
    pieces = [
        *(
            "light",
            "stars",
            "ligth",
            "AND",
            "OR",
            "NOT",
            "site:",
            "tld:",
            "type:",
            "under:",
            "lang:",
        ),
        *(
            UNI_URL,
            "http://[",
            "uni.edu:99999",
            "東京",
            "ß",
            "İ",
            "ﷺ",
            "\ud800",
            "x" * 70,
            "|3",
            "//",
        ),
        *" " * 12,
        *'()""“”-+*?~^:\\/[]{}%.\0\n\u0301\u200d',
    ]
    hit_count = 0
    for _ in range(2500):
        parts = [*rng.choices(pieces, k=rng.randint(0, 9)), chr(rng.randrange(0x30000))]
        query = "".join(parts[: rng.randint(0, 11)])
        for hit in atlas.search(query, 2).hits:
            hit_count += 1
            assert all(0 <= start < end <= len(hit.snippet) for start, end in hit.highlights)
        assert atlas.keyword(query, 1).total >= 0
    assert hit_count > 100


@pytest.mark.parametrize("query", ["x" * 1001, "a " * 65, "(" * 33 + "a"])
def test_query_over_limit_is_rejected(atlas, query):
    with pytest.raises(UsageError, match="at most"):
        atlas.search(query)


def test_search_raises_before_first_build(tmp_path):
    store_run(tmp_path, [make_page(UNI_URL, make_html("Uni"))])
    with webatlas.open(tmp_path) as atlas, pytest.raises(WebatlasError, match="webatlas build"):
        atlas.search("uni")
