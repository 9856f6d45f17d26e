"""Chinese words with their counts and readings, from jieba's dictionary and pypinyin's."""

import unicodedata
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import opencc

from lmtool.runtime.text.characters import han_runs

LONGEST_WORD = 6
# A rare word of two characters helps more than a longer one, which a model can put together.
SHORT_WORD_WORTH = 12
PHRASE_COUNT = 3  # what jieba gives its own rarest words
# Interjections that have no vowel, as keyboards spell them.
_TYPED_AS = {"n": "en", "ng": "en", "m": "mu", "hm": "hen", "hng": "heng"}


class Word(NamedTuple):
    text: str
    uses: int
    syllables: tuple[str, ...]


@cache
def character_readings() -> dict[str, tuple[str, ...]]:
    """Return each character's syllables, the usual one first."""
    from pypinyin.pinyin_dict import pinyin_dict

    return {
        chr(code): tuple(dict.fromkeys(map(_syllable, readings.split(","))))
        for code, readings in pinyin_dict.items()
        if han_runs().match(chr(code))
    }


def common_words(limit: int, characters: Mapping[str, int]) -> list[Word]:
    """Return the `limit` most useful words, in the script of a corpus of these `characters`."""
    counts = _counts()
    simplified = list(counts)[:limit]
    written = _convert(simplified, _script(simplified[:2000], characters))
    readings = character_readings()
    return [
        Word(text, counts[source], _read(source))
        for source, text in zip(simplified, written, strict=True)
        if len(text) == len(source) and (text == source or set(text) <= readings.keys())
    ]


@cache
def _counts() -> dict[str, int]:
    """Return the words, the most useful first. Importing jieba would take longer than this."""
    spec = find_spec("jieba")
    assert spec and spec.origin
    fields = Path(spec.origin).with_name("dict.txt").read_text("utf-8").split()
    counts = dict.fromkeys(_phrases(), PHRASE_COUNT)
    counts.update(zip(fields[::3], map(int, fields[1::3]), strict=True))
    readable = set(character_readings()).issuperset
    words = [word for word in counts if len(word) <= LONGEST_WORD and readable(word)]
    words.sort(key=len)
    words.sort(
        key=lambda word: counts[word] * (SHORT_WORD_WORTH if len(word) <= 2 else 1), reverse=True
    )
    return {word: counts[word] for word in words}


@cache
def _phrases() -> dict[str, list[list[str]]]:
    from pypinyin.phrases_dict import phrases_dict

    return dict(phrases_dict)


def _read(word: str) -> tuple[str, ...]:
    """Read the longest known phrase at each place, and any other character the usual way."""
    phrases, readings = _phrases(), character_readings()
    syllables: list[str] = []
    while (start := len(syllables)) < len(word):
        for end in range(len(word), start + 1, -1):
            if phrase := phrases.get(word[start:end]):
                syllables += [_syllable(choices[0]) for choices in phrase]
                break
        else:
            syllables.append(readings[word[start]][0])
    return tuple(syllables)


@cache
def _syllable(marked: str) -> str:
    letters = unicodedata.normalize("NFD", marked).replace("u\u0308", "v").replace("e\u0302", "ei")
    plain = letters.encode("ascii", "ignore").decode()
    return _TYPED_AS.get(plain, plain)


def _script(probe: list[str], characters: Mapping[str, int]) -> str | None:
    """Return the OpenCC conversion that makes common words most like the corpus, if any does."""

    def likeness(conversion: str | None) -> float:
        text = "".join(_convert(probe, conversion))
        return float(sum(characters.get(character, 0) ** 0.5 for character in text))

    return max([None, "s2t", "s2tw", "s2hk"], key=likeness)


def _convert(words: list[str], conversion: str | None) -> list[str]:
    if conversion is None:
        return words
    return str(opencc.OpenCC(conversion).convert("\n".join(words))).split("\n")
