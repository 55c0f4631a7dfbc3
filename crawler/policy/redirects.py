"""Creates the request for a redirect's target, and detects loops from the redirect chain."""

from yarl import URL

from webatlas.core.models.queued_request import QueuedRequest, RequestMetadata
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.urls import compute_url_id

MAX_REDIRECTS = 20

_MAX_REVISIT_COUNT = 2


class RedirectLoopError(Exception):
    """A redirect chain is cyclic or longer than `MAX_REDIRECTS`."""

    def __init__(self, message: str, reason: Reason) -> None:
        super().__init__(message)
        self.reason = reason


def create_redirect_request(
    queued_request: QueuedRequest,
    target: str,
    status: int,
    has_session: bool,
    redirect_cookies: str,
) -> tuple[QueuedRequest, str]:
    """Return the request for `target`, and a fingerprint variant if it must be fetched again.

    `has_session` means that the host has set cookies. `redirect_cookies` are the encrypted cookies
    to pass to the host of `target`.
    """
    metadata = queued_request.metadata
    chain = [*metadata.chain, compute_url_id(queued_request.url).hex()]
    if len(chain) > MAX_REDIRECTS:
        raise RedirectLoopError(
            f"more than {MAX_REDIRECTS} redirects in a row", Reason.TOO_MANY_REDIRECTS
        )
    # Some sites redirect back to a URL after setting a cookie. Any other revisit is a loop.
    revisit_count = chain.count(compute_url_id(target).hex())
    if revisit_count > (_MAX_REVISIT_COUNT if has_session or metadata.handover else 0):
        raise RedirectLoopError("the redirects form a loop", Reason.REDIRECT_LOOP)
    request = metadata.request
    if status < 307 and request.get("method") not in (None, "HEAD"):
        request = {name: v for name, v in request.items() if name not in ("method", "body")}
    if (
        request.get("headers")
        and URL(target, encoded=True).host != URL(queued_request.url, encoded=True).host
    ):
        private_headers = ("authorization", "cookie")
        headers = [pair for pair in request["headers"] if pair[0].lower() not in private_headers]
        request = {**request, "headers": headers}
    target_metadata = RequestMetadata(
        seed=metadata.seed,
        sitemap=metadata.sitemap,
        chain=chain,
        handover=redirect_cookies,
        suspect=metadata.suspect,
        check=metadata.check,
        request=request,
    )
    variant = "".join(chain) if revisit_count else ""
    return QueuedRequest(
        target, queued_request.depth, compute_url_id(queued_request.url), target_metadata
    ), variant
