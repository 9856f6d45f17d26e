"""Scoring by token id: lazy states on top of an engine."""

from collections.abc import Collection, Iterator, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from .engines.interface import Engine, Floats, Ids, apart
from .errors import InputError
from .files.model_file import ModelFile
from .prefix_tree import PrefixTree
from .state import State
from .vocabulary.ids import END, UNKNOWN
from .vocabulary.sequences import Sequences, number_unseen

# An id, or a word outside the vocabulary that a character-aware model reads by its spelling.
# Such a word scores as `<unk>`.
Token = int | str

FEWEST_AT_ONCE, MOST_AT_ONCE = 4, 64


class Scorer:
    """Steps, beams and batches of tokens. It checks states, and trusts ids to be in range."""

    def __init__(self, file: ModelFile, engine: Engine, threads: int) -> None:
        self.engine = engine
        self.spells = file.header.alphabet is not None
        self._threads = threads
        self._digest = file.digest
        self._size = file.header.bands[-1]
        self.start = State(self._digest, file.start_state(), file.header.start_token)

    def step(self, state: State, token: Token) -> tuple[float, State]:
        """Return ln P(token | state) and the state after it."""
        self._check(state)
        target = UNKNOWN if isinstance(token, str) else token
        values = state._after
        if values is None:
            log_prob, values = self.engine.step(state._before, state._token, target)
            state._after = values
        else:
            log_prob, _ = self.engine.step(values, None, target)
        return log_prob, State(self._digest, values, token)

    def walk(self, state: State, tokens: Sequence[Token]) -> tuple[list[float], State]:
        """Return each token's log-probability in turn, and the state after the last."""
        self._check(state)
        log_probs: list[float] = []
        if len(tokens) < FEWEST_AT_ONCE:
            for token in tokens:
                log_prob, state = self.step(state, token)
                log_probs.append(log_prob)
            return log_probs, state
        # Only the recurrence must go token by token. The softmax then reads its weights once.
        for first in range(0, len(tokens), MOST_AT_ONCE):
            part = tokens[first : first + MOST_AT_ONCE]
            scores, state = self._walk(state, part, self._targets(part))
            log_probs += scores.tolist()
        return log_probs, state

    def read(self, state: State, tokens: Sequence[Token]) -> State:
        """Return the state after `tokens`, without scoring them."""
        self._check(state)
        if len(tokens) >= FEWEST_AT_ONCE:
            for first in range(0, len(tokens), MOST_AT_ONCE):
                _, state = self._walk(
                    state, tokens[first : first + MOST_AT_ONCE], self._targets([])
                )
            return state
        for token in tokens:
            if state._after is None:
                _, state._after = self.engine.step(state._before, state._token, END)
            state = State(self._digest, state._after, token)
        return state

    def values(self, states: Sequence[State]) -> Floats:
        """Return the values [B, S] of one or more states, advancing the pending ones together."""
        self._check_all(states)
        if len(states) == 1:
            return self._value(states[0])
        pending = [state for state in dict.fromkeys(states) if state._after is None]
        if pending:
            after = self._advance(pending)
            if len(pending) == len(states):
                return after
        return np.concatenate([state._after for state in states])

    def step_batch(
        self, states: Sequence[State], tokens: Sequence[Token]
    ) -> tuple[Floats, list[State]]:
        """`step` for one or more states. A state that is named twice is computed once."""
        distinct, rows = _distinct(states)
        self._check_all(distinct)
        targets, before = self._targets(tokens), [s._before for s in distinct if s._after is None]
        if len(before) == len(distinct):
            unseen: dict[str, int] = {}
            fed = self._fed(distinct, unseen)
            log_probs, after = self.engine.step_batch(before, fed, rows, targets, list(unseen))
            _settle(distinct, after)
        else:
            log_probs = self.engine.score(self.values(distinct), rows, targets)
        values = [state._after for state in states]
        return log_probs, list(map(State, repeat(self._digest), values, tokens))  # type: ignore[arg-type]

    def totals(
        self, states: Sequence[State], sequences: Sequences | Sequence[Sequence[Token]]
    ) -> NDArray[np.float64]:
        """Return the log-probability of each sequence, none of them empty, after its state."""
        return self._totals(states, sequences, 1)[0]  # type: ignore[no-any-return]

    def totals_by_kind(
        self, states: Sequence[State], sequences: Sequences | Sequence[Sequence[Token]]
    ) -> NDArray[np.float64]:
        """Return [2, N]: the `totals`, and the part of each that is due to unknown words."""
        return self._totals(states, sequences, 2)

    def _check(self, state: State) -> None:
        if not isinstance(state, State):
            raise InputError(f"Expected a State from start() or step(), not {state!r:.60}.")
        if state._model != self._digest:
            raise InputError("This state comes from another model. Begin again with start().")

    def _check_all(self, states: Collection[State]) -> None:
        digest = self._digest
        for state in states:
            if type(state) is not State or state._model is not digest:
                self._check(state)

    def _walk(self, state: State, tokens: Sequence[Token], targets: Ids) -> tuple[Floats, State]:
        scores, values = self.engine.walk(state._before, [state._token, *tokens[:-1]], targets)
        return scores, State(self._digest, values, tokens[-1])

    def _value(self, state: State) -> Floats:
        """Return the state's own array, by which an engine knows it again."""
        if state._after is None:
            unseen: dict[str, int] = {}
            token = self._fed([state], unseen)
            state._after = self.engine.advance(state._before, token, list(unseen))
        return state._after

    def _advance(self, pending: Sequence[State]) -> Floats:
        unseen: dict[str, int] = {}
        after = self.engine.advance(*self._recipes(pending, unseen), list(unseen))
        _settle(pending, apart(after))
        return after

    def _recipes(self, states: Sequence[State], unseen: dict[str, int]) -> tuple[Floats, Ids]:
        """Return the values [B, S] and the ids [B] that, fed to them, make `states`."""
        return np.concatenate([state._before for state in states]), self._fed(states, unseen)

    def _fed(self, states: Sequence[State], unseen: dict[str, int]) -> Ids:
        return np.array(self._number([state._token for state in states], unseen), np.int64)

    def _number(self, tokens: Sequence[Token], unseen: dict[str, int]) -> Sequence[int]:
        return number_unseen(tokens, self._size, unseen) if self.spells else tokens  # type: ignore[return-value]

    def _targets(self, tokens: Sequence[Token]) -> Ids:
        if self.spells:
            tokens = [UNKNOWN if isinstance(token, str) else token for token in tokens]
        return np.array(tokens, np.int64)

    def _totals(
        self, states: Sequence[State], given: Sequences | Sequence[Sequence[Token]], kinds: int
    ) -> NDArray[np.float64]:
        if isinstance(given, Sequences):
            sequences = given
        else:
            unseen: dict[str, int] = {}
            numbered = [self._number(sequence, unseen) for sequence in given]
            sequences = Sequences.of(numbered, list(unseen))

        def score(group: slice) -> NDArray[np.float64]:
            return self._score_group(states[group], sequences[group], kinds)

        groups = list(self._groups(sequences))
        if self._threads > 1 and len(groups) > 1:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(self._threads) as pool:
                return np.concatenate(list(pool.map(score, groups)), 1)
        return np.concatenate([np.empty((kinds, 0)), *map(score, groups)], 1)

    def _groups(self, sequences: Sequences) -> Iterator[slice]:
        """Cut the sequences into runs that the engine can take as one tree."""
        limit, total = self.engine.tree_tokens, len(sequences.ids)
        if self._threads > 1:
            # Runs of one size, and as many for each thread. The slack is for uneven cuts.
            turns = -(-total // (limit * self._threads)) or 1
            limit = min(limit, max(total // (turns * self._threads) + 100, 1000))
        ends, first = sequences.lengths.cumsum(), 0
        while first < len(ends):
            bound = ends[first] - sequences.lengths[first] + limit
            end = max(int(ends.searchsorted(bound, "right")), first + 1)
            yield slice(first, end)
            first = end

    def _score_group(
        self, states: Sequence[State], sequences: Sequences, kinds: int
    ) -> NDArray[np.float64]:
        size, words = self._size, sequences.unseen
        if len(sequences) == 1:  # This may be of any length, and a walk needs no memory.
            tokens = [id_ if id_ < size else words[id_ - size] for id_ in sequences.ids.tolist()]
            log_probs = np.array([self.walk(states[0], tokens)[0]])
            return np.array([part.sum(1) for part in self._kinds(log_probs, sequences.ids, kinds)])
        roots, numbers = _distinct(states)
        self._check_all(roots)
        tree = PrefixTree(sequences.preceded(numbers))
        unseen = {word: id_ for id_, word in enumerate(words, size)}
        scores = self.engine.score_tree(*self._recipes(roots, unseen), tree, list(unseen))
        return np.array([tree.totals(part) for part in self._kinds(scores, tree.targets, kinds)])

    def _kinds(self, scores: Floats, targets: Ids, count: int) -> Iterator[Floats]:
        """Yield the scores and, if `count` is 2, those of unknown words with the others at 0."""
        yield scores
        if count == 2:
            yield scores * ((targets == UNKNOWN) | (targets >= self._size))


def _settle(states: Sequence[State], values: Sequence[Floats]) -> None:
    for state, own in zip(states, values, strict=True):
        state._after = own


def _distinct(states: Sequence[State]) -> tuple[Sequence[State], Ids]:
    """Return each state once, and the place [B] of each of `states` among those."""
    distinct = list(dict.fromkeys(states))
    if len(distinct) == len(states):
        return distinct, np.arange(len(states))
    places = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(places.__getitem__, states), np.int64, len(states))
