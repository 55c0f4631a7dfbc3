"""Traversal of stored redirect chains."""

import pytest

from webatlas.storage.redirects import MAX_REDIRECT_CHAIN_LENGTH, iter_redirect_chain


def get_chain(start, targets):
    records = {url: (url, target) for url, target in targets.items()}
    return [url for url, _ in iter_redirect_chain(start, records.get, lambda record: record[1])]


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ({}, []),
        ({"a": "b"}, ["a"]),
        ({"a": "b", "b": ""}, ["a", "b"]),
        ({"a": "a"}, ["a"]),
        ({"a": "b", "b": "c", "c": "b"}, ["a", "b", "c"]),
    ],
)
def test_chain_stops_at_a_missing_record_an_empty_target_or_a_cycle(targets, expected):
    assert get_chain("a", targets) == expected


def test_chain_length_is_limited():
    targets = {str(index): str(index + 1) for index in range(100)}
    assert get_chain("0", targets)[-1] == str(MAX_REDIRECT_CHAIN_LENGTH)
