"""The prefix beam search of one utterance.

The search never calls the model. It gives a finished word an estimate, goes on, and now and then
yields the histories that it wants scored. That way the words of several frames, and of several
utterances, share one call, and most wrong words are pruned before they cost any.
"""

from collections.abc import Generator, Iterable
from math import exp, log1p, log2
from operator import itemgetter
from typing import NamedTuple, Self

from ...model import LanguageModel
from ...state import State
from ...state_tree import StateTree
from ...vocabulary.ids import Token
from ..hotwords import NO_PROGRESS, Booster
from ..rescoring.weights import Weights
from .frames import BLANK, Frame
from .paths import FORK, REPEAT, Path, Rival
from .spelling import SENTENCE_END, Speller, Word

# The states that no beam can reach are freed when the number of all states reaches this, or twice
# the number that the last sweep kept.
FEWEST_TO_SWEEP = 2048
# How many words in a row may go without the model's score. The model must read them before it can
# score a later word, and until then each of them holds a state.
MOST_UNASKED = 64


class History:
    """The finished words of a hypothesis. Hypotheses with the same words share one.

    A history is *pending* until the model has scored its last word, and has an estimate till then.
    """

    __slots__ = "children", "hotword", "node", "parent", "score", "tail", "word"

    def __init__(self, parent: "History | None", word: Word, tail: tuple[str, ...]) -> None:
        self.parent = parent  # None unless it is pending, so that the past can be freed
        self.word = word
        self.tail = tail  # the last few words
        self.children: dict[str, History] = {}
        self.score = 0.0  # all that the words add to the acoustic score
        self.hotword = NO_PROGRESS
        self.node = -1  # the model's state after the words, once they are scored


class Histories:
    """Makes and scores the histories of the utterances that are decoded together."""

    def __init__(self, lm: LanguageModel, weights: Weights, booster: Booster, memory: int) -> None:
        self._tree = StateTree(lm.scorer)
        self._weights, self._booster, self._memory = weights, booster or None, memory
        self._sweep_at = FEWEST_TO_SWEEP

    def start(self, state: State) -> History:
        """Return the history with no words, after the context that `state` has read."""
        root = History(None, SENTENCE_END, ())
        root.node = self._tree.add(state)
        return root

    def extend(self, history: History, words: Iterable[Word]) -> History:
        """Return the history that has `words` after those of `history`."""
        for word in words:
            child = history.children.get(word.text)
            if child is None:
                tail = (*history.tail, word.text)[-self._memory :]
                child = history.children[word.text] = History(history, word, tail)
            if child.parent is not None:
                self._set_score(child, history, word.estimate)
            history = child
        return history

    def score(self, pending: Iterable[History]) -> None:
        """Score pending histories, and the pending ones that they extend, in one call."""
        child = self._tree.child
        nodes: list[int] = []
        targets: list[Token] = []
        scored: list[tuple[History, History, int]] = []
        for newest in pending:
            for history, parent in _unscored(newest):
                node = parent.node
                for token in history.word.tokens:
                    nodes.append(node)
                    targets.append(token)
                    node = child(node, token)
                history.node = node
                scored.append((history, parent, len(nodes)))
        log_probs, first = self._tree.score(nodes, targets).tolist() if nodes else [], 0
        for history, parent, end in scored:
            self._set_score(history, parent, sum(log_probs[first:end]))
            first = end

    def settle(self, history: History) -> None:
        """Let the estimate of a pending history stand as its score, without asking the model."""
        for own, parent in _unscored(history):
            own.node = self._tree.after(parent.node, own.word.tokens)

    def sweep(self, live: Iterable[History]) -> None:
        """Free the states that the `live` histories cannot lead to, if there are enough of them."""
        if len(self._tree) < self._sweep_at:
            return
        reached: set[History] = set()
        unvisited = list(live)
        while unvisited:
            if (history := unvisited.pop()) not in reached:
                reached.add(history)
                unvisited += history.children.values()
                unvisited += filter(None, [history.parent])
        self._tree.keep([history.node for history in reached if history.parent is None])
        self._sweep_at = max(2 * len(self._tree), FEWEST_TO_SWEEP)

    def _set_score(self, history: History, parent: History, log_prob: float) -> None:
        """Set a history's score, given the log-probability of its last word's tokens."""
        word = history.word
        score = self._weights.lm_weight * log_prob - word.penalty
        if self._booster is not None:
            if word is SENTENCE_END:
                score += parent.hotword.earned - parent.hotword.advance
            else:
                history.hotword, change = self._booster.extend(parent.hotword, word.parts, -score)
                score += change
        history.score = parent.score + score + word.bonus


def _unscored(history: History) -> list[tuple[History, History]]:
    """Return the pending histories up to this one, each with its parent, and end their pending."""
    line = []
    while (parent := history.parent) is not None:
        line.append((history, parent))
        history.parent, history = None, parent
    return line[::-1]


# A hypothesis is a plain tuple, since the search makes one for every label that it tries:
#   total     the acoustic score, the history's score, and the estimate for the spelling
#   history   the finished words
#   spelling  the text since the last of those
#   last      the label of the latest frame that was not certainly blank
#   path      the labels so far, with their frames
Hypothesis = tuple[float, History, str, int, Path]
Requests = Generator[list[History], None, None]
_total = itemgetter(0)


class Limits(NamedTuple):
    """How far the search looks."""

    width: int  # the most hypotheses that are kept
    margin: float  # how many nats behind the best a hypothesis may be
    cutoff: float  # how many nats behind its frame's best a label may be
    memory: int  # Hypotheses that agree in this many last words are merged into the best of them.

    @classmethod
    def of_beam(cls, width: int) -> Self:
        """A wider beam relaxes every limit, so that a very wide one is exact."""
        doublings = log2(width)
        # Until the beam holds 32, room for more hypotheses gains more than unlikelier ones do.
        cutoff = max(doublings, 2 * doublings - 5)
        return cls(width, 1.3 * cutoff, cutoff, max(int(doublings) - 3, 1))


class Search:
    """The beam of one utterance, best first.

    When a word ends, all the hypotheses often agree on it. Its score would then move all totals
    alike and change no ranking, so the model is asked for it only if the caller `needs_totals`.
    """

    def __init__(
        self,
        root: History,
        histories: Histories,
        speller: Speller,
        limits: Limits,
        needs_totals: bool,
    ) -> None:
        # A hotword's bonus depends on the model's scores for its words, so none may be skipped.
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
            credit = (
                history.hotword.advance - history.hotword.earned + self._speller.credits[spelling]
            )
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
            key = history.tail, history.hotword.words, spelling, last
            if (best := kept.setdefault(key, entry)) is not entry:
                behind = total - best[0]
                rival: Rival = behind, behind - history.score + best[1].score, path
                kept[key] = best[0], best[1], spelling, last, (best[4], FORK, rival)
        return list(kept.values())
