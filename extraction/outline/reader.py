"""Read a page's outline from its markup."""

from functools import lru_cache

from turbohtml import Document, Element

from webatlas.core.parsing.index_files import strip_index_filename
from webatlas.core.parsing.links import (
    INERT_SELECTOR,
    LINK_KINDS,
    MAX_LINKS,
    NAVIGATION_SELECTOR,
    NO_NAVIGATION_SELECTOR,
    NOFOLLOW_SELECTOR,
    RENDERED_ATTRIBUTE,
    LinkKind,
    LinkResolver,
    Navigation,
    parse_navigation,
)
from webatlas.extraction.content.parsing import parse_page
from webatlas.extraction.outline.audit_data import (
    extract_fragment,
    find_missing_fragments,
    read_audit_data,
)
from webatlas.extraction.outline.breadcrumbs import (
    extract_html_breadcrumbs,
    extract_json_breadcrumbs,
)
from webatlas.extraction.outline.layout import LinkLayout
from webatlas.extraction.outline.model import CURRENT, FRAGMENT, Declarations, Outline

_METADATA_TAGS = ("link", "script", "h1", "h2")  # these describe the page itself
_TAGS = dict.fromkeys([*(kind.tag for kind in LINK_KINDS if kind.tag != "*"), *_METADATA_TAGS])
_LINK_ATTRIBUTE_SELECTOR = ",".join(f"[{kind.attribute}]" for kind in LINK_KINDS if kind.tag == "*")
_MAX_HEADINGS = 6  # the page's own name follows those of the site and its menus
_MAX_TEXT_LENGTH = 200
_RELATION_SELECTOR = "[rel], [accesskey], [aria-current]"
_POST_SELECTOR = "article, .hentry, .post"


def read_outline(
    url: str, html: str | Document, encoding: str = "utf-8", refresh: str = ""
) -> Outline:
    """Read the outline of the page at `url`, whose bytes were in `encoding`.

    `refresh` is the target of its Refresh header. A parsed document is left unchanged.
    """
    document = parse_page(html) if isinstance(html, str) else html
    navigation_elements = [
        node
        for node in document.select(NAVIGATION_SELECTOR)
        if not node.closest(NO_NAVIGATION_SELECTOR)
    ]
    navigation = Navigation(url, None)
    if navigation_elements:
        navigation = parse_navigation(
            url, "".join(node.html for node in navigation_elements), encoding
        )
    is_rendered = bool(document.select(f"html[{RENDERED_ATTRIBUTE}]"))
    reader = _OutlineReader(url, LinkResolver(navigation.base, encoding, is_rendered))
    if navigation.refresh:
        reader.add_refresh(navigation.refresh, navigation_elements[-1])
    if refresh and refresh != navigation.refresh:
        reader.add_refresh(refresh, None)
    scripted, inert = document.select(_LINK_ATTRIBUTE_SELECTOR), _find_inert_elements(document)
    # Plain tags are found much more quickly than by a selector, and few pages need more.
    elements = (
        document.select(",".join([*_TAGS, _LINK_ATTRIBUTE_SELECTOR]))
        if any(node.tag not in _TAGS for node in scripted)
        else list(document.iter_elements(_TAGS))
    )
    reader.read_elements(
        [node for node in elements if node not in inert] if inert else elements, {*scripted}
    )
    outline = reader.outline
    read_audit_data(outline.audit_data, document, inert)
    reader.add_fragments()
    # Visible breadcrumbs take precedence over JSON-LD.
    if breadcrumbs := reader.resolve_all(extract_html_breadcrumbs(document)):
        outline.declarations.breadcrumbs = breadcrumbs
    return outline


def create_document_outline(links: list[str]) -> Outline:
    """Return the outline of a non-HTML document, whose `links` have no text or layout."""
    anchors, declarations = list(range(len(links))), Declarations([], None, None)
    return Outline(links, anchors, [""] * len(links), [], [], declarations, None, [], [])


def _find_inert_elements(document: Document) -> set[Element]:
    inert: set[Element] = set()
    for template in document.select(INERT_SELECTOR):
        if template not in inert:
            inert.update(template.select("*"))
    return inert


@lru_cache(maxsize=256)
def _get_link_kinds(tag: str, is_scripted: bool) -> tuple[LinkKind, ...]:
    return tuple(k for k in LINK_KINDS if k.tag == tag or (is_scripted and k.tag == "*"))


def _normalize_url(url: str) -> str:
    return strip_index_filename(url.partition("://")[2]).rstrip("/")


class _OutlineReader:
    def __init__(self, url: str, resolver: LinkResolver) -> None:
        self.outline = Outline([], [], [], [], [], Declarations([], None, None), None, [], [])
        self._layout = LinkLayout()
        self._url = url
        self._resolver = resolver
        self._index_by_href: dict[str, int] = {}
        self._index_by_url: dict[str, int] = {}
        self._nofollow: set[int] = set()  # positions in `outline.anchors`
        self._same_page_links: dict[str, Element] = {}  # by fragment
        self._fragment_links: dict[str, tuple[int, str]] = {}  # by href: target and text

    def add_fragments(self) -> None:
        audit_data, targets = self.outline.audit_data, self.outline.targets
        for fragment in sorted(find_missing_fragments(self._same_page_links, audit_data.ids or "")):
            text = " ".join(self._same_page_links[fragment].text.split())[:_MAX_TEXT_LENGTH]
            audit_data.fragments.append((self._url, extract_fragment("#" + fragment), text))
        for href, (target, text) in self._fragment_links.items():
            audit_data.fragments.append((targets[target], extract_fragment(href), text))

    def add_refresh(self, url: str, node: Element | None) -> None:
        if (target := self._register_target(url)) >= 0:
            self.outline.anchors.append(target)
            self.outline.texts.append("")
            if node is not None:
                self._layout.add_link(node, target, "", 0)

    def read_elements(self, elements: list[Element], scripted: set[Element]) -> None:
        """Read `elements`. Those in `scripted` have an attribute that scripts use as a link."""
        outline, index_by_href, add_link = self.outline, self._index_by_href, self._layout.add_link
        anchors, texts = outline.anchors, outline.texts
        is_base_same_page = self._resolver.resolve("#") == self._url.partition("#")[0]
        for node in elements:
            tag = node.tag
            if tag in _METADATA_TAGS:
                self._read_metadata(node, tag)
            for _, attribute, condition, is_anchor, extract_url in _get_link_kinds(
                tag, node in scripted
            ):
                href = node.attr(attribute)
                if href is None or (condition and not node.matches(condition)):
                    continue
                if extract_url and not (href := extract_url(href)):
                    continue
                traits, text = 0, ""
                if "#" in href:
                    full_href, href = href, self._resolver.strip_fragment(href)
                    if href != full_href and not full_href.endswith(("#/", "#!/")):
                        if is_base_same_page and href == "#":
                            if is_anchor and "#" not in self._url:
                                self._same_page_links.setdefault(full_href[1:], node)
                            continue
                        traits = FRAGMENT
                target = index_by_href.get(href)
                if target is None:
                    target = self._register_target(href)
                if target < 0:
                    continue
                if tag == "link":  # It is not rendered, so it is not part of the layout.
                    if node.attr("hreflang"):
                        outline.audit_data.alternates.append(outline.targets[target])
                    if outline.targets[target] != self._url:
                        anchors.append(target)
                        texts.append("")
                    break
                if is_anchor or extract_url:
                    text = " ".join(node.text.split())[:_MAX_TEXT_LENGTH] or node.attr("alt") or ""
                    if traits and is_anchor and len(self._fragment_links) < MAX_LINKS:
                        self._fragment_links.setdefault(full_href, (target, text))
                    if is_anchor and node.matches(_RELATION_SELECTOR):
                        traits |= self._read_attributes(node, target)
                anchors.append(target)
                texts.append(text)
                add_link(node, target, text, traits)
        outline.blocks = self._layout.get_blocks()
        if nofollow := self._nofollow:
            followed = {target for index, target in enumerate(anchors) if index not in nofollow}
            outline.nofollow = sorted(set(anchors) - followed)

    def resolve_all(self, hrefs: list[str]) -> list[str]:
        return list(filter(None, self._resolver.resolve_all(hrefs)))

    def _read_attributes(self, node: Element, target: int) -> int:
        """Record the link relations of the anchor `node`. Return the traits that they imply."""
        if (rel := node.attr("rel")) or node.attr("accesskey"):
            relations = (rel or "").lower().split()
            if node.attr("accesskey") in ("u", "U"):
                relations.append("up")
            if node.matches(NOFOLLOW_SELECTOR):
                self._nofollow.add(len(self.outline.anchors))
            if "category" in relations and (
                self.outline.declarations.category or self._is_in_teaser(node)
            ):
                relations.remove("category")
            self._record_relations(relations, self.outline.targets[target])
        return CURRENT if node.attr("aria-current", "false") != "false" else 0

    def _is_in_teaser(self, node: Element) -> bool:
        """Return whether `node` is in a post whose title links to another page, as in a listing."""
        post = node.closest(_POST_SELECTOR)
        title = post.select_one("h1, h2, h3, h4") if post is not None else None
        link = title.select_one("a[href]") if title is not None else None
        if link is None or not (url := self._resolver.resolve(link.attr("href") or "")):
            return False
        return _normalize_url(url) not in (
            _normalize_url(self._url),
            _normalize_url(self.outline.canonical or ""),
        )

    def _read_metadata(self, node: Element, tag: str) -> None:
        outline = self.outline
        if tag == "link":
            self._read_link(node)
        elif tag == "script":
            if "ld+json" in (node.attr("type") or "") and not outline.declarations.breadcrumbs:
                outline.declarations.breadcrumbs = self.resolve_all(
                    extract_json_breadcrumbs(node.text)
                )
        elif len(outline.headings) < _MAX_HEADINGS or (
            tag == "h1" and not outline.audit_data.heading
        ):
            text = " ".join(node.text.split())[:_MAX_TEXT_LENGTH]
            if text and len(outline.headings) < _MAX_HEADINGS:
                outline.headings.append(text)
            if tag == "h1":
                outline.audit_data.heading = outline.audit_data.heading or text

    def _read_link(self, node: Element) -> None:
        relations = (node.attr("rel") or "").lower().split()
        if {"canonical", "stylesheet", "up", "parent"}.isdisjoint(relations):
            return
        if not (href := node.attr("href")) or not (url := self._resolver.resolve(href)):
            return
        if "stylesheet" in relations:
            self.outline.styles.append(url.partition("?")[0])
        elif "canonical" in relations:
            self.outline.canonical = self.outline.canonical or url
        else:
            self._record_relations(relations, url)

    def _record_relations(self, relations: list[str], url: str) -> None:
        declarations = self.outline.declarations
        if url == self._url:
            return
        if "up" in relations or "parent" in relations:
            declarations.up = declarations.up or url
        elif "category" in relations:
            declarations.category = declarations.category or url

    def _register_target(self, href: str) -> int:
        """Return the index of a new href's target in `outline.targets`, or -1 if it has none."""
        if len(self._index_by_href) >= self._resolver.max_hrefs:
            return -1
        targets, index = self.outline.targets, -1
        if url := self._resolver.resolve(href):
            index = self._index_by_url.get(url, -1)
            if index < 0 and len(targets) < MAX_LINKS:
                index = self._index_by_url[url] = len(targets)
                targets.append(url)
        self._index_by_href[href] = index
        return index
