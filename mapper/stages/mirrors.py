"""Finds hosts that serve the same site."""

from collections import Counter
from collections.abc import Collection, Mapping

from webatlas.core.parsing.domains import strip_www
from webatlas.mapper.stages.hosts import HostSummary
from webatlas.storage.derived.links import load_signatures
from webatlas.storage.derived.snapshot import Snapshot

# The fraction of the smaller host's pages that the other must have at the same paths.
_MIN_WWW_ALIAS_OVERLAP = 0.5
_MIN_MIRROR_OVERLAP = 0.8
_MAX_CANDIDATES = 4  # thousands of parked hosts may have a page in common


def find_mirrors(
    draft: Snapshot, hosts: Mapping[str, HostSummary], seed_hosts: Collection[str]
) -> dict[str, str]:
    """Return, for each mirror, the host whose name its site is mapped under."""

    def get_sort_key(host: str) -> tuple[object, ...]:
        summary = hosts[host]
        return (
            summary.has_external_canonicals,
            not summary.indexable_count,
            host not in seed_hosts,
            -summary.page_count,
            len(host),
            host,
        )

    mirrors: dict[str, str] = {}
    originals: dict[int | str, list[str]] = {}
    for host in sorted((host for host in hosts if hosts[host].page_count), key=get_sort_key):
        bucket_keys: list[int | str] = [strip_www(host), *dict.fromkeys(hosts[host].top_signatures)]
        match_counts = Counter(
            other_host for bucket_key in bucket_keys for other_host in originals.get(bucket_key, ())
        )
        for other_host, _ in match_counts.most_common(_MAX_CANDIDATES):
            if _is_mirror_pair(draft, host, other_host):
                mirrors[host] = other_host
                break
        else:
            for bucket_key in bucket_keys:
                if len(originals.setdefault(bucket_key, [])) < _MAX_CANDIDATES:
                    originals[bucket_key].append(host)
    return mirrors


def _is_mirror_pair(draft: Snapshot, host: str, other_host: str) -> bool:
    is_www_alias = strip_www(host) == strip_www(other_host)
    for signatures, other_signatures in zip(
        load_signatures(draft, host), load_signatures(draft, other_host), strict=True
    ):
        signature_set, other_set = set(signatures), set(other_signatures)
        shared_count, min_size = (
            len(signature_set & other_set),
            min(len(signature_set), len(other_set)),
        )
        if is_www_alias and shared_count >= _MIN_WWW_ALIAS_OVERLAP * min_size:
            return True
        # One page in common is more often a server's or a registrar's placeholder.
        if shared_count > 1 and shared_count >= _MIN_MIRROR_OVERLAP * min_size:
            return True
    return False
