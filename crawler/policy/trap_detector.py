"""Detects crawler traps by the new content that each URL pattern yields. See docs/crawling.md.

Pages with new content are finite, and so are their links. A crawl can be infinite only through
pages without new content, so only their links are *suspect*, along with links to other views of
the same page. A suspect URL is rejected once its pattern's cost reaches `PATTERN_BUDGET`.
"""

import re
import time
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from urllib.parse import unquote
from zlib import crc32

import msgspec

from webatlas.core.models.outcomes import PAGE_OUTCOMES, Outcome, Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Visit
from webatlas.core.parsing.markup import HTML_TYPES, decode_body, parse_media_type
from webatlas.core.parsing.urls import get_host, get_request_target
from webatlas.crawler.policy.content_features import ContentFeatures, extract_content_features
from webatlas.crawler.policy.patterns import (
    compute_url_patterns,
    detect_repetition,
    extract_page_name,
    is_refinement,
    strip_punctuation,
)


class PageCost(IntEnum):
    """The amount of `PATTERN_BUDGET` that a page consumes."""

    NEW_CONTENT = 0  # new words, images or numbers, which reset the pattern's total cost
    MINOR_CHANGE = 1  # one or two different numbers, or a copy of another page
    NO_NEW_CONTENT = 8
    UTILITY_PAGE = 24  # a placeholder page, or a form or notice that is marked noindex
    CATCH_ALL = 48  # a byte-identical duplicate


PATTERN_BUDGET = 72 * PageCost.NO_NEW_CONTENT
TRAP_DETAIL_PREFIX = "no new content in the URL pattern "

_MIN_PATTERN_PAGES = 8  # With this many pages, a pattern is evaluated apart from its parent.
_INITIAL_SKIP_COUNT, _INITIAL_QUERY_SKIP_COUNT = 32, 4  # A section's first pages are not analyzed.
_SMALL_PAGE_BYTES = 4096  # A page up to this size is cheap to analyze.
_MAX_SKIP_COUNT, _MAX_QUERY_SKIP_COUNT = 256, 64
_MAX_EMPTY_COUNT = 16  # After this many consecutive empty pages, links to more are not productive.
_MAX_VIEW_COUNT = 3  # More links of one pattern on a page are a listing, not views of the page.
_INITIAL_SAMPLE_COUNT = 4
# The number of characters after the heading, and the new word count that they must exceed.
_EXCERPT_LENGTH, _EXCERPT_WORD_THRESHOLD = 3000, 30
_LONG_PAGE_LENGTH, _EXCERPT_PHRASE_COUNT = 30_000, 100
_NEW_WORD_THRESHOLD, _MIN_NEW_NUMBERS, _MAX_COPY_COUNT = 2, 3, 3
_MAX_PATTERN_COUNT, _MAX_SEEN_BYTES, _MAX_NUMBER_COUNT = 256, 64 * 1024, 64

_PLACEHOLDER_OUTCOMES = frozenset({Outcome.SOFT_404, Outcome.SIGN_IN, Outcome.PARKED})
_YEAR = re.compile(r"(?<!\d)(2\d{3})[-/_.](?:0?[1-9]|1[0-2])(?!\d)|\b(?:year|y)=(\d{4})\b")


class PatternStats(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """The counters of one URL pattern."""

    page_count: int = 0
    new_page_streak: int = 0  # consecutive analyzed pages with new content
    skip_count: int = 0  # upcoming pages that are not analyzed
    total_cost: int = 0  # compared with `PATTERN_BUDGET`
    empty_count: int = 0  # consecutive URLs without unique content
    candidate_count: int = 0  # over-budget URLs that were considered for sampling


class TrapDetector(msgspec.Struct, omit_defaults=True):
    """The trap detection state of one host. Field names are stored."""

    accounts: dict[str, PatternStats] = {}  # least recently used first
    seen: bytearray = bytearray()  # 4-byte hashes of phrases, images and whole pages
    figures: list[str] = []  # the numbers of the last analyzed page that had any
    has_indexable: bool = False
    has_idle_links: bool = False  # A page without new content has had new links.

    def should_postpone(self, queued_request: QueuedRequest) -> bool:
        """Whether `queued_request` should move to the back of its host's queue."""
        metadata = queued_request.metadata
        if not metadata.suspect or metadata.postponed:
            return False
        patterns = compute_url_patterns(get_request_target(queued_request.url))
        return self._select_pattern(patterns)[1].total_cost >= PATTERN_BUDGET

    def check_request(self, queued_request: QueuedRequest) -> Rejection | None:
        """Return a rejection if `queued_request` is part of a trap, else None."""
        target = get_request_target(queued_request.url)
        if detail := detect_repetition(target):
            return Rejection(Outcome.TRAP, detail, Reason.REPETITIVE_URL)
        if not queued_request.metadata.postponed:
            return None
        patterns = compute_url_patterns(target)
        pattern, stats = self._select_pattern(patterns)
        if not stats.page_count:  # An earlier run rejected it, and its statistics are lost.
            for name in patterns:
                self._get_or_create_stats(name).total_cost = PATTERN_BUDGET
            stats = self.accounts[pattern]
        if stats.total_cost < PATTERN_BUDGET:
            return None
        stats.candidate_count += 1
        # Sample at exponential intervals, so that infinitely many URLs cost few requests.
        is_sample = (
            stats.candidate_count <= _INITIAL_SAMPLE_COUNT or stats.candidate_count.bit_count() == 1
        )
        if is_sample:
            return None
        detail = TRAP_DETAIL_PREFIX + pattern
        return Rejection(Outcome.TRAP, detail, Reason.NO_NEW_CONTENT, trap_pattern=pattern)

    def record_visit(
        self, queued_request: QueuedRequest, visit: Visit, body: bytes, links: list[str]
    ) -> set[str]:
        """Add the cost of `visit` to its patterns. Return the new `links` that are suspect."""
        target = get_request_target(visit.url)
        patterns = compute_url_patterns(target)
        all_stats = [self._get_or_create_stats(pattern) for pattern in patterns]
        if (
            visit.outcome not in PAGE_OUTCOMES
            and visit.outcome not in _PLACEHOLDER_OUTCOMES
            and not links
        ):
            for stats in all_stats:
                stats.empty_count += 1
            return set()
        self.has_indexable |= visit.outcome is Outcome.STORED
        is_first = not self.seen
        # A page without new links cannot prolong the crawl, and a large one is slow to analyze.
        is_dead_end = not (links or self.has_idle_links or queued_request.metadata.suspect)
        is_skipped = (
            is_dead_end and len(body) > _SMALL_PAGE_BYTES and visit.outcome is Outcome.STORED
        )
        cost = (
            None if is_skipped else self._compute_page_cost(queued_request, visit, body, patterns)
        )
        for stats in all_stats:
            stats.page_count += 1
        host = get_host(visit.url)
        same_host_targets = {
            link: get_request_target(link) for link in links if get_host(link) == host
        }
        views = _find_view_links(target, same_host_targets)
        # The first analyzed page always counts as new, so it is no evidence.
        if cost is None or (cost is PageCost.NEW_CONTENT and is_first):
            return set(links) if queued_request.metadata.postponed else views
        if cost is PageCost.NEW_CONTENT:
            trusted_links = set(links) - views
        else:
            self.has_idle_links |= bool(links)
            other_links = same_host_targets.keys() - views
            trusted_links = {
                link
                for link in other_links
                if self._is_content_link(same_host_targets[link], patterns, cost)
            }
        for stats in all_stats:
            _update_stats(stats, cost, cost is PageCost.NEW_CONTENT or bool(trusted_links), target)
        return set(links) - trusted_links

    def _compute_page_cost(
        self, queued_request: QueuedRequest, visit: Visit, body: bytes, patterns: tuple[str, ...]
    ) -> PageCost | None:
        """Return the page's cost, or None if its analysis is skipped to save CPU time."""
        target = get_request_target(visit.url)
        if visit.outcome in _PLACEHOLDER_OUTCOMES or (
            self.has_indexable and _is_utility_page(visit, target)
        ):
            return PageCost.UTILITY_PAGE
        if _is_far_future(target):
            return PageCost.NO_NEW_CONTENT
        stats = self._select_pattern(patterns)[1]
        if stats.skip_count and not queued_request.metadata.suspect:
            stats.skip_count -= 1
            return None
        skip_count = _INITIAL_QUERY_SKIP_COUNT if "?" in target else _INITIAL_SKIP_COUNT
        is_skippable = len(body) > _SMALL_PAGE_BYTES and visit.outcome is not Outcome.DUPLICATE
        if (
            is_skippable
            and self.accounts[patterns[-1]].page_count < skip_count
            and not queued_request.metadata.postponed
        ):
            return None
        if parse_media_type(visit.content_type) not in HTML_TYPES:
            return (
                PageCost.NEW_CONTENT if self._add_if_new(visit.digest) else PageCost.NO_NEW_CONTENT
            )
        markup = decode_body(body, visit.content_type)[0]
        for excerpt in _iter_excerpt_features(markup, target):
            if self._count_new_words(excerpt, _EXCERPT_WORD_THRESHOLD) > _EXCERPT_WORD_THRESHOLD:
                return PageCost.NEW_CONTENT
        cost = self._compute_feature_cost(extract_content_features(markup, target), target)
        is_catch_all = cost is PageCost.NO_NEW_CONTENT and visit.outcome is Outcome.DUPLICATE
        return PageCost.CATCH_ALL if is_catch_all else cost

    def _count_new_words(self, features: ContentFeatures, threshold: int = 0) -> int:
        """Estimate the new word count. Add the phrases to `seen` if it exceeds `threshold`."""
        new_phrases = [text for text in set(features.phrases) if _hash_text(text) not in self.seen]
        if (count := sum(len(text) // 6 + 1 for text in new_phrases)) > threshold:
            self.seen += b"".join(map(_hash_text, new_phrases))
            del self.seen[:-_MAX_SEEN_BYTES]
        return count

    def _compute_feature_cost(self, features: ContentFeatures, target: str) -> PageCost:
        new_word_count = self._count_new_words(features)
        media_keys = [_compute_media_key(url, target) for url in features.media_urls]
        new_media_count = sum(map(self._add_if_new, media_keys))
        new_url_count = sum(map(self._add_if_new, set(features.media_urls) - set(media_keys)))
        page_hash = _hash_text("\n".join(["", *features.phrases]))
        if (times_seen := self.seen.count(page_hash)) < _MAX_COPY_COUNT:
            self.seen += page_hash
        # A second version of a site repeats each page once, but a trap repeats one indefinitely.
        is_copy = "?" not in target and times_seen < _MAX_COPY_COUNT
        new_number_count = self._count_new_numbers(features.numbers, has_known_words=times_seen > 0)
        del self.seen[:-_MAX_SEEN_BYTES]
        if (
            new_word_count > _NEW_WORD_THRESHOLD
            or new_media_count
            or new_number_count >= _MIN_NEW_NUMBERS
        ):
            return PageCost.NEW_CONTENT
        return (
            PageCost.MINOR_CHANGE
            if new_word_count or new_url_count or new_number_count or is_copy
            else PageCost.NO_NEW_CONTENT
        )

    def _count_new_numbers(self, numbers: list[str], has_known_words: bool) -> int:
        """Count the `numbers` that are new.

        A new combination of known numbers counts only if `has_known_words`, as in a results table.
        With different words, such numbers belong to known items in a new order, such as prices.
        """
        distinct = sorted({number[:20] for number in numbers})[:_MAX_NUMBER_COUNT]
        count = sum(self._add_if_new(f"#{number}") for number in distinct)
        if distinct and self._add_if_new(" ".join(distinct)) and has_known_words:
            count = max(count, len(set(distinct).difference(self.figures)))
        self.figures = distinct or self.figures
        return count

    def _is_content_link(self, link: str, patterns: tuple[str, ...], cost: PageCost) -> bool:
        """Whether `link` has a different pattern, and one that yields content."""
        link_patterns = compute_url_patterns(link)
        if link_patterns[0] == patterns[0] or (cost is PageCost.UTILITY_PAGE and "&" in link):
            return False
        link_stats = (self.accounts.get(pattern) for pattern in link_patterns)
        stats = next(
            (a for a in link_stats if a and max(a.page_count, a.empty_count) >= _MIN_PATTERN_PAGES),
            None,
        )
        return stats is None or stats.empty_count < _MAX_EMPTY_COUNT

    def _add_if_new(self, text: str) -> bool:
        if is_new := (key := _hash_text(text)) not in self.seen:
            self.seen += key
        return is_new

    def _select_pattern(self, patterns: tuple[str, ...]) -> tuple[str, PatternStats]:
        """Return the narrowest pattern with `_MIN_PATTERN_PAGES` pages, or else the widest."""
        for pattern in patterns[:-1]:
            if (stats := self.accounts.get(pattern)) and stats.page_count >= _MIN_PATTERN_PAGES:
                return pattern, stats
        return patterns[-1], self.accounts.get(patterns[-1]) or PatternStats()

    def _get_or_create_stats(self, pattern: str) -> PatternStats:
        all_stats = self.accounts
        stats = all_stats[pattern] = (
            all_stats.pop(pattern) if pattern in all_stats else PatternStats()
        )
        if len(all_stats) > _MAX_PATTERN_COUNT:
            del all_stats[next(iter(all_stats))]
        return stats


def _iter_excerpt_features(markup: str, target: str) -> Iterator[ContentFeatures]:
    """Yield features after the <h1> and at the start, which suffice for most long new pages."""
    if 0 <= (heading := markup.find("<h1")) < len(markup) - 3 * _EXCERPT_LENGTH:
        yield extract_content_features(
            markup[heading : heading + _EXCERPT_LENGTH].rpartition("</p>")[0], target
        )
    if len(markup) > _LONG_PAGE_LENGTH:
        yield extract_content_features(markup, target, _EXCERPT_PHRASE_COUNT)


def _update_stats(stats: PatternStats, cost: PageCost, is_productive: bool, target: str) -> None:
    if is_productive:
        stats.total_cost = stats.candidate_count = 0
    else:
        stats.total_cost += cost
    if cost is PageCost.NEW_CONTENT:
        stats.empty_count, stats.new_page_streak = 0, min(stats.new_page_streak + 1, 16)
        max_skip_count = _MAX_QUERY_SKIP_COUNT if "?" in target else _MAX_SKIP_COUNT
        stats.skip_count = (
            min(2 << stats.new_page_streak, max_skip_count) if stats.new_page_streak > 1 else 0
        )
    else:
        # A product may differ only in price. A calendar page with one new number is still empty.
        may_differ_in_price = cost is PageCost.MINOR_CHANGE and not _YEAR.search(target)
        stats.empty_count += not may_differ_in_price
        stats.new_page_streak = stats.skip_count = 0


def _find_view_links(page: str, links: dict[str, str]) -> set[str]:
    """Return the `links` that are other views of `page` or actions on it, such as editing."""
    if not (
        queries := {
            link: target for link, target in links.items() if "?" in target or ":" in target
        }
    ):
        return set()
    name = extract_page_name(page)
    pattern_by_link = {
        link: compute_url_patterns(target)[0]
        for link, target in queries.items()
        if name and name in strip_punctuation(unquote(target))
    }
    counts = Counter(pattern_by_link.values())
    action_links = {
        link for link, pattern in pattern_by_link.items() if counts[pattern] <= _MAX_VIEW_COUNT
    }
    return action_links | {link for link, target in queries.items() if is_refinement(target, page)}


def _is_utility_page(visit: Visit, target: str) -> bool:
    """Indexable sites use noindex on parameterized URLs for histories, diffs and forms."""
    has_parameters = "&" in target or (visit.nofollow and ("?" in target or ":" in target))
    return visit.outcome is Outcome.NOINDEX and has_parameters


def _is_far_future(target: str) -> bool:
    date = _YEAR.search(target)
    # A number such as 2750 is more likely to be an id than a year.
    return bool(date and 2 < int(date[1] or date[2]) - time.gmtime().tm_year < 30)


def _compute_media_key(url: str, target: str) -> str:
    """Strip the query of `url` as a likely cache buster, unless it shares an id with `target`."""
    path, _, query = url.partition("?")
    target_ids = set(re.findall(r"\w*\d\w*", target))
    return url if target_ids.intersection(re.findall(r"\w+", query)) else path


def _hash_text(text: str) -> bytes:
    return crc32(text.encode(errors="replace")).to_bytes(4)
