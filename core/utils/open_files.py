"""Sizes caches of open files by the process's limit, which is 256 by default on macOS."""

import resource


def get_open_file_quota(divisor: int, maximum: int) -> int:
    """Return the soft limit of open files divided by `divisor`, between 2 and `maximum`."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return maximum if limit == resource.RLIM_INFINITY else max(2, min(limit // divisor, maximum))


def raise_open_file_limit() -> None:
    """Raise the soft limit as far as the system allows."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, but may reject a value over 10,240.
    for candidate in (65_536, 10_240):
        limit = candidate if hard_limit == resource.RLIM_INFINITY else min(candidate, hard_limit)
        if soft_limit == resource.RLIM_INFINITY or limit <= soft_limit:
            return
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
        except ValueError, OSError:
            continue
        return
