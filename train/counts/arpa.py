"""Reading an n-gram model in the ARPA format as a table."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from lmtool.runtime.counts.table import MOST_DEPTH, Table
from lmtool.runtime.errors import InputError
from lmtool.runtime.files.lines import read_lines
from lmtool.runtime.vocabulary.ids import END

from .estimation import Order, pack_table

MOST_NGRAMS = 2_000_000
# Toolkits write a few lines of their own before the mark.
MOST_OPENING_LINES = 100
_MARK, _START, _END = "\\data\\", "<s>", "</s>"
_PROMISE = re.compile(r"ngram\s+([0-9]{1,3})\s*=\s*([0-9]{1,18})")
_LEAST_RATIO = 1e-7

Words = tuple[str, ...]


def is_arpa(path: Path, encoding: str) -> bool:
    """Whether a file is named as an ARPA file, or begins as one."""
    if ".arpa" in map(str.lower, path.suffixes):
        return not path.is_dir()
    if not path.is_file():  # What is read from a pipe would be lost to the reader of text.
        return False
    with suppress(InputError):  # The reader of text will say what is wrong with it.
        opening = map(str.strip, islice(read_lines(path, encoding), MOST_OPENING_LINES))
        return _MARK in opening and any(map(_PROMISE.fullmatch, opening))
    return False


class Arpa:
    """The probabilities and backoff weights of a file, by n-gram."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.chances: dict[Words, float] = {}
        self._backoffs: dict[Words, float] = {}
        self._path = path
        lines = ((n, text.strip()) for n, text in enumerate(read_lines(path, encoding), 1))
        self._read((number, text) for number, text in lines if text)

    def words(self) -> dict[str, float]:
        """Return the probability of each word alone, without the sentence's start and end."""
        alone = ((run[0], chance) for run, chance in self.chances.items() if len(run) == 1)
        return {word: chance for word, chance in alone if word.lower() not in (_START, _END)}

    def table(self, number: Callable[[str], int | None], size: int) -> Table:
        """Return the table of `size` ids, without the n-grams of words that have no `number`."""
        unigrams = np.zeros(size)
        depth = min(max(max(map(len, self.chances)) - 1, 1), MOST_DEPTH)
        ratios: list[defaultdict[tuple[int, ...], float]] = [
            defaultdict(float) for _ in range(depth)
        ]
        numbers = {word: number(word) for word in self.words()}
        numbers |= dict.fromkeys([_START, _END, _START.upper(), _END.upper()], END)
        for run, chance in self.chances.items():
            ids = tuple(id_ for id_ in map(numbers.get, run) if id_ is not None)
            if len(ids) < len(run) or run[-1].lower() == _START or END in ids[1:-1]:
                continue
            if len(run) == 1:
                unigrams[ids[0]] += chance
            elif len(run) <= depth + 1:
                # A table adds to what a context passes on from the shorter one. ARPA replaces it.
                backoff = max(self._backoffs.get(run[:-1], 1.0), _LEAST_RATIO)
                if (ratio := chance / backoff - self._chance(run[1:])) > _LEAST_RATIO:
                    # Words that differ only in case may be one token.
                    ratios[len(run) - 2][ids] = max(ratios[len(run) - 2][ids], ratio)
        for shorter, longer in zip(ratios[-2::-1], ratios[::-1], strict=False):
            for ids in longer:
                shorter.setdefault(ids[:-1], _LEAST_RATIO)
        orders = []
        places: dict[tuple[int, ...], int] = {(token,): token for token in range(size)}
        for own in ratios:
            runs = sorted(own)
            parents = np.array([places[ids[:-1]] for ids in runs], np.int64)
            words = np.array([ids[-1] for ids in runs], np.int64)
            orders.append(Order(parents, words, np.array([own[ids] for ids in runs])))
            places = dict(zip(runs, range(len(runs)), strict=True))
        return pack_table(unigrams, orders)

    def _chance(self, run: Words) -> float:
        if run in self.chances or len(run) == 1:
            return self.chances.get(run, 0.0)
        return self._backoffs.get(run[:-1], 1.0) * self._chance(run[1:])

    def _read(self, lines: Iterator[tuple[int, str]]) -> None:
        if _MARK not in (text for _, text in islice(lines, MOST_OPENING_LINES)):
            raise self._damage(f"it has no {_MARK} line")
        promised: list[int] = []
        ended = 0, ""
        number, text = next(lines, ended)
        while (match := _PROMISE.fullmatch(text)) and int(match[1]) == len(promised) + 1:
            promised.append(int(match[2]))
            number, text = next(lines, ended)
        if not promised or not promised[0]:
            raise self._damage("it does not say how many 1-grams it has")
        if sum(promised) > MOST_NGRAMS:
            raise InputError(
                f"{self._path} has {sum(promised):,} n-grams, and at most {MOST_NGRAMS:,} can be "
                "read. Prune it, or adapt to its text."
            )
        for length, count in enumerate(promised, 1):
            if not count and text != f"\\{length}-grams:":
                continue
            self._expect(f"\\{length}-grams:", number, text)
            for found in range(count):
                number, text = next(lines, ended)
                if not text or text.startswith("\\"):
                    raise self._damage(f"it has {found:,} of its {count:,} {length}-grams")
                self._add(text.split(), length, number)
            number, text = next(lines, ended)
        self._expect("\\end\\", number, text)

    def _add(self, fields: list[str], length: int, number: int) -> None:
        try:
            log_prob, *backoff = map(float, [fields[0], *fields[length + 1 :]])
            if len(fields) <= length or backoff[1:] or not log_prob <= 1e-3:
                raise ValueError
            run = tuple(fields[1 : length + 1])
            self.chances[run] = 10**log_prob
            if backoff:
                self._backoffs[run] = 10 ** backoff[0]
                if not math.isfinite(self._backoffs[run]):
                    raise ValueError
        except (ValueError, OverflowError):
            raise self._damage(
                f"line {number} is not a log-probability, {length} words and perhaps a backoff"
            ) from None

    def _expect(self, mark: str, number: int, text: str) -> None:
        if text != mark:
            raise self._damage(
                f"line {number} should be {mark}" if text else f"it ends before {mark}"
            )

    def _damage(self, cause: str) -> InputError:
        return InputError(f"{self._path} is not a whole ARPA file: {cause}.")
