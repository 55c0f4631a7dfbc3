"""The layer of aliases and near-duplicates. Each part is a host group. Only a build reads it."""

from typing import NamedTuple

from webatlas.storage.derived.blobs import compute_input_hash, decode_blob, encode_blob
from webatlas.storage.derived.packs import Layer, PackWriter
from webatlas.storage.derived.snapshot import Snapshot

DUPLICATES = Layer("copies", "CREATE TABLE copies (key TEXT PRIMARY KEY, copies BLOB);")


class Duplicates(NamedTuple):
    """The aliases and near-duplicates of one host group."""

    addresses: dict[str, str]  # the lookup table for `aliases.resolve_alias`
    near_duplicates: dict[str, str]  # each near-duplicate's representative


def add_duplicates(pack: PackWriter, group: str, duplicates: Duplicates) -> str:
    """Store the `duplicates` of `group`, and return their hash."""
    blob = encode_blob(duplicates)
    pack.write_rows("INSERT INTO copies VALUES (?, ?)", [(group, blob)])
    return compute_input_hash(blob)


def load_duplicates(snapshot: Snapshot, group: str) -> Duplicates:
    blob = snapshot.query_value(DUPLICATES, group, "SELECT copies FROM copies WHERE key = ?1")
    return decode_blob(blob, Duplicates)
