"""Combine single-origin sites into multi-site webs, and score site boundary detection."""

import random
from collections import Counter
from zlib import crc32

from msgspec.structs import replace

from webatlas.core.parsing.urls import get_host, get_request_target
from webatlas.extraction.outline.model import LEADING, NO_HEAD, Declarations, LinkBlock
from webatlas.mapper.tree import build_site_trees
from webatlas.mapper.tree.groups import group_hosts


def move_site(pages, aliases, get_prefix):
    """Prefix each URL's path with `get_prefix(url)`. Style sheets get their page's prefix."""
    host = get_host(pages[0].url)

    def move_url(url, owner_url=None):
        if url is None or get_host(url) != host:
            return url
        url = aliases.get(url, url)
        return get_prefix(owner_url or url) + get_request_target(url)

    def move_page(page):
        old = page.outline
        trail, up, category = (
            old.declarations.breadcrumbs,
            old.declarations.up,
            old.declarations.category,
        )
        outline = replace(
            old,
            targets=list(map(move_url, old.targets)),
            styles=[move_url(url, owner_url=page.url) for url in old.styles],
            declarations=Declarations(list(map(move_url, trail)), move_url(up), move_url(category)),
            canonical=move_url(old.canonical),
        )
        return page._replace(url=move_url(page.url), outline=outline)

    return list(map(move_page, pages))


def add_cross_links(pages, others, ratio):
    """Link `ratio` of `pages` to the first page of `others`, and 10% to a random page of it."""
    rng = random.Random(0)

    def add_links(page):
        urls = [others[0].url] * (rng.random() < ratio or page is pages[0])
        urls += [rng.choice(others).url] * (rng.random() < 0.1)
        old = page.outline
        new_indexes = [*range(len(old.targets), len(old.targets) + len(urls))]
        blocks = [LinkBlock(1, [target], [NO_HEAD], [LEADING], [0]) for target in new_indexes]
        return page._replace(
            outline=replace(old, targets=old.targets + urls, blocks=old.blocks + blocks)
        )

    return list(map(add_links, pages))


def iter_composed_webs(one, other):
    """Yield each web's name and expected sites. `one` and `other` are (pages, aliases) pairs."""

    def mount_site(site, prefix):
        return move_site(*site, lambda url: prefix)

    def link_sites(first, second, ratio):
        return [add_cross_links(first, second, ratio), add_cross_links(second, first, ratio)]

    def split_site(get_key):
        return [
            move_site(*one, lambda url: f"http://{'ab'[crc32(get_key(url).encode()) % 2]}.test")
        ]

    in_directories = [
        mount_site(one, "http://a.test/one"),
        mount_site(other, "http://a.test/other"),
    ]
    nested = [mount_site(one, "http://a.test"), mount_site(other, "http://a.test/other")]
    on_hosts = [mount_site(one, "http://a.test"), mount_site(other, "http://b.test")]
    yield "two directories", in_directories
    yield "two directories, linked", link_sites(*in_directories, 0.05)
    yield "one inside the other, linked", link_sites(*nested, 0.05)
    yield "two hosts, linked", link_sites(*on_hosts, 0.05)
    yield "two hosts, linked from every page", link_sites(*on_hosts, 1)
    yield "split by directory", split_site(lambda url: get_request_target(url).split("/")[1])
    yield "split at random", split_site(lambda url: url)


def compute_site_accuracy(sites):
    """Return the fraction of pages mapped to the site that best matches their expected site."""
    pages = [page for site in sites for page in site]
    link_counts = Counter(
        (get_host(page.url), host)
        for page in pages
        for host in set(map(get_host, page.outline.targets))
    )
    site_by_url = {
        placement.url: placement.site
        for hosts in group_hosts(Counter(get_host(page.url) for page in pages), link_counts)
        for placement in build_site_trees(
            (page for page in pages if get_host(page.url) in hosts), {}
        )
    }
    overlaps = Counter((n, site_by_url[page.url]) for n, site in enumerate(sites) for page in site)
    matches = {}
    for (expected, actual), count in overlaps.most_common():
        if all(expected != pair[0] and actual != pair[1] for pair in matches):
            matches[expected, actual] = count
    return sum(matches.values()) / len(pages)
