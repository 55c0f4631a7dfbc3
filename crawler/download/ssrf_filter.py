"""Prevents crawled pages from directing requests to private networks. Performs no I/O."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from webatlas.core.parsing.domains import get_registered_domain, is_ip_address
from webatlas.crawler.policy.options import Policy

_IPV4_EMBEDDING_NETWORKS = ("64:ff9b::/96", "::ffff:0:0/96", "::ffff:0:0:0/96")
# Cloud metadata services outside the link-local ranges.
_METADATA_NETWORKS = ("fd00:ec2::/32", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32")
_parse_network = lru_cache(maxsize=None)(ip_network)


class BlockedAddressError(Exception):
    """The filter rejected every address of a host."""


def is_public_address(address: str) -> bool:
    ip = _unwrap_address(address)
    is_special = ip.is_multicast or ip.is_reserved or getattr(ip, "is_site_local", False)
    return ip.is_global and not is_special and not _is_in_networks(ip, _METADATA_NETWORKS)


def check_address(
    name: str, address: str, policy: Policy, is_seeded: bool, was_public: bool = False
) -> str | None:
    """Return why the host `name` must not be fetched at `address`, or None if it is allowed.

    `is_seeded` means that the user specified this host and port. `was_public` means that `name`
    resolved to a public address earlier.
    """
    ip = _unwrap_address(address)
    if _is_in_networks(ip, policy.deny_networks):
        return f"{address} is in a denied network"
    if policy.only_networks and not _is_in_networks(ip, policy.only_networks):
        return f"{address} is outside the allowed networks"
    if is_public_address(address) or _is_in_networks(
        ip, policy.allow_networks + policy.only_networks
    ):
        return None
    hint = "; --allow-network permits it"
    if not is_seeded:
        return f"{address} is a private address{hint}"
    if was_public:
        return f"{name} was public and now resolves to the private address {address}{hint}"
    is_link_local = ip.is_link_local or _is_in_networks(ip, _METADATA_NETWORKS)
    if is_link_local and not is_ip_address(name) and get_registered_domain(name.rstrip(".")):
        return f"the public name {name} resolves to the link-local address {address}{hint}"
    return None


def _unwrap_address(address: str) -> IPv4Address | IPv6Address:
    """Return the IPv4 address embedded in an IPv6 `address`, or else `address` itself."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        return (
            IPv4Address(int(ip) & 0xFFFFFFFF)
            if _is_in_networks(ip, _IPV4_EMBEDDING_NETWORKS)
            else ip.sixtofour or ip
        )
    return ip


def _is_in_networks(ip: IPv4Address | IPv6Address, networks: Iterable[str]) -> bool:
    return any(ip in _parse_network(network) for network in networks)
