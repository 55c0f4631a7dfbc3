"""The change feed: the updates that keep an external search index in sync with the crawl."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from msgspec.structs import replace

from webatlas.core.errors import UsageError
from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.visit import Visit
from webatlas.reports.changes.edits import has_content_changed
from webatlas.storage.build_settings import BuildSettings
from webatlas.storage.repository.catalogue import Catalogue, Partition, get_visit_cluster
from webatlas.storage.repository.history import iter_feed_states

type ChangeKind = Literal["added", "changed", "deleted"]


@dataclass(slots=True)
class Change:
    """The net change of one page since the baseline run."""

    url: str
    kind: ChangeKind
    reason: str
    title: str | None
    cluster: str  # Of the last stored version, so a deletion is in the cluster that had the page.
    location: str | None
    duplicate_of: str | None
    surviving_copy: str | None  # Another page that still has the previous body.
    run: int
    time: float
    previous_visit: Visit | None = field(compare=False)  # The version that a consumer has indexed.


def resolve_baseline_run(catalogue: Catalogue, since: int | None) -> int:
    """Return the id of the baseline run: `since`, or by default the second most recent run."""
    run_ids = [run.id for run in catalogue.list_runs()]
    if since is None:
        return run_ids[-2] if len(run_ids) > 1 else 0
    if since and since not in run_ids:
        recent_runs = ", ".join(map(str, run_ids[-10:])) or "none"
        raise UsageError(f"there is no run {since}; the latest runs are: {recent_runs}")
    return since


def iter_changes(catalogue: Catalogue, since: int | None = None) -> Iterator[Change]:
    """Return a row for each page that differs between the end of the run `since` and now.

    `since` defaults to the run before the latest. If it is 0, every page is "added".
    """
    since = resolve_baseline_run(catalogue, since)
    settings = BuildSettings.load(catalogue.data_directory)
    return (
        row
        for partition in catalogue.iter_partitions()
        for url in _iter_candidate_urls(partition, since, settings)
        if (row := _compute_change(partition, url, since, settings))
    )


def _iter_candidate_urls(
    partition: Partition, since: int, settings: BuildSettings
) -> Iterator[str]:
    """Yield the URLs that may have changed.

    The catalogue does not track changes of `noindex` pages, so this includes every URL of the hosts
    that have `include_noindex` set.
    """
    if not any(rules.include_noindex for rules in settings.text.values()):
        return partition.iter_changed_urls(since)
    hosts = [
        h for h in partition.list_hosts() if settings.get_text_rules(f"http://{h}/").include_noindex
    ]
    return chain(
        (
            url
            for url in partition.iter_changed_urls(since)
            if not settings.get_text_rules(url).include_noindex
        ),
        (entry.url for host in hosts for entry in partition.iter_entries(host)),
    )


def _compute_change(
    partition: Partition, url: str, since: int, settings: BuildSettings
) -> Change | None:
    before: Visit | None = None
    after: Visit | None = None
    cause = None
    history = partition.get_history(url)
    if settings.get_text_rules(url).include_noindex:
        history = [
            replace(visit, outcome=Outcome.STORED) if visit.outcome == Outcome.NOINDEX else visit
            for visit in history
        ]
    for visit, indexed_visit in iter_feed_states(history):
        previous, after = after, indexed_visit
        if visit.run <= since:
            before = after
        elif after is not previous:
            cause = visit
    if not cause or not (
        classification := _classify_change(partition, before, after, cause, settings)
    ):
        return None
    page = after if after and not after.location else None
    original = partition.find_original_url(page) if page else None
    surviving_url = partition.find_original_url(before) if before and not before.location else None
    return Change(
        url=url,
        kind=classification[0],
        reason=classification[1],
        title=(page or before or cause).title,
        cluster=get_visit_cluster(next((v for v in reversed(history) if v.digest), cause)),
        location=after.location or None if after else None,
        duplicate_of=original if original != url else None,
        surviving_copy=surviving_url if surviving_url != url else None,
        run=cause.run,
        time=cause.time,
        previous_visit=before if before and not before.location else None,
    )


def _classify_change(
    partition: Partition,
    before: Visit | None,
    after: Visit | None,
    cause: Visit,
    settings: BuildSettings,
) -> tuple[ChangeKind, str] | None:
    if before is None:
        return ("added", "new") if after and not after.location else None
    if after is None:
        return "deleted", str(cause.status if cause.outcome == Outcome.ERROR else cause.outcome)
    if before.location or after.location:
        reason = "redirect" if after.location else "restored"
        return ("changed", reason) if before.location != after.location else None
    return (
        ("changed", "content") if has_content_changed(partition, before, after, settings) else None
    )
