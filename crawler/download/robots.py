"""Fetches a robots.txt file as RFC 9309, section 2.3.1, specifies."""

from collections.abc import Awaitable, Callable

from scrapy.http import Response

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.robots import MAX_ROBOTS_BYTES, Robots, parse_robots
from webatlas.crawler.download import failures
from webatlas.crawler.download.failures import Failure
from webatlas.crawler.download.headers import get_header, get_redirect_location

type Download = Callable[[str, int], Awaitable[Response | Failure]]
"""Downloads a URL, truncating its body to the given number of bytes."""

_MAX_REDIRECT_COUNT = 5


async def fetch_robots(url: str, download: Download, is_obeyed: bool = True) -> Robots | Failure:
    """Return the rules at `url`. A 4xx allows everything; a 5xx or 429 fails if `is_obeyed`."""
    for redirect_count in range(_MAX_REDIRECT_COUNT + 1):
        response = await download(url, MAX_ROBOTS_BYTES)
        if not isinstance(response, Response):
            # A redirect to a blocked address leaves the file unavailable, like a 404.
            return Robots() if redirect_count and response.outcome is Outcome.BLOCKED else response
        if response.status < 300:
            return parse_robots(response.body)
        if is_obeyed and (response.status >= 500 or response.status == 429):
            failure = failures.classify_status(
                response.status, get_header(response, b"Retry-After")
            )
            detail = f"robots.txt returned HTTP {response.status}"
            return failure._replace(detail=detail, reason=Reason.ROBOTS_STATUS, attempt_cost=1)
        if not (target := get_redirect_location(response)):
            break
        url = target
    return Robots()
