"""Tests that the public API supports introspection."""

import inspect

import webatlas


def test_inspect_reads_all_public_api_signatures():
    functions = dict(inspect.getmembers(webatlas.Atlas, inspect.isfunction), open=webatlas.open)
    signatures = {name: inspect.signature(function) for name, function in functions.items()}
    assert "query" in signatures["search"].parameters and "path" in signatures["open"].parameters
