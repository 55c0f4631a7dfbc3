"""Converts visual notation to text: exponents, strikethrough and lines of code."""

import re

from turbohtml import Element, Text

from webatlas.extraction.content.visible import get_class_and_id

STRIKETHROUGH_SELECTOR = "s, strike, del"

_STRIKETHROUGH_STYLES = (
    "[style*=line-through i], .line-through, .strikethrough, .strike, .text-decoration-line-through"
)
_NOTATION_SELECTOR = (
    f"sup, sub, pre, code[style*='white-space' i], center, legend, button, {_STRIKETHROUGH_STYLES}"
)
_ADJACENT_INLINE_SELECTOR = "a + a, span + span, label + label"
_LINE_NUMBERS = (
    ".linenos, .lineno, .linenodiv, .line-number, .line-numbers-rows, .linenumber, .lnt, .ln,"
    " .gutter, .rouge-gutter, .hljs-ln-numbers, .blob-num, .react-syntax-highlighter-line-number"
)
_NUMBERS = re.compile(r"[\d\s.:]*")
_CODE_LINE_SELECTOR = "div, p, li, tr, br, .line, .code-line, .token-line"
_CONVENTIONAL_SUPERSCRIPT = re.compile(
    r"st|nd|rd|th|e|er|re|ème|o|a|º|ª|tm|sm|\W*|\[.*\]", re.I | re.S
)
_CURRENCY_AMOUNT = re.compile(r"[$£€]\s?[\d,]+$")
_LANGUAGE_CLASS = re.compile(
    r"\b(?:language|lang|highlight(?:-source)?)-(?!default|none)([\w+#]{1,20})"
)


def normalize_notation(root: Element) -> None:
    _separate_adjacent_elements(root)
    has_code = False
    for element in root.select(_NOTATION_SELECTOR):
        match element.tag:
            case "sup" | "sub":
                _convert_sub_or_superscript(element)
            case "pre":
                has_code = True
            case "center" | "legend":
                element.tag = "div"
            case "button":
                element.append(Text(" "))
            case "code" if "\n" in element.text.strip() and "pre" in (element.attr("style") or ""):
                if not element.closest("pre"):
                    element.wrap(Element("pre"))
                    has_code = True
            case _ if element.matches(_STRIKETHROUGH_STYLES) and not element.closest(
                STRIKETHROUGH_SELECTOR
            ):
                if not element.select_one(STRIKETHROUGH_SELECTOR):
                    element.wrap_children(Element("del"))
    if has_code:
        _remove_line_numbers(root)
        for code in root.select("pre:not(pre pre)"):
            if code.text.strip():
                _normalize_code_lines(code)
            else:
                code.decompose()


def annotate_code_languages(root: Element) -> None:
    """Copy each code block's language class from its wrappers to its <pre>, for Markdown."""
    for code in root.select("pre"):
        candidates = [code, *list(code.ancestors)[:2]]
        names = " ".join(
            get_class_and_id(element) for element in candidates if isinstance(element, Element)
        )
        if match := _LANGUAGE_CLASS.search(names):
            code.attrs["class"] = f"language-{match[1]}"


def _separate_adjacent_elements(root: Element) -> None:
    """Insert a space between links or labels that are separated only by CSS."""
    for element in root.select(_ADJACENT_INLINE_SELECTOR):
        previous = element.previous_sibling
        if isinstance(previous, Element) and element.text[:1].isupper():
            last = previous.text[-1:]
            if (last.islower() or last.isdigit()) and not element.closest("pre, code"):
                element.insert_before(Text(" "))


def _convert_sub_or_superscript(element: Element) -> None:
    text = element.text.strip()
    previous = element.previous_sibling
    base = previous.text[-20:] if previous else ""
    is_superscript = element.tag == "sup"
    if (
        not text
        or len(text) > 100
        or (
            is_superscript
            and _CONVENTIONAL_SUPERSCRIPT.fullmatch(text)
            and not _is_exponent(base, text)
        )
    ):
        return
    if is_superscript and (element.select_one("a") or (element.closest("a") and not base)):
        prefix, suffix = "[", "]"  # a footnote reference
    elif is_superscript and _CURRENCY_AMOUNT.search(base) and re.fullmatch(r"\.?\d\d", text):
        prefix, suffix = "" if "." in text else ".", ""
    elif not is_superscript and text.isdigit() and not base[-1:].isdigit():
        return  # H2O and CO2, as people type them
    else:
        operator = "^" if is_superscript else "_"
        following = element.next_sibling.text[:1] if element.next_sibling else ""
        is_plain = re.fullmatch(r"[-−+]?\w+", text) and not following.isalnum()
        prefix, suffix = (operator, "") if is_plain else (f"{operator}(", ")")
    element.insert(0, Text(prefix))
    element.append(Text(suffix))


def _is_exponent(base: str, exponent: str) -> bool:
    """Distinguish x to the power of a from the ordinal 1ª."""
    return len(exponent) == 1 and exponent.isalpha() and bool(re.search(r"\b[a-z]$", base))


def _remove_line_numbers(root: Element) -> None:
    for element in root.select(_LINE_NUMBERS):
        if _NUMBERS.fullmatch(element.text):
            element.decompose()


def _normalize_code_lines(code: Element) -> None:
    """End each line with a line feed, where a highlighter made an element of it instead."""
    code.remove("button")
    lines = code.select(_CODE_LINE_SELECTOR)
    if not lines:
        return
    has_breaks = any(line.tag == "br" for line in lines)
    has_newlines = "\n" in code.text.strip()
    for line in lines:
        if line.tag == "br":
            line.replace_with(Text("\n"))
    for line in lines:
        is_inline = line.tag == "span"
        if line.tag == "br" or (is_inline and (has_breaks or has_newlines)):
            continue
        following = line.next_sibling
        has_line_end = isinstance(following, Text) and following.data.startswith("\n")
        if (
            not has_line_end
            and not line.text.endswith("\n")
            and not line.select_one("div, p, li, tr")
        ):
            line.append(Text("\n"))
    inner = code.select_one("code") or code
    code.attrs["class"] = f"{code.attr('class') or ''} {inner.attr('class') or ''}"
    code.set_text(code.text)
