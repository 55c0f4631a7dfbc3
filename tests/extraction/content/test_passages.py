"""Splitting of Markdown into passages."""

import random
import re

from tests.support.corpus import generate_text
from webatlas.extraction.content.passages import split_passages


def split_markdown(markdown, max_length=200):
    return list(split_passages("http://a.edu/", markdown, max_length))


def test_passages_are_split_at_headings_outside_code():
    passages = split_markdown(
        "# Tea\n\n## [Pots](http://a.edu/)\n\nClay.\n\n```\n# warm\n\npour\n```\n\n## Cups\n\nTin."
    )
    assert [passage.headings for passage in passages] == [["Tea", "Pots"], ["Tea", "Cups"]]
    assert passages[0].text.endswith("```\n# warm\n\npour\n```")


def test_long_table_is_split_between_rows_with_repeated_header():
    rows = [f"| {n} | {generate_text(n, 5)} |" for n in range(30)]
    passages = [
        p.text.split("\n") for p in split_markdown("\n".join(["| a | b |", "| --- | --- |", *rows]))
    ]
    assert {lines[0] for lines in passages} == {"| a | b |"}
    assert [row for lines in passages for row in lines[2:]] == rows


def test_passage_id_is_stable_while_text_is_unchanged():
    before = split_markdown("# A\n\nPosted 1 hour ago\n\n# B\n\nSame.\n\n# C\n\nFee: 5")
    after = split_markdown(
        "# New\n\nMore.\n\n# A\n\nPosted 2 days ago\n\n# B\n\nSame.\n\n# C\n\nFee: 6"
    )
    assert [old.id == new.id for old, new in zip(before, after[1:], strict=True)] == [
        True,
        True,
        False,
    ]


def test_passages_contain_all_text_within_max_length():
    rng = random.Random(1)
    templates = ["{}", "## {}", "```\n{}\n{}\n```", "- {}\n- {}", "{}. {}.", "x" * 500]
    for _ in range(100):
        blocks = (
            s.replace("{}", generate_text(rng.random(), rng.randint(1, 40)))
            for s in rng.choices(templates, k=8)
        )
        text, max_length = "\n\n".join(blocks), rng.randint(50, 400)
        passages = split_markdown(text, max_length)
        assert all(0 < len(passage.text) <= max_length for passage in passages)
        assert len({passage.id for passage in passages}) == len(passages)
        assert re.sub(r"[\s`]", "", "".join(p.text for p in passages)) == re.sub(r"[\s`]", "", text)
