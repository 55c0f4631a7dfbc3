"""Attributes URLs to the seeds that brought them into scope, directly or through redirects."""

from collections.abc import Iterator

import msgspec

from webatlas.crawler.policy.options import Policy
from webatlas.crawler.policy.scope import Scope, ScopeArea, iter_enclosing_areas
from webatlas.crawler.policy.scope_rule import create_seed_rule
from webatlas.crawler.recovery.scope_rules import iter_redirect_entries, iter_redirect_rules
from webatlas.storage.repository.catalogue import Catalogue


class SeedAttribution:
    """Maps each seed to its part of the scope, and each URL to its nearest seed."""

    def __init__(self, catalogue: Catalogue) -> None:
        runs = catalogue.list_runs()
        self.policy = msgspec.convert(runs[-1].policy, Policy) if runs else Policy()
        self.columns = catalogue.load_seed_columns()
        self.areas: dict[str, set[ScopeArea]] = {}
        """Each seed's part of the scope, as if it were the only seed."""
        self._seed_by_url: dict[str, str] = {}
        self._seed_by_area: dict[ScopeArea, str] = {}
        # With the scope `any`, a seed is attributed only its own host.
        seed_policy = Policy(scope=self.policy.scope.replace("any", "host"))
        rules_by_seed = {
            s: [create_seed_rule(s), *iter_redirect_rules(catalogue, [s])]
            for s in catalogue.list_seeds()
        }
        for seed in rules_by_seed:
            self.areas[seed] = Scope(seed_policy, rules_by_seed[seed]).compute_areas()
            self._seed_by_url[seed] = seed
        for seed in rules_by_seed:
            for entry in iter_redirect_entries(catalogue, seed):
                self._seed_by_url.setdefault(entry.url, seed)
        # If seeds share a host or a domain, the narrowest enclosing area determines the seed.
        for scope in ("folder", "host", "domain"):
            for seed in sorted(rules_by_seed, key=len):
                for area in Scope(Policy(scope=scope), rules_by_seed[seed]).compute_areas():
                    self._seed_by_area.setdefault(area, seed)

    def find_seed(self, url: str) -> str | None:
        return self._seed_by_url.get(url) or next(self._iter_enclosing_seeds(url), None)

    def _iter_enclosing_seeds(self, url: str) -> Iterator[str]:
        return filter(None, map(self._seed_by_area.get, iter_enclosing_areas(url)))
