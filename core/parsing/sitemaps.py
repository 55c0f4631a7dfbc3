"""Sitemaps in every form that sitemaps.org allows: XML, index, text, RSS and Atom, gzip or not."""

import calendar
import codecs
import re
import zlib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from html import unescape

import msgspec
from frostwork.encoding import bom_encoding, codec_name, declared_encoding

from webatlas.core.parsing.urls import canonicalize_url, resolve_url
from webatlas.core.utils.lazy_regex import compile_lazily

MAX_SITEMAP_BYTES = 50 * 1024 * 1024  # after decompression; the protocol's own limit
MAX_SITEMAP_URLS = 200_000  # four times the protocol's limit, which real sites exceed
MAX_SITEMAP_DEPTH = 32
MAX_SITEMAP_MARKUP = 2_500_000  # tags and references, each of which costs a call
MAX_SITEMAP_NAMES = 1000  # distinct names of elements and attributes
MAX_SITEMAP_VALUE_LENGTH = 1024 * 1024  # characters from one tag's start to the next

_GZIP_MAGIC = b"\x1f\x8b"
_MAX_GZIP_MEMBERS = 64
_CHUNK_BYTES = 64 * 1024
_ROOT = compile_lazily(
    r"<!--.*?(?:-->|\Z)|(<(?:[\w.-]++:)?(?:urlset|sitemapindex|rss|feed|RDF)[\s/>])", re.S
)
_PROLOG = compile_lazily(r"(?:\s|<\?[^>]*+>|<!--.*?-->|<!DOCTYPE[^>]*+>)*+", re.S)
_URL_LINE = compile_lazily(r"(?<![^\r\n])[ \t]*+(https?://[^\r\n]+)", re.I)
_REFERENCE = compile_lazily(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")
_DATE_ONLY = compile_lazily(r"(\d{4})(?:-(\d\d?)(?:-(\d\d?))?)?(Z|[+-]\d\d:\d\d)?")
_ENTRY_TAGS = frozenset({"url", "sitemap", "item", "entry"})
# The first of these that an entry has is used.
_URL_FIELDS = ("loc", "link", "guid")
_DATE_FIELDS = ("lastmod", "updated", "modified", "pubdate", "date", "published")


class SitemapError(ValueError):
    """The body is not a sitemap, or exceeds a limit."""


class Sitemap(msgspec.Struct):
    """The entries of a sitemap, sitemap index or feed."""

    pages: list[tuple[str, float | None]] = []  # canonical URL, and lastmod as a Unix time
    sitemaps: list[str] = []
    warning: str = ""  # why the result is incomplete


def parse_sitemap(url: str, body: bytes) -> Sitemap:
    """Parse the sitemap at `url`. The format is detected from `body`, as servers mislabel it."""
    builder = _SitemapBuilder()
    for _ in range(2):  # Some servers compress a .gz file again.
        if body.startswith(_GZIP_MAGIC):
            body, is_complete = _decompress_gzip(body, MAX_SITEMAP_BYTES + 1)
            builder.warning = builder.warning if is_complete else "the gzip data ends early"
        if len(body) > MAX_SITEMAP_BYTES:
            raise SitemapError(f"larger than {MAX_SITEMAP_BYTES >> 20} MiB")
    chunks = _iter_text_chunks(body)
    head = next(chunks, "")
    if "<!ENTITY" in head:
        raise SitemapError("declares XML entities")
    root = next((match for match in _ROOT.finditer(head) if match[1]), None)
    try:
        if root:
            if body.count(b"<") + body.count(b"&") > MAX_SITEMAP_MARKUP:
                raise SitemapError(f"more than {MAX_SITEMAP_MARKUP:,} XML tags and references")
            _parse_xml(head[root.start() :], chunks, _XmlReader(url, builder))
        elif head.lstrip().startswith("<"):
            raise SitemapError("HTML or XML, but not a sitemap or a feed")
        else:
            for line in _URL_LINE.finditer("".join([head, *chunks])):
                builder.add_url(canonicalize_url(line[1]))
            if not builder.pages:
                raise SitemapError("not XML, and no line is a URL")
    except _LimitReachedError:
        builder.warning = f"truncated at the limit of {MAX_SITEMAP_URLS:,} URLs or their total size"
    return Sitemap(list(builder.pages.items()), list(builder.sitemaps), builder.warning)


def is_sitemap(url: str, content_type: str, body: bytes) -> bool:
    """Return whether the first bytes of `body` look like a sitemap or a feed."""
    if body.startswith(_GZIP_MAGIC):
        try:
            body, _ = _decompress_gzip(body[:_CHUNK_BYTES], _CHUNK_BYTES)
        except SitemapError:
            return False
    head = next(_iter_text_chunks(body[:4096]), "")
    prolog = _PROLOG.match(head)
    if prolog and (root := _ROOT.match(head, prolog.end())) and root[1]:
        return True
    # The last line may be truncated, and a page may begin with a URL.
    lines = head.split()
    is_list = bool(lines) and all(_URL_LINE.match(line) for line in lines[:-1] or lines)
    return is_list and "<" not in head and ("html" not in content_type or "sitemap" in url.lower())


class _LimitReachedError(Exception):
    """The sitemap reached the limit on its URL count or total URL size."""


class _SitemapBuilder:
    def __init__(self) -> None:
        self.pages: dict[str, float | None] = {}
        self.sitemaps: dict[str, None] = {}
        self.warning = ""
        self._entry_count = self._size = 0

    def add_url(
        self, url: str | None, modified: float | None = None, is_sitemap: bool = False
    ) -> None:
        self._entry_count += 1
        self._size += len(url or "")
        if self._entry_count > MAX_SITEMAP_URLS or self._size > MAX_SITEMAP_BYTES:
            raise _LimitReachedError
        if url and is_sitemap:
            self.sitemaps[url] = None
        elif url:
            self.pages[url] = max(filter(None, (modified, self.pages.get(url))), default=None)


class _XmlReader:
    """An lxml parser target. It builds no tree and ignores namespaces, which sites get wrong."""

    def __init__(self, url: str, builder: _SitemapBuilder) -> None:
        self.builder = builder
        self.bases = [url]  # the base URL outside the root, then inside each open element
        self._names: set[str] = set()
        self._entry_depth = 0
        self._fields: dict[str, str] = {}
        self._text: list[str] | None = None

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._names.update((tag, *attributes))
        if len(self._names) > MAX_SITEMAP_NAMES:
            raise SitemapError(f"more than {MAX_SITEMAP_NAMES:,} XML names")
        base = self.bases[-1]
        if attributes and (
            xml_base := attributes.get("{http://www.w3.org/XML/1998/namespace}base")
        ):
            base = (resolve_url(base, _unescape_references(xml_base)) or base)[:2048]
        self.bases.append(base)
        depth = len(self.bases)
        if depth > MAX_SITEMAP_DEPTH + 1:
            raise SitemapError(f"XML nested more than {MAX_SITEMAP_DEPTH} deep")
        if not self._entry_depth:
            if _get_local_name(tag) in _ENTRY_TAGS:
                self._entry_depth, self._fields, self._text = depth, {}, []
        elif depth == self._entry_depth + 1:  # Deeper ones are the `loc` of images and videos.
            self._text = []
            if attributes and attributes.get("rel", "alternate") == "alternate":
                self._text.append(attributes.get("href", ""))

    def data(self, text: str) -> None:
        if self._text is not None:
            self._text.append(text)

    def end(self, tag: str) -> None:
        depth, base = len(self.bases), self.bases.pop()
        if depth == self._entry_depth:
            if self._text:  # The entry has no child: some generators leave out `loc`.
                self._fields["loc"] = "".join(self._text).strip()
            self._entry_depth, self._text = 0, None
            self._add_entry(base, _get_local_name(tag))
        elif self._text is not None and depth == self._entry_depth + 1:
            if text := "".join(self._text).strip():
                self._fields.setdefault(_get_local_name(tag), text)
            self._text = None

    def close(self) -> None:
        if len(self.bases) > 1:
            self.builder.warning = self.builder.warning or "the XML ends early"

    def _add_entry(self, base: str, tag: str) -> None:
        fields = self._fields
        if name := next((name for name in _URL_FIELDS if name in fields), None):
            href = _unescape_references(fields[name])
            # Only a feed's links may be relative: `www.example.org/a` in a `loc` is an error.
            is_relative = name == "link" or (name == "loc" and href.startswith("/"))
            url = resolve_url(base, href) if is_relative else canonicalize_url(href)
            date = next((fields[name] for name in _DATE_FIELDS if name in fields), "")
            self.builder.add_url(url, _parse_timestamp(date) if date else None, tag == "sitemap")


def _parse_xml(head: str, chunks: Iterator[str], reader: _XmlReader) -> None:
    from lxml import etree  # slow to import, and many crawls have no sitemap

    parser = etree.XMLParser(target=reader, recover=True, resolve_entities=False)  # type: ignore[arg-type]
    length_since_tag = 0
    try:
        while head:
            length_since_tag = 0 if "<" in head else length_since_tag + len(head)
            if length_since_tag > MAX_SITEMAP_VALUE_LENGTH:
                raise SitemapError(
                    f"an XML tag or value is over {MAX_SITEMAP_VALUE_LENGTH >> 20} MiB"
                )
            # Sites often forget to escape `&`, and recovery would drop part of the URL.
            # So every `&` is escaped here, and `_unescape_references` decodes the real references.
            parser.feed(head.replace("&", "&amp;"))
            head = next(chunks, "")
        parser.close()
    except etree.XMLSyntaxError as error:
        raise SitemapError(f"broken XML: {error.msg}") from error


def _get_local_name(tag: str) -> str:
    return tag.rpartition("}")[2].rpartition(":")[2].lower()


def _unescape_references(text: str) -> str:
    return _REFERENCE.sub(lambda match: unescape(match[0]), text) if "&" in text else text


def _parse_timestamp(text: str) -> float | None:
    """Parse a W3C or RFC 822 date. A day, month or year maps to its last second."""
    text = _unescape_references(text[:64])
    try:
        if date := _DATE_ONLY.fullmatch(text):
            year, month = int(date[1]), int(date[2] or 12)
            day = int(date[3] or calendar.monthrange(year, month)[1])
            text = f"{year:04}-{month:02}-{day:02}T23:59:59{date[4] or ''}"
        is_w3c = text[:4].isdigit()
        parsed = datetime.fromisoformat(text.upper()) if is_w3c else parsedate_to_datetime(text)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return None


def _decompress_gzip(body: bytes, max_size: int) -> tuple[bytes, bool]:
    """Return at most `max_size` decompressed bytes, and whether they are complete."""
    parts: list[bytes] = []
    while body.startswith(_GZIP_MAGIC):
        if max_size <= 0 or len(parts) == _MAX_GZIP_MEMBERS:
            return b"".join(parts), False
        inflater = zlib.decompressobj(wbits=31)
        try:
            parts.append(inflater.decompress(body, max_size))
        except zlib.error as error:
            raise SitemapError("damaged gzip data") from error
        if not inflater.eof:
            return b"".join(parts), False
        body, max_size = inflater.unused_data, max_size - len(parts[-1])
    return b"".join(parts), True


def _iter_text_chunks(body: bytes) -> Iterator[str]:
    # The added space avoids the frostwork panic that `markup.detect_encoding` describes.
    label, start = bom_encoding(body) or (declared_encoding(body[:1024] + b" ") or "utf-8", 0)
    chunks = (
        body[offset : offset + _CHUNK_BYTES] for offset in range(start, len(body), _CHUNK_BYTES)
    )
    return codecs.iterdecode(chunks, codec_name(label) or "utf-8", "replace")
