"""For any pages, the result is a forest that does not depend on the input order."""

import random
from collections import defaultdict

import pytest

from tests.support.small_sites import make_page
from webatlas.core.parsing.urls import resolve_url
from webatlas.mapper.tree import TREE_METHODS, PageInput, build_site_trees

HOSTS = ["http://a.test", "https://www.a.test", "http://b.test:8080"]
SEGMENTS = ["a", "b", "~c", "2", "page", "tag", "", "index.html", "x.html", "?p=2", "é"]
MARKUP = [
    *["<ul>", "</ul>", "<li>", "<li class=active>", "<dl><dt>", "<dd>", "<table><tr><td>", "<h2>"],
    *[
        "<p class=breadcrumb>",
        "</p>",
        "<nav>",
        "</nav>",
        "<template>",
        "<svg>",
        "several words here",
    ],
    *['<li><a href="{}">x</a>'] * 8,
    *['<a href="{}">2</a>', '<a href="{}#top">y</a>', '<iframe src="{}"></iframe>', "<a href>"],
    *[f'<link rel={rel} href="{{}}">' for rel in ("up", "canonical", "stylesheet")],
]


def generate_pages(seed):
    rng = random.Random(seed)
    hosts = HOSTS[: rng.randint(1, 3)]
    paths = (
        "/".join(rng.choices(SEGMENTS, k=rng.randint(0, 3))) for _ in range(rng.randint(1, 60))
    )
    urls = sorted({resolve_url(rng.choice(hosts) + "/", "./" + path) for path in paths})
    aliases = {f"{hosts[0]}/old/{number}/": rng.choice(urls) for number in range(3)}
    targets = [*urls, *aliases, "http://elsewhere.test/"]

    def generate_markup():
        parts = rng.choices(MARKUP, k=rng.choice([0, 2, 30]))
        return "".join(part.format(rng.choice(targets)) for part in parts)

    template, document_ratio = generate_markup(), rng.choice([0, 0.1, 0.1, 1])
    pages = [
        PageInput(url, "", None, rng.choice([None, *urls]))
        if rng.random() < document_ratio
        else make_page(
            url,
            template + generate_markup(),
            rng.choice(["", "Site", "1.2 A | Site", "1 B | Site"]),
        )
        for url in urls
    ]
    return pages, aliases, rng.sample(urls, 1)


@pytest.mark.parametrize("method", TREE_METHODS)
@pytest.mark.parametrize("seed", range(40))
def test_random_pages_produce_same_forest_in_any_order(seed, method):
    pages, aliases, seeds = generate_pages(seed)
    nodes = build_site_trees(pages, aliases, seeds, method)
    assert sorted(at.url for at in nodes) == [page.url for page in pages]

    by_url = {at.url: at for at in nodes}
    positions = defaultdict(list)
    for node in nodes:
        assert node.evidence and 0 <= node.confidence <= 1
        positions[node.site, node.parent].append(node.position)
        root = node
        for _ in pages:
            root = by_url.get(root.parent, root)
        assert (root.parent, root.url) == (None, node.site)
    assert all(
        sorted(sibling_positions) == list(range(len(sibling_positions)))
        for sibling_positions in positions.values()
    )

    random.Random(seed).shuffle(pages)
    assert build_site_trees(iter(pages), dict(reversed(aliases.items())), seeds, method) == nodes
