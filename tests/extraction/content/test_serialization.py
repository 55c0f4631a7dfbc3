"""Serialization of notation, tables and document text as plain text and Markdown."""

import pytest

from webatlas.core.parsing.documents.reader import Document
from webatlas.extraction.content.document_repair import repair_document
from webatlas.extraction.content.reader import extract_markdown, read_content

SPANS = "<table><tr><th>Day<th>Class<tr><td rowspan=2>Mon<td><p>Clay<tr><td>Wool</table>"
CASES = [  # markup, text, and Markdown where it differs
    (
        "2<sup>31</sup>, e<sup>n+1</sup>, 101<sub>2</sub>",
        "2^31, e^(n+1), 101_2",
        "2^31, e^(n+1), 101\\_2",
    ),
    ("The 1<sup>st</sup> H<sub>2</sub>O for $9<sup>99</sup>", "The 1st H2O for $9.99", None),
    (
        "<math><mfrac><mi>a</mi><msub><mi>b</mi><mn>12</mn></msub></mfrac></math>",
        "$\\frac{a}{b_{12}}$",
        None,
    ),
    (
        "<span>Tools</span><span>Mobile</span> <span>W</span><span>ord</span>",
        "Tools Mobile Word",
        None,
    ),
    ("<code><span>get</span><span>Name</span></code>", "getName", "`getName`"),
    ("Before <iframe src=/map /> after", "Before after", None),
    ("Let <script type=math/tex>x_1</script>.", "Let $x_1$.", None),
    ("<ruby>図<rp>(</rp><rt>と</rt><rp>)</rp></ruby>書 Rei&shy;se", "図書 Reise", None),
    ("<span style='text-decoration:line-through'>£80</span> £55", "~~£80~~ £55", None),
    (
        "<pre><span class=linenos>1</span>a\n<span class=linenos>2</span>  7</pre>",
        "a\n  7",
        "```\na\n  7\n```",
    ),
    ("<pre class=language-sh><div>cd</div><div>ls</div></pre>", "cd\nls", "```sh\ncd\nls\n```"),
    (
        SPANS,
        "Day | Class\nMon | Clay\nMon | Wool",
        "| Day | Class |\n| --- | --- |\n| Mon | Clay |\n| Mon | Wool |",
    ),
    ("A <img alt=Plan src=data:, data-src=p.png>", "A", "A ![Plan](http://a.edu/p.png)"),
    (
        "<a href=/cdn-cgi/l/x><span data-cfemail=01604163>hidden</span></a>",
        "a@b",
        "[a@b](mailto:a@b)",
    ),
]


@pytest.mark.parametrize(("markup", "text", "as_markdown"), CASES)
def test_notation_is_preserved_in_text_and_markdown(markup, text, as_markdown):
    body, content_type = f"<body>{markup}".encode(), "text/html; charset=utf-8"
    assert read_content(body, content_type).text == text
    assert extract_markdown(body, content_type, "http://a.edu/") == (as_markdown or text)


def test_table_size_is_bounded_with_huge_spans():
    body = ("<table>" + "<tr><th colspan=1000 rowspan=9999>x<td>y" * 300).encode()
    assert len(extract_markdown(body, "text/html", "http://a.edu/")) < 100 * len(body)


def test_line_end_hyphen_is_retained_only_in_compounds():
    text = "refurbish\x02ment, Anglo\x02Saxon, COVID\x0219, co\x02op or co-op, \ufb01nal"
    assert (
        repair_document(Document(text=text)).text
        == "refurbishment, Anglo-Saxon, COVID-19, co-op or co-op, final"
    )


def test_default_document_title_is_dropped():
    titles = [
        "Microsoft Word - Document1",
        "untitled",
        "plan_v2.docx",
        "Slide 1",
        "Word processing",
    ]
    assert [repair_document(Document(title=title)).title for title in titles] == [""] * 4 + titles[
        4:
    ]
