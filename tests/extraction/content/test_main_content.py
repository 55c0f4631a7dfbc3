"""Main content selection, on short pages, pages without classes and pages that the model scores."""

import numpy as np
import pytest

from tests.support.servers import generate_words
from webatlas.core.models.text_rules import NO_RULES, TextRules
from webatlas.core.parsing.documents.reader import Document
from webatlas.extraction.content.blocks import TextBlocks
from webatlas.extraction.content.parsing import parse_page
from webatlas.extraction.content.reader import read_content
from webatlas.extraction.content.webpage import read_webpage
from webatlas.extraction.content.words import extract_word_features

STORY = [
    f"In week {n} the gardeners dug over another bed, and they found that the soil was better than "
    "anyone had hoped. They planted beans along the wall, and left the rest for the spring."
    for n in range(30)
]


def make_link_items(name, count=12):
    return "".join(f"<li><a href=/{name}/{n}>{name} {n}</a>" for n in range(count))


def make_page(extra="", outside="", paragraphs=30, classes=10):
    story = [f"<p>{text}</p>" for text in STORY[:paragraphs]]
    icons = "".join(f"<i class=icon-{n}></i>" for n in range(classes))
    return (
        "<title>Garden</title><div class=site-header>"
        f"<ul class=menu>{make_link_items('Menu', 5)}</ul>"
        f"{icons}</div>"
        f"<main><article><h1>The garden</h1>{story[0]}{extra}{''.join(story[1:])}</article></main>"
        + outside
    )


def read_html(markup, rules=NO_RULES):
    return read_content(markup.encode(), "text/html; charset=utf-8", rules)


CONTENT = [
    "<div role=tabpanel hidden>Expected in winter, when the garden shuts at four.</div>",
    "<button aria-controls=a>Dogs?</button><div id=a aria-hidden=true>Expected on a lead.</div>",
    "<noscript><p>Expected by readers of the plain version, who get the same text.</p></noscript>",
    "<x-box><template shadowrootmode=open><p><slot></slot> in shadow.</template>Expected</x-box>",
    "<template id=B:0></template>Excluded<!--/$--><div hidden id=S:0><p>Expected late.</p></div>",
    "<footer class=footnotes><ol><li>Expected note.</ol></footer>",
    "<div id=copyright><h2>Copyright</h2><p>Expected: teachers may copy one chapter.</p></div>",
    f"<div class=has-breadcrumbs><p>Expected <a href=/>here</a>. {' '.join(STORY[5:8])}</p></div>",
    "<pre><span class=comment># Expected</span></pre>",
    "<h2>See also</h2><ul><li><a href=/a>Expected</a><li><a href=/b>Other</a></ul>",
]
BOILERPLATE = [
    "<noscript>Excluded: please turn JavaScript on.</noscript>",
    "<div class=cookie-banner><p>Excluded cookies are set.</p><button>Accept</button></div>",
    "<div id=respond><h3>Leave a reply</h3><form><p>Excluded fields are marked.</p></form></div>",
    "<div class=popup style='display:none'><p>Excluded offer.</p></div>",
    "<div aria-hidden=true>Excluded copy</div>",
    "<nav><a href=/>Excluded</a></nav>",
    "<div id=portal-breadcrumbs>You are here: <a href=/>Home</a> › Excluded garden</div>",
    "<div class=navheader><table><tr><td><a href=/>Prev</a><th>Excluded chapter</table></div>",
]


@pytest.mark.parametrize(("paragraphs", "classes"), [(3, 10), (30, 0), (30, 10)])
def test_content_is_retained_and_boilerplate_is_removed(paragraphs, classes):
    texts = {
        part: read_html(make_page(part, "", paragraphs, classes)).text
        for part in CONTENT + BOILERPLATE
    }
    assert [part for part in CONTENT if "Expected" not in texts[part]] == []
    assert [part for part, text in texts.items() if "Excluded" in text or "Menu" in text] == []
    assert all(STORY[paragraphs - 1] in text for text in texts.values())


def test_model_removes_promotion_that_no_rule_matches():
    items = make_link_items("Story")
    promotion = f"<div class=promo-widget><h3>You may also like</h3><ul>{items}</ul></div>"
    markup = make_page(outside=promotion).replace("main>", "div>")
    assert read_html(markup).text == "\n".join(["The garden", *STORY])


def test_api_reference_retains_summary_that_repeats_details():
    rows = (
        f"<div class=row><code>dig{n}</code> <a href=#{n}>{STORY[n]}</a></div>" for n in range(12)
    )
    assert read_html(make_page(f"<div class=summary>{''.join(rows)}</div>")).text.count("dig") == 12


def test_end_of_long_text_is_retained_despite_low_probability():
    class TruncatingModel:
        def predict_probabilities(self, blocks, _):
            return (blocks.size.cumsum() < 0.9 * blocks.size.sum()) * 0.9

    parts = (f"<div class=part-{n}><p>Part {n}. {STORY[n % 30]}</p></div>" for n in range(100))
    markup = f"<div>{''.join(parts)}</div><div class=promo><p>Excluded {STORY[0]}</p></div>"
    text = read_webpage(markup, model=TruncatingModel()).text
    assert "Part 99" in text and "Excluded" not in text


def test_model_is_skipped_for_page_with_few_classes():
    promotion = f"<div class=promo-widget><ul>{make_link_items('Story')}</ul></div>"
    assert (
        "Story 11"
        in read_html(make_page(outside=promotion, classes=0).replace("main>", "div>")).text
    )
    assert "Story 11" not in read_html(make_page(outside=promotion, classes=0)).text


def test_index_page_retains_all_entries_and_is_listing():
    index = read_html(f"<h1>Index</h1><ul>{make_link_items('entry', 200)}</ul>")
    assert (len(index.text.splitlines()), index.kind) == (201, "listing")
    assert read_html(make_page()).kind == "content"


def test_user_selectors_override_model():
    markup = make_page("<p class=ad>Buy now</p>", "<footer><p id=hours>Open daily</p></footer>")
    assert read_html(markup, TextRules(keep="h1, #hours, footer")).text == "The garden\nOpen daily"
    assert (
        read_html(markup, TextRules(keep="#absent", drop=".ad")).text == read_html(make_page()).text
    )


def test_blocks_are_runs_of_text_under_one_block_element():
    body = parse_page("<div>one <a>two</a><p><b></b></p><p>three</p>four</div>").select_one("body")
    blocks = TextBlocks(body)
    assert (blocks.size.tolist(), blocks.link_size.tolist()) == ([6, 5, 4], [3, 0, 0])
    assert blocks.sum_over_ancestors(np.ones(len(blocks.elements))).tolist() == [3, 3, 2]


def test_word_hashes_are_independent_of_case_and_position():
    markup = "<p class=relatedPosts>Related posts<p class=related-posts>Posts: 12 related"
    words = extract_word_features(
        TextBlocks(parse_page(markup).select_one("body")), Document(title="POSTS")
    )
    camel, dashed = (words.name_hashes[words.name_indexes == n].tolist() for n in (1, 2))
    assert camel == dashed
    assert len(set(camel)) == 5  # p, related, posts and two pairs
    assert words.title_overlap.tolist() == [1 / 3, 1 / 5]


@pytest.mark.parametrize(
    ("markup", "published"),
    [
        ("<meta property=article:published_time content=2024-03-05T10:00Z>", "2024-03-05"),
        ('<script type=application/ld+json>{"datePublished":"May 7, 2021"}</script>', "2021-05-07"),
        ("<article><time datetime=2020-01-02>Then</time></article>", "2020-01-02"),
        ("<meta name=date content=2020-13-45><p>On 2019-01-01 it rained.", ""),
    ],
)
def test_publication_date_is_extracted(markup, published):
    assert read_html(markup).published == published


def test_detected_language_overrides_wrong_declaration():
    french = (
        "Les jardiniers ont retourné la terre pendant la semaine, et ils ont trouvé que le sol "
        "était meilleur que prévu. Ils ont planté des haricots le long du mur avant la pluie."
    )
    assert read_html(f"<html lang=en-US><p>{french}").language == "fr"
    assert read_html(f"<html lang=ga><p>{STORY[0]}").language == "en"
    assert read_html("<html lang=pt-BR><p>OK").language == "pt"


@pytest.mark.parametrize("count", [30, 300, 3000])
def test_long_text_retains_every_paragraph(count):
    paragraphs = [generate_words(n, 60) for n in range(count)]
    markup = make_page(paragraphs=1).replace(STORY[0], "<p>".join(paragraphs))
    assert read_content(markup.encode(), "text/html").text.split("\n")[-1] == paragraphs[-1]
    assert read_content(markup.encode(), "text/html").text.count(" ") >= 59 * count
