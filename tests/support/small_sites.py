"""Helpers that build site trees from a few inline pages."""

from webatlas.extraction.outline import read_outline
from webatlas.mapper.tree import PageInput, build_site_trees

ORIGIN = "http://site.test"


def make_page(path, body="", title=None):
    url = path if "://" in path else ORIGIN + path
    return PageInput(url, path if title is None else title, read_outline(url, body))


def make_link_list(*paths):
    return "<ul>" + "".join(f'<li><a href="{path}">{path}</a>' for path in paths) + "</ul>"


def map_by_path(pages, aliases=None, **options):
    """Return the placements by path."""
    placements = build_site_trees(iter(pages), aliases or {}, **options)
    return {placement.url.removeprefix(ORIGIN): placement for placement in placements}


def map_parents(pages, aliases=None, **options):
    placements = map_by_path(pages, aliases, **options).items()
    return {
        path: placement.parent and placement.parent.removeprefix(ORIGIN)
        for path, placement in placements
    }
