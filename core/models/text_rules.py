"""User-defined rules that override the extraction of main content."""

import msgspec


class TextRules(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Per-host overrides for main content extraction."""

    keep: str = ""  # CSS selector; if it matches, only the matched elements are content
    drop: str = ""  # CSS selector of elements that are never content
    include_noindex: bool = False


NO_RULES = TextRules()
