"""Detects placeholder pages: bot challenges, sign-in and parked pages, soft 404s and app shells.

A false positive loses a page, so each rule requires a vendor-specific marker, or both an indicator
and very little text. An article about bot challenges has the indicators, but also has text.
"""

import re
from collections.abc import Callable
from functools import cached_property

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.index_files import INDEX_STEM_PATTERN
from webatlas.core.parsing.markup import decode_body, extract_visible_text
from webatlas.core.parsing.urls import get_host, get_request_target
from webatlas.core.utils.lazy_regex import compile_lazily
from webatlas.crawler.policy.not_found import NotFoundPage

# In UTF-8 bytes, which are roughly comparable across writing systems.
_NOTICE_TEXT_BYTES, _SHORT_TEXT_BYTES = 300, 900
_PREFIX_BYTES = 10_000  # of markup
_MAX_LINK_COUNT = 6
_MAX_REFRESH_SECONDS = 10

_CHALLENGE_HEADERS = (b"Cf-Mitigated", b"X-Amzn-Waf-Action", b"X-Vercel-Mitigated", b"Sg-Captcha")
_REJECTION_HEADERS = (b"X-Datadome", b"X-Kpsdk-Ct", b"X-Sucuri-Block")  # also sent with real pages
_CHALLENGE_MARKUP = compile_lazily(
    r"challenge-platform/h/\w/orchestrate|_cf_chl_opt|anubis_challenge|captcha-delivery\.com"
    r"|px-captcha|awswafintegration|\.well-known/(?:sgcaptcha|ddos-guard)|sucuri_cloudproxy_js"
    r"|<iframe[^<>]*_incapsula_resource|bm-verify=|/_fs-ch-|perfdrive\.com|/challenge\.js"
)
_CAPTCHA = compile_lazily(r"g-recaptcha|h-captcha|cf-turnstile|altcha-widget|frc-captcha")
_INPUT_FIELD = compile_lazily(r"<textarea|<input(?![^<>]*type\W{1,3}(?:hidden|submit|checkbox))")
_CHALLENGE_WORDS = compile_lazily(
    r"checking (?:your browser|if the site connection)|(?:are|.re) (?:not )?an? (?:ro)?bot\b"
    r"|(?:verify|verifying|confirm|prove) (?:that )?you(?: are|.re) (?:a )?human"
    r"|are you a (?:robot|human)|enable javascript and cookies|request is being verified"
)
_PARKING_MARKUP = compile_lazily(
    r"sedoparking\.com|parkingcrew\.net|bodis\.com|adsense/domains/caf\.js|window\.park\s*="
    r"|data-adblockkey=|parking-lander|hugedomains\.com/domain_profile"
)
_PARKING_WORDS = compile_lazily(
    r"domain(?: name)?\b.{0,60}\b(?:for sale|is parked|has expired)|buy this domain"
    r"|domain.{0,60}(?:zum verkauf|kaufen|te koop|till salu)|domaine.{0,60}(?:à vendre|en vente)"
    r"|dom[ií]nio.{0,60}(?:en venta|à venda|in vendita)|домен.{0,60}прода|域名.{0,20}(?:出售|转让)"
)
_NOT_FOUND_TITLE = compile_lazily(
    r"\W*(?:(?:http |error )*404\W*)?(?:page |file )?not found\W*", re.I
)
_SIGN_IN = compile_lazily(
    r"(?<![a-z])(?:log[-_ ]?[io]n|sign[-_ ]?in|sso|saml2?|oauth2?|authorize|authenticate|idp"
    r"|shibboleth|userlogin|anmeld(?:en|ung)|connexion)(?![a-z])",
    re.I,
)
_PASSWORD_FIELD = compile_lazily(r"<input[^<>]*type\W{1,3}password")
_HIDDEN_FORM = compile_lazily(r"<form[^<>]*(?:display: ?none|\shidden\b).*?(?:</form>|\Z)", re.S)
_SCRIPT_TAG = compile_lazily(r"<script(?![^<>]*json)")
_VISIBLE_ELEMENT = compile_lazily(r"<(?:img|video|audio|object|embed|frame|input|textarea)\b")
_NOSCRIPT = compile_lazily(r"<noscript.*?(?:</noscript>|\Z)", re.S)
_LOADING_TEXT = compile_lazily(r"(?:.{0,20}(?:loading|wait|\.\.\.|…).{0,20})?")
_REFRESH_TAG = compile_lazily(r"<meta[^<>]*http-equiv\W{1,3}refresh[^<>]*")
_DELAY = compile_lazily(r"(?:\A|content\W{1,4})\s*(\d{1,9})")
_HOME_PATH = compile_lazily(
    r"(?:/[a-z]{2}(?:[-_][a-z]{2})?)?"
    rf"(?:/(?:(?:{INDEX_STEM_PATTERN}|home)(?:\.\w+)?)?)?"
)


class ParsedResponse:
    """An HTML response with its title and link count. Markup and text are decoded lazily."""

    def __init__(
        self, url: str, body: bytes, content_type: str, title: str = "", link_count: int = 0
    ) -> None:
        self.url = url
        self.body = body
        self.content_type = content_type
        self.title = title
        self.link_count = link_count

    @cached_property
    def markup(self) -> str:
        return decode_body(self.body, self.content_type)[0].lower()

    @cached_property
    def text(self) -> str:
        return extract_visible_text(self.markup)

    @property
    def is_home(self) -> bool:
        return bool(_HOME_PATH.fullmatch(get_request_target(self.url).partition("?")[0].lower()))

    def has_text_under(self, size: int) -> bool:
        if len(self.body) > 2 * _PREFIX_BYTES and self._prefix_text_size > 2 * size:
            return False
        return len(self.text[:size].encode(errors="replace")) < size

    @cached_property
    def _prefix_text_size(self) -> int:
        """The text length of the first `_PREFIX_BYTES`, which rules out most long pages cheaply."""
        return len(
            extract_visible_text(decode_body(self.body[:_PREFIX_BYTES], self.content_type)[0])
        )


def detect_challenge_by_headers(
    status: int, get_header: Callable[[bytes], str]
) -> Rejection | None:
    is_marked = any(
        get_header(name).lower() in ("challenge", "captcha") for name in _CHALLENGE_HEADERS
    )
    is_rejected = status in (403, 405, 429) and any(map(get_header, _REJECTION_HEADERS))
    return (
        _create_challenge_rejection(status) if is_marked or is_rejected or status == 999 else None
    )


def detect_challenge_by_markup(status: int, response: ParsedResponse) -> Rejection | None:
    if response.link_count > _MAX_LINK_COUNT or not response.has_text_under(_SHORT_TEXT_BYTES):
        return None
    markup = response.markup
    is_captcha = _CAPTCHA.search(markup) and not _INPUT_FIELD.search(markup)
    has_challenge_text = _CHALLENGE_WORDS.search(f"{response.title.lower()} {response.text}")
    if _CHALLENGE_MARKUP.search(markup) or (
        response.has_text_under(_NOTICE_TEXT_BYTES) and (is_captcha or has_challenge_text)
    ):
        return _create_challenge_rejection(status)
    return None


def detect_sign_in_redirect(url: str, status: int, target: str) -> Rejection | None:
    """Detect a temporary redirect to a sign-in URL. A permanent redirect never counts."""
    if status in (301, 308) or _SIGN_IN.search(get_request_target(url).partition("?")[0]):
        return None
    is_other_host = get_host(target) != get_host(url)
    location = target if is_other_host else get_request_target(target)
    if _SIGN_IN.search(location.partition("?")[0]):
        return Rejection(Outcome.SIGN_IN, "it redirects to a sign-in page", Reason.LOGIN_REQUIRED)
    return None


def detect_placeholder_page(
    response: ParsedResponse, refresh: str | None, is_seed: bool, is_catch_all: bool
) -> Rejection | None:
    """Return a rejection if `response`, which had a success status, is a placeholder page.

    `refresh` is None unless the page has a client-side redirect, and then its Refresh header or "".
    `is_catch_all` means that the host returns the same page for nonexistent URLs.
    """
    has_few_links = response.link_count <= _MAX_LINK_COUNT
    has_script = has_few_links and b"<script" in response.body
    if (has_script or (has_few_links and is_catch_all)) and (
        rejection := detect_challenge_by_markup(200, response)
    ):
        return rejection
    if refresh is not None and _is_soft_redirect(response, refresh):
        return Rejection(Outcome.SOFT_REDIRECT, "the page only redirects", Reason.CLIENT_REDIRECT)
    if (is_catch_all or (is_seed and has_few_links)) and _is_parked(response):
        return Rejection(Outcome.PARKED, "the domain is parked, or for sale", Reason.PARKED_DOMAIN)
    if (is_catch_all or _SIGN_IN.search(response.title) or has_few_links) and _is_sign_in_page(
        response
    ):
        return Rejection(Outcome.SIGN_IN, "the page is only a sign-in form", Reason.LOGIN_REQUIRED)
    if has_script and _is_shell(response):
        return Rejection(
            Outcome.SHELL, "the page is empty without JavaScript", Reason.SCRIPTS_REQUIRED
        )
    # Many sites return their home page for every unknown URL. The home page is still valid.
    if is_catch_all and not (response.is_home or (is_seed and "404" not in response.title)):
        return Rejection(
            Outcome.SOFT_404, "the host returns this page for any URL", Reason.CATCH_ALL_PAGE
        )
    if (
        has_few_links
        and _NOT_FOUND_TITLE.fullmatch(response.title)
        and response.has_text_under(_NOTICE_TEXT_BYTES)
    ):
        return Rejection(
            Outcome.SOFT_404, "the page is only a not-found message", Reason.NOT_FOUND_PAGE
        )
    return None


def is_catch_all(response: ParsedResponse, not_found: NotFoundPage | None) -> bool:
    if not_found is None or not not_found.matches_title(response.url, response.title):
        return False
    return not_found.matches_content(response.url, response.markup)


def _create_challenge_rejection(status: int) -> Rejection:
    return Rejection(
        Outcome.CHALLENGE,
        f"the server returned a bot challenge (HTTP {status})",
        Reason.BOT_CHALLENGE,
    )


def _is_soft_redirect(response: ParsedResponse, header: str) -> bool:
    tag = _REFRESH_TAG.search(response.markup)
    if not (delay := _DELAY.search(tag[0] if tag else header)):
        return response.has_text_under(_NOTICE_TEXT_BYTES)  # a JavaScript redirect
    return not int(delay[1]) or (
        int(delay[1]) <= _MAX_REFRESH_SECONDS and response.has_text_under(_NOTICE_TEXT_BYTES)
    )


def _is_parked(response: ParsedResponse) -> bool:
    if not response.has_text_under(_SHORT_TEXT_BYTES):
        return False
    words = f"{response.title.lower()} {response.text}"
    return bool(_PARKING_MARKUP.search(response.markup) or _PARKING_WORDS.search(words))


def _is_sign_in_page(response: ParsedResponse) -> bool:
    max_size = _SHORT_TEXT_BYTES if _SIGN_IN.search(response.title) else _NOTICE_TEXT_BYTES // 2
    if b"password" not in response.body or not response.has_text_under(max_size):
        return False
    return bool(_PASSWORD_FIELD.search(_HIDDEN_FORM.sub("", response.markup)))


def _is_shell(response: ParsedResponse) -> bool:
    if response.link_count > 1 or not response.has_text_under(_NOTICE_TEXT_BYTES):
        return False
    markup = _NOSCRIPT.sub("", response.markup)
    if not _SCRIPT_TAG.search(markup) or _VISIBLE_ELEMENT.search(markup):
        return False
    # Text in <noscript> counts as content, unless it is only a notice to enable JavaScript.
    is_script_notice = (
        response.has_text_under(_NOTICE_TEXT_BYTES // 10) or "javascript" in response.text
    )
    return (
        is_script_notice
        and "<iframe" not in markup
        and bool(_LOADING_TEXT.fullmatch(extract_visible_text(markup)))
    )
