"""Findings about references: links, fragments, assets, canonicals and hreflang."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from webatlas.core.models.rows import MAX_SAMPLE_PAGES, Node
from webatlas.extraction.outline import Outline
from webatlas.extraction.outline.audit_data import find_missing_fragments
from webatlas.reports.audit.link_checker import LinkChecker, LinkIssue
from webatlas.storage.derived.audits import StoredFinding


@dataclass(slots=True)
class _Referrers:
    """The indexes of the pages that contain one reference, and its text on the first few."""

    page_indexes: array[int] = field(default_factory=lambda: array("i"))
    texts: list[str] = field(default_factory=list)

    def add_page(self, page_index: int, text: str) -> None:
        if not self.page_indexes or self.page_indexes[-1] != page_index:
            self.page_indexes.append(page_index)
            if len(self.texts) < MAX_SAMPLE_PAGES:
                self.texts.append(" ".join(text.split()))


class ReferenceAudit:
    """Collects the references with issues in a host group. Add pages by ascending `page_index`."""

    def __init__(self, link_checker: LinkChecker, targets: Iterable[str]) -> None:
        self._link_checker = link_checker
        self._issue_by_url = {
            url: issue for url in targets if (issue := link_checker.check_url(url))
        }
        # By site, kind, URL and issue.
        self._referrers: dict[tuple[str, str, str, LinkIssue], _Referrers] = {}
        # By target URL, then by site and fragment.
        self._fragment_referrers: dict[str, dict[tuple[str, str], _Referrers]] = {}
        self._stylesheet_issues: dict[str, list[tuple[str, LinkIssue]]] = {}

    def add_page(self, page_index: int, node: Node, outline: Outline) -> None:
        def record_issue(kind: str, url: str, issue: LinkIssue, text: str = "") -> None:
            key = node.site, kind, url, issue
            (self._referrers.get(key) or self._referrers.setdefault(key, _Referrers())).add_page(
                page_index, text
            )

        audit_data = outline.audit_data
        if urls_with_issues := self._issue_by_url.keys() & outline.targets:
            relation_by_url = dict.fromkeys(audit_data.alternates, "hreflang") | {
                outline.canonical: "canonical"
            }
            for url, text in _collect_anchor_texts(outline, urls_with_issues).items():
                issue = self._issue_by_url[url]
                is_declared = url in relation_by_url and issue.kind != "unchecked"
                if is_declared:
                    record_issue(relation_by_url[url], url, issue)
                if not is_declared or _is_link_visible(outline, url):
                    record_issue(issue.kind, url, issue, text)
        for url, kind, alt in audit_data.assets:
            if asset_issue := self._link_checker.check_url(url):
                record_issue(asset_issue.kind, url, asset_issue, alt or "")
            for asset_url, file_issue in (
                self._find_stylesheet_issues(url) if kind == "style" else ()
            ):
                record_issue(file_issue.kind, asset_url, file_issue)
        for target, fragment, text in audit_data.fragments:
            fragment_referrers, key = (
                self._fragment_referrers.setdefault(target, {}),
                (node.site, fragment),
            )
            (
                fragment_referrers.get(key) or fragment_referrers.setdefault(key, _Referrers())
            ).add_page(page_index, text)

    def iter_findings(
        self, get_element_ids: Callable[[str], str | None]
    ) -> Iterator[StoredFinding]:
        """Yield the findings. `get_element_ids` returns the ids of a URL's page, if known."""
        for (site, kind, url, issue), referrers in self._referrers.items():
            yield create_issue_finding(site, kind, url, issue)._replace(
                pages=referrers.page_indexes.tobytes(), texts="\n".join(referrers.texts)
            )
        for target, fragment_referrers in self._fragment_referrers.items():
            if (ids := get_element_ids(target)) is None:
                continue
            missing_fragments = find_missing_fragments(
                {fragment for _, fragment in fragment_referrers}, ids
            )
            for (site, fragment), referrers in fragment_referrers.items():
                if fragment in missing_fragments:
                    url, detail = f"{target}#{fragment}", "nothing on the page has this id"
                    pages, texts = referrers.page_indexes.tobytes(), "\n".join(referrers.texts)
                    yield StoredFinding(site, "fragment", url, detail, "", pages, texts)

    def _find_stylesheet_issues(self, stylesheet_url: str) -> list[tuple[str, LinkIssue]]:
        """Return the issues of the assets of a style sheet and of those that it imports."""
        if stylesheet_url not in self._stylesheet_issues:
            issues = self._stylesheet_issues[stylesheet_url] = []
            urls, visited_urls = [stylesheet_url], {stylesheet_url}
            for url in urls:
                final_url, asset_urls = self._link_checker.get_stylesheet_assets(url)
                for asset_url in (
                    asset_url for asset_url in asset_urls if asset_url not in visited_urls
                ):
                    visited_urls.add(asset_url)
                    urls.append(asset_url)
                    if issue := self._link_checker.check_url(asset_url):
                        issues.append(
                            (asset_url, issue._replace(detail=f"{issue.detail}, in {final_url}"))
                        )
        return self._stylesheet_issues[stylesheet_url]


def create_issue_finding(site: str, kind: str, url: str, issue: LinkIssue) -> StoredFinding:
    statuses = " ".join(str(status or 0) for status in issue.statuses)
    return StoredFinding(site, kind, url, issue.detail, " ".join(issue.hops), statuses=statuses)


def _collect_anchor_texts(outline: Outline, urls: set[str]) -> dict[str, str]:
    texts = dict.fromkeys(urls, "")
    for url, text in outline.get_links():
        if url in texts and not texts[url]:
            texts[url] = text
    return texts


def _is_link_visible(outline: Outline, url: str) -> bool:
    """Return whether the page has a visible link to `url`, not only a `<link>` element."""
    target = outline.targets.index(url)
    return any(target in block.targets for block in outline.blocks)
