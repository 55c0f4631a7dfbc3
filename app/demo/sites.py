"""Generates the demo sites: a university, a shop, a blog, a manual and a single-page app.

They contain typical issues for the audit to find.
"""

import json
import random
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta

from webatlas.app.demo import text as text

UNIVERSITY_HOST, SHOP_HOST, BLOG_HOST, MANUAL_HOST, APP_HOST = HOSTS = (
    "www.example.edu",
    "shop.example.com",
    "blog.example.net",
    "docs.example.org",
    "app.example.net",
)
_LISTING_SIZE = 8
_STYLE = """
body{margin:0;font:17px/1.6 system-ui,sans-serif;color:#222;background:#fdfcf9}
header{background:var(--tint);padding:1rem 2rem}header a{color:#fff;text-decoration:none}
header ul{display:flex;flex-wrap:wrap;gap:0 1.5rem;list-style:none;margin:0;padding:0}
header>a{font-size:1.5rem;font-weight:700}a,h1,h2{color:var(--tint)}
main,footer,.breadcrumb{max-width:44rem;margin:1.5rem auto;padding:0 1rem}
footer,.breadcrumb{font-size:.9rem;color:#666}.pagination a{margin-right:1rem}
"""
_APP_SCRIPT = """
async function show() {
  const page = await (await fetch(`/pages${location.hash.slice(1) || "/"}`)).json();
  document.title = page.title;
  document.getElementById("app").innerHTML = page.html;
}
addEventListener("hashchange", show);
show();
"""


@dataclass(frozen=True)
class Resource:
    """The HTTP response for one demo URL."""

    text: str
    type: str = "text/html"
    status: int = 200
    location: str = ""


@dataclass
class _Page:
    path: str
    title: str
    body: str
    parent: _Page | None = None
    children: list[_Page] = field(default_factory=list)

    def add_child(self, title: str, body: str, path: str = "") -> _Page:
        self.children.append(_Page(path or f"{self.path}{_make_slug(title)}/", title, body, self))
        return self.children[-1]

    @property
    def link(self) -> str:
        return f'<a href="{self.path}">{self.title}</a>'


@dataclass(frozen=True)
class _Theme:
    color: str
    footer: str = ""
    has_breadcrumbs: bool = False
    is_paginated: bool = False


def generate_resources(port: int) -> dict[str, Resource]:
    """Return the resource for every demo URL. The result is deterministic for a given `port`."""
    origins = {host: f"http://{host}:{port}" for host in HOSTS}
    sites = {
        UNIVERSITY_HOST: _generate_university(origins),
        SHOP_HOST: _generate_shop(origins),
        BLOG_HOST: _generate_blog(origins),
        MANUAL_HOST: _generate_manual(origins),
        APP_HOST: _generate_app(),
    }
    resources: dict[str, Resource] = {}
    for host, site in sites.items():
        rules = "User-agent: *\nDisallow: /basket\nDisallow: /intranet/\n"
        if "/sitemap.xml" in site:
            rules += f"\nSitemap: {origins[host]}/sitemap.xml\n"
        site["/robots.txt"] = Resource(rules, "text/plain")
        resources |= {origins[host] + path: resource for path, resource in site.items()}
    return resources


def _generate_university(origins: dict[str, str]) -> dict[str, Resource]:
    home = _Page("/", "Example University", f"<p>{text.UNIVERSITY}</p>")
    departments = home.add_child("Departments", "<p>Six departments teach and do research.</p>")
    for name, topics in text.DEPARTMENTS.items():
        department = departments.add_child(name, _generate_text(text.RESEARCH, name.lower()))
        course_text, research_text = (
            _generate_text(pool, name.lower(), 2) for pool in (text.COURSE, text.RESEARCH)
        )
        courses = department.add_child(
            f"Courses in {name}", course_text, department.path + "courses/"
        )
        research = department.add_child(
            f"Research in {name}", research_text, department.path + "research/"
        )
        for topic in topics[:5]:
            courses.add_child(topic.capitalize(), _generate_text(text.COURSE, topic))
        for topic in topics[5:]:
            research.add_child(f"{topic.capitalize()} group", _generate_text(text.RESEARCH, topic))
    for name, services in text.SERVICES.items():
        section = home.add_child(name, _generate_text(text.SERVICE, name.lower(), 3))
        for service in services:
            section.add_child(service.capitalize(), _generate_text(text.SERVICE, service))
    home.body += (
        '<p>Applying this year? Read <a href="/apply">how to apply</a> and the '
        '<a href="/prospectus-2019/">old prospectus</a>. Staff use the '
        '<a href="/intranet/">intranet</a>.</p>'
    )
    departments.children[0].body += (
        '<p>See also the <a href="/~skywatch/">night sky notebook</a> kept at the observatory, '
        f'and the <a href="{origins[MANUAL_HOST]}/">manual of our weather station</a>.</p>'
    )
    site = _render_site(home, _Theme("#1d3f72", "Example University", has_breadcrumbs=True))

    notebook = _Page("/~skywatch/", "Night Sky Notebook", _generate_text(text.SKY, "the Milky Way"))
    for name, sights in text.SIGHTS.items():
        group = notebook.add_child(name, _generate_text(text.SKY, name.lower(), 3))
        for sight in sights:
            title = sight[0].upper() + sight[1:]
            group.add_child(
                title, _generate_text(text.SKY, sight), f"{group.path}{_make_slug(sight)}.html"
            )
    site |= _render_site(notebook, _Theme("#3b2a63"))

    site["/apply"] = Resource("", status=301, location="/admissions/apply")
    site["/admissions/apply"] = Resource("", status=302, location="/admissions/applications/")
    orphan = _Page(
        "/summer-school/", "Summer school", _generate_text(text.SERVICE, "summer schools"), home
    )
    site[orphan.path] = _render_page(orphan, home, _Theme("#1d3f72"), orphan.body)
    urls = [origins[UNIVERSITY_HOST] + path for path, page in site.items() if page.status == 200]
    entries = "".join(f"<url><loc>{url}</loc></url>\n" for url in urls)
    sitemap = f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">\n{entries}</urlset>'
    return site | {"/sitemap.xml": Resource(sitemap, "application/xml")}


def _generate_shop(origins: dict[str, str]) -> dict[str, Resource]:
    home = _Page("/", "Example Garden Supply", f"<p>{text.SHOP}</p>")
    for name, (variants, nouns, sentences) in text.GOODS.items():
        category = home.add_child(
            name, _generate_text(sentences, name.lower(), 2), f"/category/{_make_slug(name)}/"
        )
        for product in (f"{variant} {noun}" for noun in nouns for variant in variants):
            price = f"<p><b>€{random.Random(product).randrange(3, 60)}.50</b></p>"
            body = _generate_text(sentences, product) + price
            category.add_child(product.capitalize(), body, f"/product/{_make_slug(product)}")
    offer = home.children[0].children[0]
    home.body += (
        f'<p>On offer this week: <a href="/weekly-offer">{offer.title}</a>. Before you sow, '
        f'check the <a href="{origins[BLOG_HOST]}/">Weather Diary</a>.</p>'
    )
    site = _render_site(home, _Theme("#2f6b3a", '<a href="/basket">Basket</a>', is_paginated=True))
    return site | {"/weekly-offer": site[offer.path]}


def _generate_blog(origins: dict[str, str]) -> dict[str, Resource]:
    home = _Page("/", "The Weather Diary", f"<p>{text.BLOG}</p>")
    for season, (name, subjects) in enumerate(text.WEATHER.items()):
        category = home.add_child(
            name, _generate_text(text.DIARY, name.lower(), 2), f"/category/{_make_slug(name)}/"
        )
        for week, subject in enumerate(subjects):
            day = date(2024, 3, 1) + timedelta(weeks=13 * season + week)
            paragraphs = _generate_text(text.DIARY, subject, 5)
            body = f'<p><time datetime="{day}">{day}</time></p>{paragraphs}'
            category.add_child(f"A week of {subject}", body, f"/{day:%Y/%m}/{_make_slug(subject)}/")
    footer = (
        f'Measured with a <a href="{origins[MANUAL_HOST]}/">Fieldstation</a> on the roof of '
        f'<a href="{origins[UNIVERSITY_HOST]}/">Example University</a>.'
    )
    return _render_site(home, _Theme("#a04a12", footer, is_paginated=True))


def _generate_manual(origins: dict[str, str]) -> dict[str, Resource]:
    home = _Page("/", "Fieldstation Manual", f"<p>{text.MANUAL}</p>")
    for name, parts in text.CHAPTERS.items():
        chapter = home.add_child(
            name, _generate_text(text.STEPS, name.lower(), 2), f"/{_make_slug(name)}.html"
        )
        for part in parts:
            chapter.add_child(
                f"The {part}", _generate_text(text.STEPS, part, 5), f"/{_make_slug(part)}.html"
            )
    home.children[0].body += '<p>For older units, see the <a href="/mark-1.html">Mark 1</a>.</p>'
    footer = f'Made at <a href="{origins[UNIVERSITY_HOST]}/">Example University</a>.'
    return _render_site(home, _Theme("#0f6674", footer))


def _generate_app() -> dict[str, Resource]:
    """Return a single-page app, which is empty until its script fetches a route's content."""
    home = _Page("#/", "Sky Guide", _generate_text(text.SKY, "the night sky"))
    for name in text.SIGHTS:
        home.add_child(name, _generate_text(text.SKY, name.lower(), 5))
    shell = f'<!doctype html><title>{home.title}</title><div id="app"></div>'
    site = {
        "/": Resource(shell + '<script src="/app.js"></script>'),
        "/app.js": Resource(_APP_SCRIPT, "text/javascript"),
    }
    for page in (home, *home.children):
        main = f"<main><h1>{page.title}</h1>{page.body}{_render_list(page.children)}</main>"
        content = {"title": page.title, "html": f"<header>{home.link}</header>{main}"}
        site[f"/pages{page.path[1:]}"] = Resource(json.dumps(content), "application/json")
    return site


def _render_site(home: _Page, theme: _Theme) -> dict[str, Resource]:
    """Return the pages of the tree under `home`, by path."""
    site = {}
    pages = [home]
    for page in pages:
        pages += page.children
        size = _LISTING_SIZE if theme.is_paginated else len(page.children) + 1
        starts = range(0, len(page.children) or 1, size)
        paths = [
            f"{page.path}page/{offset // size + 1}/" if offset else page.path for offset in starts
        ]
        for index, offset in enumerate(starts):
            content = ("" if index else page.body) + _render_list(
                page.children[offset : offset + size]
            )
            if len(paths) > 1:
                pager = [f'<a href="{path}">{number}</a>' for number, path in enumerate(paths, 1)]
                pager[index] = f"<b>{index + 1}</b> "
                content += f'<nav class="pagination">Page {" ".join(pager)}</nav>'
            suffix = f", page {index + 1}" if index else ""
            site[paths[index]] = _render_page(page, home, theme, content, suffix)
    return site


def _render_page(
    page: _Page, home: _Page, theme: _Theme, content: str, suffix: str = ""
) -> Resource:
    trail, ancestor = page.title, page.parent
    while ancestor:
        trail, ancestor = f"{ancestor.link} › {trail}", ancestor.parent
    has_breadcrumb = theme.has_breadcrumbs and page is not home
    breadcrumb = f'<nav class="breadcrumb">{trail}</nav>' if has_breadcrumb else ""
    title = page.title + suffix + ("" if page is home else f" | {home.title}")
    return Resource(
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{title}</title>\n'
        f'<meta name="viewport" content="width=device-width">'
        f"<style>:root{{--tint:{theme.color}}}{_STYLE}</style></head>\n"
        f"<body><header>{home.link}<nav>{_render_list(home.children)}</nav></header>\n{breadcrumb}\n"
        f"<main><h1>{page.title}{suffix}</h1>\n{content}</main>\n"
        f"<footer>{theme.footer}</footer></body></html>\n"
    )


def _render_list(pages: Iterable[_Page]) -> str:
    items = "".join(f"<li>{page.link}</li>" for page in pages)
    return f"<ul>{items}</ul>\n" if items else ""


def _generate_text(sentences: str, subject: str, count: int = 4) -> str:
    """Return HTML paragraphs of `count` of the `sentences`, selected by seeding with `subject`."""
    rng = random.Random(subject)
    pool = sentences.strip().splitlines()
    selected = [pool[offset] for offset in sorted(rng.sample(range(len(pool)), count))]
    lines = [line.format(it=subject, n=rng.randrange(3, 13)) for line in selected]
    return "".join(
        f"<p>{' '.join(lines[offset : offset + 2])}</p>\n" for offset in range(0, count, 2)
    )


def _make_slug(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower()).strip("-")
