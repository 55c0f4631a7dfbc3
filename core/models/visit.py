"""The visits and runs that a crawl records. Their JSON form is part of the data format."""

from enum import IntEnum
from hashlib import blake2b, sha1
from typing import Any

from msgspec import Struct, msgpack

from webatlas.core.models.legacy_reasons import PARSED_OUTCOMES, parse_legacy_detail
from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.reasons import Reason


def compute_digest(body: bytes) -> str:
    return sha1(body, usedforsecurity=False).hexdigest()


class Scripts(IntEnum):
    """Whether executing a page's scripts adds content to it."""

    UNKNOWN = 0
    NOT_NEEDED = 1
    NEEDED = 2


class Check(IntEnum):
    """Why a URL is only tested, and not crawled."""

    NONE = 0
    LINK = 1  # it leaves the scope, or is marked nofollow
    ASSET = 2


class Visit(Struct, omit_defaults=True, gc=False):
    """The result for one URL at one time. `url` and `time` identify it across copies."""

    url: str
    outcome: Outcome
    run: int = 0
    time: float = 0.0
    status: int | None = None
    depth: int = 0
    referrer: str = ""  # hex ID of the referring URL
    seed: bool = False  # a seed, or the redirect target of a seed
    sitemap: int = 0  # for a sitemap, 1 + the number of sitemap indexes above it
    detail: str = ""  # human-readable explanation of `outcome`
    location: str = ""  # redirect target
    refresh: str = ""  # target of the page's meta refresh or Refresh header
    title: str | None = None
    content_type: str = ""
    size: int = 0  # of the decoded body
    digest: str = ""  # SHA-1 of the decoded body, in hex
    etag: str = ""
    last_modified: str = ""
    nofollow: bool = False  # the page has a nofollow directive for all its links
    robots_tag: str = ""  # the X-Robots-Tag header
    content: str = ""  # fingerprint of the main content, set when `compact` drops the body
    cluster: str = ""  # set only if a pipeline overrode the host's top-level domain
    links: list[str] | None = None  # the followed links, if a pipeline changed the extracted ones
    provisional: bool = False  # revisits a stored page, so the result may be quarantined
    catch_all: bool = False  # the host also returns this page for a nonexistent URL
    scripts: Scripts = Scripts.UNKNOWN
    sent: str = ""  # for a rendered page: the digest of the original response body
    check: Check = Check.NONE  # if set, `size` is as declared and `links` are a CSS file's assets
    reason: Reason | None = None  # set for every failure and rejection
    cause_status: int | None = None  # the HTTP status behind `reason`, if it differs from `status`
    trap_pattern: str = ""  # the URL pattern, for `Reason.NO_NEW_CONTENT`

    def __post_init__(self) -> None:
        """Derive a missing `reason`. Every msgspec decoder calls this, so no reader has to."""
        if (
            self.outcome in PARSED_OUTCOMES
            and self.reason is None
            and (rejection := parse_legacy_detail(self.outcome, self.detail))
        ):
            self.apply_rejection(rejection)

    def apply_rejection(self, rejection: Rejection) -> None:
        """Set `outcome`, `detail` and the reason fields together."""
        self.outcome, self.detail, self.reason, cause_status, self.trap_pattern = rejection
        self.cause_status = None if cause_status == self.status else cause_status

    def compute_outcome_hash(self) -> str:
        """Return a short hash that is equal for two rejections of one URL with one cause."""
        cause = (self.detail, self.reason, self.status, self.cause_status, self.trap_pattern)
        data = msgpack.encode((self.url, self.outcome, self.check, self.sitemap, cause))
        return blake2b(data, digest_size=5).hexdigest()

    @property
    def is_rate_limited(self) -> bool:
        """Whether HTTP 429 deferred it, in response to this URL or to a request it depends on."""
        return self.outcome is Outcome.DEFERRED and 429 in (self.status, self.cause_status)

    @property
    def is_gone(self) -> bool:
        """Whether the URL returned HTTP 404 or 410, a soft 404 or a parked page."""
        if self.outcome == Outcome.ERROR:
            return self.status in (404, 410)
        return self.outcome in (Outcome.SOFT_404, Outcome.PARKED)

    @property
    def is_decisive(self) -> bool:
        """Whether it establishes the URL's current state, and so supersedes earlier visits."""
        if self.digest or self.is_gone or self.outcome in (Outcome.EVICTED, Outcome.REMOVED):
            return True
        is_bounce = self.outcome == Outcome.REDIRECT and self.location == self.url
        return bool(self.location) and not is_bounce and self.outcome != Outcome.SIGN_IN

    @property
    def redirect_target(self) -> str:
        """The redirect target. A seed's `refresh` counts, as it also adds a host to the scope."""
        return self.location or (self.refresh if self.seed else "")


class Run(Struct, omit_defaults=True):
    """One crawl from its start until its queue is empty, however often it is interrupted."""

    id: int  # start time, in milliseconds since the epoch
    name: str
    refresh: str = ""
    policy: dict[str, Any] = {}  # scope, filters and budgets
    seeds: list[str] = []
    columns: dict[str, dict[str, str]] = {}  # by seed: the other cells of its seed file row
    login: str | None = None  # name of the credentials given with `seeds`, or empty
    finished: bool = False
    written: float = 0.0  # write time; a resumed run may change `policy`, and the latest wins
    directory: str = ""  # the id of the data directory that this record was written to
    directory_count: int = 0  # in the final record: how many data directories the run used
