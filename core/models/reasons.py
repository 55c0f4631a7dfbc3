"""Reason codes for failures and rejections. Code branches on these, never on a message."""

from enum import StrEnum


class Reason(StrEnum):
    """A reason code. The values are stored, and docs/data-format.md lists them."""

    # Network
    DNS_NOT_FOUND = "dns-not-found"
    DNS_FAILED = "dns-failed"
    CONNECTION_FAILED = "connection-failed"
    TIMEOUT = "timeout"
    TLS_CERTIFICATE = "tls-certificate"
    PROXY_UNREACHABLE = "proxy-unreachable"
    PROXY_AUTHENTICATION = "proxy-authentication"
    PROXY_STATUS = "proxy-status"
    ADDRESS_BLOCKED = "address-blocked"
    # Response
    HTTP_STATUS = "http-status"
    MALFORMED_RESPONSE = "malformed-response"
    INCOMPLETE_BODY = "incomplete-body"
    BODY_TOO_LARGE = "body-too-large"
    MEDIA_TYPE = "media-type"
    INVALID_SITEMAP = "invalid-sitemap"
    INVALID_REDIRECT = "invalid-redirect"
    REDIRECT_LOOP = "redirect-loop"
    TOO_MANY_REDIRECTS = "too-many-redirects"
    HTTP_FALLBACK = "http-fallback"
    # robots.txt
    ROBOTS_DISALLOWED = "robots-disallowed"
    ROBOTS_STATUS = "robots-status"
    # Placeholder pages
    BOT_CHALLENGE = "bot-challenge"
    LOGIN_REQUIRED = "login-required"
    PARKED_DOMAIN = "parked-domain"
    CATCH_ALL_PAGE = "catch-all-page"
    NOT_FOUND_PAGE = "not-found-page"
    CLIENT_REDIRECT = "client-redirect"
    SCRIPTS_REQUIRED = "scripts-required"
    RENDER_FAILED = "render-failed"
    # Crawl policy
    OUT_OF_SCOPE = "out-of-scope"
    DOMAIN_FILTER = "domain-filter"
    URL_FILTER = "url-filter"
    QUEUE_DROPPED = "queue-dropped"
    CHECK_DISABLED = "check-disabled"
    DEPTH_LIMIT = "depth-limit"
    HOST_PAGE_LIMIT = "host-page-limit"
    CRAWL_PAGE_LIMIT = "crawl-page-limit"
    URL_TOO_LONG = "url-too-long"
    REPETITIVE_URL = "repetitive-url"
    NO_NEW_CONTENT = "no-new-content"
    # User code
    MIDDLEWARE_IGNORED = "middleware-ignored"
    MIDDLEWARE_REPLACED = "middleware-replaced"
    PIPELINE_DROPPED = "pipeline-dropped"
    SPIDER_HANDLED = "spider-handled"
    SPIDER_ERROR = "spider-error"
    REQUEST_SERIALIZATION = "request-serialization"
    WORKER_CRASH = "worker-crash"
    # Storage
    QUOTA_EXCEEDED = "quota-exceeded"
    URL_REMOVED = "url-removed"
    HOST_REMOVED = "host-removed"
    MASS_CHANGE = "mass-change"

    UNKNOWN = "unknown"


PROXY_REASONS = frozenset(
    {Reason.PROXY_UNREACHABLE, Reason.PROXY_AUTHENTICATION, Reason.PROXY_STATUS}
)
"""Failures of the crawler's own proxy, which do not indicate the state of the site."""
