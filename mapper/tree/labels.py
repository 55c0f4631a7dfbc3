"""Short names for pages: the title without the site name that every title repeats."""

import re
from collections import Counter
from urllib.parse import unquote

from webatlas.core.parsing.index_files import strip_index_filename
from webatlas.mapper.tree.model import PAGINATION_EVIDENCE, ParentChoice

_SEPARATOR = re.compile(
    r"(?=[\s:｜|])"  # avoids trying each alternative at most characters
    r"(?:\s+(?:[-|–—·•»«/>~]|::|--)\s+|:\s+|\s*[｜|]\s*|\s+(?=\())"
)
_MAX_SITE_NAME_PARTS = 4  # of a site name such as "Manual - Version 2 - Maker"
_MIN_SITE_NAME_LENGTH = 4
_MIN_FILLER_COUNT = 3


def compute_labels(
    urls: list[str], titles: list[str], headings: list[tuple[str, ...]], root: int
) -> list[str]:
    """Label each page by its title, or by a heading or its URL if the title is empty or common."""
    common_threshold = max(2, 0.3 * len(urls))
    separator_spans = [
        tuple(match.span() for match in _SEPARATOR.finditer(title)) for title in titles
    ]
    split_titles = list(zip(titles, separator_spans, strict=True))
    suffix_counts = Counter(
        title[start:] for title, spans in split_titles for start, _ in spans[-_MAX_SITE_NAME_PARTS:]
    )
    prefix_counts = Counter(
        title[:end] for title, spans in split_titles for _, end in spans[:_MAX_SITE_NAME_PARTS]
    )
    title_counts = Counter(titles)
    heading_counts = Counter(
        heading for page_headings in headings for heading in set(page_headings)
    )
    names = {
        part
        for text in suffix_counts
        if suffix_counts[text] >= common_threshold
        for part in _SEPARATOR.split(text)
    }
    site_name_pattern = _compile_site_name_pattern(
        names | {text for text, count in title_counts.items() if count > common_threshold}
    )

    labels = []
    for page, (title, spans) in enumerate(split_titles):
        if page == root and title:
            labels.append(title)
        elif not title or title_counts[title] > common_threshold:
            unique_headings = (
                heading for heading in headings[page] if heading_counts[heading] <= common_threshold
            )
            labels.append(next(unique_headings, None) or _extract_url_name(urls[page]))
        else:
            ends = (
                start
                for start, _ in spans[-_MAX_SITE_NAME_PARTS:]
                if suffix_counts[title[start:]] >= common_threshold
            )
            end = next(ends, len(title))
            starts = (
                stop
                for _, stop in spans[:_MAX_SITE_NAME_PARTS]
                if prefix_counts[title[:stop]] >= common_threshold
            )
            start = max((start for start in starts if start < end), default=0)
            label = title[start:end] or title
            labels.append(
                site_name_pattern.sub("", label) if spans and end == len(title) else label
            )
    return _strip_filler_words(labels, headings)


def _compile_site_name_pattern(names: set[str]) -> re.Pattern[str]:
    """Match a site's name after any separator, as in "News | Shop | Page 2"."""
    sorted_names = sorted(
        (name for name in names if len(name) >= _MIN_SITE_NAME_LENGTH), key=len, reverse=True
    )
    alternation = "|".join(map(re.escape, sorted_names)) or "(?!)"
    return re.compile(f"(?:{_SEPARATOR.pattern})(?:{alternation})(?=$|{_SEPARATOR.pattern})")


def _strip_filler_words(labels: list[str], headings: list[tuple[str, ...]]) -> list[str]:
    """Drop a word that titles add to their pages' headings, as in "Saws Archives"."""
    existing_labels = set(labels)
    names_by_filler: dict[str, dict[int, str]] = {}
    for page, label in enumerate(labels):
        name, _, word = label.rpartition(" ")
        if name in headings[page] and name not in existing_labels and word.isalpha():
            names_by_filler.setdefault(word, {})[page] = name
    stripped_labels = list(labels)
    for names in names_by_filler.values():
        if len(set(names.values())) >= _MIN_FILLER_COUNT:
            for page, name in names.items():
                stripped_labels[page] = name
    return stripped_labels


def adjust_sibling_labels(
    labels: list[str], headings: list[tuple[str, ...]], choices: list[ParentChoice]
) -> list[str]:
    """Disambiguate the labels of siblings, and strip their common prefix."""
    new_labels = _disambiguate_labels(labels, headings, [choice.parent for choice in choices])
    children_by_parent: dict[int, list[int]] = {}
    for page, choice in enumerate(choices):
        if choice.evidence != PAGINATION_EVIDENCE:
            children_by_parent.setdefault(choice.parent, []).append(page)
    for siblings in children_by_parent.values():
        if length := _measure_common_prefix([new_labels[page] for page in siblings]):
            for page in siblings:
                new_labels[page] = new_labels[page][length:]
    for page, (parent, _, evidence, _) in enumerate(choices):
        if evidence == PAGINATION_EVIDENCE:
            new_labels[page] = (
                new_labels[parent] if labels[page] == labels[parent] else labels[page]
            )
    return new_labels


def _measure_common_prefix(labels: list[str]) -> int:
    """Return the length of a first part such as "View forum - ", if all the labels have it."""
    match = _SEPARATOR.search(labels[0]) if len(set(labels)) > 1 else None
    if not match or not match[0].strip():  # a bracket only qualifies the name before it
        return 0
    prefix = labels[0][: match.end()]
    return match.end() * all(label.startswith(prefix) and label != prefix for label in labels)


def _disambiguate_labels(
    labels: list[str], headings: list[tuple[str, ...]], parents: list[int]
) -> list[str]:
    """Rename siblings that share a label by a heading that few other pages have."""
    label_counts = Counter(zip(parents, labels, strict=True))
    heading_counts = Counter(
        heading for page_headings in headings for heading in set(page_headings)
    )
    new_labels = list(labels)
    for page, label in enumerate(labels):
        if label_counts[parents[page], label] > 1:
            rare_headings = [heading for heading in headings[page] if heading_counts[heading] <= 2]
            if rare_headings and label not in rare_headings:
                new_labels[page] = rare_headings[0]
    return new_labels


def _extract_url_name(url: str) -> str:
    return unquote(strip_index_filename(url).rstrip("/").rpartition("/")[2])
