"""The metadata that a build stores for each URL."""

import msgspec

from webatlas.core.models.outcomes import PAGE_OUTCOMES, Outcome


class UrlMetadata(msgspec.Struct, array_like=True, gc=False):
    """A URL's catalogue entry without times and referrers, which differ between crawls."""

    url: str
    outcome: Outcome
    status: int | None
    detail: str
    location: str
    duplicate_of: str | None
    seed: bool
    nofollow: bool
    content_type: str
    digest: str
    title: str
    body_hash: str = ""  # hash of all inputs for parsing its body; empty if it has no body
    # The remaining fields are set when the body is parsed.
    fingerprint: str = ""  # of the main content
    mirror_hash: str = ""  # host-independent hash of its title, main content and links
    sketch: bytes = b""  # MinHash for near-duplicate detection
    refresh: str = ""  # target of its Refresh header or meta refresh
    failure: str = ""  # why a link to it is broken, according to its latest visit
    canonical: str = ""  # its rel=canonical URL, if that is another URL
    unchecked_reason: str = ""  # why its latest visit is inconclusive
    is_check: bool = False
    asset_urls: list[str] = []  # the assets of a checked style sheet
    outline_hash: str = ""

    @property
    def is_notable(self) -> bool:
        """Whether the audit of a site that refers to it depends on it."""
        return bool(self.location or self.failure or self.unchecked_reason or self.is_check)

    def copy_parsed_fields(self, previous: UrlMetadata) -> None:
        """Copy the fields that an earlier build parsed from the same body."""
        self.title, self.canonical, self.sketch = (
            self.title or previous.title,
            previous.canonical,
            previous.sketch,
        )
        self.fingerprint, self.mirror_hash = previous.fingerprint, previous.mirror_hash
        self.outline_hash = previous.outline_hash

    @property
    def structure(self) -> UrlMetadata:
        """A copy without the fields that change when only the page's text is edited."""
        return msgspec.structs.replace(
            self, digest="", body_hash="", fingerprint="", mirror_hash="", sketch=b""
        )

    @property
    def is_stored(self) -> bool:
        return self.outcome in PAGE_OUTCOMES
