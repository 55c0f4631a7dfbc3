"""The fingerprint of release 0.1, which its `compact` stored instead of the bodies it dropped.

Such a fingerprint can only be compared with one that is made the same way, so nothing here may
change. No text that users see comes from this module.
"""

import re
from functools import lru_cache
from hashlib import blake2b
from itertools import accumulate
from typing import Literal

from turbohtml import Document, Element, PlainText, Text, parse

from webatlas.core.parsing.documents.reader import read_document
from webatlas.core.parsing.markup import HTML_TYPES, decode_body, parse_media_type
from webatlas.extraction.content.parsing import ParseLimitError, parse_page

_INVISIBLE = (
    "script, style, noscript, template, svg, iframe, object, canvas, video, audio, select,"
    " textarea, datalist, dialog, a.headerlink"
)
_HIDDEN = "[hidden], [aria-hidden=true], [style*='display:none' i], [style*='display: none' i]"
_PROSE = "p, li, td, pre"
_FOOTER = "footer, [role=contentinfo], [id*=footer i], [class*=footer i]"
_MAIN = "main, [role=main]"
_ARTICLE = f"{_MAIN}, article"
_LANDMARKS = (
    "nav, menu, header, footer, aside, [role=navigation], [role=menu], [role=menubar],"
    " [role=search], [role=banner], [role=contentinfo], [role=complementary], [role=dialog],"
    " [role=alertdialog]"
)
_WITH_CLASS_OR_ID = (
    ":is(div, ul, ol, p, small, table, td, form, address):is([class], [id]),"
    " a[class*=skip], span[class*=copyright]"
)

# A class or id that marks an element as boilerplate, regardless of its content.
_BOILERPLATE = re.compile(
    r"((site|page|global|main|body|print|top|bottom|primary|left|right|region) )?"
    r"(footer|foot|copyright|colophon|breadcrumbs?|navbar|nav ?(header|footer)|masthead"
    r"|cookie (banner|notice|consent|bar)|skip ?(link|nav|to \w+)|last ?(updated?|modified|mod)"
    r"|ads?|advert(isement)?|ad (slot|banner|unit))"
    r"( (wrap|wrapper|container|inner|area|text|bottom))?"
)
_SIDEBAR = re.compile(r"((site|page|main|primary|left|right|region) )?side ?bar")
# Names that count only if the element is mostly links: a restaurant's "menu" is content.
_NAVIGATION = re.compile(
    r"(nav|navbar|navigation|menu|menubar|side ?bar|header|footer|crumbs?)\b"
    r"|\b(related|share|sharing|social|pager|pagination|toolbar|trending|popular)\b"
)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_MAX_MEASURED_CHARACTERS = 20_000_000  # bounds the repeated measuring of nested candidates
_LAYOUT = PlainText(layout="strict", bullet="")
_DATE_WORDS = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?"
    r"|fri|sat(?:ur)?|sun)(?:day)?|utc|gmt|[ecmp][sd]t|ces?t|[ap]m|at|on|in|of|ms|seconds?"
)
# A template's label, such as "Last updated", followed by a date, a time or a token.
_TIMESTAMP_OR_ID = re.compile(
    r"(?:©|\(c\)|\bcopyright|\blast (?:updated?|modified|changed|edited|reviewed|built|generated)"
    r"|(?:^\W*|\bpage (?:was )?)(?:updated|generated|rendered|served|built|printed|retrieved)"
    r"|^\W*(?:today is|current time|server time|stand:|zuletzt \w+ am|dernière mise à jour))"
    rf"(?:\W+|\d+(?:st|nd|rd|th|ms|[tzs])?|(?:{_DATE_WORDS})\b)++"
    r"|\b(?:(?:request|session|trace|ray|build)[ -]?id|csrf(?: token)?|nonce)\W+[\w-]{6,}",
    re.I,
)


def compute_legacy_fingerprint(body: bytes, content_type: str) -> str:
    """Return the fingerprint, or "" if `body` exceeds the current parser limits."""
    mime_type, description = parse_media_type(content_type), ""
    if mime_type in HTML_TYPES:
        try:
            title, description, text = _read_page(decode_body(body, content_type)[0])
        except ParseLimitError:
            return ""
    elif not mime_type.startswith("text/") or body.startswith((b"%PDF-", b"{\\rtf", b"PK\x03\x04")):
        document = read_document(body)
        title, description, text = (
            document.title,
            document.description,
            document.text.replace("\x02", ""),
        )
    else:
        text = decode_body(body, content_type)[0].replace("\r\n", "\n").strip()
        heading = re.search(r"^#{1,6} +(.*)", text, re.M) if mime_type == "text/markdown" else None
        title = heading[1] if heading else ""
    title, description = _normalize_line(title), _normalize_line(description)
    if not title and mime_type not in HTML_TYPES:
        title = _normalize_line(text.lstrip("#=-*_ \t\r\n").partition("\n")[0])[:120]
    lines = text.split("\n")
    for index in {*range(len(lines))[:3], *range(len(lines))[-3:]}:
        if len(lines[index]) <= 200:
            lines[index] = _TIMESTAMP_OR_ID.sub(" ", lines[index])
    words = b" ".join(" ".join(lines).encode(errors="replace").split())
    return blake2b(f"{title}\0{description}\0".encode() + words, digest_size=8).hexdigest()


def _normalize_line(text: str) -> str:
    return " ".join(text[:20_000].split())[:2000]


def _read_page(markup: str) -> tuple[str, str, str]:
    tree = parse_page(markup)
    meta: dict[str, str] = {}
    for tag in tree.select("meta[content]"):
        name = tag.attr("name") or tag.attr("property") or tag.attr("http-equiv") or ""
        if value := (tag.attr("content") or "").strip():
            meta.setdefault(name.lower(), value)
    names = ("description", "og:description", "twitter:description", "dc.description")
    description = next((meta[name] for name in names if name in meta), "")
    heading = tree.select_one("title:not(svg title)")
    title = heading.text if heading else ""
    if root := _extract_visible_root(tree):
        _remove_boilerplate(root)
        if not any(root.stripped_strings) and (root := _extract_visible_root(parse(markup))):
            root.remove(_FOOTER)
    return title, description, _to_plain_text(root) if root else ""


def _extract_visible_root(document: Document) -> Element | None:
    body = document.select_one("body")
    if body is None:
        return None
    body.remove(_INVISIBLE)
    for element in body.select(_HIDDEN):
        if not element.select_one(_PROSE):  # closed tabs and accordions are content
            element.decompose()
    main_elements = [main for main in body.select(_MAIN)[:10] if any(main.stripped_strings)]
    return (
        main_elements[0]
        if main_elements and all(main_elements[0] in (m, *m.ancestors) for m in main_elements)
        else body
    )


def _to_plain_text(root: Element) -> str:
    """Return the text of `root`, with one line for a table's row. This changes `root`."""
    for cell in root.select(":is(td, th) + :is(td, th)"):
        cell.insert(0, Text(" | "))
    # The library would pad each cell to its column's width, which takes quadratic space.
    _convert_to_divs(root.select("table, caption, tr"))
    return re.sub(r"\n[\s|]*\n", "\n", f"\n{root.to_text(_LAYOUT)}\n").strip()


def _convert_to_divs(elements: list[Element]) -> None:
    for element in elements:
        element.tag = "div"


def _remove_boilerplate(root: Element) -> None:
    for element in root.select(_LANDMARKS):
        if _is_boilerplate(element):
            _remove_element(element)
    measured_length = 0
    for element in root.select(_WITH_CLASS_OR_ID):
        if not (category := _classify_by_name(element.attr("class"), element.attr("id"))):
            continue
        if category == "boilerplate" or (category == "sidebar" and not element.closest(_ARTICLE)):
            if not element.closest("pre, code"):
                _remove_element(element)
        elif measured_length < _MAX_MEASURED_CHARACTERS:
            measured_length += len(element.text)
            if _is_mostly_links(element) and not element.select_one("h1"):
                _remove_element(element)


def _is_boilerplate(landmark: Element) -> bool:
    match "footer" if landmark.attr("role") == "contentinfo" else landmark.tag:
        case "header":
            return not landmark.closest(f"{_ARTICLE}, section")
        case "footer":
            return not landmark.closest("blockquote, figure")
        case "aside":
            return not landmark.closest(_ARTICLE) or _is_mostly_links(landmark)
    # Some sites set a landmark role on the sections of their main text.
    is_inside = landmark.tag != "nav" and landmark.closest(_ARTICLE)
    return not is_inside or _is_mostly_links(landmark)


def _remove_element(element: Element) -> None:
    """Remove `element` but keep its <h1>. One that wraps the whole article stays."""
    heading = element.select_one("h1")
    if heading is None:
        element.decompose()
    elif not element.select_one("article") and len(element.select("p")) < 2:
        element.replace_with(heading)


def _is_mostly_links(element: Element) -> bool:
    half_length = _count_characters(element) / 2
    return any(
        link_length > half_length
        for link_length in accumulate(map(_count_characters, element.select("a[href]")))
    )


def _count_characters(element: Element) -> int:
    return len("".join(element.text.split()))


@lru_cache(maxsize=4096)
def _classify_by_name(
    classes: str | None, id: str | None
) -> Literal["boilerplate", "sidebar", "suspect", None]:
    names = f"{classes or ''} {id or ''}"[:500].split()
    names = [" ".join(_WORDS.findall(name)).lower() for name in names]
    if any(map(_BOILERPLATE.fullmatch, names)):
        return "boilerplate"
    if any(map(_SIDEBAR.fullmatch, names)):
        return "sidebar"
    return "suspect" if any(map(_NAVIGATION.search, names)) else None
