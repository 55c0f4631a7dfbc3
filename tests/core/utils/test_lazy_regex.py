import re

import pytest

from webatlas.core.utils.lazy_regex import compile_lazily


def test_lazy_pattern_applies_source_and_flags():
    assert compile_lazily("a+", re.I).sub("-", "bAab") == "b-b"
    assert compile_lazily(rb"\d").findall(b"1x2") == [b"1", b"2"]


def test_source_is_compiled_on_first_use():
    pattern = compile_lazily("(")
    with pytest.raises(re.PatternError):
        pattern.search("")
