"""Classifies the response or failure of one fetch attempt, and assigns its outcome."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import Literal

from scrapy.http import HtmlResponse, Response

from webatlas.core.models.outcomes import PAGE_OUTCOMES, Outcome, Rejection
from webatlas.core.models.queued_request import QueuedRequest
from webatlas.core.models.reasons import Reason
from webatlas.core.models.visit import Check, Visit
from webatlas.core.parsing.assets import CSS_TYPE, extract_stylesheet_assets
from webatlas.core.parsing.file_types import (
    DOWNLOAD_TYPES,
    UNKNOWN_TYPE,
    guess_type_by_content,
    guess_type_by_name,
)
from webatlas.core.parsing.markup import HTML_TYPES, parse_media_type
from webatlas.core.parsing.sitemaps import is_sitemap
from webatlas.crawler.download import failures
from webatlas.crawler.download.failures import Failure
from webatlas.crawler.download.headers import (
    REDIRECT_STATUSES,
    get_header,
    get_redirect_location,
    get_robots_tag,
    get_validator,
    strip_etag_encoding,
)
from webatlas.crawler.policy import placeholder_pages
from webatlas.crawler.policy.checks import MAX_STYLESHEET_DEPTH

_UNKNOWN_MEDIA_TYPES = frozenset({"", "unknown/unknown", "application/unknown"})
_HTML_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*<(?:!--|!doctype html|(?:html|head|body|title|meta|script|iframe|h1|div"
    rb"|font|table|a|style|b|br|p)[\s>])",
    re.I,
)

type _SuccessOutcome = Literal[
    Outcome.STORED, Outcome.UNCHANGED, Outcome.CHECKED, Outcome.REDIRECT, Outcome.HANDLED
]


@dataclass(slots=True)
class FetchResult:
    """The result of one attempt to fetch `queued_request`."""

    queued_request: QueuedRequest
    visit: Visit
    response: Response | None = None
    failure: Failure | None = None
    retry: QueuedRequest | None = None  # If set, it is queued and `visit` is not recorded.
    # The remaining fields are set after the item pipelines have run.
    links: Sequence[str] | None = None
    is_recorded: bool = False
    checks: Sequence[QueuedRequest] = ()

    @property
    def is_page(self) -> bool:
        return self.visit.outcome in PAGE_OUTCOMES


def create_result(
    queued_request: QueuedRequest, outcome: _SuccessOutcome, response: Response | None = None
) -> FetchResult:
    """Return a result without a reason code. For any other, use `create_rejected_result`."""
    visit = Visit(
        queued_request.url,
        outcome,
        status=response.status if response else None,
        depth=queued_request.depth,
        referrer=queued_request.referrer.hex(),
        seed=queued_request.metadata.seed,
        sitemap=queued_request.metadata.sitemap,
        scripts=queued_request.metadata.scripts,
        check=queued_request.metadata.check,
        provisional=bool(queued_request.metadata.digest) and not queued_request.metadata.sitemap,
    )
    return FetchResult(queued_request, visit, response)


def create_rejected_result(
    queued_request: QueuedRequest, rejection: Rejection, response: Response | None = None
) -> FetchResult:
    result = create_result(queued_request, Outcome.STORED, response)
    result.visit.apply_rejection(rejection)
    result.visit.detail = rejection.detail.encode(errors="replace").decode()
    return result


def create_failure_result(
    queued_request: QueuedRequest,
    failure: Failure,
    max_retries: int,
    response: Response | None = None,
) -> FetchResult:
    """Return the result of `failure`. Its `retry` is set unless `max_retries` is exceeded."""
    result = create_rejected_result(queued_request, failure.to_rejection(), response)
    result.failure = failure
    attempts = queued_request.metadata.attempts + failure.attempt_cost
    if failure.attempt_cost and attempts <= max_retries:
        delay = 2 ** (attempts - 1) / 2
        result.retry = queued_request.replace_metadata(
            attempts=attempts, not_before=time.time() + delay
        )
    return result


def classify_response(
    queued_request: QueuedRequest,
    response: Response,
    types: tuple[str, ...],
    max_retries: int,
    follows_redirects: bool = True,
) -> FetchResult:
    """Return the result of `response`, for a crawl that stores the media types in `types`."""
    status, metadata = response.status, queued_request.metadata
    if challenge := _detect_challenge(queued_request.url, response):
        return create_rejected_result(queued_request, challenge, response)
    if status == 304 and (metadata.etag or metadata.last_modified):
        return _create_not_modified_result(queued_request, response)
    if status in REDIRECT_STATUSES and follows_redirects:
        return _create_redirect_result(queued_request, response)
    if status >= 300:
        failure = failures.classify_status(status, get_header(response, b"Retry-After"))
        return create_failure_result(queued_request, failure, max_retries, response)
    if metadata.check:
        return _create_check_result(queued_request, response)
    if status == 206 and not metadata.request and not _is_whole_range(response):
        failure = Failure(
            Outcome.DEFERRED,
            "the server returned only part of the body (HTTP 206)",
            Reason.INCOMPLETE_BODY,
            attempt_cost=1,
        )
        return create_failure_result(queued_request, failure, max_retries, response)
    return _create_body_result(queued_request, response, types)


def may_be_accepted_type(
    types: tuple[str, ...], url: str, content_type: str, disposition: str
) -> bool:
    """Whether the declared media type or file name may match `types`, so the body is needed."""
    if content_type in DOWNLOAD_TYPES:
        filename_type = guess_type_by_name(url, disposition)
        return filename_type is None or _is_accepted_type(types, filename_type)
    return content_type in _UNKNOWN_MEDIA_TYPES or _is_accepted_type(types, content_type)


def is_stylesheet_to_parse(
    queued_request: QueuedRequest, content_type: str, disposition: str = ""
) -> bool:
    """Whether a check must read the body, which it does only to extract a stylesheet's URLs."""
    metadata = queued_request.metadata
    return (
        content_type == CSS_TYPE
        and metadata.check is Check.ASSET
        and len(metadata.chain) <= MAX_STYLESHEET_DEPTH
    )


def _create_check_result(queued_request: QueuedRequest, response: Response) -> FetchResult:
    result = create_result(queued_request, Outcome.CHECKED, response=response)
    visit, length = result.visit, get_header(response, b"Content-Length")
    visit.content_type = get_header(response, b"Content-Type")
    visit.size = int(length) if re.fullmatch("[0-9]{1,15}", length) else len(response.body)
    if is_stylesheet_to_parse(queued_request, parse_media_type(visit.content_type)):
        visit.links = [
            asset.url for asset in extract_stylesheet_assets(visit.url, response.body)
        ] or None
    return result


def _detect_challenge(url: str, response: Response) -> Rejection | None:
    """Detect a bot challenge. With a success status, the markup is tested later, in a pipeline."""
    status = response.status
    rejection = placeholder_pages.detect_challenge_by_headers(status, partial(get_header, response))
    if rejection or status < 400 or not response.body:
        return rejection
    parsed_response = placeholder_pages.ParsedResponse(
        url, response.body, get_header(response, b"Content-Type")
    )
    return placeholder_pages.detect_challenge_by_markup(status, parsed_response)


def _is_whole_range(response: Response) -> bool:
    size = re.fullmatch(r"bytes 0-(\d{1,12})/(\d{1,12})", get_header(response, b"Content-Range"))
    return bool(size and int(size[1]) + 1 == int(size[2]))


def _create_not_modified_result(queued_request: QueuedRequest, response: Response) -> FetchResult:
    result, metadata = (
        create_result(queued_request, Outcome.UNCHANGED, response=response),
        queued_request.metadata,
    )
    etag, date = get_validator(response, b"Etag"), get_validator(response, b"Last-Modified")
    if etag and metadata.etag:
        is_other_version = strip_etag_encoding(etag).removeprefix("W/") != strip_etag_encoding(
            metadata.etag
        ).removeprefix("W/")
    else:
        is_other_version = bool(date and metadata.last_modified) and date != metadata.last_modified
    # Fetch unconditionally if the validators of the 304 differ, or X-Robots-Tag has changed.
    if is_other_version or get_robots_tag(response) != metadata.robots_tag:
        result.retry = queued_request.replace_metadata(etag="", last_modified="")
    return result


def _create_redirect_result(queued_request: QueuedRequest, response: Response) -> FetchResult:
    if not (target := get_redirect_location(response)):
        detail = f"HTTP {response.status} without a valid http or https Location"
        rejection = Rejection(Outcome.ERROR, detail, Reason.INVALID_REDIRECT)
        return create_rejected_result(queued_request, rejection, response)
    result = create_result(queued_request, Outcome.REDIRECT, response)
    if sign_in := placeholder_pages.detect_sign_in_redirect(
        queued_request.url, response.status, target
    ):
        result.visit.apply_rejection(sign_in)
    result.visit.location = target
    return result


def _create_body_result(
    queued_request: QueuedRequest, response: Response, types: tuple[str, ...]
) -> FetchResult:
    result = create_result(queued_request, Outcome.STORED, response=response)
    visit, metadata, body = result.visit, queued_request.metadata, response.body
    visit.content_type, visit.size = get_header(response, b"Content-Type"), len(body)
    content_type = parse_media_type(visit.content_type)
    if content_type in _UNKNOWN_MEDIA_TYPES and _HTML_START.match(body):
        content_type = visit.content_type = "text/html"
    elif content_type in _UNKNOWN_MEDIA_TYPES or content_type in DOWNLOAD_TYPES:
        filename_type = guess_type_by_name(visit.url, get_header(response, b"Content-Disposition"))
        content_type = visit.content_type = (
            guess_type_by_content(body) or filename_type or UNKNOWN_TYPE
        )
    if metadata.sitemap or (metadata.seed and is_sitemap(visit.url, visit.content_type, body)):
        visit.outcome, visit.sitemap = Outcome.SITEMAP, metadata.sitemap or 1
    elif not metadata.request and not _is_accepted_type(types, content_type):
        visit.apply_rejection(
            Rejection(Outcome.TYPE, f"{content_type} is not an accepted type", Reason.MEDIA_TYPE)
        )
    elif response.status in (204, 205):
        visit.apply_rejection(failures.classify_status(response.status).to_rejection())
    else:
        visit.robots_tag = get_robots_tag(response)
        visit.etag = get_validator(response, b"Etag")
        visit.last_modified = get_validator(response, b"Last-Modified")
        if content_type in HTML_TYPES and not isinstance(response, HtmlResponse):
            result.response = response.replace(cls=HtmlResponse)
    return result


@lru_cache(maxsize=256)
def _is_accepted_type(types: tuple[str, ...], content_type: str) -> bool:
    return any(fnmatchcase(content_type, pattern) for pattern in types)
