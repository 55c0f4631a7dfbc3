"""Tests that `TrapDetector` ends infinite sites and lets large finite sites be fully crawled."""

import calendar
import random
import re
import time
from collections import deque
from urllib.parse import quote

import msgspec
import pytest

from tests.support.servers import generate_words, make_html
from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.queued_request import QueuedRequest, RequestMetadata
from webatlas.core.models.visit import Visit
from webatlas.core.parsing.html import parse_page_links
from webatlas.core.parsing.urls import get_request_target
from webatlas.crawler.policy import trap_detector
from webatlas.crawler.policy.trap_detector import TrapDetector

YEAR = time.gmtime().tm_year


def simulate_crawl(respond, start="/start", max_pages=6000):
    """Simulate a breadth-first crawl of one host with trap detection. Return the fetched paths."""
    detector, url = TrapDetector(), "http://a.example" + start
    queue, seen, fetched = deque([QueuedRequest(url, 1)]), {url}, []
    while queue and len(fetched) < max_pages:
        queued_request = queue.popleft()
        if detector.check_request(queued_request):
            continue
        if detector.should_postpone(queued_request):
            queue.append(queued_request.replace_metadata(postponed=True))
            continue
        fetched.append(get_request_target(queued_request.url))
        body = respond(fetched[-1]).encode()
        page = parse_page_links(queued_request.url, body, "text/html")
        links = [link for link in page.links if link not in seen]
        seen.update(links)
        outcome = Outcome.NOINDEX if page.noindex else Outcome.STORED
        visit = Visit(queued_request.url, outcome, content_type="text/html", nofollow=page.nofollow)
        suspects = detector.record_visit(queued_request, visit, body, links)
        queue += (
            QueuedRequest(link, metadata=RequestMetadata(suspect=link in suspects))
            for link in links
        )
        if len(fetched) % 50 == 0:  # Simulate the transfer of the host to another worker.
            detector = msgspec.json.decode(msgspec.json.encode(detector), type=TrapDetector)
    return fetched


def extract_numbers(target):
    return [int(number) for number in re.findall(r"-?\d+" if "=-" in target else r"\d+", target)]


def make_calendar_site(link, with_days=False, filler=False):
    def respond(target):
        year, month, *day = extract_numbers(target) or (YEAR, 1)
        if day:
            return make_html(f"Day {year} {month} {day}", text="No events today")
        adjacent_months = [
            divmod(year * 12 + month - 1 + step, 12) for step in ((1,) if filler else (-1, 1))
        ]
        links = [link.format(y, m + 1) for y, m in adjacent_months]
        links += [f"/events/{year}/{month}/{day}" for day in range(1, 29) if with_days]
        text = generate_words(target) if filler else "No events"
        return make_html(f"{calendar.month_name[month]} {year}", *links, text=text)

    return respond


def make_catch_all_site(*links, echo=False):
    return lambda target: make_html(
        "Not found", *links, text=f"No page at {target}" if echo else "Sorry"
    )


def make_session_id_site(pattern):
    rng = random.Random(1)

    def respond(target):
        name, token = re.search("start|alpha|beta|gamma", target)[0], f"{rng.getrandbits(96):024x}"
        return make_html(
            name, *(pattern.format(other, token) for other in ("alpha", "beta", "gamma"))
        )

    return respond


def render_facet_page(target):
    selected_facets = target.partition("?")[2]
    other_facets = (f"f{n}=on" for n in range(12) if f"f{n}=" not in selected_facets)
    return make_html(
        "Shop", *(f"?{selected_facets}&{facet}" for facet in other_facets), text="Nothing matches"
    )


def make_paginated_site(text):
    def respond(target):
        (page,) = extract_numbers(target) or [0]
        return make_html("List", f"/list?page={page + 1}", text=text(page))

    return respond


def add_noise(respond, noise):
    rng = random.Random(0)
    return lambda target: respond(target) + noise(rng.random(), target)


def add_sign_in_links(respond):
    def respond_with_link(target):
        if target.startswith("/login"):
            return make_html("Sign in")
        return respond(target) + f"<a href=/login?next={quote(target)}>Sign in</a>"

    return respond_with_link


def render_faceted_shop(target):
    if target.startswith("/item"):
        return make_html(target)
    selected_facets = set(filter(None, target.partition("?")[2].split("&")))
    facet_links = (
        "/shop?" + "&".join(sorted(selected_facets ^ {f"{generate_words(n, 1)}=1"}))
        for n in range(25)
    )
    product_ids = random.Random(target).sample(range(200), 9)
    cards = "".join(
        f"<a href=/item/{n}><img src=/{n}.jpg>{generate_words(n, 3)}</a> {n}.99"
        for n in product_ids
    )
    return make_html("Shop", *facet_links, text=cards)


PAGINATED_SITE = make_paginated_site(
    lambda page: generate_words(page) if page < 50 else "No results"
)
CALENDAR_SITE = make_calendar_site("/events/{}/{:02}")
INFINITE_SITES = {
    "repeating path": (make_catch_all_site("loop/"), 12),
    "catch-all": (make_catch_all_site("products/", "help/"), 200),
    "wide catch-all": (make_catch_all_site("a1/", "bb/", "cc/", "dd/", "ee/", "style.html"), 700),
    "catch-all that echoes": (make_catch_all_site("products/", "help/", echo=True), 200),
    "calendar in the query": (make_calendar_site("/cal?year={}&month={}"), 100),
    "calendar in the path": (CALENDAR_SITE, 130),
    "calendar with days": (make_calendar_site("/events/{}/{}", with_days=True), 600),
    "calendar with filler": (make_calendar_site("/events/{}-{:02}", filler=True), 130),
    "rotating sidebar": (
        add_noise(CALENDAR_SITE, lambda n, _: f"<div id=sidebar>{generate_words(n)}</div>"),
        130,
    ),
    "cache busters": (add_noise(CALENDAR_SITE, lambda n, _: f"<img src=/pixel?r={n}>"), 700),
    "a clock": (add_noise(PAGINATED_SITE, lambda n, _: f"<p>Made in {n:.5f} s</p>"), 170),
    "a counter": (add_noise(PAGINATED_SITE, lambda n, _: f"<p>Visitor {n * 1e9:.0f}</p>"), 700),
    "sign-in links": (add_sign_in_links(PAGINATED_SITE), 300),
    "unknown session id": (make_session_id_site("/{}?visitor={}"), 300),
    "session id in the path": (make_session_id_site("/s/{1}/{0}"), 200),
    "growing query": (lambda t: make_html("Login", f"/login?next={t}", text="Sign in"), 100),
    "repeating query": (lambda t: make_html(t, (t if "?" in t else t + "?") + "&x=1"), 10),
    "facets": (render_facet_page, 200),
    "facets over products": (render_faceted_shop, 1200),
    "pages past the end": (PAGINATED_SITE, 170),
    "plain counting": (make_paginated_site(lambda page: f"Page {page}"), 100),
}


@pytest.mark.parametrize("name", INFINITE_SITES)
def test_crawl_of_infinite_site_ends_within_page_limit(name):
    respond, max_pages = INFINITE_SITES[name]
    assert len(simulate_crawl(respond)) <= max_pages


def test_long_listing_is_fully_crawled_with_few_pages_analyzed(monkeypatch):
    calls, extract_features = [], trap_detector.extract_content_features
    monkeypatch.setattr(
        trap_detector,
        "extract_content_features",
        lambda *arguments: calls.append(arguments) or extract_features(*arguments),
    )

    def respond(target):
        (page,) = extract_numbers(target) or [0]
        return make_html("List", f"/list/{min(page + 1, 5000)}", text=generate_words(page))

    assert len(simulate_crawl(respond)) == 5001 and len(calls) < 30


@pytest.mark.parametrize("item", ["/shop?id={}", "/shop?page=1&id={}", "/p/{:016x}abc", "/{}/{}/"])
def test_shop_is_fully_crawled_when_pages_differ_only_in_numbers(item):
    items = {item.format(n, n): n for n in range(2000)}
    item_paths = list(items)

    def respond(target):
        if target in items:
            return make_html(
                "Item", item_paths[items[target] // 2], text=f"Price {items[target]}.50"
            )
        (page,) = extract_numbers(target) or [0]
        return make_html(
            "Shop", *item_paths[page * 10 :][:10], f"/shop?page={min(page + 1, 199)}", text=page
        )

    assert set(simulate_crawl(respond)) >= set(items)


def test_monthly_archive_is_fully_crawled():
    def respond(target):
        if target.startswith("/post"):
            return make_html(target)
        year, month = extract_numbers(target) or (YEAR, 1)
        previous_month = divmod(max(year * 12 + month - 2, 1990 * 12), 12)
        posts = [f"/post-{generate_words((year, month), 1)}"] * (month % 3 == 0)
        return make_html(
            "Archive", f"/{previous_month[0]}/{previous_month[1] + 1:02}/", *posts, text="Posts"
        )

    assert "/1990/01/" in simulate_crawl(respond)


def test_image_gallery_and_numeric_archive_are_fully_crawled():
    def render_gallery_page(target):
        (n,) = extract_numbers(target) or [0]
        return make_html("Photo", f"/photo/{min(n + 1, 300)}", text=f'<img src="/img/{n}.jpg">')

    def render_rates_page(target):
        year, month = extract_numbers(target) or (YEAR, 1)
        previous_month = divmod(max(year * 12 + month - 2, 2000 * 12), 12)
        values = random.Random(target).sample(range(10_000, 99_999), 30)
        return make_html(
            "Rates", f"/rates/{previous_month[0]}-{previous_month[1] + 1:02}", text=values
        )

    assert "/photo/300" in simulate_crawl(
        render_gallery_page
    ) and "/rates/2000-01" in simulate_crawl(render_rates_page)


@pytest.mark.parametrize("seed", range(8))
def test_page_chain_with_empty_ranges_is_fully_crawled(seed):
    rng = random.Random(seed)
    step = rng.choice(["/comic/2020-01-{}", "/view.php?id={}", "/a/b/photo-{}.html"])
    content_generators = [
        generate_words,
        lambda n: f"<img src=/strips/{generate_words(n, 1)}.png>",
        lambda n: f"<img src=/i?id={n}>",
    ]
    generate_content, gaps = (
        rng.choice(content_generators),
        {n + k for n in range(100, 900, 200) for k in range(60)},
    )

    def respond(target):
        n = (extract_numbers(target) or [0])[-1]
        return make_html(
            "Comic", step.format(min(n + 1, 999)), text="None" if n in gaps else generate_content(n)
        )

    assert step.format(999) in simulate_crawl(respond)


def test_links_on_page_with_new_content_are_never_rejected():
    adverts = [f"/ad?id={n}" for n in range(500)]

    def respond(target):
        return (
            make_html("Adverts", *adverts)
            if target == "/start"
            else make_html("Ad", text="Expired")
        )

    assert set(simulate_crawl(respond)) > set(adverts)


@pytest.mark.parametrize("article", ["/wiki/{}", "/index.php?title={}"])
def test_all_wiki_articles_and_few_action_pages_are_fetched(article):
    titles = [generate_words(n, 1) for n in range(400)]

    def respond(target):
        title = re.search(r"(?:wiki/|title=)(\w+)|$", target)[1] or titles[0]
        n, page_url = titles.index(title), f"/index.php?title={title}"
        if "&" in target:
            revision_links = (
                f"{page_url}&oldid={n * 50 + k}" for k in range(50 if "history" in target else 0)
            )
            return make_html(
                target, *revision_links, head="<meta name=robots content=noindex,nofollow>"
            )
        children = map(article.format, titles[n * 3 : n * 3 + 3])
        return make_html(title, *children, f"{page_url}&action=edit", f"{page_url}&action=history")

    fetched = simulate_crawl(respond)
    assert set(fetched) >= set(map(article.format, titles)) and len(fetched) < 550


def test_site_copy_under_another_path_prefix_is_fully_crawled():
    def respond(target):
        if target == "/start":
            return make_html("Versions", "/docs/old/", "/docs/new/")
        relative_path = target.split("/", 3)[3]
        return make_html(
            relative_path,
            *(f"{generate_words(n, 1)}/" for n in range(5) if relative_path.count("/") < 3),
        )

    assert len(simulate_crawl(respond)) == 1 + 2 * (1 + 5 + 25 + 125)


@pytest.mark.slow
def test_trap_is_reported_and_rejected_until_detection_is_disabled(cli, serve_site):
    def respond(request):
        (page,) = extract_numbers(request.path) or [0]
        return make_html("List", f"/list?page={min(page + 1, 150)}", text="No results")

    site = serve_site({"/": make_html("Home", "/list?page=1")})
    site.routes["*"] = lambda request: (
        respond(request) if "page=" in request.path else (404, {}, "")
    )
    result = cli.crawl(site.url)
    (trap_entry,) = (e for e in cli.get_entries().values() if e.outcome == "trap")
    assert "/list?page" in trap_entry.visit.detail and "1 trap" in result.stdout
    cli.crawl("--refresh", "all")
    assert len(cli.get_outcomes()) < 100
    cli.crawl("-s", "WEBATLAS_TRAPS=0")
    assert cli.get_entries(site)["/list?page=150"].has_page


@pytest.mark.slow
def test_catch_all_path_prefix_costs_few_requests(cli, serve_site):
    def respond(request):
        return (
            make_html("Sorry", "products/", "help/") if "/shop/" in request.path else (404, {}, "")
        )

    site = serve_site({"/": make_html("Home", "/shop/gone/"), "*": respond})
    assert "Skipped as traps: " in cli.crawl(site.url).stdout and len(site.requested) < 60
