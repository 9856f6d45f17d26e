"""Tokens back to natural text, one at a time."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..engines.interface import Ids
from ..vocabulary.ids import FIRST_WORD, UNKNOWN, UNKNOWN_TOKEN, Vocabulary
from .characters import MARKER, is_wide
from .settings import TextSettings
from .words import CLITIC

_JOINS_BOTH = "-–—/_@\\"
_JOINS_LEFT = ".,;:!?%…)]}»।" + _JOINS_BOTH
_JOINS_RIGHT = "([{«$£€¥#¿¡" + _JOINS_BOTH
_PLURAL = re.compile(r"(?i)\w{3}s\Z")
_SENTENCE_START = re.compile(r"(?:^|\n|(?<!\.\.)[.!?]\s)[\s\"'“‘(\[_]*\Z")
_LETTER = re.compile(r"[^\W_]")
_FROM_LAST_WORD = re.compile(r"\w{0,3}[^\W_][\W_]*\Z")
_QUOTES = '"', "'", "_"
_REMEMBERED = 16  # characters; enough for every rule here
_REMEMBERED_MOVES = 1 << 14
_FEW_STREAMS = 128  # Up to so many, grouping their moves costs more than it saves.


class Place(NamedTuple):
    """All that the rules need to know of the text so far. A few hundred cover nearly any text."""

    tail: str  # see `_outline`
    open_quotes: frozenset[str]
    spaced: bool  # whether a space is due, unless the next token joins what is before it


class Script:
    """The rules of writing a model's tokens. Threads may share one."""

    def __init__(self, settings: TextSettings, vocabulary: Vocabulary) -> None:
        self._settings = settings
        self._vocabulary = vocabulary
        self._capitalize = vocabulary.capitalized and settings.shown_case == "usual"
        self._move = lru_cache(_REMEMBERED_MOVES)(self._write)

    def writer(self, before: str = "") -> Callable[[int], str]:
        """Return a function from each id in turn to its text, after a space if one belongs."""
        return self._writer(self._begin(before))

    def write_streams(self, before: str, count: int, steps: Iterable[Ids]) -> list[str]:
        """Return the texts of `count` streams, given the next id of each at every step."""
        if count <= _FEW_STREAMS:
            streams = np.array(list(steps), np.int64).reshape(-1, count).T.tolist()
            begin = self._begin(before)
            return ["".join(map(self._writer(begin), ids)) for ids in streams]
        places, size = [self._begin(before)], len(self._vocabulary)
        at, columns = np.zeros(count, np.int64), [np.full(count, "", object)]
        for ids in steps:
            # Many streams make the same move.
            keys, inverse = np.unique(at * size + ids, return_inverse=True)
            moves = [self._move(places[key // size], key % size) for key in keys.tolist()]
            numbers: dict[Place, int] = {}
            at = np.array([numbers.setdefault(place, len(numbers)) for _, place in moves])[inverse]
            places = list(numbers)
            columns.append(np.array([piece for piece, _ in moves], object)[inverse])
        return list(map("".join, np.stack(columns, 1).tolist()))

    def _writer(self, place: Place) -> Callable[[int], str]:
        def write(token_id: int) -> str:
            nonlocal place
            piece, place = self._move(place, token_id)
            return piece

        return write

    def _begin(self, before: str) -> Place:
        line, last = before.rpartition("\n")[2], before[-1:]
        is_open = (
            sum(map(line.count, '"“”')) % 2,
            re.search(r"(?<!\w)['‘](?:[^'’]|(?<=\w)['’](?=\w))*\Z", line),
            line.count("_") % 2,
        )
        quotes = frozenset(quote for quote, found in zip(_QUOTES, is_open, strict=True) if found)
        joins_right = last in quotes if last in _QUOTES else last in _JOINS_RIGHT + "“‘"
        return Place(_outline(before), quotes, not (joins_right or self._settings.marks_words))

    def _write(self, place: Place, token_id: int) -> tuple[str, Place]:
        if token_id == UNKNOWN:
            text = UNKNOWN_TOKEN
        elif token_id < FIRST_WORD:
            return "", place
        else:
            text = self._settings.show(self._vocabulary.spelling(token_id))

        tail, quotes, spaced = place
        last, space_follows = tail[-1:], False
        if self._settings.marks_words:
            spaced |= text.startswith(MARKER)
            text = text.removeprefix(MARKER).replace(MARKER, " ")
            if not text:
                return "", _place(tail, quotes, spaced)
            if text in ("“", "”") and not is_wide(last or " "):
                # The marker shows the side.
                quotes = quotes | {'"'} if tail and not spaced else quotes - {'"'}
            text, quotes = self._pair(text, tail, quotes)
        else:
            text, quotes = self._pair(text, tail, quotes)
            spaced &= not _joins_left(text, quotes)
            space_follows = not _joins_right(text, quotes)

        space = " " if spaced and last.strip() and not (is_wide(last) or is_wide(text[0])) else ""
        if self._capitalize and text.islower() and _SENTENCE_START.search(tail + space):
            text = text[0].upper() + text[1:]
        return space + text, _place(_outline(tail + space + text), quotes, space_follows)

    def _pair(self, text: str, tail: str, quotes: frozenset[str]) -> tuple[str, frozenset[str]]:
        """Return the text, with a curly quote turned the right way, and the quotes left open."""
        if text in ("“", "”") and self._settings.width == "fold":
            return "”" if '"' in quotes else "“", quotes ^ {'"'}
        is_possessive = text == "'" and text not in quotes and _PLURAL.search(tail)
        return text, quotes ^ {text} if text in _QUOTES and not is_possessive else quotes


class Writer:
    """Writes the text that follows `before`. The pieces that `write` returns concatenate."""

    def __init__(self, settings: TextSettings, vocabulary: Vocabulary, before: str = "") -> None:
        self.write = Script(settings, vocabulary).writer(before)


# Equal places are mostly one object, which makes them quick to compare.
_place = lru_cache(1024)(Place)


def _outline(text: str) -> str:
    """Return the end of `text` from the last four characters of a word, the letters made alike."""
    tail = text[-_REMEMBERED:]
    if found := _FROM_LAST_WORD.search(tail):
        tail = found[0]
    last = tail[-1:]
    if not _LETTER.match(last):
        return _LETTER.sub("a", tail)
    return _LETTER.sub("a", tail[:-1]) + ("中" if is_wide(last) else last if last in "sSſ" else "a")


def _joins_right(text: str, quotes: frozenset[str]) -> bool:
    return text in quotes if text in _QUOTES else not text.strip(_JOINS_RIGHT + "“")


def _joins_left(text: str, quotes: frozenset[str]) -> bool:
    if text in _QUOTES:
        return text not in quotes
    return not text.strip(_JOINS_LEFT + "”") or CLITIC.fullmatch(text) is not None
