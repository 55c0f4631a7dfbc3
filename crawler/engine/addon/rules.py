"""Identifies a `CrawlSpider` rule across deployments. Scrapy stores only its index in `meta`."""

import re
from hashlib import sha256
from typing import Any

from scrapy import Request, Spider

from webatlas.crawler.engine import scrapy_patches
from webatlas.crawler.engine.addon.identity import describe_value
from webatlas.crawler.engine.value_serializer import SerializationError


class RuleResolver:
    """Converts between a request's rule index and the rule's signature.

    A signature is the callback's name, then digests of `cb_kwargs`, of the rule's other options,
    and of its URL patterns. The first two must match, and the others choose among such rules.
    """

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._signatures: dict[Any, list[str]] = {}  # by rule

    def get_signature(self, request: Request) -> list[str] | None:
        """Return the signature of the rule that will handle `request`, if it has one."""
        rules = scrapy_patches.get_compiled_rules(self._spider, request)
        if rules and 0 <= request.meta["rule"] < len(rules):
            return self._compute_signature(rules[request.meta["rule"]])
        return None

    def restore_index(self, request: Request, signature: list[str]) -> None:
        """Point `request` to the rule with `signature`, or raise `SerializationError`."""
        rules = scrapy_patches.get_compiled_rules(self._spider, request)
        matches = [
            (
                other[2] == signature[2],
                other[3] == signature[3],
                index == request.meta["rule"],
                index,
            )
            for index, other in enumerate(map(self._compute_signature, rules))
            if other[:2] == signature[:2]
        ]
        if not matches:
            raise SerializationError(f"no rule has the callback {signature[0]} and its cb_kwargs")
        request.meta["rule"] = max(matches)[-1]

    def _compute_signature(self, rule: Any) -> list[str]:
        if rule not in self._signatures:
            patterns: list[re.Pattern[str]] = getattr(rule.link_extractor, "allow_res", [])
            parts = rule.cb_kwargs, (rule.name, rule.follow, _get_name(rule.errback)), patterns
            digests = (
                sha256(ascii(describe_value(part)).encode()).hexdigest()[:6] for part in parts
            )
            self._signatures[rule] = [_get_name(rule.callback), *digests]
        return self._signatures[rule]


def _get_name(function: Any) -> str:
    return str(
        getattr(function, "__name__", None) or getattr(function, "func", type(function)).__name__
    )
