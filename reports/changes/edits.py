"""Detects whether a page's content changed between two visits, even if a body was compacted away.

`compact` replaces a deleted body with a tombstone. If the body had the same content as the current
version, the tombstone refers to the current body's digest, so that the result stays valid when a
later release or selector extracts different text. Otherwise it is the body's fingerprint.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from webatlas.core.models.text_rules import TextRules
from webatlas.core.models.visit import Visit
from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.markup import HTML_TYPES, parse_media_type
from webatlas.core.parsing.urls import get_host, resolve_url
from webatlas.extraction.content.reader import compute_export_fingerprint
from webatlas.storage.build_settings import BuildSettings
from webatlas.storage.repository.catalogue import Catalogue, DamagedRecordError, Partition
from webatlas.storage.repository.data_directory import DataDirectory

_SAME_AS_PREFIX = "="  # Followed by a digest.
_FINGERPRINT_PREFIX = "#"  # Release 0.1 stored a different fingerprint, without a prefix.


def has_content_changed(
    partition: Partition, before: Visit, after: Visit, settings: BuildSettings
) -> bool:
    if before.digest == after.digest:
        return False
    rules = settings.get_text_rules(after.url)
    old, new = _load_body_or_tombstone(partition, before), _load_body_or_tombstone(partition, after)
    if old == new:
        return False
    if isinstance(old, str) and isinstance(new, bytes) and not old.startswith(_FINGERPRINT_PREFIX):
        from webatlas.extraction.content.legacy_fingerprint import compute_legacy_fingerprint

        return old != compute_legacy_fingerprint(new, after.content_type)
    if _compute_fingerprint(old, before, rules) == _compute_fingerprint(new, after, rules):
        return False
    if (
        isinstance(old, str)
        or isinstance(new, str)
        or parse_media_type(after.content_type) not in HTML_TYPES
    ):
        return True
    # A longer counter value can change which blocks the model selects, without any real edit.
    full_body_rules = TextRules(keep="body", drop=rules.drop)
    return _compute_fingerprint(old, before, full_body_rules) != _compute_fingerprint(
        new, after, full_body_rules
    )


def create_tombstone_builder(data_directory: DataDirectory) -> Callable[[Partition, Visit], str]:
    """Return a function that computes the tombstone to store in place of a visit's body."""
    return partial(_build_tombstone, BuildSettings.load(data_directory))


def load_previous_body(catalogue: Catalogue, visit: Visit) -> bytes | None:
    """Return the body of `visit` or one with the same content, if either is still stored."""
    body = _load_body_or_tombstone(catalogue.get_partition(get_cluster(get_host(visit.url))), visit)
    return body if isinstance(body, bytes) else None


def _build_tombstone(settings: BuildSettings, partition: Partition, visit: Visit) -> str:
    body = _read_stored_body(partition, visit)
    if body is None:
        return partition.get_tombstone(visit)
    entry = partition.get_entry(visit.url)
    current_visit = entry.visit if entry and entry.has_page else visit
    if current_visit.digest != visit.digest and not has_content_changed(
        partition, visit, current_visit, settings
    ):
        return _SAME_AS_PREFIX + current_visit.digest
    return _compute_fingerprint(body, visit, settings.get_text_rules(visit.url))


def _read_stored_body(partition: Partition, visit: Visit) -> bytes | None:
    with suppress(DamagedRecordError):
        return partition.read_body(visit)
    return None


def _load_body_or_tombstone(partition: Partition, visit: Visit) -> bytes | str:
    """Return the body of `visit` or an equivalent one, or else a fingerprint or a digest."""
    seen_digests = set()
    while (body := _read_stored_body(partition, visit)) is None:
        seen_digests.add(visit.digest)
        tombstone = partition.get_tombstone(visit)
        if not tombstone.startswith(_SAME_AS_PREFIX):
            return tombstone or visit.digest
        if tombstone[1:] in seen_digests:
            return min(seen_digests)
        visit = replace(visit, digest=tombstone[1:])
    return body


def _compute_fingerprint(body: bytes | str, visit: Visit, rules: TextRules) -> str:
    if isinstance(body, str):
        return body
    # Several pages of a host may share a body, so its fingerprint must not depend on the path.
    root = resolve_url(visit.url, "/") or visit.url
    return _FINGERPRINT_PREFIX + compute_export_fingerprint(body, visit.content_type, root, rules)
