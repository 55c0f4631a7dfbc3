"""Tests queries in other languages and scripts, pasted code and pasted URLs."""

import pytest

import webatlas
from tests.support.campus import store_and_build
from tests.support.stored import make_page

SITE = "http://www.site.edu:8123/"
FILLER = "A table is not a view, and each exists alone. " * 60
PAGES = {
    "ramen": ("ja", "駅前のラーメンの店です。"),
    "errors": ("ja", "エラーメッセージのドキュメントです。"),
    "server": ("ko", "서버를 시작합니다. Apache는 빠릅니다."),
    "version": ("ko", "파일에서 버전을 읽습니다."),
    "fr/mode": ("fr", "Le mode sécurisé est activé."),
    "fr/zone": ("fr", "Les zones sécurisées sont fermées."),
    "pt": ("pt", "Mais informações sobre os cursos."),
    "c": ("en", "Learn C, and press F."),
    "cpp": ("en", "Learn C++17 with classes."),
    "sharp": ("en", "Learn C# or F#."),
    "net": ("en", "Mend a net with a net needle."),
    "dotnet": ("en", "The client runs on .NET and needs no other runtime."),
    "sql": ("en", f"{FILLER} Write CREATE TABLE IF NOT EXISTS first. {FILLER}"),
    "shell": ("en", "Run python -m venv, then psql -c, find -name and pg_dump."),
    "nasa": ("en", "NASA studies the solar wind."),
    "both": ("en", "NASA and ESA build solar panels."),
    "both-copy": ("en", "NASA and ESA build solar panels."),
}


@pytest.fixture(scope="module")
def site_atlas(tmp_path_factory):
    home = "<title>Home</title>" + "".join(f'<a href="/{name}"></a>' for name in PAGES)
    pages = [make_page(SITE, home.encode())]
    for name, (language, text) in PAGES.items():
        markup = f'<html lang="{language}"><meta charset="utf-8"><title>1</title><p>{text}'
        pages.append(make_page(SITE + name, markup.encode()))
    with webatlas.open(store_and_build(tmp_path_factory.mktemp("site"), pages, [SITE])) as atlas:
        yield atlas


def search_paths(site_atlas, query, **options):
    return [hit.url.removeprefix(SITE) for hit in site_atlas.search(query, **options).hits]


@pytest.mark.parametrize(
    ("query", "pages"),
    [
        ("ラーメン", "ramen"),
        ("ラーメンの店", "ramen"),
        ("서버", "server"),
        ("서버가 apache", "server"),
        ("sécurisée", "fr/mode fr/zone"),
        ("securise", "fr/mode fr/zone"),
        ("informação", "pt"),
        ("C++", "cpp"),
        ("c#", "sharp"),
        ("F#", "sharp"),
        ("learn C", "c"),
        ("site:www.site.edu/fr", "fr/mode fr/zone"),
        ("site:site.edu:8123/fr/", "fr/mode fr/zone"),
        ("lang:French", "fr/mode fr/zone"),
        ("lang:klingon", ""),
        (SITE + "sql#top", "sql"),
        ("site.edu:8123/fr/mode", "fr/mode"),
        ("CREATE TABLE IF NOT EXISTS", "sql"),
        ("NASA NOT ESA", "nasa"),
        ("python -m venv", "shell"),
        ("psql -c", "shell"),
        ("find -name", "shell"),
        ("solar -wind", "both"),
    ],
)
def test_query_returns_exactly_expected_pages(site_atlas, query, pages):
    assert sorted(search_paths(site_atlas, query)) == pages.split()


def test_leading_dot_affects_ranking(site_atlas):
    assert (search_paths(site_atlas, ".NET"), search_paths(site_atlas, "net")) == (
        ["dotnet", "net"],
        ["net", "dotnet"],
    )


def test_result_lists_excluded_terms(site_atlas):
    assert site_atlas.search('solar -Wind NOT "a b"').excluded == ["Wind", '"a b"']
    assert site_atlas.search("python -m venv").excluded == []


def test_duplicates_option_returns_all_duplicates(site_atlas):
    assert search_paths(site_atlas, "panels", duplicates=True) == ["both", "both-copy"]


@pytest.mark.parametrize(
    ("query", "expected"), [('"not exists"', "NOT EXISTS"), ("c++", "C++"), ("서버", "서버를")]
)
def test_snippet_highlights_query_text(site_atlas, query, expected):
    (hit,) = site_atlas.search(query).hits
    assert any(expected in hit.snippet[start:end] for start, end in hit.highlights)


@pytest.mark.parametrize(
    ("query", "suggestion"),
    [("Zones fernées", "Zones fermées"), ("pg_dumb", "pg_dump"), ("needle pg_dumb", None)],
)
def test_suggestion_is_correctly_spelled_and_has_hits(site_atlas, query, suggestion):
    assert site_atlas.search(query).suggestion == suggestion


@pytest.mark.parametrize("query", ['"solar', "solar OR", "(panels OR wind"])
def test_under_option_applies_to_whole_query(site_atlas, query):
    assert search_paths(site_atlas, query, under=SITE + "nasa") == ["nasa"]
