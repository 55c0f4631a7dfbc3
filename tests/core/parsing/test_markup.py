import re
from itertools import product

import pytest

from webatlas.core.parsing.markup import build_skip_pattern, extract_visible_text


def test_skip_pattern_equals_lazy_match_up_to_end_tag():
    skip_pattern = re.compile(build_skip_pattern("/a>"), re.I)
    lazy_pattern = re.compile(r".*?(?:</a>|\Z)", re.I | re.S)
    for parts in product(["<", "</a", "</A>", ">", "x\n"], repeat=5):
        markup = "".join(parts)
        assert skip_pattern.match(markup)[0] == lazy_pattern.match(markup)[0]


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("a<script>if (1 < 2) '</style>'</SCRIPT >b", "a b"),
        ("a<!-- <script> -->b<style>c", "a b"),
        ("a<title>b</title", "a"),
        ("1 < 2 &amp;<p>3", "1 < 2 & 3"),
    ],
)
def test_visible_text_excludes_raw_text_elements_and_comments(markup, expected):
    assert extract_visible_text(markup) == expected
