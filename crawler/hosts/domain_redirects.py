"""Whether a seed that redirects to another domain has moved to that domain's home page."""

from collections.abc import Awaitable, Callable

from scrapy.http import Response

from webatlas.core.models.outcomes import Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.parsing.urls import get_host, get_origin
from webatlas.crawler.download.failures import Failure
from webatlas.crawler.download.headers import get_redirect_location
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.policy.scope_rule import is_main_host

_MAX_REDIRECT_COUNT = 4


def may_be_domain_move(queued_request: QueuedRequest, scope: Scope) -> bool:
    if not queued_request.metadata.seed or scope.policy.scope != "domain":
        return False
    return is_main_host(get_host(queued_request.url)) and not scope.is_seed_domain(
        get_host(queued_request.url)
    )


async def is_home_page(
    url: str,
    check_robots: Callable[[str], Rejection | None],
    download: Callable[[str, int], Awaitable[Response | Failure]],
) -> bool:
    """Whether the root URL of the host redirects to `url`. This sends requests."""
    origin = get_origin(url)
    current_url: str | None = f"{origin}/"
    for _ in range(_MAX_REDIRECT_COUNT):
        if (
            not current_url
            or current_url == url
            or get_origin(current_url) != origin
            or check_robots(current_url)
        ):
            break
        response = await download(current_url, 1024)
        current_url = get_redirect_location(response) if isinstance(response, Response) else None
    return current_url == url
