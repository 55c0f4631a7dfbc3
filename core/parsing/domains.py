"""Maps a host to its cluster and its registered domain."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from webatlas.core.parsing.urls import get_hostname

if TYPE_CHECKING:
    from tldextract import TLDExtract


def is_ip_address(name: str) -> bool:
    """Return whether `name` is an IP address. No other canonical host name ends in a number."""
    return ":" in name or name.rpartition(".")[2].isdigit()


@lru_cache(maxsize=4096)
def get_cluster(host: str) -> str:
    """Return the last label of `host` as a safe directory name, or `_ip` for an IP address."""
    name = get_hostname(host).rstrip(".")
    if is_ip_address(name):
        return "_ip"
    return re.sub(r"[^a-z0-9-]", "_", name.rpartition(".")[2])[:63] or "_"


def strip_www(host: str) -> str:
    """Return `host` without leading `www.` labels."""
    while host.startswith("www.") and "." in host[4:]:
        host = host[4:]
    return host


def get_registered_domain(name: str) -> str:
    """Return the registered domain of a host name, or "" if no public suffix is above it."""
    return _load_suffix_list().extract_str(name).top_domain_under_public_suffix


@lru_cache(maxsize=65536)
def get_registered_domain_or_host(host: str) -> str:
    """Return the registered domain of `host`, or its name if it is an IP address or a suffix."""
    name = get_hostname(host).rstrip(".")
    if is_ip_address(name) or name.startswith("."):
        return name
    parts = _load_suffix_list().extract_str(name)
    if parts.suffix:
        return parts.top_domain_under_public_suffix or name
    # The list's default rule makes any unlisted last label a suffix.
    return ".".join(name.split(".")[-2:])


@cache
def _load_suffix_list() -> TLDExtract:
    from tldextract import TLDExtract  # slow to import, and most commands never need it

    return TLDExtract(suffix_list_urls=(), cache_dir=None, include_psl_private_domains=True)
