"""Cutting unspaced Chinese into words."""

import warnings
from collections.abc import Iterable
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=4)
def load_jieba(user_words: tuple[str, ...]) -> Any:
    """Return a private `jieba.Tokenizer` that has logged nothing and written no cache file."""
    with warnings.catch_warnings(action="ignore"):  # It imports the deprecated pkg_resources.
        import jieba

    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    for word in user_words:
        segmenter.add_word(word)
    return segmenter


class LongestMatch:
    """Segments unspaced Chinese into the words of a corpus that its owner segmented."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = frozenset(words)
        lengths: dict[str, set[int]] = {}
        for word in filter(None, self._words):
            lengths.setdefault(word[0], set()).add(len(word))
        self._lengths = {first: sorted(own, reverse=True) for first, own in lengths.items()}

    def split(self, text: str) -> list[str]:
        words, start = [], 0
        while start < len(text):
            ends = (start + length for length in self._lengths.get(text[start], ()))
            end = next((end for end in ends if text[start:end] in self._words), None)
            if end is None:
                end = start + 1
                while end < len(text) and _is_ascii_word(text[end - 1 : end + 1]):
                    end += 1
            words.append(text[start:end])
            start = end
        return words


def _is_ascii_word(text: str) -> bool:
    return text.isascii() and text.isalnum()
