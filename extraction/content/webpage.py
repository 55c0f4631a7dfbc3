"""An HTML page as text or as Markdown, with its metadata."""

from turbohtml import Document as Tree
from turbohtml import Element

from webatlas.core.models.text_rules import NO_RULES, TextRules
from webatlas.core.parsing.documents.reader import MAX_FIELD_LENGTH, MAX_ITEM_COUNT, Document
from webatlas.core.parsing.urls import resolve_url
from webatlas.extraction.content.main_content import extract_main_content
from webatlas.extraction.content.metadata import read_metadata
from webatlas.extraction.content.model import ContentModel
from webatlas.extraction.content.parsing import parse_page
from webatlas.extraction.content.serialization import to_markdown, to_plain_text

_OTHER_PAGE_LINK = "a[href]:not([href*='#'])"
_MIN_LISTING_ITEMS = 3
_MAX_TEASER_LENGTH = 700  # characters


def read_webpage(
    markup: str,
    rules: TextRules = NO_RULES,
    tree: Tree | None = None,
    model: ContentModel | None = None,
) -> Document:
    """Return the metadata, headings and main text of a page. A given `tree` is modified."""
    tree = tree or parse_page(markup)
    page = read_metadata(tree)
    if root := extract_main_content(tree, markup, page, rules, model):
        headings = root.select("h1, h2, h3, h4, h5, h6")[:MAX_ITEM_COUNT]
        page.text = to_plain_text(root)
        page.headings = [
            heading.text[:MAX_FIELD_LENGTH].replace("\xad", "") for heading in headings
        ]
        page.is_listing = _is_listing(root, headings, page.text)
    return page


def read_webpage_markdown(
    markup: str, url: str, encoding: str, rules: TextRules, exact_times: bool = False
) -> Document:
    """Return a page's Markdown. With `exact_times`, each <time> is replaced by its `datetime`."""
    tree = parse_page(markup)
    page = read_metadata(tree)
    if base := tree.select_one("base[href]"):
        url = resolve_url(url, base.attr("href") or "", encoding) or url
    if exact_times:
        for time in tree.select(":is(time, relative-time, time-ago)[datetime]"):
            time.set_text(time.attr("datetime") or "")
    if root := extract_main_content(tree, markup, page, rules):
        page.markdown = to_markdown(root, url, encoding)
    return page


def _is_listing(root: Element, headings: list[Element], text: str) -> bool:
    """Return whether the content is mostly links, or teasers under linked headings."""
    teaser_count = sum(
        bool(heading.select_one(_OTHER_PAGE_LINK) or heading.closest(_OTHER_PAGE_LINK))
        for heading in headings
    )
    if teaser_count >= max(_MIN_LISTING_ITEMS, len(headings) / 2, len(text) / _MAX_TEASER_LENGTH):
        return True
    links = root.select("a[href]:not([href^='#'])")
    link_length = sum(len(" ".join(link.text.split())) for link in links)
    return len(links) >= _MIN_LISTING_ITEMS and link_length > 0.45 * len(text)
