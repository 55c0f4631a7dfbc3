"""The files that a page or a style sheet loads: images, scripts, style sheets, fonts and media."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from webatlas.core.parsing.links import MAX_LINKS, LinkResolver, parse_navigation
from webatlas.core.parsing.markup import decode_body
from webatlas.core.utils.lazy_regex import compile_lazily

CSS_TYPE = "text/css"

_MAX_ALT_LENGTH = 200
# The `data-` attributes are those of lazy loaders.
_SRC_ATTRIBUTES = ("src", "data-src", "data-lazy-src", "data-original")
_SRCSET_ATTRIBUTES = ("srcset", "data-srcset", "data-lazy-srcset")
_BACKGROUND_ATTRIBUTES = dict.fromkeys(("background", "data-bg", "data-background-image"), "image")
_KINDS_BY_TAG = {
    "img": dict.fromkeys(_SRC_ATTRIBUTES + _SRCSET_ATTRIBUTES, "image"),
    "source": dict.fromkeys(_SRC_ATTRIBUTES, "media") | dict.fromkeys(_SRCSET_ATTRIBUTES, "image"),
    "video": dict.fromkeys(_SRC_ATTRIBUTES, "media") | {"poster": "image"},
    "audio": dict.fromkeys(_SRC_ATTRIBUTES, "media"),
    "track": {"src": "media"},
    "script": {"src": "script"},
    "input": {"src": "image"},
    "image": {"href": "image", "xlink:href": "image"},
    "use": {"href": "image", "xlink:href": "image"},
}
_KINDS_BY_RELATION = {
    "stylesheet": "style",
    "icon": "image",
    "apple-touch-icon": "image",
    "modulepreload": "script",
    "preload": "other",
    "manifest": "other",
}
_SOCIAL_IMAGE_PROPERTIES = ("og:image", "twitter:image")
_FILE_NAME = compile_lazily(r"[^\s{}()]*[./][^\s{}()]*")
# A candidate's URL may contain commas, but does not end in one.
_SRCSET_CANDIDATE = compile_lazily(r"([^\s,]\S*+)(?:(?<=,)|[^,]*+)")
_STRING = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
# Comments, other strings and namespaces are matched too, so that nothing is found inside them.
_CSS = compile_lazily(
    rf"/\*.*?(?:\*/|\Z)|@namespace[^;]*+|(?P<sheet>@import\s*+)?(?:url\(\s*+"
    rf"(?P<url>{_STRING}|(?:[^\s)\\]|\\.)*+)|(?P<string>{_STRING}))",
    re.I | re.S,
)
_CSS_ESCAPE = compile_lazily(r"\\(?:([0-9a-f]{1,5})\s?|(.))", re.I | re.S)
_FONT = compile_lazily(r"\.(?:woff2?|[ot]tf|eot)\b", re.I)


class Asset(NamedTuple):
    """A file that a page or a style sheet loads."""

    url: str
    kind: str  # image, script, style, font, media or other
    alt: str | None = None  # of an <img> that has the attribute


def extract_page_assets(url: str, body: bytes, content_type: str) -> list[Asset]:
    """Return the distinct assets of an HTML page, in document order."""
    from turbohtml import TokenType, tokenize  # slow to import, and few crawls check assets

    markup, encoding = decode_body(body, content_type)
    raw_assets: list[Asset] = []
    bases: list[str] = []
    templates: list[bool] = []  # for each open <template>, whether it is inert
    inert_depth, is_style = 0, False
    for token in tokenize(markup, capture_source=True):
        if is_style and token.type is TokenType.TEXT:
            raw_assets += _iter_css_assets(token.data or "")
        is_style = False
        if token.type is TokenType.END_TAG and token.tag == "template" and templates:
            inert_depth -= templates.pop()
        elif token.type is TokenType.START_TAG:
            tag, attributes = token.tag or "", dict(token.attrs or ())
            if tag == "template":
                templates.append("shadowrootmode" not in attributes)
                inert_depth += templates[-1]
            elif not inert_depth:
                is_style = tag == "style"
                raw_assets += _iter_tag_assets(tag, attributes)
                if tag == "base" and "href" in attributes:
                    bases.append(token.source or "")
    base = parse_navigation(url, bases[0], encoding).base if bases else url
    return _resolve_assets(raw_assets, LinkResolver(base, encoding))


def extract_stylesheet_assets(url: str, body: bytes) -> list[Asset]:
    return _resolve_assets(
        list(_iter_css_assets(body.decode(errors="replace"))), LinkResolver(url, "utf-8")
    )


def _iter_tag_assets(tag: str, attributes: dict[str, str]) -> Iterator[Asset]:
    kinds = _KINDS_BY_TAG.get(tag, {})
    alt = attributes.get("alt") if tag == "img" else None
    alt = alt and " ".join(alt.split())[:_MAX_ALT_LENGTH]
    for name, value in attributes.items():
        if name == "style":
            yield from _iter_css_assets(value)
        elif kind := kinds.get(name) or _BACKGROUND_ATTRIBUTES.get(name):
            if name in _SRCSET_ATTRIBUTES:
                yield from (
                    Asset(url.rstrip(","), kind, alt) for url in _SRCSET_CANDIDATE.findall(value)
                )
            elif not name.startswith("data-") or _FILE_NAME.fullmatch(value):
                yield Asset(value, kind, alt)
    if tag == "link":
        relations = attributes.get("rel", "").lower().split()
        if kind := next(filter(None, map(_KINDS_BY_RELATION.get, relations)), None):
            yield Asset(attributes.get("href", ""), kind)
    elif (
        tag == "meta"
        and attributes.get("property", attributes.get("name")) in _SOCIAL_IMAGE_PROPERTIES
    ):
        yield Asset(attributes.get("content", ""), "image")


def _iter_css_assets(css: str) -> Iterator[Asset]:
    for match in _CSS.finditer(css):
        if literal := match["url"] or (match["sheet"] and match["string"]):
            href = _CSS_ESCAPE.sub(_decode_css_escape, literal.strip("\"'"))
            yield Asset(href, "style" if match["sheet"] else guess_asset_kind(href))


def guess_asset_kind(url: str) -> str:
    """Infer from its file name the kind of an asset that a style sheet loads."""
    return "font" if _FONT.search(url) else "style" if ".css" in url else "image"


def _decode_css_escape(escape: re.Match[str]) -> str:
    return escape[2] or chr(int(escape[1], 16)).encode(errors="replace").decode()


def _resolve_assets(raw_assets: list[Asset], resolver: LinkResolver) -> list[Asset]:
    assets: dict[str, Asset] = {}
    # An empty URL loads nothing, and `#id` refers to an element of the page itself.
    files = (asset for asset in raw_assets if asset.url.strip()[:1] not in ("", "#"))
    for asset in islice(files, min(resolver.max_hrefs, MAX_LINKS)):
        url = resolver.resolve(asset.url)
        if url and (url not in assets or (asset.alt and not assets[url].alt)):
            assets[url] = asset._replace(url=url)
    return list(assets.values())
