"""Small stored crawls, and a snapshot of all the results of building one."""

import random

import msgspec

import webatlas
from tests.support.stored import make_outcome, make_page, store_run

WORDS = [f"{a}{b}{c}" for a in ("ka", "lo", "mi", "su") for b in "brtnd" for c in ("an", "el", "o")]


def generate_text(seed, word_count=60):
    return " ".join(random.Random(seed).choices(WORDS, k=word_count))


def make_html(title, links=(), text=None, head=""):
    """Return a page. Each item of `links` is a URL or a (URL, anchor text) pair."""
    pairs = [(link, link) if isinstance(link, str) else link for link in links]
    items = "".join(f'<li><a href="{href}">{label}</a></li>' for href, label in pairs)
    return (
        f"<!DOCTYPE html><html lang=en><title>{title}</title>{head}<main><h1>{title}</h1>"
        f"<p>{generate_text(title) if text is None else text}</p></main><nav><ul>{items}</ul></nav>"
    )


def make_small_site(origin, name=None, links=(), size=4):
    """Return records for a home page and `size` child pages, which all link to `links`."""
    name = name or origin
    paths = [f"/p{n}" for n in range(size)]
    return [
        make_page(f"{origin}/", make_html(f"{name} home", [*paths, *links])),
        *(make_page(origin + path, make_html(f"{name} {path}", ["/", *links])) for path in paths),
    ]


def make_redirect(url, location):
    return make_outcome(url, "redirect", status=301, location=location)


def make_not_found(url):
    return make_outcome(url, "error", status=404)


def build_atlas(path, records, seeds=(), **options):
    store_run(path, records, seeds)
    atlas = webatlas.open(path)
    atlas.build(**{"workers": 1} | options)
    return atlas


def get_parents(atlas):
    return {node.url: node.parent for node in atlas.tree()}


def snapshot_build(atlas, queries=("home", *WORDS[:3], "label0", "label1", "label2")):
    tables, results = atlas.tables(), atlas.results
    nodes = list(tables.tree())
    return {
        "tree": nodes,
        "sites": [msgspec.structs.replace(site, stamp="") for site in tables.sites()],
        "sources": list(tables.sources()),
        "audit": list(tables.audit()),
        "links": list(tables.links()),
        "backlinks": {node.url: list(results.iter_backlinks(node.url)) for node in nodes},
        "content": [results.get_content(node.url) for node in nodes],
        "search": {query: atlas.search(query, limit=50) for query in queries},
    }


class RandomWeb:
    """Generates random pages, duplicates, redirects and errors that change between runs."""

    HOSTS = ("a.org", "www.a.org", "docs.a.org", "b.org", "c.edu", "d.edu", "old.com")
    PATHS = ("/", "/index.html", "/x", "/x/", "/x/1", "/x/2", "/y", "/y?utm_source=z", "/z")

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.urls = [f"http://{host}{path}" for host in self.HOSTS for path in self.PATHS]
        self.bodies = {}

    def generate_first_run(self):
        records = [self.generate_record(url) for url in self.urls if self.rng.random() < 0.7]
        mirrored = [url for url in self.bodies if url.startswith("http://b.org")]
        copies = [make_page(url.replace("b.org", "copy.net"), self.bodies[url]) for url in mirrored]
        return records + copies

    def generate_later_run(self):
        return [
            self.generate_record(url) for url in self.rng.sample(self.urls, self.rng.randint(1, 5))
        ]

    def generate_record(self, url):
        rng = self.rng
        sample = rng.random()
        if sample < 0.1:
            return make_not_found(url)
        if sample < 0.25 or "old.com" in url:
            return make_redirect(url, rng.choice(self.urls))
        if sample < 0.35 and self.bodies:
            return make_page(url, rng.choice(list(self.bodies.values())[-3:]))
        targets = rng.sample(self.PATHS, 3) + rng.sample(self.urls, rng.randint(0, 3))
        links = [(target, f"label{rng.randrange(6)}") for target in targets]
        self.bodies[url] = make_html(f"{url} {rng.randrange(100)}", links)
        return make_page(url, self.bodies[url], outcome="noindex" if sample > 0.92 else "stored")
