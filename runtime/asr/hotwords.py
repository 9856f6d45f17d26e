"""Names and phrases to favour without retraining, each with a bonus of its own if need be."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..model import LanguageModel
from ..text.characters import has_han
from .formats.fields import numbered_lines
from .rescoring.weights import LARGEST_WEIGHT, Weights
from .transcripts import word_splitter

# The most nats that a hotword may cost by the model, which is what a fairly common word costs.
HIGHEST_COST = 8.0
LONGEST_HOTWORD = 100  # words
LONGEST_HOTWORD_LINE = 1_000  # characters

Phrase = tuple[str, ...]  # the words of a hotword
# Phrases such as "Siobhan" or "Siobhan :2.5", (phrase, bonus) pairs, or the bonus of each phrase.
HotwordList = Iterable[str | tuple[str, float | None]] | Mapping[str, float | None]

_NUMBER = r"[-+]?(?:[0-9]+(?:[.,][0-9]{0,2}|\.[0-9]+)?|\.[0-9]+)"
# After a tab or a colon, but not that of "John 3:16".
_MARKED_BONUS = re.compile(rf"(.*?\S)(?:\s*\t|\s+[:：]|(?<![0-9])[:：])\s*({_NUMBER})")
# After a space or a comma. FunASR's bonuses go up to 100, and "Boeing 747" is a name.
_BARE_BONUS = re.compile(r"(.*?[^\s,;])(?:\s+|\s*[,;]\s*)(-?(?:[0-9]{1,2}(?:\.[0-9]+)?|100))")


def read_hotwords(path: str | PathLike[str], encoding: str = "utf-8") -> list[str]:
    """Read a file with a name or a phrase on each line, and perhaps a bonus after it.

    A line with a bonus is returned as "Siobhan :20". A number after a space may also be part of a
    name, as in "Route 66". It is a bonus if at least half of the lines have one, and a warning
    names the first line that could be meant either way.
    """
    lines = []
    for place, line in numbered_lines(Path(path), encoding):
        if len(line) > LONGEST_HOTWORD_LINE:
            raise place.error(
                f"over {LONGEST_HOTWORD_LINE:,} characters. Put one name or phrase on each line."
            )
        line = line.strip()
        marked, bare = _MARKED_BONUS.fullmatch(line), _BARE_BONUS.fullmatch(line)
        if bare and not marked and not _may_be_a_name(bare):
            marked = bare
        if not any(map(str.isalnum, marked[1] if marked else line)):
            raise place.error(f"{line!r:.60} has no word. Put a name or a phrase on each line.")
        lines.append((place, line, marked, None if marked else bare))
    numbered = sum(bool(marked or bare) for _, _, marked, bare in lines)
    are_bonuses = 2 * numbered >= len(lines)
    doubtful = next(((place, bare) for place, _, _, bare in lines if bare), None)
    if doubtful and not 1 < numbered == len(lines):
        place, bare = doubtful
        taken = f"the bonus of {bare[1]!r:.60}" if are_bonuses else "part of the name"
        problem = (
            f"{bare[2]} is taken as {taken}. To be plain, write `{bare[1]:.60} :{bare[2]}` for a "
            f'bonus, or `"{bare[0]:.60}"` in quotes for a name.'
        )
        warnings.warn(str(place.error(problem)), stacklevel=2)
    return [
        f"{found[1]} :{found[2]}" if (found := marked or (are_bonuses and bare)) else line
        for _, line, marked, bare in lines
    ]


def _may_be_a_name(bare: re.Match[str]) -> bool:
    """Whether a line is like "Route 66", and not like "Ann,20", "Ann -3" or "李堃 20"."""
    name, number = bare.groups()
    gap = bare[0][len(name) : -len(number)]
    is_decimal = gap == "," and name[-1].isdigit()
    return is_decimal or (gap.isspace() and number[0] != "-" and not has_han(name[-1]))


def parse_hotwords(hotwords: HotwordList) -> dict[str, float | None]:
    """Return each phrase's own bonus, or None where it has none."""
    if isinstance(hotwords, (str, PathLike)) or not isinstance(hotwords, Iterable):
        raise InputError("hotwords takes a list of phrases. For a file, call read_hotwords.")
    bonuses: dict[str, float | None] = {}
    for entry in hotwords.items() if isinstance(hotwords, Mapping) else hotwords:
        bonus: float | None
        match entry:
            case str() if len(entry) <= LONGEST_HOTWORD_LINE + 2 and (
                found := _MARKED_BONUS.fullmatch(entry.strip())
            ):
                phrase, bonus = found[1], float(found[2].replace(",", "."))
            case str():
                phrase, bonus = entry, None
            case (str() as phrase, None):
                bonus = None
            case (str() as phrase, Real() as number):
                bonus = float(number)
            case _:
                raise InputError(f"A hotword is a phrase or (phrase, bonus), not {entry!r:.60}.")
        if not abs(bonus or 0) <= LARGEST_WEIGHT:
            raise InputError(f"The bonus of {phrase!r:.60} should be such as 2.5, not {bonus}.")
        bonuses[phrase] = bonus
    return bonuses


class Match(NamedTuple):
    """A hotword that fills `words[first:end]` of a text, and its own bonus if it has one."""

    first: int
    end: int
    bonus: float | None


class Hotwords:
    """Finds hotwords as whole words, ignoring case, punctuation and a possessive 's.

    Attributes:
        bonuses: For the words of each way to say a hotword, its own bonus or None.
    """

    def __init__(self, lm: LanguageModel, hotwords: HotwordList) -> None:
        self._split = word_splitter(lm.tokenizer)
        # A recogniser may write "Route 66" as "route sixty six", even if the model would not.
        spell = word_splitter(lm.tokenizer, numbers="spell")
        self.bonuses: dict[tuple[str, ...], float | None] = {}
        lengths: dict[str, set[int]] = {}
        for phrase, bonus in parse_hotwords(hotwords).items():
            words = self.split(phrase)
            if not 0 < len(words) <= LONGEST_HOTWORD:
                raise InputError(
                    f"The hotword {phrase!r:.60} has {len(words)} words. "
                    f"Put one name or phrase, of 1 to {LONGEST_HOTWORD} words, on each line."
                )
            for form in filter(None, (words, _stems(spell(phrase)))):
                if self.bonuses.get(form) is None:
                    self.bonuses[form] = bonus
                lengths.setdefault(form[0], set()).add(len(form))
        self._lengths = {word: sorted(found, reverse=True) for word, found in lengths.items()}

    def __bool__(self) -> bool:
        return bool(self.bonuses)

    def split(self, text: str) -> tuple[str, ...]:
        """Return the words of `text` as the keys of `bonuses` hold them."""
        return _stems(self._split(text))

    def find(self, words: list[str]) -> Iterator[Match]:
        """Yield the longest hotword at each place in the words of a text, without overlaps."""
        stems, end = _stems(words), 0
        for first, stem in enumerate(stems):
            for length in self._lengths.get(stem, ()) if first >= end else ():
                if (phrase := stems[first : first + length]) in self.bonuses:
                    end = first + len(phrase)
                    yield Match(first, end, self.bonuses[phrase])
                    break


def _stems(words: list[str]) -> tuple[str, ...]:
    return tuple(word.removesuffix("'s") for word in words)


class Progress(NamedTuple):
    """How far a hypothesis of a beam search has got in a hotword: the words of it so far."""

    words: Phrase = ()
    costs: tuple[float, ...] = ()  # what the model and the unknown penalty charged for each
    advance: float = 0.0  # the bonus paid so far, which is taken back if the hotword is not ended
    earned: float = 0.0  # the part that stays even then, as for "New York" in "New York Times"


NO_PROGRESS = Progress()


class Booster:
    """Favours hotwords inside a beam search, from their first letters on.

    A hotword earns its bonus, and what it costs beyond `HIGHEST_COST` nats is given back.
    The first words of a phrase are paid their share in advance, so that the beam keeps them.
    """

    def __init__(self, hotwords: Hotwords, weights: Weights) -> None:
        self._hotwords = hotwords
        self._highest_cost = weights.lm_weight * HIGHEST_COST
        self._bonuses = {
            phrase: weights.hotword_bonus if own is None else own
            for phrase, own in hotwords.bonuses.items()
        }
        self._shares: dict[Phrase, float] = {}  # the bonus for each beginning of a phrase
        self._spelled: dict[str, float] = {}  # and for each beginning of one of its words
        for phrase, bonus in self._bonuses.items():
            for length, word in enumerate(phrase, 1):
                share = bonus * length / len(phrase)
                self._shares[phrase[:length]] = max(share, self._shares.get(phrase[:length], 0))
                for end in range(1, len(word) + 1) if bonus >= 0 else ():
                    share = bonus / len(phrase) * end / len(word)
                    self._spelled[word[:end]] = max(share, self._spelled.get(word[:end], 0))

    def __bool__(self) -> bool:
        return bool(self._bonuses)

    def split(self, text: str) -> Phrase:
        """Return the words of `text`, in the form in which they are matched."""
        return self._hotwords.split(text) if self._bonuses else ()

    def estimate(self, spelling: str) -> float | None:
        """Return the score of a half-spelled word, if it may become a word of a hotword."""
        if (words := self.split(spelling)) and words[-1] in self._spelled:
            return self._spelled[words[-1]] - self._highest_cost
        return None

    def extend(self, progress: Progress, words: Phrase, cost: float) -> tuple[Progress, float]:
        """Return the progress after `words`, which cost `cost` in all, and the change in score."""
        change = 0.0
        for word in words:
            phrase, costs = (*progress.words, word), (*progress.costs, cost / len(words))
            earned = progress.earned
            change -= progress.advance
            if phrase not in self._shares:
                # Keep what a whole hotword earned, and look for the next in the words after it.
                whole = [n for n in range(len(phrase)) if phrase[:n] in self._bonuses]
                first, change, earned = max(whole, default=1), change + earned, 0.0
                while phrase[first:] and phrase[first:] not in self._shares:
                    first += 1
                phrase, costs = phrase[first:], costs[first:]
            waiver = max(sum(costs) - self._highest_cost, 0)
            advance = self._shares[phrase] + waiver if phrase else 0.0
            if (bonus := self._bonuses.get(phrase)) is not None:
                advance = earned = bonus + waiver * (bonus >= 0)
            progress = Progress(phrase, costs, advance, earned)
            change += advance
        return progress, change
