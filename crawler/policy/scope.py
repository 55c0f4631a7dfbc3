"""Which URLs belong to a crawl."""

import re
from collections.abc import Iterable, Iterator, Set

from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.domains import get_registered_domain_or_host, strip_www
from webatlas.core.parsing.urls import get_host, get_hostname, get_origin, get_request_target
from webatlas.crawler.policy.options import Policy
from webatlas.crawler.policy.scope_rule import RuleKind, ScopeRule

_WHOLE_HOST = frozenset({"/"})

type ScopeArea = tuple[str, str]
"""A site key (see `compute_site_key`) and a path prefix, or a registered domain and ""."""


def iter_enclosing_areas(url: str) -> Iterator[ScopeArea]:
    """Yield the areas that contain `url`, narrowest first."""
    host, path = get_host(url), get_request_target(url).partition("?")[0].removesuffix("/") + "/"
    key, end = compute_site_key(host), len(path)
    while (end := path.rfind("/", 0, end)) >= 0:
        yield key, path[: end + 1]
    yield get_registered_domain_or_host(host), ""


def compute_site_key(host: str) -> str:
    """Return `host` without a `www.` prefix and without port 80 or 443."""
    return strip_www(host).removesuffix(":443").removesuffix(":80")


class Scope:
    """A crawl's policy and its append-only scope rules, which derive from seeds and redirects."""

    def __init__(self, policy: Policy, rules: Iterable[ScopeRule] = ()) -> None:
        self.reset(policy, rules)

    def reset(self, policy: Policy, rules: Iterable[ScopeRule] = ()) -> None:
        self.policy = policy
        self.rules: list[ScopeRule] = []
        self.seed_hosts: set[str] = set()  # as returned by `compute_site_key`
        self.seed_origins: set[str] = set()
        self.logins: dict[str, str] = {}  # login names by origin
        self._removed: set[str] = set()  # URLs, and hostnames without `www.`
        self._path_prefixes: dict[str, set[str]] = {}
        self._domains: set[str] = set()
        self._seed_domains: set[str] = set()  # domains that were seeded, or that a seed moved to
        self._pending_seed_hosts: list[str] = []  # not yet added to `_seed_domains`
        self._prefix_cache: dict[str, Set[str]] = {}
        self._include = [re.compile(pattern) for pattern in policy.include]
        self._exclude = [re.compile(pattern) for pattern in policy.exclude]
        self.add_rules(rules)

    def add_rules(self, rules: Iterable[ScopeRule]) -> None:
        for rule in rules:
            self.rules.append(rule)
            self._prefix_cache.clear()
            rule_type, url, login_name = rule
            host = get_host(url)
            if rule_type is RuleKind.LOGIN:
                self.logins |= dict.fromkeys(get_seed_origins(url), login_name)
                continue
            if rule_type in (RuleKind.REMOVED_URL, RuleKind.REMOVED_HOST):
                is_url = rule_type is RuleKind.REMOVED_URL
                self._removed.add(url if is_url else strip_www(get_hostname(host)))
                continue
            if rule_type is RuleKind.SEED:
                self.seed_hosts.add(compute_site_key(host))
                self.seed_origins.update(get_seed_origins(url))
            if rule_type in (RuleKind.SEED, RuleKind.HOME):
                self._pending_seed_hosts.append(host)
            # A further redirect within a third-party domain adds only its path prefix.
            is_third_party = rule_type is RuleKind.PATH_PREFIX or (
                rule_type is not RuleKind.SEED and not self.is_seed_domain(host)
            )
            path_prefix = "/"
            if is_third_party or self.policy.scope == "folder":
                path_prefix = _extract_path_prefix(url)
            elif self.policy.scope == "domain":
                self._domains.add(get_registered_domain_or_host(host))
            elif rule_type is RuleKind.HOME:
                path_prefix = _extract_path_prefix(url)
            self._path_prefixes.setdefault(compute_site_key(host), set()).add(path_prefix)

    def is_seed_domain(self, host: str) -> bool:
        while self._pending_seed_hosts:  # Deferred, since the public suffix list is slow to load.
            self._seed_domains.add(get_registered_domain_or_host(self._pending_seed_hosts.pop()))
        return get_registered_domain_or_host(host) in self._seed_domains

    def compute_areas(self) -> set[ScopeArea]:
        """Return the disjoint areas that the rules cover."""
        areas = {(domain, "") for domain in self._domains}
        for path_prefix, key in sorted(
            (f, key) for key, prefixes in self._path_prefixes.items() for f in prefixes
        ):
            if areas.isdisjoint(iter_enclosing_areas(f"http://{key}{path_prefix}")):
                areas.add((key, path_prefix))
        return areas

    def contains_url(self, url: str, host: str) -> bool:
        path_prefixes = self.get_path_prefixes(host)
        if path_prefixes is _WHOLE_HOST or not path_prefixes:
            return bool(path_prefixes)
        return self.find_path_prefix(url) is not None

    def filter_urls(self, urls: Iterable[str]) -> list[str]:
        """Return the `urls` that are in scope. The cache rejects most others by their host."""
        cache = self._prefix_cache
        return [
            url
            for url in urls
            if cache.get(host := url.split("/", 3)[2], True) and self.contains_url(url, host)
        ]

    def find_path_prefix(self, url: str) -> str | None:
        """Return the shortest in-scope path prefix of `url`, or None."""
        # `/docs` belongs to `/docs/`, to which it usually redirects.
        path_prefixes, path, end = (
            self.get_path_prefixes(get_host(url)),
            get_request_target(url).partition("?")[0] + "/",
            0,
        )
        while end := path.find("/", end) + 1:
            if path[:end] in path_prefixes:
                return path[:end]
        return None

    def is_removed(self, url: str) -> bool:
        removed = self._removed
        return bool(removed) and (
            url in removed or strip_www(get_hostname(get_host(url))) in removed
        )

    def get_path_prefixes(self, host: str) -> Set[str]:
        """Return the path prefixes of `host` that are in scope."""
        if (path_prefixes := self._prefix_cache.get(host)) is None:
            path_prefixes = self._path_prefixes.get(compute_site_key(host), frozenset())
            is_in_domain = (
                bool(self._domains) and get_registered_domain_or_host(host) in self._domains
            )
            if self.policy.scope == "any" or is_in_domain or "/" in path_prefixes:
                path_prefixes = _WHOLE_HOST
            if len(self._prefix_cache) > 50_000:
                self._prefix_cache.clear()
            self._prefix_cache[host] = path_prefixes
        return path_prefixes

    def obeys_robots(self, url: str) -> bool:
        return self.policy.obey_robots or get_origin(url) not in self.seed_origins

    def check_scope(self, url: str, is_seed_or_sitemap: bool) -> Rejection | None:
        """Return why a queued `url` is now excluded, or None. Seeds and sitemaps are in scope."""
        if not is_seed_or_sitemap and not self.contains_url(url, get_host(url)):
            detail = f"it is outside the scope `{self.policy.scope}`"
            return Rejection(Outcome.FILTERED, detail, Reason.OUT_OF_SCOPE)
        return self.check_filters(url, is_seed_or_sitemap)

    def check_filters(self, url: str, is_seed_or_sitemap: bool = False) -> Rejection | None:
        """Return why a filter excludes `url`, or None. Seeds and sitemaps ignore `include`."""
        policy = self.policy
        if policy.deny_domains or policy.allow_domains:
            name = "." + get_hostname(get_host(url)).rstrip(".")
            if denied := next((d for d in policy.deny_domains if name.endswith("." + d)), None):
                return Rejection(
                    Outcome.FILTERED, f"the domain {denied} is denied", Reason.DOMAIN_FILTER
                )
            if policy.allow_domains and not any(
                name.endswith("." + d) for d in policy.allow_domains
            ):
                return Rejection(
                    Outcome.FILTERED, "its domain is not in the allow list", Reason.DOMAIN_FILTER
                )
        for pattern in self._exclude:
            if pattern.search(url):
                detail = f"it matches the exclude pattern {pattern.pattern}"
                return Rejection(Outcome.FILTERED, detail, Reason.URL_FILTER)
        if (
            self._include
            and not is_seed_or_sitemap
            and not any(p.search(url) for p in self._include)
        ):
            return Rejection(Outcome.FILTERED, "it matches no include pattern", Reason.URL_FILTER)
        return None


def get_seed_origins(seed: str) -> tuple[str, str]:
    """Return a seed's origin and its https form, to which it may upgrade."""
    return get_origin(seed), f"https://{get_host(seed)}"


def _extract_path_prefix(url: str) -> str:
    """Return the directory of `url`. A last segment without an extension, as in `/docs`, is one."""
    path = get_request_target(url).partition("?")[0]
    path_prefix, _, last = path.rpartition("/")
    return f"{path_prefix}/" if not last or re.search(r"\.[a-zA-Z]\w{1,4}$", last) else f"{path}/"
