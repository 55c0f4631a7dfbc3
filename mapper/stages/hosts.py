"""Builds one host's part of the link database: its URLs, and the pages that link to each target."""

from array import array
from collections import Counter
from hashlib import blake2b
from zlib import crc32

import msgspec

from webatlas.core.models.outcomes import Outcome
from webatlas.core.parsing.domains import strip_www
from webatlas.core.parsing.urls import get_host
from webatlas.extraction.outline import Outline
from webatlas.mapper.stages.catalogue_scan import SpoolRange, read_spool
from webatlas.mapper.stages.stages import Job, JobContext
from webatlas.storage.derived.aliases import compute_alias_key
from webatlas.storage.derived.blobs import compute_input_hash, decode_blob
from webatlas.storage.derived.links import (
    BASE_LINKS,
    LINKS,
    LinkTarget,
    Signatures,
    add_parsed_bodies,
    add_signatures,
    add_targets,
    add_urls,
    copy_parsed_bodies,
    copy_targets,
    iter_written_outlines,
)
from webatlas.storage.derived.packs import PackWriter
from webatlas.storage.derived.snapshot import Snapshot
from webatlas.storage.derived.url_metadata import UrlMetadata

_MAX_ANCHORS_PER_TARGET = 12  # different texts from one host
_TOP_SIGNATURE_COUNT = 8


class HostSummary(msgspec.Struct, array_like=True):
    """The data on one host that later stages need. Host keys are without `www.`."""

    page_count: int
    indexable_count: int
    linking_page_counts: dict[str, int]  # pages that link to each host
    followed_link_hashes: dict[str, str]  # hash of the followed links and texts to each host
    redirect_counts: dict[str, int]  # URLs that redirect to each host
    issues_hash: str  # hash of its errors, redirects and checks; empty if it has none
    has_external_canonicals: bool  # most of its pages name another host's as canonical
    top_signatures: list[int]  # of its shortest paths; a mirror has the same ones
    structure_hash: str = ""  # hash of its URLs, titles and outlines, but not of their text
    base_pack: str = ""  # the pack with the parsed bodies that the host's current pack lacks


class _Inlinks(msgspec.Struct, gc=False):
    alias_key: str
    bare_host: str
    sources: array[int]
    nofollow: set[int] | None = None
    anchors: dict[str, None] = {}


class _LinkInverter:
    """Inverts one host's links, from the targets of each page to the pages for each target."""

    def __init__(self) -> None:
        self.targets: dict[str, _Inlinks] = {}
        self.linking_page_counts: Counter[str] = Counter()

    def add_page(self, page_index: int, page: UrlMetadata, outline: Outline) -> None:
        nofollow = outline.get_nofollow_targets()
        bare_hosts = set()
        anchors: dict[str, dict[str, None]] = {}  # for targets below the anchor text limit
        for url in outline.targets:
            if url == page.url:
                continue
            if (target := self.targets.get(url)) is None:
                alias_key = compute_alias_key(url)
                target = _Inlinks(alias_key, alias_key[: alias_key.index("/")], array("i"))
                self.targets[url] = target
            target.sources.append(page_index)
            bare_hosts.add(target.bare_host)
            if page.nofollow or url in nofollow:
                target.nofollow = target.nofollow or set()
                target.nofollow.add(page_index)
            elif len(target.anchors) < _MAX_ANCHORS_PER_TARGET:
                anchors[url] = target.anchors
        self.linking_page_counts.update(bare_hosts)
        for url, text in outline.get_links():
            texts = anchors.get(url)
            if text and texts is not None and len(texts) < _MAX_ANCHORS_PER_TARGET:
                texts[text] = None

    def write_targets(self, pack: PackWriter, host: str) -> dict[str, str]:
        """Store the links. Return a hash of the followed links to each host."""
        rows = []
        followed_links: dict[str, list[str]] = {}
        for url in sorted(self.targets):
            target = self.targets.pop(url)
            followed = None
            if target.nofollow:
                followed = array(
                    "i",
                    (
                        page_index
                        for page_index in target.sources
                        if page_index not in target.nofollow
                    ),
                )
            anchors = "\n".join(target.anchors)
            rows.append(LinkTarget(target.alias_key, url, target.sources, followed, anchors))
            if followed is None or followed:
                followed_links.setdefault(target.bare_host, []).extend((url, anchors))
        add_targets(pack, host, rows)
        return {bare_host: compute_input_hash(links) for bare_host, links in followed_links.items()}


def write_host(context: JobContext, job: Job[list[SpoolRange]]) -> HostSummary:
    """Write one host's part of the link database, reusing unchanged rows of the previous build."""
    host, pack, previous = job.key, context.pack, context.previous
    stats, unparsed_urls = _HostStats(host), set[str]()
    for chunk in read_spool(context.draft.directory, job.input):
        urls = [parsed.metadata for parsed in chunk]
        add_urls(pack, host, stats.url_count, urls)
        stats.record_urls(urls)
        parsed_bodies = [
            (p.metadata.url, p.outline, p.content) for p in chunk if p.outline or p.content
        ]
        add_parsed_bodies(pack, host, parsed_bodies)
        unparsed_urls |= {metadata.url for metadata in urls if metadata.body_hash} - {
            row[0] for row in parsed_bodies
        }
    signatures = sorted(stats.signatures)
    exact, similar = (array("q", (row[column] for row in signatures)) for column in (1, 2))
    add_signatures(pack, host, Signatures(exact, similar))
    structure_hash = stats.structure_hasher.hexdigest()
    previous_summary = previous.load_summary(LINKS, host, HostSummary) if unparsed_urls else None
    # The previous summary is reusable if only text was edited.
    reusable_summary = (
        previous_summary
        if previous_summary and previous_summary.structure_hash == structure_hash
        else None
    )
    base_pack = _select_base_pack(previous, job, reusable_summary) if reusable_summary else ""
    for layer in (LINKS, BASE_LINKS) if unparsed_urls else ():
        if not base_pack or previous.manifest.get_pack_name(layer, host) != base_pack:
            copy_parsed_bodies(previous, layer, pack, host, unparsed_urls)
    if reusable_summary:
        if not base_pack:
            copy_targets(previous, pack, host)
        linking_page_counts, followed_link_hashes = (
            reusable_summary.linking_page_counts,
            reusable_summary.followed_link_hashes,
        )
    else:
        inverter = _LinkInverter()
        for page_index, metadata, outline in iter_written_outlines(pack, host):
            if metadata.is_stored:
                inverter.add_page(page_index, metadata, decode_blob(outline, Outline))
        linking_page_counts, followed_link_hashes = (
            inverter.linking_page_counts,
            inverter.write_targets(pack, host),
        )
    return HostSummary(
        page_count=len(signatures),
        indexable_count=stats.indexable_count,
        linking_page_counts=linking_page_counts,
        followed_link_hashes=followed_link_hashes,
        redirect_counts=stats.redirect_counts,
        issues_hash=compute_input_hash(stats.issues) if stats.issues else "",
        has_external_canonicals=2 * stats.external_canonical_count > len(signatures),
        top_signatures=[*exact[:_TOP_SIGNATURE_COUNT], *similar[:_TOP_SIGNATURE_COUNT]],
        structure_hash=structure_hash,
        base_pack=base_pack,
    )


def _select_base_pack(
    previous: Snapshot, job: Job[list[SpoolRange]], previous_summary: HostSummary
) -> str:
    """Return the base pack, or "". A shared pack would retain other hosts' stale parts."""
    pack_name = previous.manifest.get_pack_name(LINKS, job.key)
    return previous_summary.base_pack or (
        pack_name if previous.manifest.get_pack_weight(pack_name) == job.weight else ""
    )


class _HostStats:
    """Aggregates the metadata of a host's URLs, except their links."""

    def __init__(self, host: str) -> None:
        self._host = host
        self.url_count = self.indexable_count = self.external_canonical_count = 0
        self.redirect_counts: Counter[str] = Counter()
        self.issues: list[tuple[object, ...]] = []
        self.signatures: list[tuple[int, int, int]] = []
        self.structure_hasher = blake2b(digest_size=12)

    def record_urls(self, urls: list[UrlMetadata]) -> None:
        self.url_count += len(urls)
        host_length, encode = len(strip_www(self._host)), msgspec.msgpack.encode
        self.structure_hasher.update(b"".join([encode(metadata.structure) for metadata in urls]))
        for metadata in urls:
            if metadata.is_stored:
                self.indexable_count += metadata.outcome != Outcome.NOINDEX
                if metadata.canonical:
                    self.external_canonical_count += get_host(metadata.canonical) != self._host
                path = compute_alias_key(metadata.url)[host_length:]
                path_hash, similarity_hash = (
                    crc32(path.encode()),
                    metadata.mirror_hash or metadata.digest,
                )
                self.signatures.append(
                    (
                        len(path),
                        _compute_signature(path_hash, metadata.digest),
                        _compute_signature(path_hash, similarity_hash),
                    )
                )
            if metadata.is_notable:
                result_fields = (
                    metadata.outcome,
                    metadata.status,
                    metadata.failure,
                    metadata.unchecked_reason,
                )
                self.issues.append(
                    (metadata.url, *result_fields, metadata.location, metadata.asset_urls)
                )
                if metadata.location:
                    self.redirect_counts[strip_www(get_host(metadata.location))] += 1


def _compute_signature(path_hash: int, content_hash: str) -> int:
    return path_hash ^ int(content_hash[:15], 16)
