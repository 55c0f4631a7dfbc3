"""Media types and character encodings, as a browser reads them."""

import re
from html import unescape

from frostwork import encoding as encodings

HTML_TYPES = frozenset({"text/html", "application/xhtml+xml"})
PDF_TYPE = "application/pdf"


def build_skip_pattern(end_tag: str) -> str:
    """Return a regex that matches up to and including `<` + `end_tag`, or to the end of the input.

    It is equivalent to `.*?(?:<END_TAG|\\Z)`, but tries `end_tag` only at each `<`.
    """
    return rf"[^<]*+(?:<(?!{end_tag})[^<]*+)*+(?:<{end_tag})?"


_NOT_TEXT = re.compile(
    rf"<(?:(script|style|title)\b{build_skip_pattern(r'/\1[^>]*+>')}"
    r"|!--.*?(?:-->|\Z)|[a-z/!?][^>]*+>?)",
    re.I | re.S,
)
_CHARSET = re.compile(r";\s*charset\s*=\s*[\"']?([^\s;,\"']+)", re.I)


def parse_media_type(content_type: str) -> str:
    """Return a Content-Type's type and subtype, in lower case."""
    return content_type.partition(";")[0].partition(",")[0].strip().lower()


def detect_encoding(body: bytes, content_type: str) -> str:
    """Return the WHATWG name of the encoding in which a browser would read `body`."""
    label = _CHARSET.search(content_type)
    if body[-5:].lower() == b"<meta":  # frostwork 0.2 panics if the input ends just there
        body += b" "
    return encodings.detect_encoding(body, label[1] if label else None)


def decode_body(body: bytes, content_type: str) -> tuple[str, str]:
    """Return the text of `body` and the name of its encoding."""
    encoding = detect_encoding(body, content_type)
    return encodings.decode(body, encoding).removeprefix("\ufeff"), encoding


def extract_visible_text(markup: str) -> str:
    """Return the approximate visible text of `markup` on one line, without building a DOM."""
    return " ".join(unescape(_NOT_TEXT.sub(" ", markup)).split())
