"""Writes the redirect map as nginx or Apache rules, with crawled URLs escaped as literals."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

from webatlas.core.errors import UsageError
from webatlas.core.parsing.index_files import INDEX_STEM_PATTERN
from webatlas.core.parsing.urls import get_host, get_request_target
from webatlas.crawler.policy.scope import compute_site_key
from webatlas.reports.compare.comparison import Comparison
from webatlas.storage.derived.aliases import is_url

_MAX_TOKEN_LENGTH = 3900  # nginx rejects longer tokens; Apache rejects lines over twice as long.
# Servers rewrite requests to these paths internally, so a rule on the rewritten path would loop.
_INTERNAL_REWRITE_PATH = re.compile(rf"/(?:{INDEX_STEM_PATTERN}|app)\.\w+$|^/(?:404|50x)\.html$")
_PLAIN_PATH = re.compile(r"(?:/(?!\.)[^/\\\"]+)*/?")


class RedirectRule(NamedTuple):
    """A permanent redirect from `source` to `target`."""

    source: str  # The path and optional query, as sent by a client.
    target: str
    is_exact: bool  # The rule does not match the same path with another query.


def build_redirect_rules(comparison: Comparison, same_host: bool) -> list[RedirectRule]:
    """Return the rules, the exact ones first. With `same_host`, the new site replaces the old."""
    addresses = [
        (url, comparison.get_successor(index)) for url, index in comparison.iter_old_urls()
    ]
    hosts = {compute_site_key(get_host(node.url)) for node in comparison.old.pages}
    if len(hosts) > 1:
        raise UsageError(
            f"rules are for one host, and the old crawl has {len(hosts)}: choose one with --site"
        )
    new = comparison.new
    # The largest new site is taken as the staging site. Other new hosts stay unchanged.
    local_hosts = hosts | {compute_site_key(get_host(new.pages[0].url))} if same_host else hosts
    live_targets = {
        unquote(get_request_target(url))
        for url in filter(is_url, new.addresses)
        if compute_site_key(get_host(url)) in local_hosts
        and (entry := new.catalogue.get_entry(url))
        and entry.has_page
    }
    paths_with_queries = {target.partition("?")[0] for target in live_targets if "?" in target}
    rules: dict[str, RedirectRule] = {}
    for url, successor in addresses:
        source = get_request_target(url)
        # Servers never receive fragments, and a URL that the new site uses must not be redirected.
        if not successor or "#" in url or unquote(source) in live_targets:
            continue
        is_local = compute_site_key(get_host(successor.url)) in local_hosts
        target = get_request_target(successor.url) if is_local and same_host else successor.url
        if compute_site_key(get_host(url)) in hosts:
            rule = RedirectRule(
                source,
                _escape_target(target),
                "?" in source or unquote(source) in paths_with_queries,
            )
            rules.setdefault(source, rule)
    return sorted(rules.values(), key=lambda rule: (not rule.is_exact, rule.source))


def format_nginx_rules(rules: list[RedirectRule]) -> Iterator[str]:
    """Yield nginx rules. They use `location`, a tree lookup, where it matches only that path."""
    yield "# Include this file in the old host's `server` block.\n"
    location_paths = set()
    for rule in rules:
        path, forwards_query = unquote(rule.source), _should_forward_query(rule)
        return_block = (
            f'{{ return 301 "{rule.target}{"$is_args$args" if forwards_query else ""}"; }}'
        )
        is_plain = path.isprintable() and "\ufffd" not in path and _PLAIN_PATH.fullmatch(path)
        if _is_too_long(rule):
            yield _format_skipped_rule(rule)
        elif (
            is_plain
            and not rule.is_exact
            and not _INTERNAL_REWRITE_PATH.search(path)
            and path not in location_paths
        ):
            location_paths.add(path)
            yield f'location = "{path}" {return_block}\n'
        elif rule.is_exact and not re.search(r"[$\\\"]", rule.source):
            yield f'if ($request_uri = "{rule.source}") {return_block}\n'
        else:
            pattern = _build_source_pattern(rule.source) + ("$" if rule.is_exact else "([?]|$)")
            yield f'if ($request_uri ~ "^{pattern}") {return_block}\n'


def format_apache_rules(rules: list[RedirectRule]) -> Iterator[str]:
    yield "# Put these before any other rules, in the old host's <VirtualHost> or .htaccess.\n"
    yield "RewriteEngine On\n"
    for rule in rules:
        if _is_too_long(rule):
            yield _format_skipped_rule(rule)
            continue
        end_pattern, target = r"\s" if rule.is_exact else r"[?\s]", rule.target.replace("%", r"\%")
        flags = "R=301,NE,L" if _should_forward_query(rule) else "R=301,NE,L,QSD"
        pattern = _build_source_pattern(rule.source) + end_pattern
        yield f'RewriteCond %{{THE_REQUEST}} "^\\S+\\s{pattern}"\n'
        yield f'RewriteRule ^ "{target}" [{flags}]\n'


def _should_forward_query(rule: RedirectRule) -> bool:
    """Return whether the request's query, such as campaign parameters, is added to the target."""
    return not rule.is_exact and "?" not in rule.target and "#" not in rule.target


def _escape_target(target: str) -> str:
    """Escape what either server would read as a variable, an escape or the end of a string."""
    escaped = quote(target, safe="!#%&'()*+,/:;=?@[]|")
    return f"/.{escaped}" if escaped.startswith("//") else escaped  # "//" would start a host.


def _build_source_pattern(source: str) -> str:
    """Return a regex that matches `source` literally, with case-insensitive percent-escapes."""

    def escape_match(match: re.Match[str]) -> str:
        return f"(?i:{match[0]})" if match[1] else f"\\x{ord(match[0]):02x}"

    return re.sub(r"(%[0-9a-fA-F]{2})|[^\w/=&-]", escape_match, source)


def _is_too_long(rule: RedirectRule) -> bool:
    return (
        max(len(_build_source_pattern(rule.source)), len(rule.target) + rule.target.count("%"))
        > _MAX_TOKEN_LENGTH
    )


def _format_skipped_rule(rule: RedirectRule) -> str:
    return f"# Too long for a rule: {_escape_target(rule.source)[:200]}\n"
