"""Derives the reason code of a record from release 0.1 or 0.2, which stored only a message.

The patterns are copies of those releases' messages, and must not follow changes to the current
ones. Each matches from the start of `detail`, so that a host name or URL in it has no effect.
"""

import re
from functools import lru_cache

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.reasons import PROXY_REASONS, Reason

# A pattern must match the whole message. It may capture `status` or `trap_pattern`.
_FAILURE_PATTERNS = {
    r"HTTP (?P<status>\d{3})": Reason.HTTP_STATUS,
    r"HTTP \d{3} without a web address to go to": Reason.INVALID_REDIRECT,
    r"robots\.txt answers (?P<status>\d{3})": Reason.ROBOTS_STATUS,
    r"DNS lookup of \S+ failed: (?:Domain name not found|Misformatted domain name"
    r"|DNS server returned answer with no data)": Reason.DNS_NOT_FOUND,
    r"DNS lookup of .*": Reason.DNS_FAILED,
    r"TLS certificate: .*": Reason.TLS_CERTIFICATE,
    r"timed out": Reason.TIMEOUT,
    r"connection failed: .*": Reason.CONNECTION_FAILED,
    r"the proxy cannot be reached": Reason.PROXY_UNREACHABLE,
    r"the proxy (?:wants another login \(407\)|answered 407)": Reason.PROXY_AUTHENTICATION,
    r"the proxy answered (?P<status>\d{3})": Reason.PROXY_STATUS,
    r"malformed response: .*": Reason.MALFORMED_RESPONSE,
    r"the body was cut short|only a part of the body was sent": Reason.INCOMPLETE_BODY,
    r"(?:its [\d,]+ bytes are|it is) past the limit of .*"
    r"|it unpacks to over [\d,]+ bytes": Reason.BODY_TOO_LARGE,
    r"the redirects form a loop": Reason.REDIRECT_LOOP,
    r"more than \d+ redirects in a row": Reason.TOO_MANY_REDIRECTS,
    r"not a usable sitemap: .*": Reason.INVALID_SITEMAP,
    r"it could not be rendered: .*": Reason.RENDER_FAILED,
    r"a (?:downloader )?middleware ignored it: .*": Reason.MIDDLEWARE_IGNORED,
    r"a middleware made another request in its place": Reason.MIDDLEWARE_REPLACED,
    r"a pipeline dropped it: .*": Reason.PIPELINE_DROPPED,
    r"a pipeline or callback failed: .*": Reason.SPIDER_ERROR,
    r"cannot queue <.*"
    r"|this worker's spider cannot make the request: .*": Reason.REQUEST_SERIALIZATION,
}
_PATTERNS_BY_OUTCOME = {
    Outcome.ERROR: {r"": Reason.HTTP_STATUS, **_FAILURE_PATTERNS},  # the add-on wrote no message
    Outcome.DEFERRED: _FAILURE_PATTERNS,
    Outcome.DROPPED: _FAILURE_PATTERNS,
    Outcome.REDIRECT: {r"https failed \(.*\), so http is tried": Reason.HTTP_FALLBACK},
    Outcome.HANDLED: {
        r"a spider's own code took the response": Reason.SPIDER_HANDLED,
        r"a downloader middleware replaced (?:it|the request)": Reason.MIDDLEWARE_REPLACED,
    },
    Outcome.SOFT_404: {
        r"the host gives this page for any address": Reason.CATCH_ALL_PAGE,
        r"the page only says that it was not found": Reason.NOT_FOUND_PAGE,
    },
    Outcome.FILTERED: {
        r"it is outside the scope `.*": Reason.OUT_OF_SCOPE,
        r"the domain .* is denied|its domain is not an allowed one": Reason.DOMAIN_FILTER,
        r"it matches (?:the exclude pattern .*|no include pattern)": Reason.URL_FILTER,
        r"--check is now off": Reason.CHECK_DISABLED,
    },
    Outcome.BUDGET: {
        r"the host has its [\d,]+ pages": Reason.HOST_PAGE_LIMIT,
        r"the crawl has its [\d,]+ pages": Reason.CRAWL_PAGE_LIMIT,
    },
    Outcome.TRAP: {
        r"its (?:path|query) keeps repeating": Reason.REPETITIVE_URL,
        r"nothing new comes of the pattern (?P<trap_pattern>.*)": Reason.NO_NEW_CONTENT,
    },
    Outcome.REMOVED: {r"`webatlas remove` took its host out": Reason.HOST_REMOVED},
}
# Applies if no pattern matches. An outcome that is absent here then has no reason code.
_DEFAULT_REASONS = {
    Outcome.ERROR: Reason.UNKNOWN,
    Outcome.DEFERRED: Reason.UNKNOWN,
    Outcome.DROPPED: Reason.UNKNOWN,
    Outcome.SOFT_404: Reason.UNKNOWN,
    Outcome.FILTERED: Reason.UNKNOWN,
    Outcome.BUDGET: Reason.UNKNOWN,
    Outcome.TRAP: Reason.NO_NEW_CONTENT,
    Outcome.REMOVED: Reason.URL_REMOVED,
    Outcome.CHALLENGE: Reason.BOT_CHALLENGE,
    Outcome.SOFT_REDIRECT: Reason.CLIENT_REDIRECT,
    Outcome.PARKED: Reason.PARKED_DOMAIN,
    Outcome.SIGN_IN: Reason.LOGIN_REQUIRED,
    Outcome.SHELL: Reason.SCRIPTS_REQUIRED,
    Outcome.ROBOTS: Reason.ROBOTS_DISALLOWED,
    Outcome.DEPTH: Reason.DEPTH_LIMIT,
    Outcome.BLOCKED: Reason.ADDRESS_BLOCKED,
    Outcome.TYPE: Reason.MEDIA_TYPE,
    Outcome.TOO_LARGE: Reason.BODY_TOO_LARGE,
    Outcome.TOO_LONG: Reason.URL_TOO_LONG,
    Outcome.CRASH: Reason.WORKER_CRASH,
    Outcome.EVICTED: Reason.QUOTA_EXCEEDED,
}
_SUBRESOURCE_FAILURE = r"it could not be rendered: https?://\S+: (.+)"

PARSED_OUTCOMES = frozenset(_PATTERNS_BY_OUTCOME.keys() | _DEFAULT_REASONS.keys())
"""`parse_legacy_detail` returns None for any other outcome."""


@lru_cache(maxsize=1024)
def parse_legacy_detail(outcome: Outcome, detail: str) -> Rejection | None:
    """Return the rejection that `outcome` and `detail` describe, or None for a success."""
    subresource = re.fullmatch(_SUBRESOURCE_FAILURE, detail, re.DOTALL)
    if subresource and (cause := parse_legacy_detail(outcome, subresource[1])):
        reason = cause.reason if cause.reason in PROXY_REASONS else Reason.RENDER_FAILED
        return Rejection(outcome, detail, reason, cause.cause_status)
    for pattern, reason in _PATTERNS_BY_OUTCOME.get(outcome, {}).items():
        if match := re.fullmatch(pattern, detail, re.DOTALL):
            groups = match.groupdict()
            status = int(groups["status"]) if "status" in groups else None
            return Rejection(outcome, detail, reason, status, groups.get("trap_pattern", ""))
    default_reason = _DEFAULT_REASONS.get(outcome)
    return Rejection(outcome, detail, default_reason) if default_reason else None
