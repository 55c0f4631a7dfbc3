"""A generated site before and after a migration, with the expected successor of each page."""

import random
from itertools import accumulate

from tests.support.stored import make_page

OLD_ORIGIN, NEW_ORIGIN = "http://old.example.org", "http://new.example.com"
_FAN_OUT = 12
_WORDS = [f"w{n:x}" for n in range(50_000)]
_ZIPF = list(accumulate(1 / (n + 2) for n in range(len(_WORDS))))
_CHANGE_WEIGHTS = {"same": 50, "edited": 30, "rewritten": 5, "merged": 5, "dropped": 10}


class Migration:
    """Both versions of a site. Pages are numbered as in a heap and generated on demand."""

    def __init__(self, size, seed=1, word_count=200):
        self.size, self._seed, self._word_count = size, seed, word_count
        rng = random.Random(seed)
        self._new_ids = rng.sample(range(size), size)
        self.changes = rng.choices([*_CHANGE_WEIGHTS], [*_CHANGE_WEIGHTS.values()], k=size)
        for n, change in enumerate(self.changes):
            if self._get_children(n) or (change == "merged" and self.changes[n - 1] != "same"):
                self.changes[n] = "same"

    def get_url(self, n, is_new):
        if is_new:
            return f"{NEW_ORIGIN}/node/{self._new_ids[n]}" if n else f"{NEW_ORIGIN}/"
        return f"{OLD_ORIGIN}/p{n}.html" if n else f"{OLD_ORIGIN}/"

    def get_expected_successors(self):
        return {
            self.get_url(n, False): None
            if change == "dropped"
            else self.get_url(n - (change == "merged"), True)
            for n, change in enumerate(self.changes)
        }

    def iter_records(self, is_new):
        for n in range(self.size):
            if self._exists(n, is_new):
                yield make_page(self.get_url(n, is_new), self._render_html(n, is_new))

    def _exists(self, n, is_new):
        return not is_new or self.changes[n] not in ("merged", "dropped")

    def _get_children(self, n):
        return range(n * _FAN_OUT + 1, min((n + 1) * _FAN_OUT + 1, self.size))

    def _generate_words(self, key, count):
        return random.Random(f"{self._seed} {key}").choices(_WORDS, cum_weights=_ZIPF, k=count)

    def _generate_title(self, n):
        return " ".join(self._generate_words(f"title {n}", 5))

    def _render_html(self, n, is_new):
        words, change = (
            self._generate_words(n, self._word_count),
            self.changes[n] if is_new else "same",
        )
        if change in ("edited", "rewritten"):
            retained_count = self._word_count // 2 if change == "edited" else 0
            words = (
                self._generate_words(f"new {n}", self._word_count - retained_count)
                + words[:retained_count]
            )
        if is_new and self.changes[n + 1 : n + 2] == ["merged"]:
            words += self._generate_words(n + 1, self._word_count)
        rng = random.Random(n)
        neighbors = [*range(min(8, self.size)), max(n - 1, 0) // _FAN_OUT, *self._get_children(n)]
        links = "".join(
            f'<li><a href="{self.get_url(other, is_new)}">{self._generate_title(other)}</a>'
            for other in (*neighbors, *rng.sample(range(self.size), 5))
            if self._exists(other, is_new)
        )
        title = self._generate_title(n)
        return (
            f"<!DOCTYPE html><title>{title} | {'After' if is_new else 'Before'}</title>"
            f"<main><h1>{title}</h1><p>{' '.join(words)}.</main>"
            f"<nav><ul>{links}</ul></nav>"
        )
