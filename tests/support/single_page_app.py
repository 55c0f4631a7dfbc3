"""A single-page app: every URL returns the same empty HTML, which a script then fills."""

import json

from tests.support.servers import generate_words

SHELL = '<!DOCTYPE html><title>App</title><div id="app"></div><script src="/app.js"></script>'
SCRIPT = """
const path = location.hash.slice(1) || location.pathname;
fetch("/api", {method: "POST", body: path}).then((response) => response.json()).then((page) => {
  if (page.moved) return history.replaceState(null, "", page.moved);
  document.title = page.title;
  const links = page.links.map((link) => `<a href="${link}">link</a>`).join("");
  document.getElementById("app").innerHTML = `<p>${page.text}</p>${links}`;
});
"""


def make_script_route(source):
    return 200, {"Content-Type": "text/javascript"}, source


def make_shell(source):
    return f'<!DOCTYPE html><title>App</title><div id="app"></div><script>{source}</script>'


def make_app_page(title, *links):
    return {"title": title, "text": generate_words(title), "links": links}


def make_app_routes(pages):
    """Return the routes of an app whose script fetches `pages[path]` with a POST to /api."""

    def handle_api(handler):
        missing = {"title": "Oops", "text": "We have nothing of that name here.", "links": []}
        page = pages.get(handler.request_body.decode(), missing)
        return 200, {"Content-Type": "application/json"}, json.dumps(page)

    return {
        "*": (200, {"ETag": '"shell"'}, SHELL),
        "/app.js": make_script_route(SCRIPT),
        "/api": handle_api,
    }
