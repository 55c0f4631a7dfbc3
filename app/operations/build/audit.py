"""Audits a host group's sites, in one pass over their pages. docs/audit.md lists the findings."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.rows import Node
from webatlas.core.parsing.markup import HTML_TYPES, parse_media_type
from webatlas.core.parsing.urls import get_host
from webatlas.extraction.outline import Outline
from webatlas.mapper.stages.stages import Job, JobContext
from webatlas.reports.audit.link_checker import LinkChecker
from webatlas.reports.audit.metadata import MetadataAudit
from webatlas.reports.audit.references import ReferenceAudit, create_issue_finding
from webatlas.reports.audit.sections import SectionAudit
from webatlas.storage.derived.aliases import resolve_alias
from webatlas.storage.derived.audits import StoredFinding, add_findings
from webatlas.storage.derived.blobs import decode_blob
from webatlas.storage.derived.links import get_parsed_body, iter_sitemap_urls, iter_target_urls
from webatlas.storage.derived.snapshot import Snapshot
from webatlas.storage.derived.trees import iter_group_nodes, load_addresses

DEEP_PAGE_CLICKS = 6  # Minimum distance from the home page for a "deep" finding.

_CHECK_DESCRIPTIONS = {
    "assets": "images, scripts, style sheets and media",
    "external": "links that leave the crawl or say nofollow",
}


class AuditInput(NamedTuple):
    """The input of the audit job for one host group."""

    hosts: list[str]
    hosts_with_issues: set[str] | None  # See `LinkChecker`.
    checks: tuple[str, ...]


def write_audit(context: JobContext, job: Job[AuditInput]) -> dict[str, dict[str, int]]:
    """Store the findings of one host group. Return their counts by site and kind."""
    findings = list(_iter_findings(context.draft, job.key, job.input))
    findings.sort(key=lambda f: (-f.related.count(" "), -len(f.pages), f.url, f.kind, f.detail))
    add_findings(context.pack, job.key, findings)
    counts: dict[str, dict[str, int]] = {}
    for (site, kind), count in sorted(Counter(finding[:2] for finding in findings).items()):
        counts.setdefault(site, {})[kind] = count
    return counts


def _iter_findings(draft: Snapshot, group: str, audit_input: AuditInput) -> Iterator[StoredFinding]:
    hosts, hosts_with_issues, checks = audit_input
    if not (nodes := list(iter_group_nodes(draft, group))):
        return
    addresses, link_checker = (
        load_addresses(draft, [group]),
        LinkChecker(draft, hosts, hosts_with_issues),
    )
    targets = (url for host in hosts for url in iter_target_urls(draft, host, hosts_with_issues))
    reference_audit, metadata_audit = ReferenceAudit(link_checker, targets), MetadataAudit()
    section_audit = SectionAudit(nodes, addresses)
    sitemap_urls = {url for host in hosts for url in iter_sitemap_urls(draft, host)}
    sitemap_pages = {resolve_alias(url, addresses.get) for url in sitemap_urls}
    for page_index, node in enumerate(nodes):
        yield from _iter_node_findings(node, node.url in sitemap_pages)
        if node.url == node.site:
            yield from _iter_skipped_check_findings(node.site, checks)
        if outline := _load_outline(draft, node.url):
            reference_audit.add_page(page_index, node, outline)
            if _is_html(node):
                metadata_audit.add_page(node, outline)
                yield from filter(None, [section_audit.check_page(node, outline)])
    pages = {node.url for node in nodes if _is_html(node)}

    def get_element_ids(url: str) -> str | None:
        page = url if url in pages else addresses.get(url) and resolve_alias(url, addresses.get)
        outline = _load_outline(draft, page) if page and page in pages else None
        return outline.audit_data.ids if outline else None

    yield from reference_audit.iter_findings(get_element_ids)
    yield from metadata_audit.iter_findings()
    yield from _iter_non_page_findings(nodes, link_checker, sitemap_urls)


def _load_outline(draft: Snapshot, url: str) -> Outline | None:
    blob = get_parsed_body(draft, url, "outline")
    return decode_blob(blob, Outline) if blob else None


def _is_html(node: Node) -> bool:
    return parse_media_type(node.content_type) in HTML_TYPES


def _iter_skipped_check_findings(site: str, checks: tuple[str, ...]) -> Iterator[StoredFinding]:
    for check, description in _CHECK_DESCRIPTIONS.items():
        if check not in checks:
            yield StoredFinding(
                site, "unchecked", site, f"{description}: crawl with --check {check}"
            )


def _iter_node_findings(node: Node, is_in_sitemap: bool) -> Iterator[StoredFinding]:
    site, url = node.site, node.url
    if is_in_sitemap and not node.inlinks and url != site:
        yield StoredFinding(site, "orphan", url, "in a sitemap, but no page links to it")
    if node.duplicate_of:
        yield StoredFinding(site, "duplicate", url, "the same bytes", node.duplicate_of)
    if node.similar_to:
        yield StoredFinding(site, "near-duplicate", url, "nearly the same text", node.similar_to)
    if node.clicks and node.clicks >= DEEP_PAGE_CLICKS:
        yield StoredFinding(site, "deep", url, f"{node.clicks} clicks from the home page")


def _iter_non_page_findings(
    nodes: list[Node], link_checker: LinkChecker, sitemap_urls: set[str]
) -> Iterator[StoredFinding]:
    """Yield the findings for URLs that are not pages, each assigned to the enclosing site."""
    roots = sorted({node.site for node in nodes}, key=lambda root: (-len(root), root))
    root_by_host = {get_host(root): root for root in roots}

    def find_site_url(url: str) -> str:
        enclosing_roots = (root for root in roots if url.startswith(root.rpartition("/")[0] + "/"))
        return next(enclosing_roots, root_by_host.get(get_host(url), nodes[0].site))

    for url, metadata in link_checker.notable_urls.items():
        is_refresh = metadata.outcome is Outcome.SOFT_REDIRECT
        if (is_refresh or url in sitemap_urls) and (issue := link_checker.check_url(url)):
            if url in sitemap_urls and issue.kind != "unchecked":
                yield create_issue_finding(find_site_url(url), "sitemap", url, issue)
            if is_refresh:
                issue = issue._replace(detail="it redirects by meta refresh or by a script")
                yield create_issue_finding(find_site_url(url), "refresh", url, issue)
