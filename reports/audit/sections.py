"""Finds pages whose breadcrumb, menu and URL put them in different sections of their site."""

from collections.abc import Iterable, Mapping

from webatlas.core.models.rows import Node
from webatlas.extraction.outline import Outline
from webatlas.extraction.outline.model import CURRENT
from webatlas.storage.derived.aliases import compute_alias_key
from webatlas.storage.derived.audits import StoredFinding


class SectionAudit:
    """Checks pages for conflicting sections. A section is a child of the root that has children."""

    def __init__(self, nodes: Iterable[Node], addresses: Mapping[str, str]) -> None:
        sections = {node.url: node for node in nodes if node.depth == 1 and node.children}
        # The keys of `addresses` are both URLs and alias keys.
        self._section_by_address = {
            address: sections[url] for address, url in addresses.items() if url in sections
        }

    def check_page(self, node: Node, outline: Outline) -> StoredFinding | None:
        if not node.depth or node.url in self._section_by_address:
            return None
        candidates = {
            "breadcrumb": self._find_first_section(outline.declarations.breadcrumbs, node),
            "menu": self._find_menu_section(node, outline),
            "URL": self._find_first_section(_list_ancestor_keys(node.url), node),
        }
        section_by_signal = {name: section for name, section in candidates.items() if section}
        urls = dict.fromkeys(section.url for section in section_by_signal.values())
        if len(urls) < 2:
            return None
        detail = ", ".join(
            f"{name}: “{section.label}”" for name, section in section_by_signal.items()
        )
        return StoredFinding(node.site, "section", node.url, detail, " ".join(urls))

    def _find_first_section(self, addresses: Iterable[str], page: Node) -> Node | None:
        sections = filter(None, map(self._section_by_address.get, addresses))
        return next((section for section in sections if section.site == page.site), None)

    def _find_menu_section(self, page: Node, outline: Outline) -> Node | None:
        """Return the section that the menu marks as current, if there is exactly one."""
        sections = self._section_by_address.keys() & outline.targets
        active_urls = {
            url
            for block in (outline.blocks if sections else ())
            if any(traits & CURRENT for traits in set(block.traits))
            for target, traits in zip(block.targets, block.traits, strict=True)
            if traits & CURRENT and (url := outline.targets[target]) in sections
        }
        return self._find_first_section(active_urls, page) if len(active_urls) == 1 else None


def _list_ancestor_keys(url: str) -> list[str]:
    """Return the alias keys of the path prefixes of `url`, shortest first."""
    segments = compute_alias_key(url).partition("?")[0].split("/", 8)
    return ["/".join(segments[:end]) for end in range(2, len(segments))]
