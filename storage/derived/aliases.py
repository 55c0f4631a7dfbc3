"""Resolves the aliases of a page: variants of its URL, and the redirects to it."""

from collections.abc import Callable, Iterable

from webatlas.core.parsing.domains import strip_www
from webatlas.core.parsing.index_files import INDEX_FILENAMES
from webatlas.core.parsing.tracking import TRACKING_PARAMETER
from webatlas.storage.redirects import iter_redirect_chain

_INDEX_FILES = INDEX_FILENAMES | {""}


def compute_alias_key(url: str) -> str:
    """Return the key `host/path?query`, which the likely variants of `url` share.

    It ignores the scheme, `www.`, the path's case, an index file or a trailing slash, tracking
    parameters and the parameter order. Equal keys make two pages aliases only if the content
    is equal too.
    """
    _, _, host, target = url.split("/", 3)
    path, _, query = target.partition("?")
    directory, _, filename = f"/{path.lower()}".rpartition("/")
    alias_key = strip_www(host) + (
        (directory or "/") if filename in _INDEX_FILES else f"{directory}/{filename}"
    )
    if query and (
        parameters := [
            part for part in query.split("&") if part and not TRACKING_PARAMETER.match(part)
        ]
    ):
        return f"{alias_key}?{'&'.join(sorted(parameters))}"
    return alias_key


def is_url(address: str) -> bool:
    """Return whether `address` is a URL rather than an alias key or a host name."""
    return address.startswith(("http://", "https://"))


def collect_bare_hosts(addresses: Iterable[str]) -> set[str]:
    """Return the hosts, without `www.`, of the alias keys and host names in `addresses`."""
    return {address.partition("/")[0] for address in addresses} - {"http:", "https:"}


def resolve_alias(url: str, get_alias_target: Callable[[str], str | None]) -> str | None:
    """Return the tree page that `url` resolves to, or None.

    `get_alias_target` receives URLs and alias keys. It returns the same URL for a tree page, the
    next URL for an alias, "" for a broken URL, and None for an unknown one. For a mirror's host
    without `www.`, it returns the original's host, so that unfetched mirror URLs resolve too.
    """

    def get_target(url: str) -> str | None:
        target = get_alias_target(url)
        if target is None:
            target = get_alias_target(alias_key := compute_alias_key(url))
            bare_host, _, path = alias_key.partition("/")
            if target is None and (original := get_alias_target(bare_host)):
                target = get_alias_target(f"{original}/{path}")
        return target

    for target in iter_redirect_chain(url, get_target, lambda target: target):
        if target == url:
            return url
        url = target
    return None
