"""Language codes and names, and stemming."""

import re
import threading
from collections.abc import Collection
from functools import lru_cache
from itertools import filterfalse

from Stemmer import Stemmer

from webatlas.search.tokenizer import fold_text

_LANGUAGE_NAMES = """
    ar arabic, bg bulgarian, bn bengali, ca catalan, cs czech cestina, cy welsh, da danish dansk,
    de german deutsch, el greek, en english, es spanish espanol, et estonian, eu basque,
    fa persian farsi, fi finnish suomi, fr french francais, ga irish, he hebrew, hi hindi,
    hr croatian, hu hungarian magyar, id indonesian, it italian italiano, ja japanese, ko korean,
    lt lithuanian, lv latvian, nl dutch nederlands, no norwegian norsk nb nn, pl polish polski,
    pt portuguese portugues, ro romanian, ru russian, sk slovak, sl slovenian, sr serbian,
    sv swedish svenska, ta tamil, th thai, tr turkish turkce, uk ukrainian, vi vietnamese,
    zh chinese
"""
_CODE_BY_NAME = {name: row.split()[0] for row in _LANGUAGE_NAMES.split(",") for name in row.split()}
# Accents are removed before stemming, but Snowball recognizes these suffixes only with accents.
_ACCENTED_ENDINGS = {
    "fr": {"ee": "ée", "ees": "ées", "iere": "ière", "ieres": "ières", "erent": "èrent"},
    "pt": {"cao": "ção", "coes": "ções", "encia": "ência", "encias": "ências"},
}
# Snowball has no Korean stemmer. These are Korean particles and verb-forming suffixes.
_KOREAN_ENDING = re.compile(
    "(?<=..)(?:에서|에게|으로|부터|까지|보다|처럼|마다|이나|이다|입니다|합니다|됩니다|한다|된다"
    "|하다|하고|하여|하면|하기|하지|되어|[이가의에로와과도만들하되한된할될])$|(?<=.)[은는을를]$"
)
_MAX_CACHED_STEMS = 100_000
_thread_local = threading.local()


@lru_cache(maxsize=1024)
def normalize_language_tag(tag: str) -> str:
    """Return the language code of a `tag` such as `pt-BR`, or "en" if it has none."""
    code = parse_language_name(tag)
    return code if re.fullmatch("[a-z]{2,3}", code) else "en"


def parse_language_name(tag_or_name: str) -> str:
    """Return the code for a tag or a name, such as `fr-CA` or `French`."""
    name = "".join(fold_text(tag_or_name).split()[:1])
    return _CODE_BY_NAME.get(name, name)


class StemCache(dict[str, str]):
    """Maps folded words to their stems."""

    def __init__(self, language: str) -> None:
        try:
            self._stemmer = Stemmer(language, 0)
        except KeyError:
            # Latin-script words in, for example, a Japanese page are mostly English. The English
            # stemmer leaves other scripts unchanged.
            self._stemmer = Stemmer("en", 0)
        self._accented_endings = _ACCENTED_ENDINGS.get(language, {})
        self._endings = tuple(self._accented_endings)

    def __missing__(self, word: str) -> str:
        return self.stem_words([word])[0]

    def stem_words(self, words: Collection[str]) -> list[str]:
        if len(self) > _MAX_CACHED_STEMS:
            self.clear()
        if uncached_words := list(filterfalse(self.__contains__, words)):
            self.update(zip(uncached_words, self._stemmer.stemWords(uncached_words), strict=True))
            for word in uncached_words:
                if "가" <= word[-1:] <= "힣":
                    self[word] = self._stem_korean_word(word)
                elif word.endswith(self._endings):
                    self[word] = self._stem_accented_word(word)
        return list(map(self.__getitem__, words))

    def _stem_korean_word(self, word: str) -> str:
        for _ in range(4):  # A word can have several suffixes.
            word = _KOREAN_ENDING.sub("", word)
        return str(self._stemmer.stemWord(word))

    def _stem_accented_word(self, word: str) -> str:
        ending = next(filter(word.endswith, self._endings))
        return fold_text(
            self._stemmer.stemWord(word.removesuffix(ending) + self._accented_endings[ending])
        )


def get_stem_cache(language: str) -> StemCache:
    """Return the thread-local cache for `language`. Stemmers are not thread-safe."""
    caches: dict[str, StemCache] = vars(_thread_local)
    if language not in caches:
        caches[language] = StemCache(language)
    return caches[language]
