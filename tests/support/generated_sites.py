"""Generated shops, blogs, institutions and manuals whose page trees are known.

The random seed selects the language, URL scheme, menus, listings and unrelated links, so a model
cannot overfit one template. `GeneratedSite(kind, seed).render_files()` returns the static files.
"""

import json
import random
import re
from dataclasses import dataclass, field
from functools import cache

from webatlas.extraction.outline import read_outline
from webatlas.mapper.tree import PageInput

KINDS = ("shop", "blog", "institution", "manual")
TITLE = re.compile("<title>(.*?)<")
# Letters, then the words for page, next, previous, more, category and tag.
LANGUAGES = [
    ("aeioubcdfglmnprst", "page", "Next", "Previous", "Read more", "category", "tag"),
    ("aeiouäöüdghknrstz", "seite", "Weiter", "Zurück", "Mehr", "rubrik", "stichwort"),
    ("аеиоубвгдклмнпрст", "stranica", "Далее", "Назад", "Подробнее", "razdel", "metka"),
    ("山川田中本日月火水木金土人口花空雨", "p", "次へ", "前へ", "続きを読む", "c", "t"),
    ("ابتجدرسعفقكلمنهوي", "page", "التالي", "السابق", "المزيد", "category", "tag"),
]
LISTING_STYLES = [
    ('<ul class="{0}">', '<li><a href="{url}">{name}</a> {text}</li>', "</ul>"),
    ('<ol class="{0}">', '<li><a href="{url}">{name}</a></li>', "</ol>"),
    ('<table class="{0}">', '<tr><td><a href="{url}">{name}</a><td>{text}</tr>', "</table>"),
    ('<div class="{0}">', '<div><a href="{url}"><b>{name}</b><p>{text}</p></a></div>', "</div>"),
    (
        '<div class="{0}">',
        '<article><a href="{url}"><img alt=""></a><h2><a href="{url}">{name}</a></h2>{meta}'
        '<p>{text} <a href="{url}">{more}</a></p></article>',
        "</div>",
    ),
    (
        '<ul class="{0}">',
        '<li><div><a href="{url}"><img></a></div><h3><a href="{url}">{name}</a></h3>{meta}</li>',
        "</ul>",
    ),
]


@dataclass(eq=False)
class Page:
    """A node in the expected tree of a generated site."""

    name: str
    role: str  # home, section, item, plain, or facet: a listing that cuts across the sections
    parent: Page | None
    path: str = ""
    children: list[Page] = field(default_factory=list)
    facets: list[Page] = field(default_factory=list)
    members: list[Page] = field(default_factory=list)

    def get_path_from_root(self):
        """Return the pages from the home page down to this one."""
        return [*self.parent.get_path_from_root(), self] if self.parent else [self]

    def list_descendants(self):
        return [page for child in self.children for page in (child, *child.list_descendants())]


class GeneratedSite:
    """A random site of one of `KINDS`. The same `seed` always generates the same site."""

    def __init__(self, kind, seed):
        self.kind, self.seed = kind, f"{kind}{seed}"
        rng = self.rng = random.Random(self.seed)
        self.letters, self.page_word, *self.words = rng.choice(LANGUAGES)
        self.is_catalogue = kind in ("shop", "blog")
        self.site_name = self.generate_text(2)
        self.title_format = rng.choice(["{0} | {1}", "{0} – {1}", "{1}: {0}", "{0} :: {1}"])
        self.scheme = rng.choice(["nested", "flat", "numbered", "by role"])
        self.path_suffix = rng.choice(["/", "/", ".html"])
        self.has_dated_urls = kind == "blog" and rng.random() < 0.6
        self.menu_depth = rng.choice([0, 1, 3] if kind == "manual" else [1, 1, 2, 3])
        self.sidebar = rng.choice(["", "", "open branch", "section"])
        self.breadcrumb_style = rng.choice(["list", "spans", "json", "microdata", "up"])
        self.per_page = rng.choice([6, 10, 12, 24]) if kind != "manual" else 999
        self.pager = rng.choice(["numbers", "next"])
        self.listing, self.teasers = rng.choices(LISTING_STYLES, k=2)
        if kind == "manual":
            self.listing = rng.choice(LISTING_STYLES[:3])
        self.classes = [self.generate_slug() for _ in range(8)]
        probabilities = {
            "rolls up": 0.5 * self.is_catalogue,  # A section also lists its subsections' items.
            "links to section": {"blog": 1, "shop": 0.5}.get(kind, 0.15),
            "links to facets": 0.8,
            "hinting classes": 0.5,
            "related": 0.7 if self.is_catalogue else 0.3,
            "neighbours": {"blog": 0.8, "manual": 0.8}.get(kind, 0.15),
            "site map": 0.4,
            "index": 0.4,
            "recent": 0.5 * (kind != "manual"),
            "deep contents": 0.6 * (kind == "manual"),
        }
        self.features = {
            name for name, probability in probabilities.items() if rng.random() < probability
        }
        self.pages = []
        self.home = self.add_page("home", None)
        self.generate_pages()

    def generate_text(self, word_count):
        rng = self.rng
        words = ("".join(rng.choices(self.letters, k=rng.randint(3, 7))) for _ in range(word_count))
        return " ".join(words).capitalize()

    def generate_slug(self):
        return "".join(self.rng.choices("abdeiklmnoprstu", k=8))

    def add_page(self, role, parent, directory=None):
        page = Page(self.generate_text(self.rng.randint(1, 3)), role, parent)
        if parent is None:
            page.path = "/"
        else:
            parent.children.append(page)
            page.path = self.generate_path(page, directory) + self.path_suffix
        self.pages.append(page)
        return page

    def generate_path(self, page, directory):
        slug = self.generate_slug()
        if self.scheme == "numbered":
            return f"/node/{len(self.pages)}"
        if directory:
            return f"/{directory}/{slug}"
        if page.role == "item" and self.has_dated_urls:
            return f"/{self.rng.randint(2019, 2022)}/{self.rng.randint(1, 12):02}/{slug}"
        if self.scheme == "flat" or page.role == "plain":
            return f"/{slug}"
        if self.scheme == "by role" and self.is_catalogue:
            return f"/{self.words[3] if page.role == 'section' else self.classes[0]}/{slug}"
        ancestor = (
            page.parent.get_path_from_root()[:2][-1] if self.scheme == "by role" else page.parent
        )
        return f"{ancestor.path.removesuffix(self.path_suffix).rstrip('/')}/{slug}"

    def generate_pages(self):
        rng = self.rng
        pending = [self.add_page("section", self.home) for _ in range(rng.randint(3, 6))]
        for section in pending:
            depth = len(section.get_path_from_root()) - 1
            if rng.random() < (0.15 if self.kind == "blog" else 0.8) / depth**2 and depth < 3:
                pending += [self.add_page("section", section) for _ in range(rng.randint(2, 4))]
                if self.is_catalogue:
                    continue
            max_count = 30 if self.is_catalogue or rng.random() < 0.15 else 6
            for _ in range(rng.randint(2, max_count)):
                self.add_page("item", section)
        self.items = [page for page in self.pages if page.role == "item"]
        self.plain_pages = [self.add_page("plain", self.home) for _ in range(rng.randint(2, 5))]
        self.ordered_pages = [page for page in self.home.list_descendants() if page.role != "plain"]
        if self.is_catalogue:
            rng.shuffle(self.items)
            self.ordered_pages = self.items
            # An item has up to four tags and exactly one author or manufacturer.
            for directory, count, max_count in (
                (self.words[4], 20, 4),
                ("author", rng.choice([1, 4]), 1),
            ):
                if self.kind == "shop":
                    directory, count = self.generate_slug(), rng.randint(6, 12)
                facets = [self.add_page("facet", self.home, directory) for _ in range(count)]
                for item in self.items:
                    selected = rng.sample(facets, rng.randint(max_count == 1, max_count))
                    item.facets.append(selected)
                    for facet in selected:
                        facet.members.append(item)
        self.overviews = {
            name: self.add_page("plain", self.home)
            for name in ("site map", "index")
            if name in self.features
        }

    def get_expected_parents(self):
        """Return the expected parent of each page, by file name."""
        pages = (page for page in self.pages[1:] if page.role != "facet" or self.is_linked(page))
        return {
            get_file_name(page.path): get_file_name(page.parent.path) for page in pages
        } | self.pagination_parents

    def is_linked(self, facet):
        return bool(facet.members) and "links to facets" in self.features

    def render_files(self, declared=True):
        """Return the HTML by file name. If `declared` is false, omit breadcrumbs and up links."""
        self.rng = random.Random(self.seed)
        self.declares_parents, self.pagination_parents = declared, {}
        files = {}
        for page in self.pages:
            listed = self.get_listed_pages(page)
            starts = range(0, max(len(listed), 1), self.per_page)
            paths = [
                page.path,
                *(self.get_pagination_path(page, n + 2) for n in range(len(starts) - 1)),
            ]
            for number, start in enumerate(starts):
                body = self.render_body(page, listed[start : start + self.per_page], number)
                body += self.render_pager(paths, number)
                suffix = f" – {self.page_word} {number + 1}" * (number > 0 and self.pager == "next")
                files[get_file_name(paths[number])] = self.render_layout(page, body, suffix)
                if number and (page.role != "facet" or self.is_linked(page)):
                    self.pagination_parents[get_file_name(paths[number])] = get_file_name(page.path)
        return files

    def get_pagination_path(self, page, number):
        if page.path.endswith("/"):
            return f"{page.path}{self.page_word}/{number}/"
        return page.path.replace(".html", f"-{number}.html")

    def get_listed_pages(self, page):
        if page.role == "home":
            return self.items if self.kind == "blog" else []
        if not self.is_catalogue:
            return page.children
        descendants = set(page.list_descendants() if "rolls up" in self.features else page.children)
        return page.members or [item for item in self.items if item in descendants]

    def render_pager(self, paths, number):
        if len(paths) == 1:
            return ""
        if self.pager == "numbers":
            pager_links = [(path, n + 1) for n, path in enumerate(paths) if 0 < abs(n - number) < 3]
        else:
            steps = (number - 1, self.words[1]), (number + 1, self.words[0])
            pager_links = [(paths[n], word) for n, word in steps if 0 <= n < len(paths)]
        links = " ".join(f'<a href="{path}">{text}</a>' for path, text in pager_links)
        return f'<div class="{self.classes[1]}">{links}</div>'

    def get_css_class(self, name, fallback):
        return name if "hinting classes" in self.features else self.classes[fallback]

    def render_listing(self, pages, style, name):
        opening, item, closing = style
        rows = (
            item.format(
                url=page.path,
                name=page.name,
                text=self.generate_text(5),
                more=self.words[2],
                meta=self.render_metadata(page) if self.kind == "blog" else "",
            )
            for page in pages
        )
        return opening.format(name) + "".join(rows) + closing

    def render_metadata(self, page):
        if page.role != "item":
            return ""
        parts = [(self.get_css_class("category", 2), [page.parent])] * (
            "links to section" in self.features
        )
        if "links to facets" in self.features:
            parts += zip(
                (self.get_css_class("tags", 3), self.get_css_class("author", 4)),
                page.facets,
                strict=False,
            )
        spans = (
            f'<span class="{name}">{", ".join(map(render_link, to))}</span>' for name, to in parts
        )
        return f"<div>{' '.join(spans)}</div>"

    def render_body(self, page, listed, number):
        rng = self.rng
        parts = [f"<h1>{page.name}</h1>", self.render_metadata(page)]
        for other in rng.sample(self.pages, rng.choice([0, 0, 1, 3])):
            text, anchor_text = self.generate_text(8), self.generate_text(2)
            parts.append(f'<p>{text} <a href="{other.path}">{anchor_text}</a>.</p>')
        sections = [child for child in page.children if child.role == "section"]
        if page.role == "home" and self.kind != "manual":
            parts.append(
                self.render_listing(rng.sample(self.items, 5), self.teasers, self.classes[5])
            )
        elif "deep contents" in self.features:
            max_depth = len(page.get_path_from_root()) + 2
            parts.append(
                render_nested_list(
                    page.children, lambda node: len(node.get_path_from_root()) < max_depth
                )
            )
            listed = []
        elif sections and not number and (self.is_catalogue or page.role == "home"):
            parts.append(self.render_listing(sections, LISTING_STYLES[1], self.classes[6]))
        parts.append(self.render_listing(listed, self.listing, self.classes[7]))
        if page.role == "item" and "related" in self.features:
            pool = page.parent.children if rng.random() < 0.7 else self.items
            related = [to for to in rng.sample(pool, min(4, len(pool))) if to is not page]
            style = self.listing if self.is_catalogue else self.teasers
            listing = self.render_listing(related, style, self.get_css_class("related", 7))
            parts.append(f"<section>{listing}</section>")
        if "neighbours" in self.features and page in self.ordered_pages:
            index = self.ordered_pages.index(page)
            for step, name in (
                (-1, self.get_css_class("prev", 2)),
                (1, self.get_css_class("next", 3)),
            ):
                if 0 <= index + step < len(self.ordered_pages):
                    link = render_link(self.ordered_pages[index + step])
                    parts.append(f'<p class="{name}">{link}</p>')
        if page is self.overviews.get("site map"):
            parts.append(
                render_nested_list(self.get_menu_roots(), lambda node: not self.is_catalogue)
            )
        if page is self.overviews.get("index"):
            by_name = sorted(self.items, key=lambda item: item.name)
            parts.append(self.render_listing(by_name, LISTING_STYLES[1], self.classes[5]))
        return "".join(parts)

    def get_menu_roots(self):
        return [page for page in self.home.children if page.role == "section"]

    def render_layout(self, page, body, suffix):
        lineage = page.get_path_from_root()
        menu = side = ""
        if self.menu_depth:
            menu = render_nested_list(
                self.get_menu_roots(),
                lambda node: len(node.get_path_from_root()) <= self.menu_depth,
                sections_only=True,
            )
        if self.sidebar == "open branch" and len(lineage) > 1:
            side = render_nested_list(
                self.get_menu_roots(), lambda node: node in lineage, self.is_catalogue
            )
        elif self.sidebar == "section" and len(lineage) > 2:
            siblings = render_nested_list(
                page.parent.children[:12], lambda node: False, self.is_catalogue
            )
            side = f"<h3>{render_link(page.parent)}</h3>{siblings}"
        if "recent" in self.features:
            side += (
                f"<h3>{self.words[2]}</h3>{render_nested_list(self.items[:5], lambda node: False)}"
            )
        footer = render_nested_list(
            [*self.plain_pages, *self.overviews.values()], lambda node: False
        )
        title = self.title_format.format(page.name + suffix, self.site_name)
        breadcrumbs = self.render_breadcrumbs(lineage) if self.declares_parents else ""
        return (
            f"<!DOCTYPE html><meta charset=utf-8><title>{title}</title>"
            f'<link rel=stylesheet href="/theme.css">'
            f'<header><a href="/">{self.site_name}</a><nav>{menu}</nav></header>'
            f"{breadcrumbs}<main>{body}</main>"
            f'<div class="{self.get_css_class("sidebar", 6)}">{side}</div><footer>{footer}</footer>'
        )

    def render_breadcrumbs(self, lineage):
        ancestors, page = lineage[:-1], lineage[-1]
        if self.breadcrumb_style == "json":
            steps = [
                {"position": n, "item": {"@id": node.path}} for n, node in enumerate(lineage, 1)
            ]
            data = json.dumps({"@graph": [{"@type": "BreadcrumbList", "itemListElement": steps}]})
            return f'<script type="application/ld+json">{data}</script>'
        if self.breadcrumb_style == "up":
            return f'<link rel=up href="{page.parent.path}">' if page.parent else ""
        if self.breadcrumb_style == "spans":
            return f'<p class="trail">{" › ".join(map(render_link, ancestors))} › {page.name}</p>'
        items = "".join(f"<li>{render_link(node)}</li>" for node in ancestors)
        if self.breadcrumb_style == "list":
            return f'<nav aria-label="Breadcrumb"><ol>{items}<li>{page.name}</li></ol></nav>'
        return f'<ol itemscope itemtype="https://schema.org/BreadcrumbList">{items}</ol>'


def render_link(page):
    return f'<a href="{page.path}">{page.name}</a>'


def render_nested_list(pages, is_open, sections_only=False):
    items = [
        f"<li>{render_link(page)}"
        + (render_nested_list(page.children, is_open, sections_only) if is_open(page) else "")
        for page in pages
        if page.role == "section" or not (sections_only or page.role == "facet")
    ]
    return f"<ul>{'</li>'.join(items)}</li></ul>" if items else ""


def get_file_name(path):
    return path[1:] + "index.html" * path.endswith("/")


@cache
def generate_map_pages(kind, seed, declared):
    """Return a generated site's pages, home page first, and each URL's expected parent."""

    def get_url(name):
        return "http://site.test/" + name.removesuffix("index.html")

    site = GeneratedSite(kind, seed)
    pages = [
        PageInput(get_url(name), TITLE.search(html)[1], read_outline(get_url(name), html))
        for name, html in site.render_files(declared).items()
    ]
    return pages, {
        get_url(name): get_url(parent) for name, parent in site.get_expected_parents().items()
    }
