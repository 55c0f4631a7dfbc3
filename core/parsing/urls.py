"""Canonical URLs: the WHATWG serialization without fragment, credentials and session ID.

Only the links of a rendered page keep a fragment, and only one that is a route.
"""

import re
from collections.abc import Callable
from hashlib import md5
from urllib.parse import quote

import can_ada
from frostwork.encoding import codec_name

_SESSION_NAMES = r"jsessionid|phpsessid|aspsessionid\w*|cfid|cftoken|oscsid|zenid"
# These names also identify content, such as conference sessions, so the value must match too.
_SESSION_LIKE = r"(?:sid|sessid|session_?id)=(?=[\w-]*\d)(?=[\w-]*[a-z])\w{26,}"
_SESSION_SEGMENT = r"/\((?:[AX]\([\w-]+\))*S\(\w{24}\)(?:F\([\w-]+\))?\)(?=/)"  # of ASP.NET
_SESSION_IN_PATH = re.compile(rf";(?:{_SESSION_NAMES})=[^/;]*|{_SESSION_SEGMENT}", re.I)
_SESSION_IN_QUERY = re.compile(rf"(?:{_SESSION_NAMES})=.*|{_SESSION_LIKE}", re.I)
# DNS allows 253 characters, and punycode encoding is quadratic in the length of the name.
_OVERSIZED_HOST = re.compile(
    r"[\0- ]*+(?:[\w\t\n\r]++:|[/\\][\t\n\r]*+[/\\])[/\\\t\n\r]*+[^/\\?#]{1024}"
)
# In most hrefs only the prefix needs parsing: an origin, `/` or `../` segments. The remaining path
# has no dot segment, query or character to escape.
_SIMPLE_HREF = re.compile(
    r"(https?://[a-z0-9.-]++/|/|(?:\.\./)++|(?=\w))((?:[\w~,+-][a-zA-Z0-9_~,+.-]*+/?+)*+)#?", re.A
)
_ASCII = "".join(map(chr, range(128)))


def resolve_url(base: str, href: str, encoding: str = "utf-8") -> str | None:
    """Resolve `href` on a page in `encoding`. Return None unless the result is an HTTP(S) URL."""
    return _create_parser(base, encoding)(href)


def create_resolver(base: str, encoding: str) -> Callable[[str], str | None]:
    """Return a faster equivalent of `resolve_url` for a fixed `base` and `encoding`."""
    parse = _create_parser(base, encoding)
    prefix_urls: dict[str, str | None] = {}

    def resolve(href: str) -> str | None:
        if not (match := _SIMPLE_HREF.fullmatch(href)):
            return parse(href)
        prefix, path = match.groups()
        if not (url := prefix_urls.get(prefix)):
            url = prefix_urls[prefix] = parse(prefix or ".")
        return url and url + path

    return resolve


def _create_parser(base: str, encoding: str) -> Callable[[str], str | None]:
    try:
        parsed = can_ada.parse(base)
    except ValueError, TypeError:
        return lambda _: None

    def parse(href: str) -> str | None:
        if len(href) > 1024 and _OVERSIZED_HOST.match(href):
            return None
        if "?" in href and not href.isascii():
            href = _encode_query(href, encoding)
        try:
            return _serialize_url(parsed + href)
        except ValueError, TypeError:
            return None

    return parse


def canonicalize_url(text: str) -> str | None:
    """Return the canonical form of an absolute URL, or None unless it is a valid HTTP(S) URL."""
    if len(text) > 1024 and _OVERSIZED_HOST.match(text):
        return None
    try:
        return _serialize_url(can_ada.parse(text))
    except ValueError, TypeError:
        return None


def parse_user_url(text: str) -> str | None:
    """Return the canonical form of a user-supplied URL. The scheme defaults to https."""
    text = text.strip()
    return canonicalize_url(text if extract_scheme(text) else "https://" + text.removeprefix("//"))


def extract_scheme(text: str) -> str:
    """Return the scheme that `text` begins with, or "". In `localhost:8000` there is none."""
    scheme = re.match(r"([a-zA-Z][\w+.-]*):(?!\d+(?:[/?#]|$))", text)
    return scheme[1].lower() if scheme else ""


def extract_route(url: str) -> str:
    """Return the fragment of `url` if it is a client-side route such as `#/fees`, or ""."""
    fragment = url.partition("#")[2].strip()
    if not fragment.startswith(("/", "!/")) or fragment in ("/", "!/"):
        return ""
    return can_ada.parse(f"http://host/#{fragment}").hash


def get_host(url: str) -> str:
    """Return the host of a canonical URL, with its port unless that is the scheme's default."""
    return url.split("/", 3)[2]


def get_origin(url: str) -> str:
    return url[: url.index("/", 8)]


def get_request_target(url: str) -> str:
    """Return the path and query of a canonical URL, as they are sent."""
    return url[url.index("/", 8) :]


def get_hostname(host: str) -> str:
    """Return `host` without its port or the brackets of an IPv6 address."""
    return host[1 : host.index("]")] if host.startswith("[") else host.partition(":")[0]


def compute_url_id(url: str) -> bytes:
    """Return the first 64 bits of the MD5 of `url`, which are the same in every process."""
    return md5(url.encode(), usedforsecurity=False).digest()[:8]


def extract_session_id(base: str, href: str) -> str:
    """Return the session ID in `href`, in the form that `insert_session_id` accepts, or ""."""
    try:
        parsed = can_ada.parse(base) + href
    except ValueError, TypeError:
        return ""
    if match := _SESSION_IN_PATH.search(parsed.pathname):
        return match[0] if match[0][0] == ";" else parsed.pathname[: match.end()]
    ids = [part for part in parsed.search[1:].split("&") if _SESSION_IN_QUERY.fullmatch(part)]
    return "?" + "&".join(ids) if ids else ""


def insert_session_id(url: str, session: str) -> str:
    """Insert `session`, a result of `extract_session_id`, into the canonical `url`."""
    if not session:
        return url
    path, separator, query = url.partition("?")
    if session[0] == "?":
        return f"{url}&{session[1:]}" if query else path + session
    if session[0] == ";":
        return path + session + separator + query
    base_url = get_origin(url) + session.rpartition("/")[0]
    return (
        get_origin(url) + session + url[len(base_url) :] if url.startswith(f"{base_url}/") else url
    )


def _serialize_url(parsed: can_ada.URL) -> str | None:
    url = parsed.href
    if not url.startswith(("http://", "https://")):
        return None
    if "@" in url and parsed.has_credentials():
        parsed.username = parsed.password = ""
        url = parsed.href
    if "#" in url:
        url = url.partition("#")[0]
    if ("=" in url and _may_have_session(url.lower())) or "S(" in url:
        return _strip_session_id(url)
    return url


def _may_have_session(url: str) -> bool:
    return "id=" in url or "aspsessionid" in url or "cftoken=" in url


def _strip_session_id(url: str) -> str:
    path, separator, query = url.partition("?")
    parts = query.split("&")
    retained = [part for part in parts if not _SESSION_IN_QUERY.fullmatch(part)]
    path, removed = _SESSION_IN_PATH.subn("", path)
    if removed:
        path = can_ada.parse(path).href  # `..;jsessionid=1` has become a dot segment
    return path + (separator + "&".join(retained) if retained else "")


def _encode_query(href: str, encoding: str) -> str:
    """Escape a query in the page's own encoding, as browsers do. A path is always UTF-8."""
    codec = codec_name(encoding) or "utf-8"
    if codec.startswith(("utf-", "replacement")):
        return href
    path, separator, query = href.partition("#")[0].partition("?")

    def escape(match: re.Match[str]) -> str:
        encoded = match[0].encode(codec, "xmlcharrefreplace")
        return re.sub(r"&#(\d+);", r"%26%23\1%3B", quote(encoded, safe=_ASCII)).replace(
            "\x1b", "%1B"
        )

    return path + separator + re.sub(r"[^\0-\x7f]+", escape, query)
