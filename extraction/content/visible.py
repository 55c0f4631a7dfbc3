"""Reduces a page's tree to the content that a user sees or can expand."""

import re

from turbohtml import Comment, Document, Element, Text

from webatlas.extraction.content.formulas import FORMULA_SELECTOR, convert_formulas

_DEFERRED = "noscript, template[shadowrootmode], div[hidden][id*='S:'], [data-cfemail]"
_INVISIBLE = (
    "script, style, noscript, template, svg, iframe, object, canvas, video, audio, select,"
    " textarea, datalist, rt, rp, a.headerlink"
)
_HIDDEN = "[hidden], [aria-hidden=true], [style*='display:none' i], [style*='display: none' i]"
_PROSE = "p, li, td, pre"
_PANEL = "[role=tabpanel], [role=region], [hidden=until-found], [aria-labelledby], dd"
_PANEL_NAME = re.compile(r"\btabs?\b|tab_|pane|accordion|collaps|answer|faq|spoiler", re.I)
_POPUP_NAME = re.compile(r"pop-?(up|over)|modal|dialog|overlay|lightbox|toast|error|success", re.I)
_MAX_NOSCRIPT_NOTICE_LENGTH = 400  # characters in an "enable JavaScript" notice
_NOSCRIPT_NOTICE = re.compile(r"javascript|\bjs\b|browser", re.I)


def extract_visible_body(tree: Document) -> Element | None:
    """Return the <body> of `tree`, modified in place to contain only visible content."""
    body = tree.select_one("body")
    if body is None:
        return None
    placeholders = None
    formulas, shadow_hosts = [], set()
    for element in body.select(f"{_DEFERRED}, {FORMULA_SELECTOR}"):
        if element.tag == "noscript":
            _expand_noscript(element)
        elif element.tag == "template":
            if element.parent and element.parent not in shadow_hosts:  # a host has one shadow root
                shadow_hosts.add(element.parent)
                _expand_shadow_root(element)
        elif element.tag in ("math", "script"):
            formulas.append(element)
        elif code := element.attr("data-cfemail"):
            _decode_cloudflare_email(element, code)
        else:
            if placeholders is None:
                placeholders = {
                    placeholder.attr("id"): placeholder
                    for placeholder in body.select("template[id]")
                }
            _insert_streamed_block(element, placeholders)
    convert_formulas(formulas)
    body.remove(_INVISIBLE)
    _remove_hidden(body)
    return body


def get_class_and_id(element: Element) -> str:
    return f"{element.attr('class') or ''} {element.attr('id') or ''}"[:500]


def _expand_noscript(element: Element) -> None:
    element.remove("style, script, iframe")
    text = element.text.strip()
    if len(text) > _MAX_NOSCRIPT_NOTICE_LENGTH or (text and not _NOSCRIPT_NOTICE.search(text)):
        element.tag = "div"


def _expand_shadow_root(template: Element) -> None:
    """Put a declarative shadow root in its host, with the host's children in their slots."""
    slots = {slot.attr("name") or "": slot for slot in reversed(template.select("slot"))}
    filled_slots = set()
    for child in [*reversed([*template.previous_siblings]), *template.next_siblings]:
        name = child.attr("slot") or "" if isinstance(child, Element) else ""
        if name in slots and (name in filled_slots or child.text.strip()):
            if name not in filled_slots:
                slots[name].clear()
                filled_slots.add(name)
            slots[name].append(child)
    template.replace_with(*(node for content in template.children for node in content.children))


def _insert_streamed_block(block: Element, placeholders: dict[str | None, Element]) -> None:
    """Replace a Suspense fallback with its streamed `block`, as React's script does."""
    del block.attrs["hidden"]
    prefix, _, number = (block.attr("id") or "").rpartition("S:")
    placeholder = placeholders.pop(f"{prefix}B:{number}", None)
    if placeholder:
        while (fallback := placeholder.next_sibling) and not isinstance(fallback, Comment):
            if fallback in (block, *block.ancestors):
                break
            fallback.extract()
    placeholder = placeholder or placeholders.pop(f"{prefix}P:{number}", None)
    if (
        placeholder
        and placeholder.parent
        and block not in placeholder.ancestors
        and placeholder not in block.ancestors
    ):
        placeholder.replace_with(block)


def _decode_cloudflare_email(element: Element, code: str) -> None:
    """Decode an e-mail address that Cloudflare obfuscated with a per-response key."""
    if re.fullmatch(r"([0-9a-f]{2}){2,300}", code):
        key, *encoded_bytes = bytes.fromhex(code)
        address = bytes(byte ^ key for byte in encoded_bytes).decode(errors="replace")
        if link := element.closest("a"):
            link.attrs["href"] = f"mailto:{address}"
        element.clear()
        element.append(Text(address))


def _remove_hidden(body: Element) -> None:
    controlled_ids = None
    for element in body.select(_HIDDEN):
        if not element.children or element.tag in ("i", "span", "img", "input"):
            element.decompose()
            continue
        name = get_class_and_id(element)
        if element.select_one(_PROSE):
            is_popup = _POPUP_NAME.search(name) or element.select_one("input")
            if is_popup and not element.matches(_PANEL) and not element.select_one("h1, main"):
                element.decompose()
        elif not element.matches(_PANEL) and not _PANEL_NAME.search(name):
            if controlled_ids is None:
                controlled_ids = {e.attr("aria-controls") for e in body.select("[aria-controls]")}
            if element.attr("id") not in controlled_ids or not element.attr("id"):
                element.decompose()
