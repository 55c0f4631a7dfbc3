"""Folds and tokenizes text for the index."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

# Scripts written without spaces: Thai, Lao, Myanmar, Khmer, kana and Han. Each letter is a word.
UNSPACED_SCRIPTS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff"
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
)
_UNSPACED_LETTER = re.compile(f"[{UNSPACED_SCRIPTS}]")
_KATAKANA = re.compile("[\u30a1-\u30ff]")
# 0xFE and 0xFF, which UTF-8 never uses, preserve "+" and "#" in C++ and C# during folding.
_PLUSES = re.compile(rb"\+\+(?<=\b[A-Za-z]\+\+)")
_SHARP = re.compile(rb"#(?<=\b[A-Za-z]#)(?![A-Za-z])")
_ASCII_FOLD = (
    bytes(
        byte if byte > 127 or byte == 10 else ord(chr(byte).lower()) if chr(byte).isalnum() else 32
        for byte in range(254)
    )
    + b"+#"
)
_WORD = re.compile(
    rf"[{UNSPACED_SCRIPTS}]|(?a:\b)[A-Za-z](?:\+\+|#(?![A-Za-z]))"
    rf"|(?:[^\W_{UNSPACED_SCRIPTS}]+|[\xad\u0300-\u036f\u0900-\u0963\u0966-\u0dff])++"
)
# A pattern that starts with one literal character is several times faster to search for.
_PREFIXED_WORD_PATTERNS = [
    re.compile(rf"{sign}(?<![^\s(\[\"'`-]{sign})[A-Za-z][A-Za-z0-9]*") for sign in (r"\.", "-")
]
_NON_ASCII = re.compile(rb"[\x80-\xff][\x80-\xff]*")  # Twice as fast as the form with `+`.
# Accents, Hebrew and Arabic vowel points, and invisible hyphens and joiners.
_IGNORED = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\xad\u200c\u200d]")
_ASCII_EQUIVALENTS = dict(zip("øłđðħıæœþ", [*"olddhi", "ae", "oe", "th"], strict=True))


def fold_text(text: str) -> str:
    """Lowercase `text`, remove accents and replace punctuation with spaces. Newlines remain."""
    folded = _PLUSES.sub(b"\xfe\xfe ", text.encode(errors="replace"))
    folded = _SHARP.sub(b"\xff ", folded).translate(_ASCII_FOLD)
    if not text.isascii():
        folded = _NON_ASCII.sub(lambda run: _fold_run(run[0]), folded)
    return folded.decode()


def tokenize_text(text: str) -> list[str]:
    return fold_text(text).split()


def iter_word_matches(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield each folded word of `text` with its match. Much slower than `tokenize_text`."""
    for match in _WORD.finditer(text):
        yield match[0].lower() if match[0].isascii() else fold_text(match[0]).strip(), match


def extract_prefixed_words(text: str) -> set[str]:
    """Return the words that begin with a dot or a dash, as `.net` and `-m` do."""
    return {word.lower() for pattern in _PREFIXED_WORD_PATTERNS for word in pattern.findall(text)}


def compute_required_phrases(words: Sequence[str], quoted: bool) -> list[list[Sequence[str]]]:
    """Return lists of alternative phrases. A page matches `words` if it has one from each list."""
    if quoted or not any(map(is_unspaced, words)):
        return [[words]] if quoted or len(words) > 1 else []
    # Word boundaries are unknown in an unspaced script, so each character must match as part of
    # an n-gram with its neighbors.
    required: list[list[Sequence[str]]] = []
    for length, letters in groupby(words, _get_ngram_size):
        run = list(letters)
        size = min(length, len(run))
        ngrams: list[Sequence[str]] = [
            run[index : index + size] for index in range(len(run) - size + 1)
        ]
        for index in range(len(run)):
            if (covering_ngrams := ngrams[max(0, index - size + 1) : index + 1]) not in required:
                required.append(covering_ngrams)
    return required


def _get_ngram_size(letter: str) -> int:
    """Return the n-gram size that makes an accidental match unlikely in the script of `letter`."""
    if _KATAKANA.match(letter):
        return 64  # A run of katakana is a single loanword.
    return 4 if is_unspaced(letter) and letter < "\u3000" else 2


def is_unspaced(word: str) -> bool:
    return _UNSPACED_LETTER.match(word) is not None


@lru_cache(maxsize=50_000)
def _fold_run(run: bytes) -> bytes:
    return "".join(map(_fold_letter, unicodedata.normalize("NFKC", run.decode()))).encode()


@lru_cache(maxsize=50_000)
def _fold_letter(letter: str) -> str:
    letter = letter.casefold()
    if letter != "й":  # A distinct letter, which Russian stemming depends on.
        letter = unicodedata.normalize(
            "NFC", _IGNORED.sub("", unicodedata.normalize("NFD", letter))
        )
    if not all(unicodedata.category(part)[0] in "LNM" for part in letter):
        return " "
    return f" {letter} " if is_unspaced(letter) else _ASCII_EQUIVALENTS.get(letter, letter)
