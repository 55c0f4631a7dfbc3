"""Resolves a user-supplied URL to its stored page, tree node or site."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.rows import Link, Node, Site
from webatlas.core.models.text_rules import TextRules
from webatlas.core.parsing.domains import strip_www
from webatlas.core.parsing.markup import HTML_TYPES, decode_body, parse_media_type
from webatlas.core.parsing.urls import extract_route, get_host, get_request_target, parse_user_url
from webatlas.storage.derived.links import get_url_metadata
from webatlas.storage.derived.reader import Results, extract_links
from webatlas.storage.derived.url_metadata import UrlMetadata
from webatlas.storage.redirects import iter_redirect_chain
from webatlas.storage.repository.catalogue import Catalogue, Entry

if TYPE_CHECKING:
    from webatlas.extraction.content.reader import Content


@dataclass
class Page:
    """A stored page or document. Data missing from the last build is parsed from the body."""

    _catalogue: Catalogue = field(repr=False)
    _results: Results = field(repr=False)
    entry: Entry  # `entry.visit` has the status, time, size, digest and validators.

    @property
    def url(self) -> str:
        return self.entry.url

    @property
    def outcome(self) -> Outcome:
        return self.entry.outcome

    @property
    def content_type(self) -> str:
        return self.entry.visit.content_type

    @property
    def is_html(self) -> bool:
        return parse_media_type(self.content_type) in HTML_TYPES

    @property
    def title(self) -> str:
        return self.entry.visit.title or ("" if self.is_html else self.content.title)

    @cached_property
    def body(self) -> bytes:
        """The bytes that the server sent, after content decoding."""
        if not self.entry.visit.sent:
            return self.rendered
        source = self._catalogue.read_source(self.entry.visit)
        if source is None or source.body is None:
            raise WebatlasError(f"the body of {self.url} was removed after the lookup")
        return source.body

    @cached_property
    def rendered(self) -> bytes:
        """The HTML after rendering, in UTF-8, or `body` if the page was not rendered."""
        body = self._catalogue.read_body(self.entry.visit)
        if body is None:
            raise WebatlasError(f"the body of {self.url} was removed after the lookup")
        return body

    @cached_property
    def content(self) -> Content:
        """The main text, with the description, keywords, author, language and headings."""
        from webatlas.extraction.content.reader import get_extraction_version, read_content

        stored_content = self._results.get_content(self.url) if self.indexed_metadata else None
        if stored_content and stored_content.extraction_version == get_extraction_version(
            self.rules
        ):
            return stored_content
        return read_content(self.rendered, self.content_type, self.rules)

    @property
    def rules(self) -> TextRules:
        """The user's overrides of main content extraction for this page's host."""
        return self._results.settings.get_text_rules(self.url)

    @property
    def text(self) -> str:
        return self.content.text

    @property
    def markdown(self) -> str:
        from webatlas.extraction.content.reader import extract_markdown

        return extract_markdown(self.rendered, self.content_type, self.url, self.rules)

    @property
    def links(self) -> list[Link]:
        from webatlas.extraction.content.parsing import ParseLimitError
        from webatlas.extraction.outline import read_outline

        if not self.is_html:
            return []
        if self.indexed_metadata:
            return self._results.get_links(self.url)
        try:
            outline = read_outline(
                self.url, *decode_body(self.rendered, self.content_type), self.entry.visit.refresh
            )
        except ParseLimitError:
            return []
        return extract_links(self.url, outline, self.entry.visit.nofollow)

    @cached_property
    def node(self) -> Node | None:
        """The page's tree node, with its rank. For an alias, the node of the aliased page."""
        return self._results.node(self.url)

    @property
    def duplicate_of(self) -> str | None:
        """The URL of the original, if this is a duplicate. A build honors `rel=canonical`."""
        if self.node and self.node.url == self.url and self.indexed_metadata:
            return self.node.duplicate_of
        return self.entry.duplicate_of

    @cached_property
    def indexed_metadata(self) -> UrlMetadata | None:
        """The page's metadata from the last build, or `None` if that used another version."""
        metadata, visit = get_url_metadata(self._results.snapshot, self.url), self.entry.visit
        if not metadata or not metadata.is_stored or not metadata.body_hash:
            return None
        built_version = (metadata.digest, metadata.content_type, metadata.nofollow)
        return (
            metadata
            if built_version == (visit.digest, visit.content_type, visit.nofollow)
            else None
        )


def parse_page_url(url_text: str) -> str:
    """Canonicalize a user-supplied URL, retaining a client-side route in its fragment."""
    url = parse_user_url(url_text)
    if url is None:
        raise UsageError(f"{url_text!r} is not a web address")
    return url + extract_route(url_text)


def find_exact_entry(catalogue: Catalogue, url_text: str) -> Entry | None:
    """Return the entry for `url_text`, ignoring redirects. Without a scheme, try https first."""
    url = parse_page_url(url_text)
    entry = catalogue.get_entry(url)
    if not entry and not url_text.strip().lower().startswith(("http:", "https:")):
        entry = catalogue.get_entry("http" + url.removeprefix("https"))
    return entry or (
        find_exact_entry(catalogue, url_text.partition("#")[0]) if "#" in url else None
    )


def find_entry(catalogue: Catalogue, url_text: str) -> Entry | None:
    """Return the entry for `url_text`, following redirects."""
    entry = find_exact_entry(catalogue, url_text)
    if entry and _get_redirect_target(entry):
        *_, entry = iter_redirect_chain(entry.url, catalogue.get_entry, _get_redirect_target)
    return entry


def _get_redirect_target(entry: Entry) -> str | None:
    return None if entry.has_page else entry.visit.location


def find_page(catalogue: Catalogue, results: Results, url_text: str) -> Page | None:
    entry = find_entry(catalogue, url_text)
    return Page(catalogue, results, entry) if entry and entry.has_page else None


def find_node(results: Results, url_text: str) -> Node:
    """Return the node for `url_text`. A bare host resolves to the root of its largest site."""
    results.require_build()
    url = parse_page_url(url_text)
    node = results.node(url) or results.node(url := url.partition("#")[0])
    if not node and get_request_target(url) == "/":
        bare_host = strip_www(get_host(url))
        sites = (site for site in results.iter_sites() if bare_host in map(strip_www, site.hosts))
        node = next((results.node(site.url) for site in sites), None)
    if not node:
        raise WebatlasError(
            f"{url_text} is in no site map: `webatlas export sites` lists the sites"
        )
    return node


def find_site(results: Results, url_text: str) -> Site:
    site = results.site(find_node(results, url_text).url)
    assert site
    return site
