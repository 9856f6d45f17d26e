"""Chinese: converting between its two scripts, and cutting unspaced text into words."""

import operator
import re
import warnings
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from typing import Any

from ..errors import InputError
from .characters import compiled, han_runs

# OpenCC rewrites these as traditional, yet simplified text has them too: 乾清宫, 魏徵, 毕昇.
_IN_BOTH_SCRIPTS = (
    "(乾(?![杯燥旱脆枯])|於(?=[潜菟])|藉(?![口由着])"
    "|[吒夥徵捱摺薹袷麴昇陞祕脩谿氾扞蒐鍾勣噁剋濛釐])"
)


def convert_script(text: str, script: str, *, spare_names: bool = True) -> str:
    """Return `text` in the "simplified" or the "traditional" script.

    With `spare_names`, the characters of both scripts change only in text that is traditional.
    """
    if script == "traditional":
        return han_runs().sub(_traditional, text)
    simplify = partial(han_runs().sub, _simplified)
    parts = compiled(_IN_BOTH_SCRIPTS).split(text)
    if not spare_names or len(parts) == 1:
        return simplify(text)
    if _is_traditional(" ".join(han_runs().findall(" ".join(parts[::2])))):
        return simplify(text)
    parts[::2] = map(simplify, parts[::2])
    return "".join(parts)


def _simplified(match: re.Match[str]) -> str:
    run = match[0]
    plain = _convert("t2s", run)
    # Only tw2s turns 隨著 into 随着, but it damages text that is already simplified: 显著, 什么.
    return _convert("tw2s", run) if plain != run and _is_traditional(run) else plain


def _traditional(match: re.Match[str]) -> str:
    run = match[0]
    return run if _is_traditional(run) else _convert("s2t", run)


def _is_traditional(run: str) -> bool:
    def changes(conversion: str) -> int:
        return sum(map(operator.ne, run, _convert(conversion, run)))

    return changes("t2s") > changes("s2t")


def _convert(conversion: str, run: str) -> str:
    return str(_converter(conversion).convert(run))


@cache
def _converter(conversion: str) -> Any:
    import opencc

    return opencc.OpenCC(conversion)


@lru_cache(maxsize=4)
def load_jieba(user_words: tuple[str, ...]) -> Any:
    """Return a private `jieba.Tokenizer` that has logged nothing and written no cache file."""
    with warnings.catch_warnings(action="ignore"):  # It imports the deprecated pkg_resources.
        try:
            import jieba
        except ModuleNotFoundError:
            raise InputError(
                "A model of Chinese words needs jieba. "
                'In a clone of lmtool, run: pip install ".[jieba]"'
            ) from None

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
