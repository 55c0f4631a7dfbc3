"""The item that the spider yields for each page."""

from typing import Any

from scrapy.http import Response

from webatlas.core.models.visit import Visit, compute_digest
from webatlas.core.parsing.urls import extract_route, resolve_url
from webatlas.crawler.policy.not_found import NotFoundPage


class PageItem(dict[str, Any]):
    """A dict of `url`, `status`, `depth` and `content_type`.

    The pipelines add `title`, `links`, `outcome` and `cluster`. All other data is in attributes,
    which feeds do not export.
    """

    __slots__ = (
        "_digest",
        "body",
        "extracted",
        "is_rendered",
        "is_stored",
        "link_count",
        "not_found",
        "response",
        "stored_digest",
        "visit",
    )

    def __init__(self, visit: Visit, response: Response, stored_digest: str = "") -> None:
        super().__init__(
            url=visit.url, status=visit.status, depth=visit.depth, content_type=visit.content_type
        )
        self.response = response
        self.body = response.body
        self.visit = visit  # the record to store
        self.stored_digest = stored_digest  # of a body that is known to be stored already
        self.extracted: tuple[bytes, list[str]] | None = None  # a body, and the links found in it
        self.link_count: int | None = None  # all links of an HTML page, followed or not
        self.is_rendered = False  # If true, `body` is the rendered form of `response.body`.
        self.not_found: NotFoundPage | None = None  # the rendered page for a nonexistent URL
        self.is_stored = False
        self._digest: tuple[bytes, str] | None = None

    @property
    def digest(self) -> str:
        """The digest of `body`, recomputed if a pipeline replaces `body`."""
        if self._digest is None or self._digest[0] is not self.body:
            self._digest = (self.body, compute_digest(self.body))
        return self._digest[1]

    def get_links(self) -> list[str]:
        """Return the links to follow, resolved and canonicalized if a pipeline changed them."""
        links = self.get("links") or []
        if self.extracted and links == self.extracted[1]:
            return self.extracted[1]
        return [
            url + extract_route(link) if self.is_rendered else url
            for link in map(str, links)
            if (url := resolve_url(self.response.url, link))
        ]

    def get_modified_links(self) -> list[str] | None:
        """Return the links to follow, or None if parsing `body` again would give the same list."""
        body, extracted_links = self.extracted or (None, None)
        return (
            None if body is self.body and self.get("links") == extracted_links else self.get_links()
        )
