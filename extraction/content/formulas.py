"""Writes MathML and MathJax formulas as TeX between dollar signs."""

from turbohtml import Element, Text

FORMULA_SELECTOR = "math, script[type^='math/tex']"
FORMULA_TAG = "tex-formula"  # its text must not be escaped in Markdown

# KaTeX, MathJax and MediaWiki wrap a rendering of the formula together with its hidden source.
_RENDERED_WRAPPER_SELECTOR = ".katex, mjx-container, .mwe-math-element"
_TEX_TEMPLATES = {
    "msup": "{0}^{B}",
    "mover": "{0}^{B}",
    "msub": "{0}_{B}",
    "munder": "{0}_{B}",
    "msubsup": "{0}_{B}^{C}",
    "munderover": "{0}_{B}^{C}",
    "mfrac": "\\frac{{{0}}}{{{1}}}",
    "mroot": "\\sqrt[{1}]{{{0}}}",
}
_SEPARATORS = {"mtable": " \\\\ ", "mtr": " & ", "mfenced": ", "}
_MAX_DEPTH = 60


def convert_formulas(formulas: list[Element]) -> None:
    for formula in formulas:
        if formula.tag == "script":
            tex = formula.text
        elif (
            formula.parent
            and isinstance(formula.parent, Element)
            and formula.parent.closest("math")
        ):
            continue
        elif source := formula.select_one("annotation[encoding*=tex i]"):
            tex = source.text
        else:
            tex = formula.attr("alttext") or _convert_to_tex(formula, 0)
        is_block = formula.attr("display") == "block" or "display" in (formula.attr("type") or "")
        delimiter = "$$" if is_block else "$"
        wrapper = formula.closest(_RENDERED_WRAPPER_SELECTOR) or formula
        if wrapper.parent and (tex := " ".join(tex.split())):
            wrapper.replace_with(Element(FORMULA_TAG, None, [Text(f"{delimiter}{tex}{delimiter}")]))


def _convert_to_tex(element: Element, depth: int) -> str:
    children = [child for child in element.children if isinstance(child, Element)]
    if element.tag.startswith("annotation"):
        return ""
    if not children or depth > _MAX_DEPTH:
        return element.text.strip()
    parts = [_convert_to_tex(child, depth + 1) for child in children]
    if template := _TEX_TEMPLATES.get(element.tag):
        first, second, third = [*parts, "", ""][:3]
        return template.format(first, second, B=_wrap_in_braces(second), C=_wrap_in_braces(third))
    row = _SEPARATORS.get(element.tag, "").join(parts)
    return {"msqrt": f"\\sqrt{{{row}}}", "mfenced": f"({row})"}.get(element.tag, row)


def _wrap_in_braces(tex: str) -> str:
    return tex if len(tex) == 1 else f"{{{tex}}}"
