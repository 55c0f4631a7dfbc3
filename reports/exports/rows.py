"""Row types of the export tables, besides those in `webatlas.core.models.rows`."""

from datetime import datetime

from msgspec import Struct

from webatlas.core.models.outcomes import Outcome


class PageRow(Struct):
    """A row of the `pages` table: one URL and its outcome."""

    url: str
    outcome: Outcome
    status: int | None
    title: str | None
    cluster: str
    content_type: str | None
    size: int | None
    digest: str | None
    fetched: datetime
    depth: int
    referrer: str | None
    detail: str | None
    location: str | None
    duplicate_of: str | None
    # The latest visit. It may have failed while an earlier version is still stored.
    checked: datetime
    last_outcome: str
    last_status: int | None
    last_detail: str | None
    # From the last build.
    similar_to: str | None
    alias_of: str | None
    site: str | None
    rank: float | None


class AuditRow(Struct):
    """A row of the `audit` table: one finding on one referring page."""

    site: str
    kind: str
    url: str
    detail: str
    related: list[str]
    page: str | None
    count: int  # The number of pages that refer to `url`.
    text: str | None  # The anchor text, or the image's alt text.
    statuses: list[int | None]


class AssetRow(Struct):
    """A row of the `assets` table: one file that a site's pages load."""

    site: str
    url: str
    kind: str
    # These describe the final URL, which is `location` if there are redirects.
    status: int | None = None
    outcome: Outcome | None = None
    detail: str | None = None
    location: str | None = None
    content_type: str | None = None
    size: int | None = None
    alt: str | None = None
    count: int = 0  # The number of pages and style sheets that reference it.
    users: list[str] = []


class DocumentRow(Struct):
    """A row of the `documents` table: the text and metadata of one page."""

    url: str
    title: str
    description: str
    keywords: list[str]
    author: str
    language: str
    published: str | None
    kind: str
    text: str
    section_path: list[str]
    site: str | None
    cluster: str
    rank: float | None
    source_rank: float | None
    content_type: str
    digest: str
    fetched: datetime
    run: int
    duplicate_of: str | None
    similar_to: str | None
    error: str | None
    seed: str | None
    seed_columns: dict[str, str]


class ChunkRow(Struct):
    """A row of the `chunks` table: a passage to add to an index or delete from it."""

    id: str | None  # None deletes every passage of `url`.
    url: str
    change: str  # "add" or "delete".
    position: int | None = None
    title: str | None = None
    section_path: list[str] = []
    headings: list[str] = []
    language: str | None = None
    text: str | None = None


class ChangeRow(Struct):
    """A row of the `changes` table: a page that was added, changed, deleted or moved."""

    url: str
    change: str
    reason: str
    title: str | None
    location: str | None = None
    duplicate_of: str | None = None
    surviving_copy: str | None = None
    run: int | None = None
    time: datetime | None = None
    old_parent: str | None = None
    new_parent: str | None = None


class RunRow(Struct):
    """A row of the `runs` table: one crawl or refresh."""

    run: int
    started: datetime
    name: str
    refresh: str | None
    seeds: int
    policy: str
