"""The sequences of finished words that a beam holds, and scoring many of them in one call."""

from collections.abc import Iterable

from ...model import LanguageModel
from ...state import State
from ...state_tree import StateTree
from ...vocabulary.ids import Token
from ..rescoring.weights import Weights
from .boosting import NO_MATCH, Booster
from .spelling import SENTENCE_END, Word

# States that no beam can reach are freed once there are this many, and twice as many as were kept.
FEWEST_TO_SWEEP = 2048


class History:
    """The finished words of a hypothesis. Hypotheses with the same words share one.

    A history is *pending* until the model has scored its last word, and has an estimate till then.
    """

    __slots__ = "children", "match", "node", "parent", "score", "tail", "word"

    def __init__(self, parent: "History | None", word: Word, tail: tuple[str, ...]) -> None:
        self.parent = parent  # None unless it is pending, so that the past can be freed
        self.word = word
        self.tail = tail  # the last few words
        self.children: dict[str, History] = {}
        self.score = 0.0  # all that the words add to the acoustic score
        self.match = NO_MATCH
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
                score += parent.match.earned - parent.match.advance
            else:
                history.match, change = self._booster.extend(parent.match, word.parts, -score)
                score += change
        history.score = parent.score + score + word.bonus


def _unscored(history: History) -> list[tuple[History, History]]:
    """Return the pending histories up to this one, each with its parent, and end their pending."""
    line = []
    while (parent := history.parent) is not None:
        line.append((history, parent))
        history.parent, history = None, parent
    return line[::-1]
