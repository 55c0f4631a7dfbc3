"""Grouping of hosts, and splitting of their pages into sites."""

import random

import pytest

from tests.support.composed_webs import compute_site_accuracy, iter_composed_webs
from tests.support.generated_sites import generate_map_pages
from tests.support.small_sites import ORIGIN, make_link_list, make_page, map_by_path
from webatlas.mapper.tree.groups import MAX_GROUP_SIZE, group_hosts


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [("shop", "blog"), ("manual", "institution"), ("blog", "blog")])
def test_composed_webs_are_split_into_original_sites(kinds):
    first_site, second_site = (
        (generate_map_pages(kind, seed, False)[0], {}) for seed, kind in enumerate(kinds, 100)
    )
    scores = {
        name: compute_site_accuracy(web)
        for name, web in iter_composed_webs(first_site, second_site)
    }
    assert min(scores.values()) >= 0.95, scores


def make_directory_pages(directory):
    paths = [f"{directory}{name}.html" for name in "abcde"]
    return [
        make_page(directory, make_link_list("/", *paths)),
        *(make_page(path, make_link_list(directory)) for path in paths),
    ]


def test_user_directories_are_sites_and_plain_sections_are_not():
    directories = ["/~ann/", "/~bo/", "/recipes/"]
    pages = [
        make_page("/", make_link_list(*directories)),
        *(page for at in directories for page in make_directory_pages(at)),
    ]
    positions = map_by_path(pages)
    sites = [positions[directory + "a.html"].site for directory in directories]
    assert sites == [ORIGIN + "/~ann/", ORIGIN + "/~bo/", ORIGIN + "/"]


def test_translation_belongs_to_same_site():
    def iter_language_pages(prefix, other_prefix):
        for name in ("", *"abcdefg"):
            style = f'<link rel=stylesheet href="{prefix}style.css">'
            switch = f'<p><a href="{other_prefix}{name}">⇄</a></p>'
            yield make_page(
                prefix + name, style + make_link_list(prefix, prefix + "a", prefix + "b") + switch
            )

    positions = map_by_path([*iter_language_pages("/", "/es/"), *iter_language_pages("/es/", "/")])
    assert {position.site for position in positions.values()} == {ORIGIN + "/"}


def test_hosts_are_grouped_by_links_in_their_templates():
    pages = dict.fromkeys(["a.com", "docs.a.com", "b.com", "b-shop.com", "c.com", "fan.com"], 100)
    linking_page_counts = {
        ("docs.a.com", "a.com"): 100,
        ("b-shop.com", "b.com"): 100,
        ("b.com", "b-shop.com"): 1,
        ("c.com", "a.com"): 3,
        ("a.com", "c.com"): 3,
        ("fan.com", "a.com"): 100,
        ("fan.com", "uncrawled.com"): 100,
    }
    expected = [["a.com", "docs.a.com"], ["b-shop.com", "b.com"], ["c.com"], ["fan.com"]]
    assert group_hosts(pages, linking_page_counts) == expected


def test_group_size_is_bounded_with_popular_hosts():
    rng = random.Random(1)
    hosts = [f"site{number}.com" for number in range(3000)]
    linking_page_counts = {}
    for host in hosts:
        for other in (rng.choice(hosts[:5]), rng.choice(hosts)):
            linking_page_counts[host, other], linking_page_counts[other, host] = (
                20,
                rng.randint(1, 20),
            )
    groups = group_hosts(dict.fromkeys(hosts, 25), linking_page_counts)
    assert sorted(host for group in groups for host in group) == sorted(hosts)
    assert max(map(len, groups)) <= MAX_GROUP_SIZE
    assert (
        group_hosts(dict.fromkeys(hosts[::-1], 25), dict(reversed(linking_page_counts.items())))
        == groups
    )
