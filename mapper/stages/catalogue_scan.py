"""Finds the hosts that changed, and parses their new bodies on all workers."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from uuid import uuid4

import msgspec

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.text_rules import TextRules
from webatlas.core.parsing.assets import extract_page_assets
from webatlas.core.parsing.documents.reader import extract_pdf_links
from webatlas.core.parsing.domains import strip_www
from webatlas.core.parsing.markup import HTML_TYPES, PDF_TYPE, decode_body, parse_media_type
from webatlas.core.parsing.sitemaps import SitemapError, parse_sitemap
from webatlas.core.parsing.urls import get_host
from webatlas.extraction.content.parsing import ParsedHtml, ParseLimitError, parse_page
from webatlas.extraction.content.reader import (
    CONTENT_VERSION,
    create_unreadable_content,
    read_content,
)
from webatlas.extraction.outline import OUTLINE_VERSION, create_document_outline, read_outline
from webatlas.mapper.stages.stages import Job, StageRunner
from webatlas.mapper.stages.unchecked import get_unchecked_reason
from webatlas.storage.build_settings import BuildSettings
from webatlas.storage.derived.blobs import compute_input_hash, encode_blob
from webatlas.storage.derived.links import LINKS, iter_host_metadata
from webatlas.storage.derived.url_metadata import UrlMetadata
from webatlas.storage.repository.catalogue import Catalogue, DamagedRecordError, Entry, Partition
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.records import StoredBody

# Increment the number when the output of any layer changes. All input hashes derive from it.
PARSER_VERSION = (6, OUTLINE_VERSION, CONTENT_VERSION)

_CHUNK_URLS = 2000
_CHUNK_BYTES = 1 << 20
_BASE_EDIT_LIMIT, _EDIT_LIMIT_RATIO = 3, 0.02  # of a host's URLs
_PAGE_OVERHEAD_BYTES = 5000  # fixed cost of parsing a page, as an equivalent body size

_SCHEME = re.compile(r" https?://(?:www\.)*")
_UNREADABLE_MESSAGE = "%s is mapped without its content: %s"
_log = logging.getLogger(__name__)


class ParsedUrl(msgspec.Struct, array_like=True, gc=False):
    """A URL to add to the link database. If it has no blobs, the previous build's are reused."""

    metadata: UrlMetadata
    outline: bytes | None = None
    content: bytes | None = None


# Hosts, each with an encoded list of `ParsedUrl` and the bodies of those that must be read.
type _Chunk = list[tuple[str, bytes, dict[int, StoredBody]]]
_decode_urls = msgspec.msgpack.Decoder(list[ParsedUrl]).decode
type SpoolRange = tuple[str, int, int]  # the file, offset and length of a list of `ParsedUrl`


class CatalogueScan:
    """One pass over the catalogue, which produces a job for each host and the crawl's seeds."""

    def __init__(
        self, data_directory: DataDirectory, runner: StageRunner, settings: BuildSettings
    ) -> None:
        self.jobs: dict[str, Job[list[SpoolRange]]] = {}
        self.seeds: set[str] = set()
        self.last_run = 0
        self.parsed_body_count = 0
        self.edited_urls: dict[str, list[str]] = {}  # reparsed URLs, for hosts with few edits
        self._url_count = 0
        self._data_directory = data_directory
        self._runner = runner
        self._settings = settings
        self.checks: tuple[str, ...] = ()  # as `--check` was last given
        self._tlds = self._read_runs()
        parse_chunk = partial(_parse_chunk, settings, "assets" in self.checks)
        filename = f"spool-{uuid4().hex}"
        with (runner.draft.directory / filename).open("wb") as spool:
            for blobs in runner.workers.map(parse_chunk, self._iter_chunks()):
                for host, blob in blobs:
                    self.jobs[host].input.append((filename, spool.tell(), len(blob)))
                    spool.write(blob)

    def _iter_chunks(self) -> Iterator[_Chunk]:
        hosts: dict[str, tuple[list[ParsedUrl], dict[int, StoredBody]]] = {}
        url_count = size = 0
        for host, metadata, body in self._iter_changed_urls():
            urls, bodies = hosts.get(host) or hosts.setdefault(host, ([], {}))
            if body is not None:
                bodies[len(urls)] = body
                size += body.size + _PAGE_OVERHEAD_BYTES
            urls.append(ParsedUrl(metadata))
            url_count += 1
            if url_count >= _CHUNK_URLS or size >= _CHUNK_BYTES:
                yield _encode_chunk(hosts)
                hosts, url_count, size = {}, 0, 0
        if hosts:
            yield _encode_chunk(hosts)

    def _read_runs(self) -> list[str]:
        """Update each partition and read its runs. Return the top-level domains."""
        catalogue, latest = Catalogue(self._data_directory), (0, 0.0)
        tlds = catalogue.list_tlds()
        for index, tld in enumerate(tlds):
            self._runner.progress("Cataloguing", index, len(tlds))
            with catalogue.open_partition(tld) as partition:
                self._url_count += partition.count_urls()
                for run in partition.iter_runs():
                    self.seeds.update(run.seeds)
                    if (run.id, run.written) > latest:
                        latest = run.id, run.written
                        self.last_run, self.checks = run.id, tuple(run.policy.get("check", ()))
        return tlds

    def _iter_changed_urls(self) -> Iterator[tuple[str, UrlMetadata, StoredBody | None]]:
        """Yield every URL of each changed host, with its body unless that was read before."""
        progress, catalogue = self._runner.progress, Catalogue(self._data_directory)
        done_count, total = 0, self._url_count
        for tld in self._tlds:
            with catalogue.open_partition(tld) as partition:
                for host in partition.list_hosts():
                    rules = self._settings.get_text_rules(f"http://{host}/")
                    urls = [
                        _create_url_metadata(entry, rules, self.checks)
                        for entry in partition.iter_entries(host)
                    ]
                    self.seeds.update(metadata.url for metadata in urls if metadata.seed)
                    self.jobs[host] = job = Job[list[SpoolRange]](
                        host, compute_input_hash(urls), len(urls), []
                    )
                    if self._runner.is_current(LINKS, job):
                        self.edited_urls[host] = []
                    else:
                        for n, (metadata, body) in enumerate(
                            self._iter_bodies(partition, host, urls)
                        ):
                            yield host, metadata, body
                            if body is not None:
                                progress("Reading pages", done_count + n, total)
                    done_count += len(urls)
                    progress("Reading pages", done_count, total)

    def _iter_bodies(
        self, partition: Partition, host: str, urls: list[UrlMetadata]
    ) -> Iterator[tuple[UrlMetadata, StoredBody | None]]:
        previous_by_url = {
            metadata.url: metadata for metadata in iter_host_metadata(self._runner.previous, host)
        }
        edited_urls = []
        for metadata in urls:
            body, previous = None, previous_by_url.pop(metadata.url, None)
            if metadata.body_hash and previous and metadata.body_hash == previous.body_hash:
                metadata.copy_parsed_fields(previous)
            elif metadata.body_hash:
                try:
                    body = partition.read_stored_body(host, metadata.digest)
                except DamagedRecordError as error:
                    _log.warning(_UNREADABLE_MESSAGE, metadata.url, error)
                if body is None:
                    metadata.body_hash = ""
                self.parsed_body_count += body is not None
                edited_urls.append(metadata.url)
            yield metadata, body
        if len(edited_urls) <= _BASE_EDIT_LIMIT + _EDIT_LIMIT_RATIO * len(urls):
            self.edited_urls[host] = edited_urls


def _encode_chunk(hosts: dict[str, tuple[list[ParsedUrl], dict[int, StoredBody]]]) -> _Chunk:
    """Encode each host's URLs at once. Pickling would dominate the cost of an unchanged URL."""
    return [(host, msgspec.msgpack.encode(urls), bodies) for host, (urls, bodies) in hosts.items()]


def _create_url_metadata(entry: Entry, rules: TextRules, checks: tuple[str, ...]) -> UrlMetadata:
    visit = entry.visit
    metadata = UrlMetadata(
        entry.url,
        entry.outcome,
        visit.status,
        visit.detail,
        visit.location,
        entry.duplicate_of,
        visit.seed,
        visit.nofollow,
        visit.content_type,
        visit.digest,
        visit.title or "",
        refresh=visit.refresh,
        failure=entry.failure,
        unchecked_reason=get_unchecked_reason(entry, bool(checks)),
    )
    if visit.check:
        metadata.is_check, metadata.asset_urls = True, visit.links or []
    if (is_stored := entry.has_page) or (entry.outcome == Outcome.SITEMAP and visit.digest):
        parse_options = visit.content_type, is_stored, visit.refresh, rules, "assets" in checks
        metadata.body_hash = visit.digest[:20] + _hash_parse_options(*parse_options)
    if rules.include_noindex and metadata.outcome == Outcome.NOINDEX:
        metadata.outcome = Outcome.STORED
    return metadata


@lru_cache(maxsize=1024)
def _hash_parse_options(*parse_options: object) -> str:
    """Return a hash of all inputs for parsing a body, except the body itself."""
    return compute_input_hash(PARSER_VERSION, *parse_options)[:12]


def _parse_chunk(
    settings: BuildSettings, with_assets: bool, chunk: _Chunk
) -> list[tuple[str, bytes]]:
    """Return each host's encoded list of `ParsedUrl`. This does not access the data directory."""
    blobs = []
    for host, blob, bodies in chunk:
        if bodies:
            rules, urls = settings.get_text_rules(f"http://{host}/"), _decode_urls(blob)
            for index, body in bodies.items():
                urls[index] = _parse_body(urls[index].metadata, body, rules, with_assets)
            blob = msgspec.msgpack.encode(urls)
        blobs.append((host, blob))
    return blobs


def read_spool(results_directory: Path, ranges: list[SpoolRange]) -> Iterator[list[ParsedUrl]]:
    """Yield the list that `CatalogueScan` wrote at each of `ranges`."""
    for filename, offset, length in ranges:
        with (results_directory / filename).open("rb") as file:
            file.seek(offset)
            yield _decode_urls(file.read(length))


def _parse_body(
    metadata: UrlMetadata, stored_body: StoredBody, rules: TextRules, with_assets: bool
) -> ParsedUrl:
    try:
        body = stored_body.decode()
        if metadata.is_stored:
            parsed = _parse_page_body(metadata, body, rules, with_assets)
        else:
            parsed = _parse_sitemap_body(metadata, body)
    except Exception as error:
        # A parser error on one page must not fail this build and every later one.
        _log.warning(_UNREADABLE_MESSAGE, metadata.url, repr(error))
        metadata.body_hash = ""
        return ParsedUrl(metadata)
    metadata.outline_hash = compute_input_hash(parsed.outline)
    return parsed


def _parse_sitemap_body(metadata: UrlMetadata, body: bytes) -> ParsedUrl:
    sitemap_urls = []
    with suppress(SitemapError):
        sitemap_urls = [url for url, _ in parse_sitemap(metadata.url, body).pages]
    return ParsedUrl(metadata, encode_blob(sitemap_urls))


def _parse_page_body(
    metadata: UrlMetadata, body: bytes, rules: TextRules, with_assets: bool
) -> ParsedUrl:
    parsed, links, page, content = ParsedUrl(metadata), "", None, None
    if parse_media_type(metadata.content_type) in HTML_TYPES:
        markup, encoding = decode_body(body, metadata.content_type)
        try:
            tree = parse_page(markup)
        except ParseLimitError as error:
            _log.warning(_UNREADABLE_MESSAGE, metadata.url, error)
            tree, content = parse_page(""), create_unreadable_content(body, str(error), rules)
        # Read the outline first, because content extraction removes elements from the tree.
        outline = read_outline(metadata.url, tree, encoding, metadata.refresh)
        page = ParsedHtml(markup, tree)
        if content:
            outline.audit_data.ids = None
        if with_assets:
            outline.audit_data.assets = [
                *extract_page_assets(metadata.url, body, metadata.content_type)
            ]
        parsed.outline = encode_blob(outline)
        if outline.canonical and outline.canonical != metadata.url:
            metadata.canonical = outline.canonical
        # A mirror names another host as canonical, where the original names itself.
        self_urls = (outline.canonical, metadata.url)
        targets = [url for url in outline.targets if url not in self_urls]
        links = _normalize_mirror_links(targets, get_host(metadata.url))
    elif parse_media_type(metadata.content_type) == PDF_TYPE and (
        targets := extract_pdf_links(metadata.url, body)
    ):
        parsed.outline = encode_blob(create_document_outline(targets))
    content = content or read_content(body, metadata.content_type, rules, page)
    parsed.content = encode_blob(content)
    metadata.title = metadata.title or content.title
    metadata.fingerprint, metadata.sketch = content.fingerprint, content.sketch
    metadata.mirror_hash = compute_input_hash(metadata.title, content.fingerprint, links)
    return parsed


def _normalize_mirror_links(urls: list[str], page_host: str) -> str:
    """Return a page's links in a form that a mirror shares: no scheme, `www.` or own host."""
    links = _SCHEME.sub(" ", " ".join(["", *urls]))
    return links.replace(f" {strip_www(page_host)}/", " /")
