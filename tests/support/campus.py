"""A small built crawl of a university site, and helpers to run the CLI and the web app on it."""

import re
import subprocess
import sys
from contextlib import contextmanager

import webatlas
from tests.support.stored import make_outcome, make_page, store_run

WEBATLAS_COMMAND = [sys.executable, "-m", "webatlas"]
UNI_URL = "http://www.uni.edu/"
UNSAFE_TITLE = "</script><img src=x onerror=window.ran=1> \x1b[31m$odd"


def make_html(title, text="", links=(), lang="en", head=""):
    items = "".join(f'<li><a href="{href}">{label}</a></li>' for href, label in links)
    return (
        f'<html lang="{lang}"><title>{title}</title>{head}'
        f"<body><main><p>{text}</p><ul>{items}</ul></main></body></html>"
    )


def iter_campus_records():
    home = [("/physics/", "Physics"), ("/arts/", "Arts"), ("/news/", "News"), ("/gone", "Gone")]
    physics = [("/physics/lasers", "Photonics"), ("/physics/stars", "Stars"), ("/", "Home")]
    arts = [("/arts/cafe", "Café"), ("/arts/odd", "Odd"), ("/arts/notes.txt", "Notes")]
    news = [(f"/news/{n}", f"Bulletin {n}") for n in range(450)]
    meta = (
        '<meta name="keywords" content="quasar"><meta name="author" content="Observatory">'
        '<meta name="description" content="About nebulae">'
    )
    stars = make_html("Stars", "Heavy stars collapse. Light leaves them.", head=meta)
    lasers = "Students are running experiments with coherent light. Light is amplified."
    yield make_page(UNI_URL, make_html("Uni", "Welcome to the university.", home))
    yield make_outcome(UNI_URL + "gone", "error", status=404)
    yield make_page(UNI_URL + "physics/", make_html("Physics", "The department.", physics))
    yield make_page(
        UNI_URL + "physics/lasers", make_html("Lasers", lasers, [("/physics/stars-copy", "More")])
    )
    yield make_page(UNI_URL + "physics/stars", stars)
    yield make_page(UNI_URL + "physics/stars-copy", stars)
    yield make_page(
        UNI_URL + "physics/draft", make_html("Draft", "Secret light"), outcome="noindex"
    )
    yield make_page(UNI_URL + "arts/", make_html("Arts", "The faculty.", arts))
    yield make_page(
        UNI_URL + "arts/cafe", make_html("Café", "😀 A light lunch in Zürich. Park the automobile.")
    )
    yield make_page(
        UNI_URL + "arts/odd",
        make_html(UNSAFE_TITLE, "Peculiar &lt;script>window.ran=1&lt;/script>"),
    )
    yield make_page(UNI_URL + "arts/notes.txt", "Notes\nSculpture needs light.", "text/plain")
    yield make_page(UNI_URL + "news/", make_html("News", "All bulletins.", [("/", "Home"), *news]))
    up = '<link rel="up" href="/news/">'
    for path, label in news:
        yield make_page(
            UNI_URL + path[1:], make_html(label, f"Item n{path[6:]}.", [("/", "Home")], head=up)
        )
    yield make_page(
        "http://haus.de/",
        make_html("Start", "Alte Häuser und Gift. Light.", [(UNI_URL, "Uni")], "de"),
    )
    yield make_page(
        "http://daigaku.jp/", make_html("大学", "東京大学の図書館は広いです。", lang="ja")
    )
    yield make_page(
        "http://daxue.cn/", make_html("首页", "北京有很多图书馆，京东在这里。", lang="zh")
    )


def store_and_build(path, records, seeds=(), refresh="", finished=False):
    store_run(path, records, seeds, refresh, finished)
    with webatlas.open(path) as atlas:
        atlas.build(workers=1)
    return path


def run_cli(*arguments):
    return subprocess.run([*WEBATLAS_COMMAND, *map(str, arguments)], capture_output=True, text=True)


@contextmanager
def serve_app(data_path, *options):
    """Run `webatlas serve` on a free port and yield its origin."""
    command = [*WEBATLAS_COMMAND, "serve", "--data", str(data_path), "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.findall(r"(http://\S+)/ ", server.stderr.readline())[0]
        finally:
            server.terminate()
