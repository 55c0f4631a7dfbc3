"""Find the breadcrumb trail that a page declares in JSON-LD, microdata, RDFa or class names."""

from typing import Any

import msgspec
from turbohtml import Document

_MAX_BREADCRUMB_LENGTH = 12  # an element with more links only wraps the trail
_MAX_BREADCRUMB_ELEMENTS = 50  # each is searched for links, and they may be nested
_BREADCRUMB_SELECTOR = ",".join(
    f"[{attribute}*=crumb i]" for attribute in ("class", "id", "aria-label", "itemtype", "typeof")
)


def extract_html_breadcrumbs(document: Document) -> list[str]:
    """Return the hrefs of the links marked as breadcrumbs, from the top down."""
    hrefs: dict[str, None] = {}
    for element in document.select(_BREADCRUMB_SELECTOR)[:_MAX_BREADCRUMB_ELEMENTS]:
        links = element.select("a[href]")
        if len(links) <= _MAX_BREADCRUMB_LENGTH and element.tag not in ("body", "html"):
            for link in links:
                if link.attr("rel") not in ("next", "prev", "nofollow"):
                    hrefs[link.attr("href") or ""] = None
    return list(hrefs)[:_MAX_BREADCRUMB_LENGTH]


def extract_json_breadcrumbs(script: str) -> list[str]:
    """Return the hrefs of the first BreadcrumbList in a JSON-LD script, from the top down."""
    if "BreadcrumbList" not in script:
        return []
    try:
        # Templates leave raw line breaks inside strings.
        pending = [msgspec.json.decode(" ".join(script.split()))]
    except msgspec.DecodeError, RecursionError, UnicodeError:
        return []
    for value in pending:
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            items = value.get("itemListElement")
            if "BreadcrumbList" in str(value.get("@type")) and isinstance(items, list):
                list_items = sorted(
                    (item for item in items if isinstance(item, dict)), key=_get_position
                )
                return [href for list_item in list_items if (href := _get_href(list_item))][
                    -_MAX_BREADCRUMB_LENGTH:
                ]
            pending += value.values()
    return []


def _get_position(list_item: dict[str, Any]) -> int:
    position = str(list_item.get("position"))[:9]
    return int(position) if position.isdecimal() else 0


def _get_href(list_item: dict[str, Any]) -> str | None:
    item = list_item.get("item") or list_item.get("url")
    if isinstance(item, dict):
        item = item.get("@id") or item.get("url")
    return item if isinstance(item, str) else None
