"""Names and phrases to favour without retraining."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from ..errors import InputError
from ..model import LanguageModel
from ..text.numbers import spell_numbers
from ..text.words import WordSplitter
from .formats.fields import numbered_lines
from .words import UNKNOWN_COST

# The model charges a hotword about this many nats at most, as it would a fairly common word.
HIGHEST_COST = 8.0
LONGEST_HOTWORD = 100  # words
LONGEST_HOTWORD_LINE = 1_000  # characters
_OWN_SCORE = re.compile(r"(?:\t|\s:)\s*-?[0-9.]+$")


def read_hotwords(path: str | PathLike[str], encoding: str = "utf-8") -> list[str]:
    """Read a file with a name or a phrase on each line."""
    phrases = []
    for place, line in numbered_lines(Path(path), encoding):
        if len(line) > LONGEST_HOTWORD_LINE:
            raise place.error(
                f"over {LONGEST_HOTWORD_LINE:,} characters. Put one name or phrase on each line."
            )
        if _OWN_SCORE.search(line.strip()[-40:]):
            raise place.error("a hotword has no score of its own. Give one --hotword-bonus.")
        if not any(map(str.isalnum, line)):
            raise place.error(f"{line!r:.60} has no word. Put a name or a phrase on each line.")
        phrases.append(line.strip())
    return phrases


class Hotwords:
    """Finds hotwords as whole words, ignoring case, punctuation and a possessive 's."""

    def __init__(self, lm: LanguageModel, phrases: Iterable[str]) -> None:
        if isinstance(phrases, str):
            raise InputError("hotwords takes a list of phrases. For a file, call read_hotwords.")
        self._lm = lm
        self._splitter = WordSplitter(punctuation=False, contractions=True, han_runs=False)
        lengths: dict[str, set[int]] = {}
        self._spellings: dict[tuple[str, ...], str] = {}
        for phrase in phrases:
            words = self._split(phrase)
            if not 0 < len(words) <= LONGEST_HOTWORD:
                raise InputError(
                    f"The hotword {phrase!r:.60} has {len(words)} words. "
                    f"Put one name or phrase, of 1 to {LONGEST_HOTWORD} words, on each line."
                )
            # A recogniser may write "Route 66" as "route sixty six".
            spelled = spell_numbers(lm.tokenizer.normalize(phrase))
            for form, written in (words, phrase), (self._split(spelled), spelled):
                self._spellings.setdefault(form, written)
                lengths.setdefault(form[0], set()).add(len(form))
        self._lengths = {word: sorted(found, reverse=True) for word, found in lengths.items()}
        self._waivers: dict[tuple[str, ...], tuple[float, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def find(self, text: str) -> tuple[float, int, int]:
        """Return the nats and unknown tokens to waive for the hotwords in `text`, and how many."""
        words = self._split(text)
        nats, unknown, count, place = 0.0, 0, 0, 0
        while place < len(words):
            step = 1
            for length in self._lengths.get(words[place], ()):
                if (phrase := words[place : place + length]) in self._spellings:
                    waiver = self._waiver(phrase)
                    nats, unknown, count = nats + waiver[0], unknown + waiver[1], count + 1
                    step = length
                    break
            place += step
        return nats, unknown, count

    def _split(self, text: str) -> tuple[str, ...]:
        words = self._splitter.split(self._lm.tokenizer.normalize(text).lower())
        return tuple(word.removesuffix("'s") for word in words)

    def _waiver(self, phrase: tuple[str, ...]) -> tuple[float, int]:
        """A name that the model never saw costs more than any one bonus could repay."""
        if phrase not in self._waivers:
            lm = self._lm
            tokens, _ = lm.encoder.encode(lm.tokenize(self._spellings[phrase]))
            unknown = sum(map(lm.encoder.is_unknown, tokens))
            cost = UNKNOWN_COST * unknown - sum(lm.scorer.walk(lm.start(), tokens)[0])
            self._waivers[phrase] = max(cost - HIGHEST_COST, 0), unknown
        return self._waivers[phrase]
