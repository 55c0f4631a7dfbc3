"""Fetches missing intermediate certificates (AIA fetching), and verifies their signatures."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from cryptography.x509.oid import AuthorityInformationAccessOID

from webatlas.core.parsing.urls import canonicalize_url

_MAX_INTERMEDIATE_COUNT = 3
_CERTIFICATE_ERRORS = (
    ValueError,
    TypeError,
    InvalidSignature,
    UnsupportedAlgorithm,
    x509.ExtensionNotFound,
    x509.DuplicateExtension,
    x509.InvalidVersion,
)


async def fetch_missing_intermediates(
    leaf: bytes, authorities: list[bytes], fetch: Callable[[str], Awaitable[bytes]]
) -> list[bytes]:
    """Return the chain from `leaf` to one of `authorities`, or []. All certificates are DER."""
    chain = []
    with suppress(*_CERTIFICATE_ERRORS):
        certificate = x509.load_der_x509_certificate(leaf)
        for _ in range(_MAX_INTERMEDIATE_COUNT):
            candidates = _parse_certificates(await fetch(_get_issuer_url(certificate)))
            issuers = [c for c in candidates if _is_intermediate(c) and _has_signed(c, certificate)]
            if not issuers:
                break
            certificate = issuers[0]
            chain.append(certificate.public_bytes(Encoding.DER))
            named_authorities = (
                der for der in authorities if certificate.issuer.public_bytes() in der
            )
            if any(
                _has_signed(x509.load_der_x509_certificate(der), certificate)
                for der in named_authorities
            ):
                return chain
    return []


def _get_issuer_url(certificate: x509.Certificate) -> str:
    extension = certificate.extensions.get_extension_for_class(x509.AuthorityInformationAccess)
    for description in extension.value:
        if description.access_method == AuthorityInformationAccessOID.CA_ISSUERS:
            url = canonicalize_url(str(description.access_location.value))
            if url and url.startswith("http://"):  # https could require another AIA fetch.
                return url
    raise ValueError("the certificate has no http CA Issuers URL")


def _parse_certificates(data: bytes) -> list[x509.Certificate]:
    if b"-----BEGIN" in data:
        return x509.load_pem_x509_certificates(data)
    try:
        return [x509.load_der_x509_certificate(data)]
    except ValueError:
        return pkcs7.load_der_pkcs7_certificates(data)


def _is_intermediate(certificate: x509.Certificate) -> bool:
    """Accept only a CA that is not self-issued, since OpenSSL would trust that as a root."""
    subject, issuer = (
        sorted("".join(str(part.value).casefold().split()) for part in name)
        for name in (certificate.subject, certificate.issuer)
    )
    with suppress(x509.ExtensionNotFound):
        constraints = certificate.extensions.get_extension_for_class(x509.BasicConstraints)
        return constraints.value.ca and subject != issuer
    return False


def _has_signed(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    with suppress(*_CERTIFICATE_ERRORS):
        certificate.verify_directly_issued_by(issuer)
        return True
    return False
