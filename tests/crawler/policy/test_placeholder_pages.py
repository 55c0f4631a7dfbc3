"""Tests for the detection of bot challenges, soft 404s and other placeholder pages."""

import json

import pytest

from tests.support.servers import generate_words, make_html, make_redirect
from webatlas.core.parsing.html import parse_page_links
from webatlas.crawler.policy.not_found import NotFoundPage
from webatlas.crawler.policy.placeholder_pages import (
    ParsedResponse,
    detect_placeholder_page,
    detect_sign_in_redirect,
    is_catch_all,
)

SITE = "http://town.test"
PROSE = f"<p>{generate_words('prose', 200)}</p>"
MENU = f"<nav>{generate_words('menu', 300)}</nav>"
FORM = "<form><input name=user><input type='password'></form>"


def parse_response(markup, target="/page"):
    page = parse_page_links(SITE + target, markup.encode(), "text/html")
    return ParsedResponse(
        SITE + target, markup.encode(), "text/html", page.title, len(page.links)
    ), page


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<title>Un instant</title><script>window._cf_chl_opt={}</script>", "challenge"),
        ("<p>確認<div class=cf-turnstile></div><script src=/t.js></script>", "challenge"),
        ("<p>Please verify you are human.<script src=/c.js></script>", "challenge"),
        (f"<title>Are you a robot?</title>{PROSE}<script src=/a.js></script>", None),
        ("<p>Write<textarea></textarea><div class=g-recaptcha></div><script></script>", None),
        (
            "<p>Open at 9.<script src=/cdn-cgi/challenge-platform/scripts/jsd/main.js></script>",
            None,
        ),
        ("<meta http-equiv=refresh content='0;url=/new'>" + MENU, "soft-redirect"),
        ("<meta content='5;url=/new' http-equiv=refresh><p>We have moved.", "soft-redirect"),
        ("<meta http-equiv=refresh content='5;url=/new'>" + PROSE, None),
        ("<meta http-equiv=refresh content='900;url=/out'><p>Two metres.", None),
        ("<title>town.test</title><h1>Diese Domain steht zum Verkauf</h1>", "parked"),
        ("<script src=//img.sedoparking.com/p.js></script>", "parked"),
        ("<title>This domain is for sale: a guide</title>" + PROSE, None),
        ("<title>Вход</title>" + FORM, "sign-in"),
        ("<title>Town</title>" + PROSE + FORM, None),
        ("<p>Forum" + FORM.replace("<form", "<form style='display: none'"), None),
        ("<div id=app></div><script src=/app.js></script>", "shell"),
        ("<noscript>Enable JavaScript.</noscript><p>Loading…<script src=/a.js></script>", "shell"),
        (f"<noscript>{PROSE}</noscript><script src=/app.js></script>", None),
        ("<img src=/comic.png><script src=/count.js></script>", None),
        ("<p>Closed today.<script src=/count.js></script>", None),
        pytest.param(f"<div id=app></div><script>{'run(); ' * 5000}</script>", "shell", id="long"),
        pytest.param(f"{PROSE * 100}<script src=/challenge.js></script>", None, id="long prose"),
        ("<title>404 Not Found</title><p>Sorry.", "soft-404"),
        ("<title>404 Not Found</title>" + PROSE, None),
    ],
)
def test_placeholder_page_requires_indicator_and_short_text(markup, expected):
    page, links = parse_response(markup)
    rejection = detect_placeholder_page(
        page, "" if links.refresh else None, is_seed=True, is_catch_all=False
    )
    assert (rejection and rejection.outcome) == expected


def test_soft_404_is_matched_against_probe_samples_in_any_language():
    def make_not_found_html(target):
        tips = generate_words(target, 8)
        return f"<title>町</title>{MENU}<p>{target} は 見つかり ません</p><aside>{tips}</aside>"

    probes = ["/nothing-1", "/nothing-2"]
    not_found_page = NotFoundPage.from_samples(
        [(SITE + target, "町", make_not_found_html(target)) for target in probes]
    )
    assert is_catch_all(
        parse_response(make_not_found_html("/old/offer"), "/old/offer")[0], not_found_page
    )
    # Real pages share its title and its menus.
    assert not is_catch_all(
        parse_response(f"<title>町</title>{MENU}<p>{generate_words(1, 30)}")[0], not_found_page
    )
    static_markup = f"<title>Town</title>{MENU}<p>Gone"
    not_found_page = NotFoundPage.from_samples(
        [(SITE + target, "Town", static_markup) for target in probes]
    )
    for real_content in ("<p>Hours", "<p>Gone fishing", "<p>Gone<img src=/photo.jpg>"):
        assert not is_catch_all(
            parse_response(f"<title>Town</title>{MENU}{real_content}")[0], not_found_page
        )
    assert (
        NotFoundPage.from_samples(
            [(SITE + target, "T", generate_words(target)) for target in probes]
        )
        is None
    )


@pytest.mark.parametrize(
    ("status", "target", "is_sign_in"),
    [
        (302, SITE + "/wp-login.php?to=/page", True),
        (303, "https://sso.uni.test/start", True),
        (301, SITE + "/help/login", False),
        (302, SITE + "/cataloging?from=login", False),
    ],
)
def test_only_temporary_redirect_to_sign_in_url_is_detected(status, target, is_sign_in):
    assert bool(detect_sign_in_redirect(SITE + "/page", status, target)) == is_sign_in


@pytest.mark.slow
def test_placeholder_pages_get_outcomes_and_do_not_replace_stored_pages(cli, serve_site):
    challenge_markup = (
        "<title>One moment</title><script src=/cdn-cgi/challenge-platform/h/b/orchestrate/x>"
    )
    failing_routes = {
        "/check": challenge_markup,
        "/refused": (403, {}, challenge_markup),
        "/marked": (202, {"x-amzn-waf-action": "challenge"}, make_html("Wait")),
        "/wall": make_redirect("/login"),
        "/empty": "<div id=root></div><script src=/app.js></script>",
        "/failing": (500, {}, ""),
    }
    pages = {path: make_html(path) for path in [*failing_routes, "/dropped", "/moved"]}
    home = {"/": make_html("Home", *pages), "*": make_html("Nichts gefunden"), "/login": FORM}
    site = serve_site(pages | home)
    cli.crawl(site.url)
    site.routes = home | failing_routes | {"/moved": "<meta http-equiv=refresh content='0;url=/'>"}
    result = cli.run("crawl", "--refresh", "all", "--delay", 0, "-s", "RETRY_TIMES=0")
    assert "3 of its pages returned a bot challenge" in result.stderr
    rows = cli.export_table("pages", site)
    assert {path: (row["outcome"], row["last_outcome"]) for path, row in rows.items()} == {
        "/": ("stored", "stored"),
        **dict.fromkeys(["/check", "/refused", "/marked"], ("stored", "challenge")),
        "/wall": ("stored", "sign-in"),
        "/login": ("sign-in", "sign-in"),
        "/empty": ("stored", "shell"),
        "/failing": ("stored", "deferred"),
        "/dropped": ("soft-404", "soft-404"),
        "/moved": ("soft-redirect", "soft-redirect"),
    }
    assert rows["/failing"]["last_status"] == 500
    assert cli.get_changes(site) == {"/dropped": "deleted", "/moved": "changed"}
    audit = map(json.loads, cli.run("export", "audit").stdout.splitlines())
    broken = {row["url"].removeprefix(site.origin) for row in audit if row["kind"] == "broken"}
    assert broken == {"/dropped", "/failing"}
    assert set(cli.export_table("documents", site)) == {"/", *failing_routes}
