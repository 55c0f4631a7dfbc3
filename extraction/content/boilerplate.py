"""Removes elements whose tag, role, class or id marks them as boilerplate."""

import re
from functools import lru_cache
from itertools import accumulate
from typing import Literal

from turbohtml import Element

from webatlas.extraction.content.visible import get_class_and_id

_FOOTNOTES = (
    "[role=doc-endnotes], [role=doc-footnote], [role=doc-endnote], [role=doc-bibliography],"
    " [class*=footnote i], [id*=footnote i], [class*=endnote i], ol.references"
)
_MAIN = "main, [role=main]"
_ARTICLE = f"{_MAIN}, article"
_EXPLICIT_BOILERPLATE = (
    "nav, footer, dialog, #respond, [class*=cookie i], [id*=cookie i], [aria-label*=cookie i],"
    " [role]:is([role=navigation], [role=contentinfo], [role=dialog], [role=alertdialog])"
)
_NAVIGATION_BARS = "[class*=breadcrumb], [id*=breadcrumb], .navheader, .navfooter"
_LANDMARKS = (
    "menu, header, footer, aside, [role=menu], [role=menubar], [role=search], [role=banner],"
    " [role=complementary]"
)
_WITH_CLASS_OR_ID = (
    ":is(div, section, ul, ol, p, small, table, td, form, address):is([class], [id]),"
    " a[class*=skip], span[class*=copyright]"
)
_HEADINGS = "h1, h2, h3, h4, h5, h6"
_COOKIE_NOTICE = re.compile(r"banner|notice|consent|bar\b|law|popup|message|dialog|warning", re.I)

# A class or id that marks an element as boilerplate, regardless of its content.
_BOILERPLATE = re.compile(
    r"((site|page|global|main|body|print|top|bottom|primary|left|right|region|footer) )?"
    r"(footer|foot|copyright|colophon|breadcrumbs?|navbar|nav ?(header|footer)|masthead"
    r"|skip ?(link|nav|to \w+)|last ?(updated?|modified|mod)|comment ?(form|respond)"
    r"|newsletter( (signup|form|box))?|ads?|advert(isement)?|ad (slot|banner|unit))"
    r"( (wrap|wrapper|container|inner|area|text|bottom|root))?"
)
_SIDEBAR = re.compile(r"((site|page|main|primary|left|right|region) )?side ?bar")
# Names that count only if the element is mostly links: a restaurant's "menu" is content.
_NAVIGATION = re.compile(
    r"(nav|navbar|navigation|menu|menubar|side ?bar|header|footer|crumbs?)\b"
    r"|\b(related|share|sharing|social|pager|pagination|toolbar|trending|popular)\b"
)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_GENERATED_SUFFIX = re.compile(r"__[\w-]{5}\b")  # of CSS modules: Footer_footer__x7Kq2
_MAX_MEASURED_CHARACTERS = 20_000_000  # bounds the repeated measuring of nested candidates
_MIN_ARTICLE_LENGTH = 300  # letters
_MAX_NAVIGATION_BARS = 50  # each is measured, and they may be nested


def remove_explicit_boilerplate(body: Element) -> None:
    """Remove what is never content: menus, the page's footer, dialogs and cookie notices."""
    for element in body.select(_EXPLICIT_BOILERPLATE):
        role = element.attr("role")
        if element.tag in ("nav", "dialog") or role in ("dialog", "alertdialog"):
            _remove_element(element)
        elif element.tag == "footer" or role == "contentinfo":
            if not element.closest(f"{_ARTICLE}, blockquote, figure") and not _has_footnotes(
                element
            ):
                _remove_element(element)
        elif role == "navigation":
            # Some sites set this role on the sections of their main text.
            if not element.closest(_ARTICLE) or _is_mostly_links(element):
                _remove_element(element)
        elif element.attr("id") == "respond":
            if element.select_one("form") or element.has_class("comment-respond"):
                _remove_element(element)
        elif _is_cookie_notice(element):
            _remove_element(element)


def remove_navigation_bars(root: Element) -> Element:
    """Remove breadcrumbs and "previous"/"next" bars from the selected content `root`.

    This runs after the model, which uses them to locate the start and end of the text.
    """
    navigation_bars = root.select(_NAVIGATION_BARS)[:_MAX_NAVIGATION_BARS]
    max_length = min(_MIN_ARTICLE_LENGTH, _count_characters(root) / 2) if navigation_bars else 0
    for element in navigation_bars:
        # Themes also use these names on elements that contain a title or the whole page.
        if not element.select_one(f"{_HEADINGS}, pre") and _count_characters(element) < max_length:
            element.decompose()
    return root


def remove_likely_boilerplate(body: Element) -> Element:
    """Return the content element, without the descendants that are named as boilerplate.

    An unmarked list of links stays.
    """
    main_elements = [main for main in body.select(_MAIN)[:10] if any(main.stripped_strings)]
    root = (
        main_elements[0]
        if main_elements and all(main_elements[0] in (m, *m.ancestors) for m in main_elements)
        else body
    )
    measured_length = 0
    candidates = [(element, _classify_landmark(element)) for element in root.select(_LANDMARKS)]
    candidates += [
        (e, _classify_by_name(get_class_and_id(e))) for e in root.select(_WITH_CLASS_OR_ID)
    ]
    candidates = [(element, category) for element, category in candidates if category]
    min_article_length = (
        max(_MIN_ARTICLE_LENGTH, _count_characters(root) * 2 // 3) if candidates else 0
    )
    for element, category in candidates:
        if measured_length > _MAX_MEASURED_CHARACTERS or element.closest("pre, code"):
            continue
        measured_length += len(element.text)
        if _is_section(element) or _has_footnotes(element):
            continue
        if _is_mostly_links(element):
            if category != "suspect" or not element.select_one("h1"):
                _remove_element(element)
        elif category == "boilerplate" or (category == "sidebar" and not element.closest(_ARTICLE)):
            # An element with most of the page's text is content, regardless of its name.
            is_article = _count_characters(element) >= min_article_length
            if not is_article:
                _remove_element(element)
    return root


type _Category = Literal["boilerplate", "sidebar", "suspect", None]


def _classify_landmark(landmark: Element) -> _Category:
    match landmark.tag:
        case "header":
            return None if landmark.closest(f"{_ARTICLE}, section") else "boilerplate"
        case "footer":
            return None if landmark.closest("blockquote, figure") else "boilerplate"
    return "sidebar"


@lru_cache(maxsize=4096)
def _classify_by_name(names: str) -> _Category:
    phrases = [_normalize_name(name) for name in _GENERATED_SUFFIX.sub("", names).split()]
    if any(map(_BOILERPLATE.fullmatch, phrases)):
        return "boilerplate"
    if any(map(_SIDEBAR.fullmatch, phrases)):
        return "sidebar"
    return "suspect" if any(map(_NAVIGATION.search, phrases)) else None


def _normalize_name(name: str) -> str:
    return " ".join(_WORDS.findall(name[:200])).lower()


def _is_section(element: Element) -> bool:
    """Return whether the id of `element` is derived from its heading, as "copyright" may be."""
    if not (id := element.attr("id")) or not (heading := element.select_one(_HEADINGS)):
        return False
    return _normalize_name(id) == _normalize_name(heading.text) and not _is_mostly_links(element)


def _has_footnotes(element: Element) -> bool:
    return element.matches(_FOOTNOTES) or bool(element.select_one(_FOOTNOTES))


def _is_cookie_notice(element: Element) -> bool:
    label = element.attr("aria-label") or ""
    names = (name for name in get_class_and_id(element).split() if "cookie" in name.lower())
    is_named = "cookie" in label.lower() or any(map(_COOKIE_NOTICE.search, names))
    if not is_named or element.select_one(f"h1, {_ARTICLE}") or _is_section(element):
        return False
    return "cookie" in element.text.lower() or bool(element.select_one("button"))


def _remove_element(element: Element) -> None:
    """Remove `element` but keep its <h1>. One that wraps the whole article stays."""
    heading = element.select_one("h1")
    if heading is None:
        if not element.select_one(_MAIN):
            element.decompose()
    elif not element.select_one("article") and len(element.select("p")) < 2 and element.parent:
        element.replace_with(heading)


def _is_mostly_links(element: Element) -> bool:
    half_length = _count_characters(element) / 2
    return any(
        link_length > half_length
        for link_length in accumulate(map(_count_characters, element.select("a[href]")))
    )


def _count_characters(element: Element) -> int:
    return len("".join(element.text.split()))
