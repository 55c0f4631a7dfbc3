"""The rules from which a crawl's scope is computed. Redis stores them in an append-only list."""

from enum import StrEnum
from typing import NamedTuple

from webatlas.core.parsing.domains import get_registered_domain_or_host, strip_www
from webatlas.core.parsing.urls import get_host, get_hostname, get_request_target


class RuleKind(StrEnum):
    """What a rule states about its URL. The values are stored."""

    SEED = "seed"
    HOST = "host"  # A seed redirects to it, within the seed's registered domain.
    HOME = "home"  # A seed redirects to it, and it is the home page of another domain.
    PATH_PREFIX = "folder"  # A seed redirects to it, on a third-party domain.
    LOGIN = "login"  # The seed was given with credentials.
    REMOVED_URL = "removed"
    REMOVED_HOST = "removed-host"


class ScopeRule(NamedTuple):
    """One rule, which is stored as `KIND URL` or `login:NAME URL`."""

    kind: RuleKind
    url: str
    login_name: str = ""

    def encode(self) -> str:
        suffix = f":{self.login_name}" if self.kind is RuleKind.LOGIN else ""
        return f"{self.kind}{suffix} {self.url}"

    @classmethod
    def decode(cls, text: str) -> ScopeRule:
        prefix, url = text.split(" ", 1)
        kind, _, login_name = prefix.partition(":")
        return cls(RuleKind(kind), url, login_name)


def create_seed_rule(url: str) -> ScopeRule:
    return ScopeRule(RuleKind.SEED, url)


def create_login_rule(login_name: str, url: str) -> ScopeRule:
    return ScopeRule(RuleKind.LOGIN, url, login_name)


def create_removal_rule(url: str, is_whole_host: bool) -> ScopeRule:
    return ScopeRule(RuleKind.REMOVED_HOST if is_whole_host else RuleKind.REMOVED_URL, url)


def create_home_rule(url: str) -> ScopeRule:
    return ScopeRule(RuleKind.HOME, url)


def create_redirect_rule(source: str, target: str) -> ScopeRule:
    """Return the rule for a seed that redirects from `source` to `target`."""
    if get_registered_domain_or_host(get_host(source)) == get_registered_domain_or_host(
        get_host(target)
    ):
        return ScopeRule(RuleKind.HOST, target)
    is_home = get_request_target(target) == "/" and is_main_host(get_host(target))
    return ScopeRule(RuleKind.HOME if is_home else RuleKind.PATH_PREFIX, target)


def is_main_host(host: str) -> bool:
    """Whether `host` is its registered domain, and not a subdomain such as `choir.example.org`."""
    return strip_www(get_hostname(host)) == get_hostname(get_registered_domain_or_host(host))
