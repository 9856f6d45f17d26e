"""Splitting keys into syllables: every way in which the last few keys can be read."""

import unicodedata
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from ..errors import InputError
from .readings import Readings

INITIALS = frozenset([*"bpmfdtnlgkhjqxrzcsyw", "zh", "ch", "sh"])
FUZZY_INITIALS = ("z/zh", "c/ch", "s/sh", "n/l", "f/h", "r/l", "g/k")
FUZZY_FINALS = ("an/ang", "en/eng", "in/ing", "ian/iang", "uan/uang")
FUZZY_PAIRS = FUZZY_INITIALS + FUZZY_FINALS
LONGEST_SYLLABLE = 6

FUZZY_COST = 2.0
INITIAL_COST = 5.0  # for each letter, so that `sh` may be one syllable or two
UNFINISHED_COST = 3.0

Fuzzy = str | Iterable[str | tuple[str, str]]


class Kind(Enum):
    WHOLE = "whole"
    INITIAL = "initial"  # stands for any syllable that it begins
    UNFINISHED = "unfinished"  # likewise, but only where the keys end


class Edge(NamedTuple):
    """One reading of the `length` keys before some place, as the units from `low` to `high`."""

    length: int
    kind: Kind
    low: int
    high: int
    cost: float


class Speller:
    def __init__(self, readings: Readings, fuzzy: Fuzzy = ()) -> None:
        self._syllables = readings.syllables
        pairs = _fuzzy_pairs(fuzzy)
        costs: dict[str, dict[tuple[Kind, int, int], float]] = {}

        def add(typed: str, kind: Kind, meant: str, cost: float) -> None:
            own = costs.setdefault(typed, {})
            key = kind, *readings.span(meant, whole=kind is Kind.WHOLE)
            own[key] = min(cost, own.get(key, cost))

        for syllable in readings.inventory:
            for typed, cost in _spellings(syllable, pairs):
                add(typed, Kind.WHOLE, syllable, cost)
                shift = len(_initial(syllable)) - len(_initial(typed))
                for length in range(1, len(typed)):
                    part, meant = typed[:length], syllable[: max(1, length + shift)]
                    meant, slip = (part, 0.0) if syllable.startswith(part) else (meant, cost)
                    add(part, Kind.UNFINISHED, meant, UNFINISHED_COST + slip)
                    if part in INITIALS:
                        add(part, Kind.INITIAL, meant, INITIAL_COST * length + slip)
        self._edges = {
            typed: [Edge(len(typed), *key, cost) for key, cost in own.items()]
            for typed, own in costs.items()
        }

    def edges(self, keys: str) -> list[Edge]:
        """Return the readings of the syllable that ends `keys`, the longest first."""
        lengths = range(min(len(keys), LONGEST_SYLLABLE), 0, -1)
        return [edge for length in lengths for edge in self._edges.get(keys[-length:], ())]

    def syllable(self, keys: str) -> str:
        """Return the syllable that `keys` spell in full, or nothing."""
        whole = (e for e in self._edges.get(keys, ()) if e.kind is Kind.WHOLE and not e.cost)
        return next((self._syllables[edge.low] for edge in whole), "")

    def may_precede(self, edge: Edge, keys: str, following: str) -> bool:
        """Whether an edge that ends `keys` still holds once the letter `following` is typed."""
        if edge.kind is Kind.WHOLE:
            return True
        longer = keys[-edge.length :] + following
        return edge.kind is Kind.INITIAL and (longer in INITIALS or longer not in self._edges)


@lru_cache(maxsize=1024)
def fold_key(key: str) -> str:
    """Return a key as the speller knows it: `Ｎ` is `n`, `ǎ` is `a`, `ü` is `v`, `’` is `'`."""
    if key in "’‘":
        return "'"
    letters = unicodedata.normalize("NFKD", key).lower().replace("u\u0308", "v")
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    if len(plain) == 1 and plain.isascii():
        return plain
    return " " if key.isspace() else "\ufffd"


def _fuzzy_pairs(fuzzy: Fuzzy) -> dict[str, list[str]]:
    """Return the initials and finals that each one may be typed as."""
    swaps: dict[str, list[str]] = {}
    for given in fuzzy.replace(",", " ").split() if isinstance(fuzzy, str) else fuzzy:
        name = given if isinstance(given, str) else "/".join(given)
        sides = sorted(name.lower().replace("-", "/").replace("=", "/").split("/"))
        chosen = [p for p in FUZZY_PAIRS if name == "all" or sorted(p.split("/")) == sides]
        if not chosen:
            raise InputError(f"{name!r} is not a fuzzy pair. Use {', '.join(FUZZY_PAIRS)} or all.")
        for one, other in (pair.split("/") for pair in chosen):
            swaps.setdefault(one, []).append(other)
            swaps.setdefault(other, []).append(one)
    return swaps


def _initial(syllable: str) -> str:
    return next((syllable[:n] for n in (2, 1) if syllable[:n] in INITIALS), "")


def _spellings(syllable: str, swaps: dict[str, list[str]]) -> Iterator[tuple[str, float]]:
    """Yield the ways to type a syllable, each with its cost."""
    initial = _initial(syllable)
    final = syllable.removeprefix(initial)
    finals = dict.fromkeys(swaps.get(final, ()), FUZZY_COST) | {final: 0.0}
    if final == "ve":
        finals["ue"] = 0.0
    elif final.endswith("ong"):
        finals[final[:-1]] = UNFINISHED_COST  # so that one g serves in `zhonguo`
    elif initial in ("j", "q", "x", "y") and final.startswith("u"):
        finals["v" + final[1:]] = 0.0
    for start, slip in (dict.fromkeys(swaps.get(initial, ()), FUZZY_COST) | {initial: 0.0}).items():
        for end, cost in finals.items():
            yield start + end, slip + cost
