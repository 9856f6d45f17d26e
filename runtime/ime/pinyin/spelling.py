"""What a few keys may stand for: a syllable, the beginning of one, or one typed with a slip."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import lru_cache
from itertools import groupby
from string import ascii_lowercase

import numpy as np

from ...errors import InputError
from ...prediction.correction_costs import ROWS
from .layouts import INITIALS, Keyboard, split_syllable
from .lexicon import HUM
from .tables import Tables

FUZZY_INITIALS = ("z/zh", "c/ch", "s/sh", "n/l", "f/h", "r/l", "g/k")
FUZZY_FINALS = ("an/ang", "en/eng", "in/ing", "ian/iang", "uan/uang")
FUZZY_PAIRS = FUZZY_INITIALS + FUZZY_FINALS
LONGEST_SPELLING = 7  # zhuang, with a doubled key
HUM_ESTIMATE = -13.0  # low, since every n or ng at the end of a syllable could be one
_PLACES = {
    key: (row, shift + place)
    for row, (keys, shift) in enumerate(ROWS.items())
    for place, key in enumerate(keys.replace("l", "l;"))
}

Fuzzy = str | Iterable[str | tuple[str, str]]


class Kind(Enum):
    """How some keys were read."""

    WHOLE = "a whole syllable"
    INITIAL = "any syllable with this initial"
    UNFINISHED = "any syllable that begins so, at the end of the keys"
    ABANDONED = "the same, though other keys follow"
    HUM = "嗯, typed as n or ng"
    SLIP = "a syllable with a dropped, doubled, swapped or neighbouring key"
    SWAPPED = "a syllable whose last key came after the first of the next"
    LITERAL = "the keys themselves"


class Spelling:
    """One reading of some keys, as the units from `low` to `high`, which share a first letter."""

    __slots__ = ("cost", "estimate", "high", "kind", "letter", "low", "syllables")

    def __init__(self, tables: Tables, kind: Kind, syllables: list[str], cost: float) -> None:
        """`syllables` are neighbours in the order of the units."""
        self.kind, self.cost, self.letter = kind, cost, syllables[0][0]
        self.syllables = dict.fromkeys(syllables, cost)
        self.low = tables.readings.spans[syllables[0]][0]
        self.high = tables.readings.spans[syllables[-1]][1]
        # A rough score, without the model, by which the lattice leaves out hopeless readings.
        self.estimate = math.log(sum(map(tables.syllable_shares.__getitem__, syllables))) - cost


class Slips(Spelling):
    """Syllables that a slip may have turned into some keys, as `units` with `costs`."""

    __slots__ = ("costs", "units")

    def __init__(self, tables: Tables, syllables: dict[str, float], letter: str) -> None:
        """`letter` begins them all. It is empty if they begin otherwise than the keys do."""
        self.letter = letter
        self.kind, self.syllables, self.cost = Kind.SLIP, syllables, min(syllables.values())
        spans = [range(*tables.readings.spans[syllable]) for syllable in syllables]
        self.units = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        self.costs = np.array([*syllables.values()], np.float32).repeat([*map(len, spans)])
        shares = tables.syllable_shares
        self.estimate = max(math.log(shares[own]) - cost for own, cost in syllables.items())


class Speller:
    """Reads keys by a layout. It is never changed, so inputs with the same options share one."""

    def __init__(self, tables: Tables, layout: str, fuzzy: frozenset[str], slips: bool) -> None:
        self._tables, self.allows_slips = tables, slips
        keyboard, weights = Keyboard(layout), tables.weights
        costs: dict[str, dict[Kind, dict[str, float]]] = {}
        self._slips: dict[str, dict[str, float]] = {}
        self.first_letters: dict[str, str] = {}  # of the syllables that each key begins

        def add(typed: str, kind: Kind, syllable: str, cost: float) -> None:
            own = costs.setdefault(typed, {}).setdefault(kind, {})
            own[syllable] = min(cost, own.get(syllable, cost))

        for syllable in tables.readings.inventory:
            for typed, cost in _spellings(syllable, keyboard, fuzzy, weights.fuzzy):
                add(typed, Kind.WHOLE, syllable, cost)
                if keyboard.is_full and typed.endswith("ong"):  # One g serves in `zhonguo`.
                    add(typed[:-1], Kind.WHOLE, syllable, cost + weights.unfinished)
                for length in range(1, len(typed)):
                    part = typed[:length]
                    add(part, Kind.UNFINISHED, syllable, cost + weights.unfinished)
                    if part in INITIALS or not keyboard.is_full:
                        # The cost is for each letter, so that `sh` may be one syllable or two.
                        add(part, Kind.INITIAL, syllable, cost + weights.initial * length)
                    elif length > 1:
                        add(part, Kind.ABANDONED, syllable, cost + weights.abandoned)
            for typed in keyboard.spell(syllable)[:1]:
                self.first_letters[typed[0]] = syllable[0]
                for slipped, extra in _slipped(typed, weights.neighbour) if slips else ():
                    own = self._slips.setdefault(slipped, {})
                    own[syllable] = min(weights.slip + extra, own.get(syllable, math.inf))
        self._costs = costs
        self._made: dict[str, tuple[Spelling, ...]] = {}
        self._is_full = keyboard.is_full
        self.letters = frozenset(ascii_lowercase).union(*costs)

    def spellings(self, keys: str) -> tuple[Spelling, ...]:
        """Return the ways to read `keys` as one syllable."""
        if (made := self._made.get(keys)) is None:
            if keys not in self._costs and keys not in self._slips and keys != "ng":
                return ()
            made = self._made[keys] = tuple(self._make(keys))
        return made

    def goes_on(self, keys: str, following: str) -> bool:
        """Whether the key `following` makes more of an initial than just another initial."""
        longer = keys + following
        return longer in self._costs and not (self._is_full and longer in INITIALS)

    def _make(self, keys: str) -> Iterator[Spelling]:
        tables, kinds = self._tables, self._costs.get(keys, {})
        for kind, costs in kinds.items():
            if kind is Kind.WHOLE:
                yield from (Spelling(tables, kind, [own], cost) for own, cost in costs.items())
            elif kind is not Kind.ABANDONED or Kind.WHOLE not in kinds:
                runs = groupby(tables.readings.inventory, lambda own: (own[0], costs.get(own)))  # noqa: B023
                for (_, cost), run in runs:
                    if cost is not None:
                        yield Spelling(tables, kind, list(run), cost)
        if keys in ("n", "ng") and self._is_full and HUM in tables.readings.units:
            unit, cost = tables.readings.units[HUM][0], tables.weights.unfinished * (keys == "n")
            hum = Spelling(tables, Kind.HUM, [tables.readings.syllables[unit]], cost)
            hum.low, hum.high, hum.estimate = unit, unit + 1, HUM_ESTIMATE - cost
            yield hum
        whole = kinds.get(Kind.WHOLE, {})
        if slips := {s: cost for s, cost in self._slips.get(keys, {}).items() if s not in whole}:
            # The scores of the syllables that begin as the keys do are at hand anyway.
            letter = self.first_letters.get(keys[0], "")
            if alike := {own: cost for own, cost in slips.items() if own[0] == letter}:
                yield Slips(tables, alike, letter)
            if others := {own: cost for own, cost in slips.items() if own[0] != letter}:
                yield Slips(tables, others, "")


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


def fuzzy_pairs(fuzzy: Fuzzy) -> frozenset[str]:
    """Return the `FUZZY_PAIRS` that a caller has named."""
    pairs = []
    for given in fuzzy.replace(",", " ").split() if isinstance(fuzzy, str) else fuzzy:
        name = given if isinstance(given, str) else "/".join(given)
        sides = sorted(name.lower().replace("-", "/").replace("=", "/").split("/"))
        chosen = [p for p in FUZZY_PAIRS if name == "all" or sorted(p.split("/")) == sides]
        if not chosen:
            raise InputError(f"{name!r} is not a fuzzy pair. Use {', '.join(FUZZY_PAIRS)} or all.")
        pairs += chosen
    return frozenset(pairs)


def _spellings(
    syllable: str, keyboard: Keyboard, fuzzy: frozenset[str], cost: float
) -> Iterator[tuple[str, float]]:
    """Yield the ways to type a syllable, each with the `cost` of each fuzzy pair that it uses."""

    def alike(part: str) -> Mapping[str, float]:
        pairs = [sides for pair in sorted(fuzzy) if part in (sides := pair.split("/"))]
        return {side: cost for sides in pairs for side in sides} | {part: 0.0}

    initials, finals = map(alike, split_syllable(syllable))
    for initial, first in initials.items():
        for final, second in finals.items():
            for typed in keyboard.spell(initial + final):
                yield typed, first + second


def _slipped(keys: str, neighbour_cost: float) -> Iterator[tuple[str, float]]:
    """Yield what one slip may make of `keys`, and what it costs beyond any other slip."""
    for place, key in enumerate(keys):
        before, after = keys[:place], keys[place + 1 :]
        yield before + key + key + after, 0.0
        if before or after:
            yield before + after, 0.0
        if after:
            yield before + after[0] + key + after[1:], 0.0
        for other in neighbours(key):
            yield before + other + after, neighbour_cost


@lru_cache
def neighbours(key: str) -> str:
    """Return the letters that touch a key of a QWERTY keyboard."""
    row, across = _PLACES[key]
    near = (k for k, (r, a) in _PLACES.items() if abs(r - row) <= 1 and abs(a - across) <= 1)
    return "".join(other for other in near if other not in (key, ";"))
