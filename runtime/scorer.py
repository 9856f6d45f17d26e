"""Scoring by token id: lazy states on top of an engine."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from .engines.interface import Engine, Floats, Ids
from .errors import InputError
from .model_file import ModelFile
from .prefix_tree import PrefixTree
from .state import State
from .vocabulary import END, UNKNOWN

# An id, or a word outside the vocabulary that a character-aware model reads by its spelling.
# Such a word scores as `<unk>`.
Token = int | str

FEWEST_TRACED, MOST_TRACED = 5, 256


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
        if len(tokens) < FEWEST_TRACED:
            for token in tokens:
                log_prob, state = self.step(state, token)
                log_probs.append(log_prob)
            return log_probs, state
        # Only the recurrence must go token by token. The softmax then reads its weights once.
        for first in range(0, len(tokens), MOST_TRACED):
            part = tokens[first : first + MOST_TRACED]
            values = self.engine.trace(state._before, [state._token, *part[:-1]])
            log_probs += self.engine.score(values, np.arange(len(part)), _targets(part)).tolist()
            state = State(self._digest, values[-1:].copy(), part[-1])
        return log_probs, state

    def read(self, state: State, tokens: Sequence[Token]) -> State:
        """Return the state after `tokens`, without scoring them."""
        self._check(state)
        for token in tokens:
            if state._after is None:
                _, state._after = self.engine.step(state._before, state._token, END)
            state = State(self._digest, state._after, token)
        return state

    def values(self, states: Sequence[State]) -> Floats:
        """Return the values [B, S] of one or more states, advancing the pending ones together."""
        return np.concatenate(self._force(states))

    def children(self, states: Sequence[State], tokens: Sequence[Token]) -> list[State]:
        """Return each state followed by its token, without scoring the tokens."""
        pairs = zip(self._force(states), tokens, strict=True)
        return [State(self._digest, values, token) for values, token in pairs]

    def step_batch(
        self, states: Sequence[State], tokens: Sequence[Token]
    ) -> tuple[Floats, list[State]]:
        """`step` for one or more states. A state that is named twice is computed once."""
        rows = {state: row for row, state in enumerate(dict.fromkeys(states))}
        log_probs = self.engine.score(
            self.values(list(rows)),
            np.array([rows[state] for state in states], np.int64),
            _targets(tokens),
        )
        return log_probs, self.children(states, tokens)

    def totals(
        self, states: Sequence[State], sequences: Sequence[Sequence[Token]]
    ) -> NDArray[np.float64]:
        """Return the log-probability of each sequence, none of them empty, after its state."""
        totals: NDArray[np.float64] = self.totals_by_kind(states, sequences)[0]
        return totals

    def totals_by_kind(
        self, states: Sequence[State], sequences: Sequence[Sequence[Token]]
    ) -> NDArray[np.float64]:
        """Return [2, N]: the `totals`, and the part of each that is due to unknown words."""

        def score(group: slice) -> NDArray[np.float64]:
            return self._score_group(states[group], sequences[group])

        groups = list(self._groups(sequences))
        if self._threads > 1 and len(groups) > 1:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(self._threads) as pool:
                return np.concatenate(list(pool.map(score, groups)), 1)
        return np.concatenate([np.empty((2, 0)), *map(score, groups)], 1)

    def _check(self, state: State) -> None:
        if not isinstance(state, State):
            raise InputError(f"Expected a State from start() or step(), not {state!r:.60}.")
        if state._model != self._digest:
            raise InputError("This state comes from another model. Begin again with start().")

    def _force(self, states: Sequence[State]) -> list[Floats]:
        for state in states:
            self._check(state)
        if pending := list({state: None for state in states if state._after is None}):
            unseen: dict[str, int] = {}
            tokens = self._number([state._token for state in pending], unseen)
            before = np.concatenate([state._before for state in pending])
            after = self.engine.advance(before, np.array(tokens, np.int64), list(unseen))
            for state, values in zip(pending, after[:, None], strict=True):
                state._after = values.copy()  # A view would keep the whole batch alive.
        return [state._after for state in states]  # type: ignore[misc]

    def _number(self, tokens: Sequence[Token], unseen: dict[str, int]) -> Sequence[int]:
        """Give each spelled word an id past the vocabulary's, recording it in `unseen`."""
        if not self.spells:
            return tokens  # type: ignore[return-value]
        return [
            unseen.setdefault(token, self._size + len(unseen)) if isinstance(token, str) else token
            for token in tokens
        ]

    def _groups(self, sequences: Sequence[Sequence[Token]]) -> Iterator[slice]:
        """Cut the sequences into runs that the engine can take as one tree."""
        limit = self.engine.tree_tokens
        if self._threads > 1:
            total = sum(map(len, sequences))
            limit = min(limit, max(total // self._threads + 100, 1000))
        first = tokens = 0
        for index, sequence in enumerate(sequences):
            if tokens and tokens + len(sequence) > limit:
                yield slice(first, index)
                first, tokens = index, 0
            tokens += len(sequence)
        if tokens:
            yield slice(first, len(sequences))

    def _score_group(
        self, states: Sequence[State], sequences: Sequence[Sequence[Token]]
    ) -> NDArray[np.float64]:
        if len(sequences) == 1:  # This may be of any length, and a walk needs no memory.
            log_probs = np.array(self.walk(states[0], sequences[0])[0])
            unknown = self._is_unknown(np.array(self._number(sequences[0], {}), np.int64))
            return np.array([[log_probs.sum()], [log_probs[unknown].sum()]])
        roots = {state: root for root, state in enumerate(dict.fromkeys(states))}
        for state in roots:
            self._check(state)
        unseen: dict[str, int] = {}
        tree = PrefixTree(
            [
                [roots[state], *self._number(sequence, unseen)]
                for state, sequence in zip(states, sequences, strict=True)
            ]
        )
        before = np.concatenate([state._before for state in roots])
        tokens = np.array(self._number([state._token for state in roots], unseen), np.int64)
        scores = self.engine.score_tree(before, tokens, tree, list(unseen))
        return np.stack([tree.totals(scores), tree.totals(scores * self._is_unknown(tree.targets))])

    def _is_unknown(self, ids: Ids) -> NDArray[np.bool_]:
        unknown: NDArray[np.bool_] = (ids == UNKNOWN) | (ids >= self._size)
        return unknown


def _targets(tokens: Sequence[Token]) -> Ids:
    return np.array([UNKNOWN if isinstance(token, str) else token for token in tokens], np.int64)
