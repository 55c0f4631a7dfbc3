"""Browser-compatible TLS: older ciphers, private CAs and incomplete certificate chains."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property

import aiohttp
import certifi

from webatlas.core.errors import UsageError

# Python's default list lacks RSA key exchange and CBC with SHA-1, which browsers still offer.
_CIPHERS = "@SECLEVEL=2:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:DHE+AES:RSA+AES:!aNULL:!aDSS:!AESCCM"
_UNKNOWN_ISSUER_CODES = (20, 21)  # OpenSSL's codes


class TlsContexts:
    """Creates SSL contexts on first use, and selects the one for a host."""

    def __init__(self, ca_file: str | None, verifies: bool) -> None:
        self._ca_file = ca_file
        self._verifies = verifies
        self._completed_hosts: set[str] = set()
        if ca_file:
            _ = self._default_context  # Fail before the crawl starts if `ca_file` is invalid.

    def get_context(self, host: str) -> ssl.SSLContext:
        if not self._verifies:
            return self._unverified_context
        return (
            self._completed_chain_context
            if host in self._completed_hosts
            else self._default_context
        )

    async def complete_chain(
        self, host: str, certificate: bytes, fetch: Callable[[str], Awaitable[bytes]]
    ) -> bool:
        """Fetch the intermediates that `host` omitted. Return whether to retry the request."""
        from webatlas.crawler.download.intermediates import fetch_missing_intermediates

        authorities = self._default_context.get_ca_certs(binary_form=True)
        if chain := await fetch_missing_intermediates(certificate, authorities, fetch):
            self._completed_chain_context.load_verify_locations(cadata=b"".join(chain))
            self._completed_hosts.add(host)
        return bool(chain)

    async def fetch_certificate(
        self,
        origin: str,
        proxy: str | None,
        create_session: Callable[[aiohttp.Fingerprint], aiohttp.ClientSession],
    ) -> bytes:
        """Return the server's certificate without verifying it."""
        capture = _CertificateCapture(bytes(32))
        with suppress(aiohttp.ServerFingerprintMismatch):
            async with create_session(capture) as session:
                await session.head(origin, ssl=self._unverified_context, proxy=proxy)
        return capture.certificate

    @cached_property
    def _unverified_context(self) -> ssl.SSLContext:
        context = self._create_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    @cached_property
    def _default_context(self) -> ssl.SSLContext:
        """Created lazily, because loading the CAs takes as long as crawling 100 pages."""
        context = self._create_context()
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The CA file may lack a root.
        return context

    @cached_property
    def _completed_chain_context(self) -> ssl.SSLContext:
        """Also contains fetched intermediates, so every chain must end at a root."""
        context = self._create_context()
        context.verify_flags &= ~ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    def _create_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_ciphers(_CIPHERS)
        context.options |= ssl.OP_LEGACY_SERVER_CONNECT  # servers from before RFC 5746
        # Most private CAs lack a field that strict verification requires.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_verify_locations(certifi.where())
        if self._ca_file:
            try:
                context.load_verify_locations(self._ca_file)
            except OSError as error:
                raise UsageError(f"cannot use the CA file {self._ca_file}: {error}") from None
        return context


def lacks_issuer(error: aiohttp.ClientConnectorCertificateError) -> bool:
    return getattr(error.certificate_error, "verify_code", 0) in _UNKNOWN_ISSUER_CODES


class _CertificateCapture(aiohttp.Fingerprint):
    """Records a server's certificate and then fails the match, so that no request is sent."""

    certificate = b""

    def check(self, transport: asyncio.Transport) -> None:
        self.certificate = transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
        super().check(transport)
