"""Parses a search query. There are no syntax errors: stray punctuation is ignored."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from webatlas.core.errors import UsageError
from webatlas.search.tokenizer import extract_prefixed_words, tokenize_text

MAX_QUERY_LENGTH = 1000
MAX_QUERY_WORDS = 64
MAX_QUERY_GROUPS = 32
_OPERATORS = ("AND", "OR", "NOT")
_TOKEN = re.compile(
    r"""
    (?P<minus>(?<![^\s(])-(?=[^\s\d-])(?![A-Za-z](?![^\s)])))  # -m is an option of a command
    | (?P<field>(?i:site|tld|type|lang|under)):
        (?:"(?P<quoted>[^"]*)"? | (?P<value>(?:[^\s()]|\([^\s()]*\))+))
    | (?P<address>(?:https?://|www\.|[\w-]+\.[\w.:-]+/)(?:[^\s()"]|\([^\s()]*\))*)
    | ["“„](?P<phrase>[^"“”]*)["“”]?
    | (?P<bracket>[()])
    | (?P<word>[^\s()"“„]+)
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class TermNode:
    """A query word, which punctuation may split into several `words`, or a quoted phrase."""

    words: tuple[str, ...]
    quoted: bool = False
    span: tuple[int, int] = (0, 0)  # Start and end offsets in the query.
    prefixed_words: tuple[str, ...] = ()  # Words with a leading dot or dash, including it.


@dataclass(frozen=True)
class ScopeNode:
    """A `field:value` filter, such as `site:example.edu`."""

    field: str
    value: str


@dataclass(frozen=True)
class NotNode:
    """Matches the pages that `child` does not match."""

    child: QueryNode


@dataclass(frozen=True)
class AndNode:
    """Matches the pages that all `children` match."""

    children: tuple[QueryNode, ...]


@dataclass(frozen=True)
class OrNode:
    """Matches the pages that any of `children` matches."""

    children: tuple[QueryNode, ...]


@dataclass(frozen=True)
class MajorityNode:
    """Matches the pages that match more than half of `optional` and all of `required`."""

    optional: tuple[TermNode, ...]
    required: tuple[QueryNode, ...]


type QueryNode = TermNode | ScopeNode | NotNode | AndNode | OrNode | MajorityNode
type _Token = TermNode | ScopeNode | OrNode | str
# Returns whether any page contains the phrase and all of the prefixed words.
type PhrasePredicate = Callable[[Sequence[str], Sequence[str]], bool]


def parse_query(
    query: str, has_phrase: PhrasePredicate = lambda phrase, prefixed_words: False
) -> QueryNode | None:
    """Return the syntax tree of `query`, or `None` if it has no terms.

    NOT binds most tightly, then OR, then AND, as in web search engines.
    """
    if len(query) > MAX_QUERY_LENGTH:
        raise UsageError(f"a query may have at most {MAX_QUERY_LENGTH} characters")
    tokens = _tokenize_query(query.encode(errors="replace").decode(), has_phrase)
    if (
        sum(len(collect_words(token)) for token in tokens if not isinstance(token, str))
        > MAX_QUERY_WORDS
    ):
        raise UsageError(f"a query may have at most {MAX_QUERY_WORDS} words")
    if tokens.count("(") > MAX_QUERY_GROUPS:
        raise UsageError(f"a query may have at most {MAX_QUERY_GROUPS} pairs of brackets")
    if all(isinstance(token, str) for token in tokens):  # Only operators: search for them as text.
        words = tuple(tokenize_text(query))[:MAX_QUERY_WORDS]
        return TermNode(words, span=(0, len(query))) if words else None
    return _parse_group(tokens[::-1], is_nested=False)


def collect_positive_terms(node: QueryNode | None) -> list[TermNode]:
    """Return the terms that are not negated, in query order."""
    if isinstance(node, AndNode | OrNode):
        return [words for child in node.children for words in collect_positive_terms(child)]
    return [node] if isinstance(node, TermNode) else []


def collect_words(node: QueryNode | None) -> list[str]:
    return [word for words in collect_positive_terms(node) for word in words.words]


def collect_excluded_terms(node: QueryNode | None) -> list[TermNode]:
    """Return the negated terms."""
    if isinstance(node, AndNode | OrNode):
        return [words for child in node.children for words in collect_excluded_terms(child)]
    return collect_positive_terms(node.child) if isinstance(node, NotNode) else []


def relax_query(node: QueryNode) -> MajorityNode | None:
    """Return a query that requires only most of the unquoted terms, if there are at least three."""
    children = node.children if isinstance(node, AndNode) else ()
    unquoted_terms = tuple(
        child for child in children if isinstance(child, TermNode) and not child.quoted
    )
    others = tuple(child for child in children if child not in unquoted_terms)
    return MajorityNode(unquoted_terms, others) if len(unquoted_terms) >= 3 else None


def _tokenize_query(query: str, has_phrase: PhrasePredicate) -> list[_Token]:
    tokens: list[_Token] = []
    matches = list(_TOKEN.finditer(query))
    prefix = ""
    for index, match in enumerate(matches):
        token_text, prefix = prefix + match[0], ""
        if match["field"]:
            tokens.append(
                ScopeNode(match["field"].lower(), match["quoted"] or match["value"] or "")
            )
        elif match["minus"] and _is_literal_operator(matches, index, has_phrase):
            prefix = "-"
        elif match["minus"]:
            tokens.append("NOT")
        elif match["bracket"] or (
            token_text in _OPERATORS and not _is_literal_operator(matches, index, has_phrase)
        ):
            tokens.append(token_text)
        elif words := tokenize_text(token_text):
            prefixed_words = tuple(sorted(extract_prefixed_words(token_text)))
            node = TermNode(tuple(words), match["phrase"] is not None, match.span(), prefixed_words)
            tokens.append(
                OrNode((ScopeNode("url", token_text), node)) if match["address"] else node
            )
        elif tokens[-1:] == ["NOT"]:
            tokens.pop()  # The operand has no words, so drop the NOT.
    return tokens


def _is_literal_operator(
    matches: list[re.Match[str]], index: int, has_phrase: PhrasePredicate
) -> bool:
    """Return whether an operator is part of pasted code, as in `IF NOT EXISTS` or `find -name`."""
    before, after = (
        matches[neighbor]["word"] or "" if 0 <= neighbor < len(matches) else ""
        for neighbor in (index - 1, index + 1)
    )
    last, first = tokenize_text(before)[-1:], tokenize_text(after)[:1]
    if not first:
        return False
    if matches[index]["minus"]:
        return bool(last) and has_phrase(last + first, ["-" + first[0]])
    # Only NOT needs this: as operators, AND and OR still match a page that contains them as text.
    return matches[index][0] == "NOT" and after.isupper() and has_phrase([*last, "not", *first], [])


def _parse_group(stack: list[_Token], is_nested: bool) -> QueryNode | None:
    """Pop and parse tokens from `stack`, up to the bracket that closes this group."""
    required: list[list[QueryNode]] = []
    is_negated = is_alternative = False
    while stack:
        token = stack.pop()
        if token == ")" and is_nested:
            break
        is_negated ^= token == "NOT"
        is_alternative |= token == "OR"
        node = _parse_group(stack, is_nested=True) if token == "(" else token
        if node is None or isinstance(node, str):
            continue
        if not (is_alternative and required):
            required.append([])
        required[-1].append(NotNode(node) if is_negated else node)
        is_negated = is_alternative = False
    children = [
        OrNode(tuple(alternatives)) if len(alternatives) > 1 else alternatives[0]
        for alternatives in required
    ]
    return AndNode(tuple(children)) if len(children) > 1 else next(iter(children), None)
