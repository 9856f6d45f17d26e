"""The prefix beam search of one utterance.

The search never calls the model. It gives a finished word an estimate, goes on, and now and then
yields the histories that it wants scored. That way the words of several frames, and of several
utterances, share one call, and most wrong words are pruned before they cost any.
"""

from collections.abc import Generator, Iterable
from math import exp, log1p, log2
from operator import itemgetter
from typing import NamedTuple, Self

from .frames import BLANK, Frame
from .histories import Histories, History
from .paths import FORK, REPEAT, Path, Rival
from .spelling import SENTENCE_END, Speller

# A hypothesis is a plain tuple, since the search makes one for every label that it tries:
#   total     the acoustic score, the history's score, and the estimate for the spelling
#   history   the finished words
#   spelling  the text since the last of those
#   last      the label of the latest frame that was not certainly blank
#   path      the labels so far, with their frames
Hypothesis = tuple[float, History, str, int, Path]
Requests = Generator[list[History], None, None]
_total = itemgetter(0)
# The model must still read the words that it did not score, and holds a state for each meanwhile.
MOST_UNASKED = 64


class Limits(NamedTuple):
    """How far the search looks."""

    width: int  # the most hypotheses that are kept
    margin: float  # how many nats behind the best a hypothesis may be
    cutoff: float  # how many nats behind its frame's best a label may be
    memory: int  # of the hypotheses that agree in so many last words, only the best goes on

    @classmethod
    def of_beam(cls, width: int) -> Self:
        """A wider beam relaxes every limit, so that a very wide one is exact."""
        doublings = log2(width)
        # Until the beam holds 32, room for more hypotheses gains more than unlikelier ones do.
        cutoff = max(doublings, 2 * doublings - 5)
        return cls(width, 1.3 * cutoff, cutoff, max(int(doublings) - 3, 1))


class Search:
    """The beam of one utterance, best first.

    Most words have no rival left when they end, so their score would move all totals alike. Unless
    `needs_totals`, the model is not asked for it.
    """

    def __init__(
        self,
        root: History,
        histories: Histories,
        speller: Speller,
        limits: Limits,
        needs_totals: bool,
    ) -> None:
        # What a hotword is given back depends on what its words cost.
        self._most_unasked = 0 if needs_totals or speller.booster else MOST_UNASKED
        self._unasked = 0
        self._histories, self._speller, self._limits = histories, speller, limits
        self.beam: list[Hypothesis] = [(0.0, root, "", BLANK, None)]

    def advance(self, frames: Iterable[Frame]) -> Requests:
        """Extend the beam by each frame."""
        beam, moves, extend = self.beam, self._speller.moves, self._histories.extend
        width, margin = self._limits.width, self._limits.margin
        letterless, has_hotwords = self._speller.letterless, bool(self._speller.booster)
        for frame, follows_blank, choices in frames:
            floor = self._floor(beam[0]) if has_hotwords else beam[0][0] - margin
            found: dict[tuple[History, str, int], Hypothesis] = {}
            for label, log_prob in choices:
                for total, history, spelling, last, path in beam:
                    total += log_prob
                    if total < floor:
                        break
                    if label == BLANK:
                        pass
                    elif label == last and not follows_blank:
                        path = path, REPEAT, frame
                    else:
                        path = path, label, frame
                        spelling, gain, finished = moves[label][spelling]
                        total += gain
                        if finished:
                            total -= history.score
                            history = extend(history, finished)
                            total += history.score
                    key = history, spelling, label
                    if key in found:  # Another alignment of the same text: add the two.
                        other = found[key]
                        if other[0] > total:
                            total, path = other[0] + log1p(exp(total - other[0])), other[4]
                        else:
                            total += log1p(exp(other[0] - total))
                    found[key] = total, history, spelling, label, path
            beam = sorted(found.values(), key=_total, reverse=True)
            del beam[width:]
            # Once the best hypothesis is past its separator, its rivals have ended their words too.
            if beam[0][1].parent is not None and beam[0][3] not in letterless:
                self.beam = beam
                yield from self._score()
                beam = self._recombined()
        self.beam = beam

    def finish(self) -> Requests:
        """End the sentence, and leave one hypothesis for each text."""
        ended: dict[History, Hypothesis] = {}
        for total, history, spelling, _, path in self.beam:
            _, gain, finished = self._speller.move(" ", spelling)
            final = self._histories.extend(history, (*finished, SENTENCE_END))
            total += gain + final.score - history.score
            if other := ended.get(final):
                path = other[4] if other[0] > total else path
                total = max(total, other[0]) + log1p(exp(-abs(total - other[0])))
            ended[final] = total, final, "", BLANK, path
        self.beam = sorted(ended.values(), key=_total, reverse=True)
        yield from self._score()

    def _floor(self, best: Hypothesis) -> float:
        """Return the lowest total to keep. Credit for half a hotword must not prune its rivals."""
        total, history, spelling, _, _ = best
        if self._speller.booster:
            credit = history.match.advance - history.match.earned + self._speller.credits[spelling]
            total -= max(credit, 0)
        return total - self._limits.margin

    def _score(self) -> Requests:
        """Replace the estimates of finished words by the model's scores."""
        floor = self._floor(self.beam[0])
        beam = self.beam = [entry for entry in self.beam if entry[0] >= floor]
        estimates = {entry[1]: entry[1].score for entry in beam if entry[1].parent is not None}
        if self._unasked < self._most_unasked and all(entry[1] is beam[0][1] for entry in beam):
            self._unasked += 1
            self._histories.settle(beam[0][1])
            return
        self._unasked = 0
        yield list(estimates)
        for place, (total, history, spelling, last, path) in enumerate(beam):
            if history in estimates:
                total += history.score - estimates[history]
                beam[place] = total, history, spelling, last, path
        beam.sort(key=_total, reverse=True)

    def _recombined(self) -> list[Hypothesis]:
        """Drop the hypotheses that differ from a better one only far back.

        They would stay as far behind for good, and crowd out the choices that are still open.
        """
        kept: dict[object, Hypothesis] = {}
        for entry in self.beam:
            total, history, spelling, last, path = entry
            key = history.tail, history.match.words, spelling, last
            if (best := kept.setdefault(key, entry)) is not entry:
                behind = total - best[0]
                rival: Rival = behind, behind - history.score + best[1].score, path
                kept[key] = best[0], best[1], spelling, last, (best[4], FORK, rival)
        return list(kept.values())
