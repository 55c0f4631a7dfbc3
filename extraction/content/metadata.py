"""Extracts a page's declared title, description, keywords, author, language and date."""

import re
from contextlib import suppress
from datetime import date

from turbohtml import Document as Tree

from webatlas.core.parsing.documents.reader import Document

# The names and properties of <meta> for each field, the best first.
_META_NAMES = {
    "description": ("description", "og:description", "twitter:description", "dc.description"),
    "keywords": ("keywords", "news_keywords", "citation_keywords", "dc.subject"),
    "author": ("author", "citation_author", "dc.creator", "dcterms.creator", "article:author"),
    "language": ("content-language", "language", "dc.language", "og:locale"),
}
_DATE_META_NAMES = """
article:published_time datepublished citation_publication_date citation_date dcterms.issued
dc.date.issued og:published_time parsely-pub-date pubdate publishdate publish-date publish_date
dcterms.created dc.date dcterms.date date
"""
_DATE_IN_JSON = re.compile(r'"datePublished"\s*:\s*"([^"]{8,60})"')
_DATE_SELECTOR = "[itemprop=datePublished], time[pubdate], time[class*=publish], .published"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_DATE_PATTERNS = [
    re.compile(pattern, re.I)
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"{_MONTH} (?P<day>\d\d?)\w*,? (?P<year>\d{{4}})",
        rf"(?P<day>\d\d?)\w* {_MONTH},? (?P<year>\d{{4}})",
    )
]
_MIN_YEAR = 1500  # templates fill in the year 1 for no date


def read_metadata(tree: Tree) -> Document:
    """Return a `Document` with metadata but no text. `tree` must still contain its scripts."""
    page = Document()
    meta: dict[str, str] = {}
    json_scripts, titles, times = [], [], []
    for tag in tree.select("meta[content], title, time, script[type*='ld+json']"):
        match tag.tag:
            case "meta":
                name = tag.attr("name") or tag.attr("property") or tag.attr("http-equiv")
                if value := (tag.attr("content") or "").strip():
                    meta.setdefault((name or tag.attr("itemprop") or "").lower(), value)
            case "title":
                titles.append(tag)
            case "time":
                times.append(tag)
            case _:
                json_scripts.append(tag)
    for field, names in _META_NAMES.items():
        setattr(page, field, next((meta[name] for name in names if name in meta), ""))
    if root := tree.root:
        page.language = root.attr("lang") or root.attr("xml:lang") or page.language
    page.title = next((title.text for title in titles if not title.closest("svg")), "")
    dates = [meta[name] for name in _DATE_META_NAMES.split() if name in meta]
    if not dates:
        dates = [
            date_text
            for script in json_scripts
            for date_text in _DATE_IN_JSON.findall(script.text)[:1]
        ]
    if not dates:
        date_elements = tree.select(_DATE_SELECTOR)[:50]
        date_elements = date_elements or [
            time for time in times[:50] if time.closest("article, main")
        ]
        # Many dates are those of a listing's items, unless the page is one article.
        if len(date_elements) < 3 or len(tree.select("article")) == 1:
            dates = [
                tag.attr("datetime") or tag.attr("content") or tag.text for tag in date_elements[:1]
            ]
    page.published = next(filter(None, map(_parse_date, dates)), "")
    return page


def _parse_date(text: str) -> str:
    for pattern in _DATE_PATTERNS:
        if (match := pattern.search(text[:100])) and int(match["year"]) >= _MIN_YEAR:
            month = match["month"].lower()
            with suppress(ValueError):
                month_number = int(month) if month.isdigit() else _MONTHS.index(month) + 1
                return date(int(match["year"]), month_number, int(match["day"])).isoformat()
    return ""
