"""Per-host session state: cookies, and session ids that a site requires in every URL.

The worker that leases a host uses its jar. The jar passes to the next owner encrypted.
"""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http.cookiejar import http2time  # type: ignore[attr-defined]

import msgspec

from webatlas.core.errors import WebatlasError
from webatlas.core.parsing.domains import get_registered_domain
from webatlas.core.parsing.urls import (
    extract_session_id,
    get_host,
    get_hostname,
    get_request_target,
    resolve_url,
)
from webatlas.crawler.download.cipher import SecretCipher, WrongSecretError

_MAX_COOKIE_COUNT, _MAX_COOKIE_LENGTH = 50, 4096
_MAX_HEADER_LENGTH = 7000  # Servers reject a header line of 8 kB.
_PREFERENCE_COOKIE_NAME = re.compile(r"lang|locale|currency", re.I)


class Cookie(msgspec.Struct, array_like=True):
    """A cookie with the attributes that determine when it is sent."""

    name: str
    value: str
    path: str
    domain: str = ""  # empty for a host-only cookie
    is_secure: bool = False
    expires: float | None = None

    def matches_url(self, url: str, now: float) -> bool:
        path = get_request_target(url).partition("?")[0]
        is_below = path == self.path or path.startswith(self.path.removesuffix("/") + "/")
        return is_below and not self.has_expired(now) and (url[4] == "s" or not self.is_secure)

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now


class CookieJar(msgspec.Struct, omit_defaults=True):
    """The session state of one host."""

    cookies: list[Cookie] = []  # oldest first
    url_session: str = ""  # as returned by `extract_session_id`
    login: str = ""  # the user's Cookie header, whose values `cookies` may override

    def __bool__(self) -> bool:
        return bool(self.cookies or self.url_session)

    def set_login(self, login: str) -> None:
        """Clear the session if it was started with a different `login`."""
        if login != self.login:
            self.cookies, self.url_session, self.login = [], "", login

    def get_cookie_pairs(self, url: str) -> list[tuple[str, str]]:
        now = time.time()
        matching = [cookie for cookie in self.cookies if cookie.matches_url(url, now)]
        return [(c.name, c.value) for c in sorted(matching, key=lambda cookie: -len(cookie.path))]

    def update_from_response(
        self, url: str, set_cookies: Iterable[str], location: str = ""
    ) -> None:
        """Store a response's Set-Cookie headers, and any session id in its redirect `location`."""
        if cookies := [cookie for line in set_cookies if (cookie := _parse_set_cookie(url, line))]:
            self.add_cookies(*cookies)
        # URLs are stored without session ids. One is sent only if the site redirects to add it.
        if (
            location
            and (session := extract_session_id(url, location))
            and resolve_url(url, location) == url
        ):
            self.url_session = session

    def add_cookies(self, *cookies: Cookie) -> None:
        latest = {(c.name, c.path, c.domain): c for c in (*self.cookies, *cookies)}
        now = time.time()
        retained = [cookie for cookie in latest.values() if not cookie.has_expired(now)]
        del retained[:-_MAX_COOKIE_COUNT]
        while sum(len(c.name) + len(c.value) + 3 for c in retained) > _MAX_HEADER_LENGTH:
            del retained[0]
        self.cookies = retained


class CookieJarRegistry:
    """The cookie jars of the hosts that a worker has leased."""

    def __init__(self, cipher: SecretCipher, is_enabled: bool = True) -> None:
        self._cipher = cipher
        self._is_enabled = is_enabled
        self._jars: dict[str, CookieJar] = {}

    def get_jar(self, url: str) -> CookieJar | None:
        return self._jars.get(get_host(url)) if self._is_enabled else None

    @contextmanager
    def register_jar(self, host: str, jar: CookieJar) -> Iterator[None]:
        self._jars[host] = jar
        try:
            yield
        finally:
            del self._jars[host]

    def encrypt_jar(self, jar: CookieJar) -> str:
        return self._cipher.encrypt(msgspec.json.encode(jar)) if jar else ""

    def decrypt_jar(self, ciphertext: str) -> CookieJar:
        """Decrypt the output of `encrypt_jar`. Crawling on without the session would lose pages."""
        if not ciphertext:
            return CookieJar()
        try:
            return msgspec.json.decode(self._cipher.decrypt(ciphertext), type=CookieJar)
        except WrongSecretError:
            raise WebatlasError(
                "cannot decrypt the cookies that another worker stored: give all workers the same "
                "WEBATLAS_SECRET, or discard the cookies with --refresh all"
            ) from None

    def encrypt_redirect_cookies(self, url: str, target: str) -> str:
        """Return the encrypted cookies of `url` that also apply to `target` on another host."""
        jar, host = self.get_jar(url), get_host(target)
        if not jar or host == get_host(url):
            return ""
        return self.encrypt_jar(
            CookieJar([c for c in jar.cookies if _is_in_domain(get_hostname(host), c.domain)])
        )


def build_cookie_header(login: str, jar: list[tuple[str, str]], request_cookies: str) -> str:
    """Merge cookies by name: `jar` overrides `login`, and `request_cookies` overrides both."""
    pairs: list[tuple[str, str]] = []
    for overriding in (_parse_cookie_pairs(login), jar, _parse_cookie_pairs(request_cookies)):
        names = {name for name, _ in overriding}
        pairs = [pair for pair in pairs if pair[0] not in names] + overriding
    return "; ".join(f"{name}={value}" if name else value for name, value in pairs)


def _parse_cookie_pairs(header: str) -> list[tuple[str, str]]:
    return [_parse_cookie_pair(part) for part in header.split(";") if part.strip()]


def _parse_cookie_pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    return (name.strip(), value.strip()) if equals else ("", name.strip())


def _parse_set_cookie(url: str, line: str) -> Cookie | None:
    """Parse a Set-Cookie header per RFC 6265. Return None if the cookie must be ignored."""
    if len(line) > _MAX_COOKIE_LENGTH or not line.replace("\t", " ").isprintable():
        return None
    first, *rest = line.split(";")
    name, value = _parse_cookie_pair(first)
    attributes = {key.strip().lower(): v.strip() for key, _, v in (p.partition("=") for p in rest)}
    path, _, query = get_request_target(url).partition("?")
    # A link that switches the language would switch it for every page fetched afterwards.
    is_preference_switch = (
        _PREFERENCE_COOKIE_NAME.search(name) and f"={value}&".lower() in f"{query}&".lower()
    )
    if is_preference_switch or not (name or value):
        return None
    host, domain = get_hostname(get_host(url)), attributes.get("domain", "").lstrip(".").lower()
    if domain and not (_is_in_domain(host, domain) and get_registered_domain(domain)):
        if domain != host:
            return None
        domain = ""
    expires = None
    with suppress(ValueError, OverflowError):
        expires = http2time(attributes.get("expires", ""))
    if re.fullmatch(r"-?[0-9]{1,15}", attributes.get("max-age", "")):
        expires = time.time() + int(attributes["max-age"])
    if not attributes.get("path", "").startswith("/"):
        attributes["path"] = path.rpartition("/")[0] or "/"
    return Cookie(name, value, attributes["path"], domain, "secure" in attributes, expires)


def _is_in_domain(name: str, domain: str) -> bool:
    return bool(domain) and f".{name}".endswith(f".{domain}")
