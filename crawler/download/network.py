"""One worker's network configuration: DNS, proxies, TLS and the SSRF filter.

None of it is stored or shared through Redis, because it contains secrets or is machine-specific.
"""

import re
from collections.abc import Iterable
from ipaddress import ip_address

from scrapy.settings import BaseSettings

from webatlas.core.errors import UsageError
from webatlas.core.parsing.urls import get_host, get_hostname, parse_user_url
from webatlas.crawler.download.dns import DnsError, DnsResolver
from webatlas.crawler.download.proxies import ProxySelector
from webatlas.crawler.download.ssrf_filter import (
    BlockedAddressError,
    check_address,
    is_public_address,
)
from webatlas.crawler.download.tls import TlsContexts
from webatlas.crawler.policy.options import read_list_setting
from webatlas.crawler.policy.scope import Scope, compute_site_key

_ALL_ADDRESSES = "0.0.0.0/0"


class Network:
    """Bundles the resolver, TLS contexts and proxies, and applies the SSRF filter to lookups."""

    def __init__(self, settings: BaseSettings, scope: Scope) -> None:
        self._scope = scope
        self.public_names: set[str] = set()
        overrides = _parse_resolve_rules(read_list_setting(settings, "WEBATLAS_RESOLVE"))
        self.dns = DnsResolver(overrides, settings.getlist("WEBATLAS_DNS_SERVERS"))
        verifies = settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES")
        self.tls = TlsContexts(settings.get("WEBATLAS_CA_FILE"), verifies)
        self.proxies = ProxySelector(settings.get("WEBATLAS_PROXY"), overrides)

    async def resolve_allowed_addresses(self, name: str, port: int) -> list[str]:
        """Return the allowed addresses of `name`. Raise `BlockedAddressError` if there are none."""
        addresses = await self.dns.resolve_addresses(name)
        is_seeded, was_public = self._is_seeded(name, port), name in self.public_names
        policy = self._scope.policy
        reasons = [
            check_address(name, address, policy, is_seeded, was_public) for address in addresses
        ]
        if all(reasons):
            raise BlockedAddressError(reasons[0])
        if name not in self.dns.overrides and any(map(is_public_address, addresses)):
            self.public_names.add(name)
        return [address for address, reason in zip(addresses, reasons, strict=True) if not reason]

    async def check_proxied_name(self, name: str, port: int) -> None:
        """Raise `BlockedAddressError` unless every address that a proxy may choose is allowed."""
        policy, is_seeded = self._scope.policy, self._is_seeded(name, port)
        try:
            addresses = await self.dns.resolve_addresses(name)
        except DnsError:
            is_trusted = is_seeded or _ALL_ADDRESSES in policy.allow_networks
            if is_trusted and not policy.deny_networks and not policy.only_networks:
                return
            raise BlockedAddressError(
                f"{name} does not resolve here, so the address that the proxy would use cannot be "
                f"checked; if the proxy filters addresses, pass --allow-network {_ALL_ADDRESSES}"
            ) from None
        if blocked := {*addresses} - {*await self.resolve_allowed_addresses(name, port)}:
            raise BlockedAddressError(
                f"the proxy may connect to the blocked address {min(blocked)}"
            )

    def _is_seeded(self, name: str, port: int) -> bool:
        seeds = self._scope.seed_hosts
        if compute_site_key(f"[{name}]:{port}" if ":" in name else f"{name}:{port}") in seeds:
            return True
        # A name given to --resolve counts as seeded, on the default ports and the seeds' ports.
        return name in self.dns.overrides and (
            port in (80, 443) or any(seed.endswith(f":{port}") for seed in seeds)
        )


def _parse_resolve_rules(rules: Iterable[str]) -> dict[str, list[str]]:
    overrides: dict[str, list[str]] = {}
    for rule in (part for text in rules for part in re.split(r",(?=[^,]*=)", text)):
        name, _, addresses = rule.partition("=")
        try:
            parsed = [str(ip_address(text.strip("[] "))) for text in addresses.split(",")]
        except ValueError:
            parsed = []
        if not parsed or not (url := parse_user_url(name)):
            raise UsageError(f"--resolve takes HOST=ADDRESS, not {rule!r}")
        overrides.setdefault(get_hostname(get_host(url)), []).extend(parsed)
    return overrides
