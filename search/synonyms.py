"""Reads and applies `synonyms.txt`, in which each line lists comma-separated synonyms."""

from pathlib import Path

from webatlas.search.query_parser import AndNode, NotNode, OrNode, QueryNode, TermNode
from webatlas.search.tokenizer import tokenize_text
from webatlas.storage.repository.data_directory import read_text_lines

type Synonyms = dict[tuple[str, ...], list[tuple[str, ...]]]


def read_synonyms(path: Path) -> Synonyms:
    synonyms: Synonyms = {}
    for line in read_text_lines(path):
        entries = (tuple(tokenize_text(entry)) for entry in line.partition("#")[0].split(","))
        group = [entry for entry in entries if entry]
        for entry in group:
            synonyms.setdefault(entry, []).extend(other for other in group if other != entry)
    return synonyms


def expand_synonyms(node: QueryNode, synonyms: Synonyms) -> QueryNode:
    """Return `node` with the synonyms of its words as alternatives. Quoted terms are unchanged."""
    match node:
        case TermNode(words, quoted=False) if words in synonyms:
            return OrNode((node, *map(TermNode, synonyms[words])))
        case NotNode(child):
            return NotNode(expand_synonyms(child, synonyms))
        case OrNode(children):
            return OrNode(tuple(expand_synonyms(child, synonyms) for child in children))
        case AndNode(children) if synonyms:
            return _expand_phrase_synonyms(list(children), synonyms)
    return node


def _expand_phrase_synonyms(children: list[QueryNode], synonyms: Synonyms) -> QueryNode:
    """Expand the synonyms in `children`, preferring the longest multi-word entry."""
    expanded: list[QueryNode] = []
    while children:
        phrase: tuple[str, ...] = ()
        consumed_count, replacement = 1, expand_synonyms(children[0], synonyms)
        for count, node in enumerate(children, 1):
            if not isinstance(node, TermNode) or node.quoted:
                break
            phrase += node.words
            if count > 1 and phrase in synonyms:
                consumed_count, replacement = (
                    count,
                    OrNode((AndNode(tuple(children[:count])), *map(TermNode, synonyms[phrase]))),
                )
        expanded.append(replacement)
        del children[:consumed_count]
    return AndNode(tuple(expanded))
