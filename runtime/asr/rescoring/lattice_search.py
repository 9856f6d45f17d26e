"""Searching a lattice for the paths that the model likes, which its own N best may lack.

A recurrent model tells all histories apart, so no search of a large lattice can be exact. This one
goes through the nodes in order and keeps a few histories at each. The paths that reach the end join
the lattice's own best, and all are then scored exactly, as any N-best list is.
"""

import heapq
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...lazy import lazy
from ...state import State
from ...vocabulary.ids import END, UNKNOWN
from ..hotwords import HIGHEST_COST
from ..lattice import Arc, Lattice, Trail, text_of
from ..transcripts import UNKNOWN_COST, Hypothesis, Utterance, spoken
from .features import Features, rarities
from .weights import Weights

HISTORIES = 8  # at each node
# Histories that end in the same so many words predict nearly alike, so only the best goes on.
RECENT_WORDS = 3
# The arcs that are searched, for each word of the lattice's best path and at the least.
ARCS_FOR_A_WORD, FEWEST_ARCS = 100, 1000

_TOTAL = attrgetter("total")


class _Word(NamedTuple):
    """A label's token ids, what it earns apart from ln P, and the least that its ln P counts as."""

    ids: list[int]
    bonus: float
    floor: float


class _History(NamedTuple):
    """A way from the start to a node. `score` is the recogniser's part of `total`."""

    total: float
    score: float
    state: State
    recent: tuple[str, ...]
    trail: Trail


class LatticeSearch:
    """Searches with the weights that apply to single words. The others wait for the whole paths."""

    def __init__(self, features: Features, weights: Weights) -> None:
        self._features, self._weights = features, weights
        # Here the whole model stands in for its table of counts.
        of_table = (weights.counts_weight + weights.bigram_weight) * bool(features.lm.scorer.tables)
        self._lm_weight = max(weights.lm_weight + of_table, 0)
        self.has_run = False
        self._words: dict[str, _Word] = {}

    def extend(self, utterance: Utterance, state: State) -> Utterance:
        """Return the utterance without its lattice, and with the new paths as more hypotheses."""
        if utterance.lattice is None:
            return utterance
        self.has_run = True
        hypotheses = list(utterance.hypotheses)
        known = {tuple(spoken(text).split()) for text, _, _ in hypotheses}
        arcs = max(ARCS_FOR_A_WORD * len(self._features.split(utterance.text(0))), FEWEST_ARCS)
        for found in self._search(utterance.lattice, arcs, state):
            if tuple(spoken(found.text).split()) not in known:
                hypotheses.append(found)
        return utterance._replace(hypotheses=hypotheses, lattice=None)

    def _search(self, lattice: Lattice, most_arcs: int, state: State) -> list[Hypothesis]:
        leaving = lattice.likeliest_arcs(most_arcs)
        # The histories that have reached each node, by their recent words.
        arrived: dict[int, dict[tuple[str, ...], _History]]
        arrived = {lattice.start: {(): _History(0.0, 0.0, state, (), None)}}
        for level in lattice.levels:
            moves = [
                (history, arc)
                for node in level
                if node != lattice.end and node in arrived
                for history in heapq.nlargest(HISTORIES, arrived.pop(node).values(), _TOTAL)
                for arc in leaving[node]
            ]
            for (_, arc), history in zip(moves, self._follow(moves, lattice.end), strict=True):
                rivals = arrived.setdefault(arc.target, {})
                if history.recent not in rivals or history.total > rivals[history.recent].total:
                    rivals[history.recent] = history
        best = heapq.nlargest(HISTORIES, arrived[lattice.end].values(), _TOTAL)
        return [Hypothesis(text_of(history.trail), history.score) for history in best]

    def _follow(self, moves: list[tuple[_History, Arc]], end: int) -> list[_History]:
        """Return each history after its arc. The model takes all their first tokens at once."""
        words = [self._word(arc.word) for _, arc in moves]
        ids = [
            [*word.ids, END] if arc.target == end else word.ids
            for word, (_, arc) in zip(words, moves, strict=True)
        ]
        states, log_probs = [history.state for history, _ in moves], np.zeros(len(moves))
        for place in range(max(map(len, ids), default=0)):
            rows = [row for row, own in enumerate(ids) if place < len(own)]
            found, after = self._features.lm.step_batch(
                [states[row] for row in rows], [ids[row][place] for row in rows]
            )
            log_probs[rows] += found
            for row, state in zip(rows, after, strict=True):
                states[row] = state
        lm_weight = self._lm_weight
        return [
            _History(
                history.total + arc.score + word.bonus + lm_weight * max(log_prob, word.floor),
                history.score + arc.score,
                state,
                (*history.recent, arc.word)[-RECENT_WORDS:] if word.ids else history.recent,
                (arc.word, history.trail) if arc.word else history.trail,
            )
            for (history, arc), word, state, log_prob in zip(
                moves, words, states, log_probs.tolist(), strict=True
            )
        ]

    def _word(self, label: str) -> _Word:
        if label not in self._words:
            lm, weights = self._features.lm, self._weights
            ids = lm.vocabulary.encode(lm.tokenize(spoken(label)))
            words = self._features.hotwords.split(label)
            bonus = weights.length_bonus * len(words)
            for name, values in rarities(np.array(ids, np.int64), len(lm.vocabulary)).items():
                bonus += getattr(weights, name) * float(values.sum())
            shares = self._hotword_shares
            bonus += sum(shares.get(word, 0) for word in words)
            if words and all(shares.get(word, -1) >= 0 for word in words):
                floor = -HIGHEST_COST
            else:
                unknown = weights.unknown_penalty + self._lm_weight * UNKNOWN_COST
                bonus, floor = bonus - unknown * ids.count(UNKNOWN), -np.inf
            self._words[label] = _Word(ids, bonus, floor)
        return self._words[label]

    @lazy
    def _hotword_shares(self) -> dict[str, float]:
        """Each word's share of its hotword's bonus, so that a phrase survives while half said."""
        shares: dict[str, float] = {}
        for words, own in self._features.hotwords.bonuses.items():
            share = (self._weights.hotword_bonus if own is None else own) / len(words)
            shares |= {word: max(share, shares.get(word, share)) for word in words}
        return shares
