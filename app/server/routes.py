"""The JSON API.

In the OpenAPI document, a handler's docstring is the operation's description, and the route's
`name` determines its summary and ID.
"""

from collections import Counter
from enum import StrEnum
from itertools import islice
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, HTTPException, Query, Response

from webatlas.app.api import Atlas
from webatlas.app.server.state import AtlasPool, CrawlMonitor, Live, Progress, SingleValueCache
from webatlas.core.errors import WebatlasError
from webatlas.core.models.rows import (
    FINDING_DESCRIPTIONS,
    MAX_SAMPLE_PAGES,
    Finding,
    Link,
    Node,
    Site,
)
from webatlas.core.models.visit import Visit
from webatlas.core.parsing.urls import canonicalize_url, extract_route
from webatlas.reports.maps.page_finder import PageFinder
from webatlas.reports.maps.writer import SiteIndex, build_site_index
from webatlas.reports.seeds.verdicts import SeedRow, iter_seed_rows
from webatlas.search import Answer, Keyword

Url = Annotated[str, Query(description="The URL of a page, or a URL that redirects to it")]
Offset = Annotated[int, Query(ge=0, le=10**9, description="The number of items to skip")]
Limit = Annotated[int, Query(ge=1, le=5000, description="The maximum number of items")]
HitLimit = Annotated[int, Query(ge=1, le=100, description="The maximum number of items")]
Kind = StrEnum("Kind", {kind: kind for kind in FINDING_DESCRIPTIONS})  # type: ignore[misc]


class Branch(msgspec.Struct):
    """The response of `/api/tree`."""

    path: list[Node]  # From the site's root to the page, inclusive.
    children: list[Node]


class Matches(msgspec.Struct):
    """The response of `/api/find`."""

    total: int
    paths: list[list[Node]]  # Each leads from the site's root to a matching page.


class Seeds(msgspec.Struct):
    """The response of `/api/seeds`."""

    verdicts: dict[str, int]  # Seed count by verdict.
    seeds: list[SeedRow]


class Text(msgspec.Struct):
    """The extracted text and metadata of a page."""

    title: str
    description: str
    keywords: list[str]
    author: str
    language: str
    text: str
    error: str


class PageDetails(msgspec.Struct):
    """The response of `/api/page`."""

    url: str
    outcome: str
    visit: Visit
    duplicate_of: str | None
    path: list[Node]
    content: Text | None
    links: list[Link]


class Status(msgspec.Struct):
    """The response of `/api/status`."""

    built: bool
    stale: bool  # Pages were stored or removed since the build.
    clusters: dict[str, int]
    live: Live


RESPONSE_MODELS: tuple[type, ...] = (
    Answer,
    Keyword,
    SiteIndex,
    Site,
    Branch,
    Finding,
    PageDetails,
    Status,
)
RESPONSE_MODELS += (Matches, Seeds, Progress)
SCHEMA_REF_TEMPLATE = "#/components/schemas/{name}"


def create_api_router(atlas_pool: AtlasPool, monitor: CrawlMonitor) -> APIRouter:
    api = APIRouter(prefix="/api")
    # Both values require a full scan, so the latest one is cached until its version changes.
    name_cache: SingleValueCache[PageFinder] = SingleValueCache()
    verdict_cache: SingleValueCache[list[SeedRow]] = SingleValueCache()

    @api.get("/search", name="search", responses=_describe_responses(Answer))
    def search_pages(
        q: Annotated[str, Query(description="The query")],
        limit: HitLimit = 10,
        offset: Offset = 0,
        cluster: Annotated[str | None, Query(description="Only this cluster, as `edu`")] = None,
        under: Annotated[str | None, Query(description="Only the subtree at this URL")] = None,
        duplicates: Annotated[bool, Query(description="Do not collapse duplicate pages")] = False,
    ) -> Response:
        """Search the index. Hits are best first; `highlights` are Unicode code point offsets."""
        with atlas_pool.acquire_atlas() as atlas:
            result = atlas.search(q, limit, offset, cluster, under=under, duplicates=duplicates)
            return _create_json_response(result)

    @api.get("/keyword", name="keyword", responses=_describe_responses(Keyword))
    def search_keyword(
        word: Annotated[str, Query(description="The keyword")],
        limit: HitLimit = 20,
        offset: Offset = 0,
    ) -> Response:
        """The clusters and pages that contain `word`, with its frequency in each page."""
        with atlas_pool.acquire_atlas() as atlas:
            return _create_json_response(atlas.keyword(word, limit, offset))

    @api.get("/sites", name="sites", responses=_describe_responses(SiteIndex))
    def list_sites() -> Response:
        """All sources by descending rank, and all sites by descending size."""
        with atlas_pool.acquire_atlas() as atlas:
            return _create_json_response(build_site_index(atlas.results))

    @api.get("/site", name="site", responses=_describe_responses(Site))
    def get_site(url: Url) -> Response:
        """The site that a page belongs to."""
        with atlas_pool.acquire_atlas() as atlas:
            return _create_json_response(atlas.results.site(_require_node(atlas, url).url))

    @api.get("/tree", name="tree", responses=_describe_responses(Branch))
    def get_branch(url: Url, limit: Limit = 200, offset: Offset = 0) -> Response:
        """The path from its site's root to a page, and the page's children in the site's order."""
        with atlas_pool.acquire_atlas() as atlas:
            page = _require_node(atlas, url).url
            children = atlas.results.children(page, offset, limit)
            return _create_json_response(Branch(atlas.results.path(page), children))

    @api.get("/find", name="find", responses=_describe_responses(Matches))
    def find_pages(
        url: Url,
        text: Annotated[str, Query(max_length=2000, description="Part of a label or a URL")],
        limit: HitLimit = 20,
    ) -> Response:
        """The pages of a site whose label or URL contains `text`, exact matches first."""
        with atlas_pool.acquire_atlas() as atlas:
            results, root = atlas.results, _require_node(atlas, url).site
            pages = ((node.url, node.label) for node in results.iter_nodes(root))
            total, matching_urls = name_cache.get(
                (results.id, root), lambda: PageFinder(pages)
            ).find_pages(text, limit)
            return _create_json_response(
                Matches(total, [results.path(page) for page in matching_urls])
            )

    @api.get("/audit", name="audit", responses=_describe_responses(list[Finding]))
    def list_findings(
        url: Url,
        kind: Annotated[Kind | None, Query(description="Only findings of this kind")] = None,
        limit: Limit = 100,
        offset: Offset = 0,
    ) -> Response:
        """The findings for the site that a page belongs to."""
        with atlas_pool.acquire_atlas() as atlas:
            findings = atlas.results.iter_findings(
                _require_node(atlas, url).site, kind, MAX_SAMPLE_PAGES
            )
            return _create_json_response(list(islice(findings, offset, offset + limit)))

    @api.get("/finding", name="finding", responses=_describe_responses(list[str]))
    def list_finding_pages(
        url: Url,
        kind: Annotated[Kind, Query(description="The finding's kind")],
        index: Annotated[int, Query(ge=0, le=10**9, description="Its index within `kind`")],
        limit: Limit = 100,
        offset: Offset = 0,
    ) -> Response:
        """All pages that contain one finding of a site's audit."""
        with atlas_pool.acquire_atlas() as atlas:
            root, page_slice = _require_node(atlas, url).site, slice(offset, offset + limit)
            return _create_json_response(
                atlas.results.list_linking_pages(root, kind, index, page_slice)
            )

    @api.get("/page", name="page", responses=_describe_responses(PageDetails))
    def get_page(url: Url) -> Response:
        """The crawl record for `url`, with the page's text, tree path and links."""
        with atlas_pool.acquire_atlas() as atlas:
            atlas.refresh()
            entry = atlas.catalogue.get_entry(_parse_url(url))
            if entry is None:
                raise HTTPException(404, f"The crawl has not visited {url}.")
            content = atlas.results.get_content(entry.url)
            text = msgspec.convert(content, Text, from_attributes=True) if content else None
            path, links = atlas.results.path(entry.url), atlas.results.get_links(entry.url)
            metadata = entry.url, entry.outcome, entry.visit, entry.duplicate_of
            return _create_json_response(PageDetails(*metadata, path, text, links))

    @api.get("/backlinks", name="backlinks", responses=_describe_responses(list[str]))
    def list_backlinks(url: Url, limit: Limit = 100, offset: Offset = 0) -> Response:
        """The pages that link to `url`, those on the same host first."""
        with atlas_pool.acquire_atlas() as atlas:
            linking_urls = atlas.results.iter_backlinks(_parse_url(url))
            return _create_json_response(list(islice(linking_urls, offset, offset + limit)))

    @api.get("/status", name="status", responses=_describe_responses(Status))
    def get_status() -> Response:
        """The state of the last build, and of the live crawl if its Redis is running."""
        live = monitor.read_live_status()
        try:
            with atlas_pool.acquire_atlas() as atlas:
                results = atlas.results
                return _create_json_response(
                    Status(
                        results.is_built, results.stale(), results.count_pages_by_cluster(), live
                    )
                )
        except WebatlasError:  # The data directory does not exist yet.
            return _create_json_response(Status(False, False, {}, live))

    @api.get("/crawl", name="crawl", responses=_describe_responses(Progress))
    def get_crawl_progress() -> Response:
        """The crawl's current or final state, with its latest statistics. Works without Redis."""
        return _create_json_response(monitor.get_progress())

    @api.get("/seeds", name="seeds", responses=_describe_responses(Seeds))
    def list_seeds(limit: Limit = 100, offset: Offset = 0) -> Response:
        """The verdict for each seed, incomplete seeds first."""
        with atlas_pool.acquire_atlas() as atlas:

            def compute_verdicts() -> list[SeedRow]:
                atlas.refresh()
                return sorted(
                    iter_seed_rows(atlas.catalogue), key=lambda row: row.verdict == "complete"
                )

            rows = verdict_cache.get(atlas.data_directory.compute_version(), compute_verdicts)
        counts = Counter(row.verdict.value for row in rows)
        return _create_json_response(
            Seeds(dict(counts.most_common()), rows[offset : offset + limit])
        )

    return api


def _parse_url(url: str) -> str:
    if canonical_url := canonicalize_url(url):
        return canonical_url + extract_route(url)
    raise HTTPException(400, f"{url!r} is not a web address.")


def _require_node(atlas: Atlas, url: str) -> Node:
    if node := atlas.results.node(_parse_url(url)):
        return node
    raise HTTPException(404, f"No site map has {url}.")


def _create_json_response(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def _describe_responses(model: object) -> dict[int | str, dict[str, Any]]:
    (schema,), _ = msgspec.json.schema_components([model], ref_template=SCHEMA_REF_TEMPLATE)
    return {
        200: {"content": {"application/json": {"schema": schema}}},
        400: {"description": "The query or the URL is invalid; see `detail`"},
        404: {"description": "The page is unknown"},
        503: {"description": "The data directory is not built or is unreadable; see `detail`"},
    }
