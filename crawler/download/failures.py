"""The retry policy: what each failure means for its URL and for its host."""

import re
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

import aiohttp
from scrapy.exceptions import (
    CannotResolveHostError,
    DownloadConnectionRefusedError,
    DownloadFailedError,
    DownloadTimeoutError,
    IgnoreRequest,
    ResponseDataLossError,
)

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.reasons import Reason
from webatlas.crawler.download.client import TooLargeError
from webatlas.crawler.download.dns import DnsError
from webatlas.crawler.download.proxies import ProxyLoginError
from webatlas.crawler.download.ssrf_filter import BlockedAddressError


class Failure(NamedTuple):
    """A failed download, with its effect on retries and on the host's throttle."""

    outcome: Outcome  # applies once the retries are exhausted
    detail: str
    reason: Reason
    attempt_cost: int = 0  # the number of attempts that it counts as; 0 disables retries
    triggers_backoff: bool = False
    retry_after: float = 0.0
    cause_status: int | None = None  # the HTTP status that caused it, if any

    def to_rejection(self, outcome: Outcome | None = None) -> Rejection:
        """Return the rejection to record. `outcome`, if given, overrides `self.outcome`."""
        return Rejection(outcome or self.outcome, self.detail, self.reason, self.cause_status)


_OVERLOAD_STATUSES = frozenset({429, 503})
_TRANSIENT_STATUSES = frozenset({408, 425, 500, 502, 504, *range(520, 528)})
# Raised by Scrapy's own download handlers, which the add-on uses.
_SCRAPY_REASONS: dict[type, Reason] = {
    CannotResolveHostError: Reason.DNS_FAILED,
    DownloadConnectionRefusedError: Reason.CONNECTION_FAILED,
    DownloadFailedError: Reason.CONNECTION_FAILED,
    DownloadTimeoutError: Reason.TIMEOUT,
    ResponseDataLossError: Reason.INCOMPLETE_BODY,
}


def classify_status(status: int, retry_after: str = "") -> Failure:
    detail = f"HTTP {status}"
    if status in _OVERLOAD_STATUSES or status in _TRANSIENT_STATUSES:
        strains_host, seconds = status in _OVERLOAD_STATUSES, _parse_retry_after(retry_after)
        return Failure(
            Outcome.DEFERRED, detail, Reason.HTTP_STATUS, 1, strains_host, seconds, status
        )
    return Failure(Outcome.ERROR, detail, Reason.HTTP_STATUS, cause_status=status)


def classify_exception(error: Exception) -> Failure:
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return Failure(
            Outcome.DEFERRED, "the proxy cannot be reached", Reason.PROXY_UNREACHABLE, 1, True
        )
    cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", None) or error
    match cause:
        case BlockedAddressError():
            return Failure(Outcome.BLOCKED, str(cause), Reason.ADDRESS_BLOCKED)
        case TooLargeError():
            return Failure(Outcome.TOO_LARGE, str(cause), Reason.BODY_TOO_LARGE)
        case IgnoreRequest():
            return Failure(
                Outcome.DROPPED,
                f"a downloader middleware ignored the request: {cause}",
                Reason.MIDDLEWARE_IGNORED,
            )
        case DnsError():
            reason = Reason.DNS_NOT_FOUND if cause.is_permanent else Reason.DNS_FAILED
            return Failure(Outcome.DEFERRED, str(cause), reason, int(not cause.is_permanent), True)
        case ssl.SSLCertVerificationError():
            detail = f"TLS certificate: {cause.verify_message}"
            return Failure(Outcome.DEFERRED, detail, Reason.TLS_CERTIFICATE, 0, True)
        case TimeoutError():
            return Failure(Outcome.DEFERRED, "timed out", Reason.TIMEOUT, 2, True)
        case ProxyLoginError() | aiohttp.ClientHttpProxyError(status=407):
            detail = "proxy authentication failed (HTTP 407)"
            return Failure(Outcome.DEFERRED, detail, Reason.PROXY_AUTHENTICATION, 0, True)
        case aiohttp.ClientHttpProxyError():
            detail = f"the proxy returned HTTP {cause.status}"
            return Failure(
                Outcome.DEFERRED, detail, Reason.PROXY_STATUS, 1, True, cause_status=cause.status
            )
        case aiohttp.ClientResponseError():
            detail = f"malformed response: {_format_cause(cause.message)}"
            return Failure(Outcome.DEFERRED, detail, Reason.MALFORMED_RESPONSE, 2)
        case aiohttp.ClientPayloadError() | EOFError():
            return Failure(Outcome.DEFERRED, "the body is truncated", Reason.INCOMPLETE_BODY, 1)
        case OSError() | aiohttp.ClientConnectionError():
            detail = f"connection failed: {_format_cause(cause)}"
            return Failure(Outcome.DEFERRED, detail, Reason.CONNECTION_FAILED, 1, True)
    return Failure(
        Outcome.ERROR, _format_cause(cause), _SCRAPY_REASONS.get(type(cause), Reason.UNKNOWN)
    )


def _format_cause(cause: object) -> str:
    text = re.sub(r"://\S*@", "://", " ".join(str(cause).split()))  # Redact proxy credentials.
    return text[:200].encode(errors="replace").decode() or type(cause).__name__


def _parse_retry_after(retry_after: str) -> float:
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        date = parsedate_tz(retry_after)
        return max(0.0, mktime_tz(date) - time.time()) if date else 0.0
    except ValueError, OverflowError:
        return 0.0
