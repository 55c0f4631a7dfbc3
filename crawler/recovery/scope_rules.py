"""Derives a stored crawl's scope rules from its seeds, redirects, logins and removals."""

from collections.abc import Iterator

from webatlas.core.models.outcomes import Outcome
from webatlas.core.parsing.domains import get_cluster, strip_www
from webatlas.core.parsing.urls import get_host, get_origin
from webatlas.crawler.policy.scope_rule import (
    RuleKind,
    ScopeRule,
    create_home_rule,
    create_login_rule,
    create_redirect_rule,
    create_removal_rule,
    create_seed_rule,
    is_main_host,
)
from webatlas.storage.redirects import iter_redirect_chain
from webatlas.storage.repository.catalogue import Catalogue, Entry


def load_scope_rules(catalogue: Catalogue) -> list[ScopeRule]:
    seeds = catalogue.list_seeds()
    rules = [*map(create_seed_rule, seeds), *iter_redirect_rules(catalogue, seeds)]
    rules += (create_login_rule(login, seed) for login, seed in catalogue.list_logins())
    return [*rules, *_iter_removal_rules(catalogue)]


def _iter_removal_rules(catalogue: Catalogue) -> Iterator[ScopeRule]:
    """Yield the removals, and their `www.` and scheme variants unless those have another page."""
    for url, is_whole_host in catalogue.list_removals():
        yield create_removal_rule(url, is_whole_host)
        if is_whole_host:
            continue
        bare_host, target = strip_www(get_host(url)), url.removeprefix(get_origin(url))
        hosts = [bare_host] if get_cluster(bare_host) == "_ip" else [bare_host, f"www.{bare_host}"]
        for alias in (
            f"{scheme}://{host}{target}" for scheme in ("http", "https") for host in hosts
        ):
            entry = catalogue.get_entry(alias)
            if not entry or not (entry.visit.digest or entry.outcome is Outcome.REMOVED):
                yield create_removal_rule(alias, is_whole_host=False)


def iter_redirect_rules(catalogue: Catalogue, seeds: list[str]) -> Iterator[ScopeRule]:
    """Yield a rule for every redirect that `seeds` ever had, including those that have ended."""
    urls, visited_urls = list(seeds), set(seeds)
    for url in urls:
        history = catalogue.get_history(url) if catalogue.get_entry(url) else []
        for target in dict.fromkeys(
            visit.redirect_target for visit in history if visit.redirect_target
        ):
            yield (rule := create_redirect_rule(url, target))
            if rule.kind is not RuleKind.HOME and _is_home_page(catalogue, target):
                yield create_home_rule(target)
            if target not in visited_urls:
                visited_urls.add(target)
                urls.append(target)


def _is_home_page(catalogue: Catalogue, url: str) -> bool:
    redirect_chain = iter_redirect_entries(catalogue, f"{get_origin(url)}/")
    return is_main_host(get_host(url)) and any(
        entry.visit.location == url for entry in redirect_chain
    )


def iter_redirect_entries(catalogue: Catalogue, url: str) -> Iterator[Entry]:
    """Yield the entry of `url`, and of each URL in its redirect chain."""
    return iter_redirect_chain(url, catalogue.get_entry, lambda entry: entry.visit.redirect_target)
