"""robots.txt by RFC 9309, and the directives of robots meta tags and X-Robots-Tag."""

import codecs
import re
import string
from collections.abc import Iterable, Iterator

import msgspec

MAX_ROBOTS_BYTES = 512 * 1024

_RECORD = re.compile(rb"\s*([a-z_-]+|user agent)(?:\s*:|\s)([^#]*)", re.I)
_AGENT = re.compile(rb"[\w-]+|\*(?!\S)")
_SECONDS = re.compile(rb"\d*[.,]?\d+")
# Unambiguous misspellings. Ignoring them would fetch URLs that the owner meant to disallow.
_FIELD_MISSPELLINGS = {
    **dict.fromkeys([b"useragent", b"user agent", b"user_agent"], b"user-agent"),
    **dict.fromkeys(
        [b"dissallow", b"dissalow", b"disalow", b"diasllow", b"disallaw", b"desallow"], b"disallow"
    ),
    b"site-map": b"sitemap",
    b"crawldelay": b"crawl-delay",
}
_UNRESERVED = frozenset((string.ascii_letters + string.digits + "-._~").encode())
_NON_CANONICAL_OCTET = re.compile(rb"%([0-9a-fA-F]{2})|[^\w./?&=;~-]")
# These take a value after a colon, so they are not the name of a crawler.
_VALUED_DIRECTIVES = ("max-", "unavailable_after")


class WildcardRule(msgspec.Struct, array_like=True, frozen=True):
    """A rule with `*` or `$`, stored as the literal parts between its wildcards."""

    length: int
    allow: bool
    prefix: str
    middle: tuple[str, ...]
    suffix: str | None  # None if the target must equal `prefix`

    def matches(self, target: str) -> bool:
        if self.suffix is None:
            return target == self.prefix
        if not target.startswith(self.prefix):
            return False
        # Matching each piece at its leftmost position is optimal, so no backtracking is needed.
        position = len(self.prefix)
        for piece in self.middle:
            position = target.find(piece, position)
            if position < 0:
                return False
            position += len(piece)
        return target.endswith(self.suffix, position)


class Robots(msgspec.Struct, omit_defaults=True):
    """The rules of one robots.txt for one user agent. `Robots()` allows everything."""

    prefixes: dict[str, bool] = {}
    lengths: list[int] = []  # of the prefixes, longest first
    wildcards: list[WildcardRule] = []  # longest first, and Allow before Disallow
    delay: float = 0.0
    sitemaps: list[str] = []

    def allows(self, target: str) -> bool:
        """Return whether `target` (path and query) is allowed. Longest match wins, then Allow."""
        if not (self.prefixes or self.wildcards) or target == "/robots.txt":
            return True
        target = _normalize_escapes(target.encode())
        best = (0, True)
        for length in self.lengths:
            if length <= len(target) and (allow := self.prefixes.get(target[:length])) is not None:
                best = (length, allow)
                break
        for rule in self.wildcards:
            if (rule.length, rule.allow) <= best:
                break
            if rule.matches(target):
                return rule.allow
        return best[1]


def parse_robots(body: bytes, token: str = "webatlas") -> Robots:
    """Return the rules of the groups that name the product `token`, or else those of `*`."""
    product_token = token.lower().encode()
    rules: dict[bytes, set[tuple[bytes, bool]]] = {}
    delays: dict[bytes, float] = {}
    sitemaps: dict[str, None] = {}
    agents: set[bytes] = set()
    in_rules = False
    for field, value in _iter_records(body):
        if field == b"user-agent":
            if in_rules:
                agents, in_rules = set(), False
            if (name := _AGENT.match(value.lower())) and name[0] in (product_token, b"*"):
                agents.add(name[0])
                rules.setdefault(name[0], set())
        elif field in (b"allow", b"disallow"):
            in_rules = True
            if value.startswith((b"/", b"*")):
                for agent in agents:
                    rules[agent].add((value, field == b"allow"))
        elif field == b"crawl-delay" and (seconds := _SECONDS.match(value[:24])):
            for agent in agents:
                delays[agent] = max(delays.get(agent, 0.0), float(seconds[0].replace(b",", b".")))
        elif field == b"sitemap" and value:
            sitemaps[value.decode(errors="replace")] = None
    selected_agent = product_token if product_token in rules else b"*"
    return _compile_rules(
        rules.get(selected_agent, ()), delays.get(selected_agent, 0.0), list(sitemaps)
    )


def parse_robots_directives(values: Iterable[str], token: str = "webatlas") -> tuple[bool, bool]:
    """Return (noindex, nofollow) for X-Robots-Tag values or the content of robots meta tags.

    `otherbot: noindex, nofollow` applies only to that crawler, up to the next name or the end.
    """
    words: set[str] = set()
    for value in values:
        applies = True
        for part in re.split("[,;]", value.lower()):
            name, colon, rest = part.partition(":")
            name = name.strip()
            if colon and re.fullmatch(r"[a-z*][\w.*-]*", name):
                if not name.startswith(_VALUED_DIRECTIVES):
                    applies, part = name in (token.lower(), "*", "robots"), rest
                # The `none` of `max-image-preview: none` is a value.
                part = re.sub(r":\s*\S*", "", part)
            if applies:
                words.update(part.split())
    return bool(words & {"noindex", "none"}), bool(words & {"nofollow", "none"})


def _iter_records(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each line's field and value as bytes, so that invalid UTF-8 affects no other rule."""
    is_truncated = len(body) > MAX_ROBOTS_BYTES
    body = body[:MAX_ROBOTS_BYTES]
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        body = body.decode("utf-16", "replace").encode()
    lines = body.lstrip(codecs.BOM_UTF8).splitlines()
    if is_truncated and not body.endswith((b"\n", b"\r")):
        del lines[-1:]  # A truncated rule would match different URLs.
    for line in lines:
        if record := _RECORD.match(line.strip()):
            field = record[1].lower()
            yield _FIELD_MISSPELLINGS.get(field, field), record[2].strip()


def _compile_rules(
    rules: Iterable[tuple[bytes, bool]], delay: float, sitemaps: list[str]
) -> Robots:
    prefixes: dict[str, bool] = {}
    wildcards: set[WildcardRule] = set()
    for raw_pattern, allow in rules:
        anchored = raw_pattern.endswith(b"$")
        pattern = "*".join(map(_normalize_escapes, raw_pattern.removesuffix(b"$").split(b"*")))
        # In a query, `/` and `%2F` mean the same (section 2.2.2). In a path they do not.
        path, separator, query = pattern.partition("?")
        for variant in {query, query.replace("/", "%2F"), query.replace("%2F", "/")}:
            prefix, *rest = (path + separator + variant).split("*")
            if not rest and not anchored:
                prefixes[prefix] = allow or prefixes.get(prefix, False)
                continue
            suffix = (rest.pop() if rest else None) if anchored else ""
            middle = tuple(filter(None, rest))
            wildcards.add(WildcardRule(len(pattern) + anchored, allow, prefix, middle, suffix))
    return Robots(
        prefixes,
        sorted(set(map(len, prefixes)), reverse=True),
        sorted(wildcards, key=lambda rule: (rule.length, rule.allow), reverse=True),
        delay,
        sitemaps,
    )


def _normalize_escapes(text: bytes) -> str:
    """Normalize percent-encoding. Delimiters stay distinct from their escaped forms."""
    return _NON_CANONICAL_OCTET.sub(_normalize_octet, text).decode()


def _normalize_octet(match: re.Match[bytes]) -> bytes:
    octet = int(match[1], 16) if match[1] else match[0][0]
    return bytes([octet]) if octet in _UNRESERVED else b"%%%02X" % octet
