"""The crawl-wide options, and the Scrapy settings that set them."""

import ipaddress
import math
import re
from typing import TYPE_CHECKING, Any

import msgspec

from webatlas.core.errors import UsageError
from webatlas.core.parsing.urls import get_host, parse_user_url

if TYPE_CHECKING:
    from scrapy.settings import BaseSettings

SCOPES = ("folder", "host", "domain", "any")
ORDERS = ("breadth", "depth")
REFRESH_MODES = ("all", "due")
CHECKS = ("assets", "external")
RENDER_MODES = ("auto", "always", "never")

_OFFICE_TYPES = (
    "application/vnd.openxmlformats-officedocument.*",
    "application/vnd.oasis.opendocument.*",
)
_LEGACY_OFFICE_TYPES = (
    "application/msword",
    "application/vnd.ms-excel",
    "application/vnd.ms-powerpoint",
)
_TEXT_TYPES = "text/html", "application/xhtml+xml", "text/plain", "text/markdown"
DEFAULT_TYPES = (
    *_TEXT_TYPES,
    "application/pdf",
    "application/rtf",
    *_OFFICE_TYPES,
    *_LEGACY_OFFICE_TYPES,
)


class Policy(msgspec.Struct, omit_defaults=True, frozen=True):
    """The options that all workers of a crawl share. They are stored with each run."""

    scope: str = "host"
    order: str = "breadth"
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    allow_domains: tuple[str, ...] = ()
    deny_domains: tuple[str, ...] = ()
    only_networks: tuple[str, ...] = ()
    deny_networks: tuple[str, ...] = ()
    types: tuple[str, ...] = DEFAULT_TYPES
    max_depth: int = -1
    max_pages: int = 0
    max_pages_per_host: int = 0
    sitemaps: bool = True
    traps: bool = True
    probes: bool = True
    render: str = "auto"
    check: tuple[str, ...] = ()
    max_age: float = 7.0  # days, after which `--refresh due` revisits any page
    delay: float = 1.0
    ip_delay: float = -1.0
    # The remaining fields apply to one run only, since a leftover value could harm the next.
    allow_networks: tuple[str, ...] = ()
    obey_robots: bool = True
    needs_login: bool = False
    believe: bool = False

    @property
    def filters(self) -> tuple[object, ...]:
        """The fields that determine whether a URL belongs to the crawl."""
        return *self.link_options, self.include, self.exclude, self.allow_domains, self.deny_domains

    @property
    def link_options(self) -> tuple[object, ...]:
        """The fields that determine which of a page's links are queued."""
        return self.scope, self.check

    @property
    def address_delay(self) -> float:
        return self.delay / 10 if self.ip_delay < 0 else self.ip_delay


PER_RUN_FIELDS = ("allow_networks", "obey_robots", "needs_login", "believe")

SETTINGS = {
    field: f"WEBATLAS_{field.upper()}"
    for field in Policy.__struct_fields__
    if field != "needs_login"
} | {"delay": "DOWNLOAD_DELAY", "max_depth": "DEPTH_LIMIT", "obey_robots": "ROBOTSTXT_OBEY"}


def read_policy_overrides(settings: BaseSettings) -> dict[str, Any]:
    """Return the validated `Policy` fields that the user set."""
    options = {}
    for field, name in SETTINGS.items():
        if settings.getpriority(name):
            try:
                options[field] = _read_policy_field(settings, field, name)
            except (ValueError, TypeError, re.error) as error:
                raise UsageError(f"{name}: {error}") from None
    if options.get("max_depth") == 0:
        options["max_depth"] = -1  # as in Scrapy, 0 sets no limit
    return options


def read_refresh_mode(settings: BaseSettings) -> str:
    refresh = str(settings.get("WEBATLAS_REFRESH") or "").lower().replace("off", "")
    if refresh and refresh not in REFRESH_MODES:
        raise UsageError(f"WEBATLAS_REFRESH: {refresh!r} is not one of {', '.join(REFRESH_MODES)}")
    return refresh


def read_list_setting(settings: BaseSettings, name: str) -> list[str]:
    """Read a list, a JSON list or one string. Values may contain commas, so none is split."""
    value = settings.get(name) or []
    if isinstance(value, str):
        value = msgspec.json.decode(value) if value.startswith('["') else [value]
    return [str(item) for item in value if item]


def _read_policy_field(settings: BaseSettings, field: str, name: str) -> Any:
    default = getattr(Policy(), field)
    if field in ("include", "exclude"):
        return tuple(re.compile(pattern).pattern for pattern in read_list_setting(settings, name))
    if isinstance(default, tuple):
        items = [
            word
            for item in read_list_setting(settings, name)
            for word in item.replace(",", " ").split()
        ]
        if field.endswith("networks"):
            return tuple(str(ipaddress.ip_network(item, strict=False)) for item in items)
        if field.endswith("domains"):
            return tuple(map(_parse_domain, items))
        if field == "check":
            if unknown := set(items).difference(CHECKS):
                raise ValueError(f"{min(unknown)!r} is not one of {', '.join(CHECKS)}")
            return tuple(sorted(set(items)))
        return tuple(item.lower() for item in items) or default
    if isinstance(default, bool):
        return settings.getbool(name)
    if isinstance(default, str):
        choices = {"scope": SCOPES, "order": ORDERS, "render": RENDER_MODES}[field]
        if (word := str(settings[name]).lower()) not in choices:
            raise ValueError(f"{word!r} is not one of {', '.join(choices)}")
        return word
    number = type(default)(settings[name])
    if number < 0 or not math.isfinite(number):
        raise ValueError(f"{number} is not a finite, non-negative number")
    return number


def _parse_domain(text: str) -> str:
    if not (url := parse_user_url(text.lstrip("*."))):
        raise ValueError(f"{text!r} is not a domain or a suffix")
    return get_host(url)
