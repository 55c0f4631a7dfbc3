"""Groups the hosts that may share a site, by link counts. `boundaries` then examines the pages."""

from collections.abc import Mapping

from webatlas.core.parsing.domains import get_registered_domain_or_host

# A popular host is linked from the template of many, so groups need a limit to stay small.
MAX_GROUP_SIZE = 12
_MIN_TEMPLATE_LINK_RATIO = 0.25  # A link on this fraction of a host's pages is probably in a menu.


def group_hosts(
    pages_per_host: Mapping[str, int], linking_pages: Mapping[tuple[str, str], int]
) -> list[list[str]]:
    """Return the groups of hosts that must be mapped together. Every host is in exactly one.

    `linking_pages[a, b]` is the number of pages on host `a` that link to host `b`.
    """

    def get_link_ratio(source: str, target: str) -> float:
        return linking_pages.get((source, target), 0) / max(pages_per_host[source], 1)

    edges = []
    for first, second in linking_pages:
        if first != second and first in pages_per_host and second in pages_per_host:
            forward, backward = get_link_ratio(first, second), get_link_ratio(second, first)
            if forward >= _MIN_TEMPLATE_LINK_RATIO:
                is_same_source = get_registered_domain_or_host(
                    first
                ) == get_registered_domain_or_host(second)
                if is_same_source or backward:
                    edges.append((not is_same_source, -forward * backward, -forward, first, second))

    groups = {host: [host] for host in pages_per_host}
    for *_, first, second in sorted(edges):
        target_group, source_group = groups[first], groups[second]
        if (
            target_group is not source_group
            and len(target_group) + len(source_group) <= MAX_GROUP_SIZE
        ):
            target_group += source_group
            groups.update(dict.fromkeys(source_group, target_group))
    return sorted(sorted(hosts) for host, hosts in groups.items() if host == hosts[0])
