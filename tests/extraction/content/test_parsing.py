"""Limits on parse time, tag count and text length."""

import pytest

from tests.support.corpus import generate_text
from webatlas.extraction.content import bodies, parsing
from webatlas.extraction.content.reader import extract_markdown, read_content

MARKUP_BY_ERROR = {
    "took over 1 s": "".join(f"<b id={n}>" for n in range(100_000)) + "</i>" * 100_000,
    "1,000,000 tags": "<br>" * 1_000_001,
}


@pytest.mark.slow
@pytest.mark.parametrize("error", MARKUP_BY_ERROR)
def test_page_over_parser_limit_has_error_and_no_text(error, monkeypatch):
    monkeypatch.setattr(parsing, "TRIAL_TIMEOUT_SECONDS", 1)
    body = MARKUP_BY_ERROR[error].encode()
    content = read_content(body, "text/html")
    assert error in content.error
    assert (content.text, extract_markdown(body, "text/html", "http://a.edu/")) == ("", "")


@pytest.mark.parametrize("tag", ["a href", "a href=/ title", "b class", "font id"])
def test_tree_size_is_bounded_with_large_unclosed_tag(tag):
    markup = f'<p><{tag}="/{"x" * 100_000}">' + "<p>x" * 2000
    assert len(parsing.parse_page(markup).html) < 20 * len(markup)


def test_long_valid_page_is_read_completely():
    content = read_content("".join(f"<p>{n} <b>x</b>" for n in range(9000)).encode(), "text/html")
    assert (content.error, content.text[-6:]) == ("", "8999 x")


def test_text_over_limit_is_truncated_with_error(monkeypatch):
    monkeypatch.setattr(bodies, "MAX_TEXT_LENGTH", 100)
    content = read_content(generate_text(1, 100).encode(), "text/plain")
    assert content.text == generate_text(1, 100)[:100]
    assert "truncated at 100" in content.error
