"""Favouring hotwords inside the beam, from their first letters on."""

from typing import NamedTuple

from ..hotwords import HIGHEST_COST, Hotwords
from ..rescoring.weights import Weights

Phrase = tuple[str, ...]


class Match(NamedTuple):
    """The last words of a text, as far as they begin some hotword."""

    words: Phrase = ()
    costs: tuple[float, ...] = ()  # what the model and the unknown penalty charged for each
    advance: float = 0.0  # what they have been paid on credit, to be taken back if they go astray
    earned: float = 0.0  # the part of that which is for a whole hotword, as "New York" is of more


NO_MATCH = Match()


class Booster:
    """A hotword earns its bonus, and what it costs beyond `HIGHEST_COST` nats is given back.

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

    def extend(self, match: Match, words: Phrase, cost: float) -> tuple[Match, float]:
        """Return the match after `words`, which together cost `cost`, and the change in score."""
        change = 0.0
        for word in words:
            phrase, costs = (*match.words, word), (*match.costs, cost / len(words))
            earned = match.earned
            change -= match.advance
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
            match = Match(phrase, costs, advance, earned)
            change += advance
        return match, change
