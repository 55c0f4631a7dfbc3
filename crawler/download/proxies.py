"""Which proxy a URL goes through: `--proxy`, or else the environment as curl reads it."""

import urllib.request
from collections.abc import Container
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

from webatlas.core.errors import UsageError
from webatlas.core.parsing.domains import is_ip_address
from webatlas.core.parsing.urls import canonicalize_url, get_host, get_hostname

_DEFAULT_PROXY_PORT = 1080


class ProxyLoginError(Exception):
    """The proxy returned HTTP 407, so the status of the page is unknown."""


class ProxySelector:
    """Selects the proxy for a URL, or None for a direct connection."""

    def __init__(self, configured_proxy: str | None, direct_names: Container[str]) -> None:
        """`direct_names` bypass the environment's proxies, like the names in `no_proxy`."""
        self._configured_proxy = (
            _parse_proxy_url(configured_proxy, "--proxy") if configured_proxy else None
        )
        self._direct_names = direct_names
        environment = {} if configured_proxy else urllib.request.getproxies_environment()
        self._exempt_names: list[str] = []
        self._exempt_networks: list[IPv4Network | IPv6Network] = []
        for entry in environment.get("no", "").lower().replace(",", " ").split():
            self._exempt_names.append("." + entry.lstrip("*").strip("."))
            with suppress(ValueError):
                self._exempt_networks.append(ip_network(entry.strip("[]"), strict=False))
        self._by_scheme: dict[str, str] = {}
        for scheme in () if "." in self._exempt_names else ("http", "https"):  # "." was "*"
            if (key := scheme if scheme in environment else "all") in environment:
                self._by_scheme[scheme] = _parse_proxy_url(environment[key], f"{key}_proxy")

    def get_proxy(self, url: str) -> str | None:
        if not self._by_scheme:
            return self._configured_proxy
        return (
            None if self._is_exempt(get_host(url)) else self._by_scheme.get(url.partition(":")[0])
        )

    def _is_exempt(self, host: str) -> bool:
        name, suffixes = get_hostname(host), tuple(self._exempt_names)
        if name in self._direct_names or f".{host}" in suffixes:
            return True
        if is_ip_address(name):
            return any(ip_address(name) in network for network in self._exempt_networks)
        return f".{name.rstrip('.')}".endswith(suffixes) or f".{host}".endswith(suffixes)


def _parse_proxy_url(text: str, source: str) -> str:
    """Return the proxy's URL. Raise if invalid, as a direct connection could expose the user."""
    url = text.strip() if "://" in text else f"http://{text.strip()}"
    if not canonicalize_url(url):
        raise UsageError(f"{source} must name an http:// or https:// proxy; SOCKS is not supported")
    if "://" not in text and urlsplit(url).port is None:
        return f"{url.rstrip('/')}:{_DEFAULT_PROXY_PORT}"
    return url
