"""Scoring by token: lazy states, beams and batches, written once above any engine."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, repeat
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from .engines.interface import Engine, Floats, Ids, Pool
from .errors import InputError
from .files.model_file import ModelFile
from .prefix_tree import PrefixTree
from .state import State
from .vocabulary.ids import END, UNKNOWN, Token, Tokens, ids_of, token_array
from .vocabulary.sequences import Sequences

__all__ = ["FIRST_SLOT", "Batch", "Scorer", "Token"]

# A run of tokens goes to `Engine.walk` in pieces, unless it is so short that steps are faster.
MOST_AT_ONCE = 64
NO_TARGETS, FIRST_SLOT = np.empty(0, np.int64), np.zeros(1, np.int64)
# The `_before` of a state that was computed in a pool, and so needs no recipe.
NO_VALUES = np.empty((0, 0), np.float32)

Answer = TypeVar("Answer")
# Sequences, and the state that each of them follows.
Batch = tuple[Sequence[State], Sequences]


class Scorer:
    """Steps, beams and batches of tokens. It checks states, and trusts ids to be in range."""

    def __init__(self, file: ModelFile, engine: Engine, threads: int) -> None:
        self.engine = engine
        self.device, self.size, self.spells = engine.device, engine.size, engine.spells
        self.tables, self.warm_up = engine.tables, engine.warm_up
        self._threads = threads
        self._digest = file.digest
        self.start = State(self._digest, *engine.start)

    def step(self, state: State, token: Token) -> tuple[float, State]:
        """Return ln P(token | state) and the state after it."""
        self.check(state)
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
        self.check(state)
        log_probs: list[float] = []
        is_short = len(tokens) < self.engine.fewest_walked()
        stepped = len(tokens) if is_short else int(not state._before.size)
        for token in tokens[:stepped]:
            log_prob, state = self.step(state, token)
            log_probs.append(log_prob)
        # Only the recurrence must go token by token. The softmax then reads its weights once.
        for first in range(stepped, len(tokens), MOST_AT_ONCE):
            part = tokens[first : first + MOST_AT_ONCE]
            scores, state = self._walk(state, part, ids_of(self.array(part)))
            log_probs += scores.tolist()
        return log_probs, state

    def read(self, state: State, tokens: Sequence[Token]) -> State:
        """Return the state after `tokens`, without scoring them."""
        self.check(state)
        is_short = len(tokens) < self.engine.fewest_walked()
        stepped = len(tokens) if is_short else int(state._after is not None)
        for token in tokens[:stepped]:
            state = State(self._digest, self._value(state), token)
        for first in range(stepped, len(tokens), MOST_AT_ONCE):
            _, state = self._walk(state, tokens[first : first + MOST_AT_ONCE], NO_TARGETS)
        return state

    def step_batch(
        self, states: Sequence[State], tokens: Sequence[Token] | Tokens
    ) -> tuple[Floats, list[State]]:
        """`step` for one or more states. A state that is named twice is computed once."""
        own = tokens if isinstance(tokens, np.ndarray) else self.array(tokens)
        once, rows = self.distinct(states)
        log_probs = self._ask(once, lambda pool, slots: pool.score(slots, rows, ids_of(own)))
        values = [state._after for state in states]
        return log_probs, list(map(State, repeat(self._digest), values, own.tolist()))  # type: ignore[arg-type]

    def score(self, states: Sequence[State], rows: Ids, targets: Ids) -> Floats:
        """Return ln P(targets[i] | states[rows[i]]), for one or more targets."""
        once, places = self.distinct(states)
        return self._ask(once, lambda pool, slots: pool.score(slots, places[rows], targets))

    def log_probs(self, states: Sequence[State], columns: Ids | None = None) -> Floats:
        """Return the distributions [B, V] of one or more states, or [B, K] for the ids [K]."""
        once, rows = self.distinct(states)
        if columns is not None and not len(columns):
            return np.empty((len(states), 0), np.float32)
        found = self._ask(once, lambda pool, slots: pool.log_probs(slots, columns))
        return found if len(once) == len(states) else found[rows]

    def top(self, states: Sequence[State], count: int) -> tuple[Floats, Ids]:
        """Return the log-probabilities and ids [B, count] of the likeliest from `</s>` on."""
        once, rows = self.distinct(states)
        log_probs, ids = self._ask(once, lambda pool, slots: pool.top(slots, count))
        return (log_probs, ids) if len(once) == len(states) else (log_probs[rows], ids[rows])

    def totals(
        self, states: Sequence[State], sequences: Sequences | Sequence[Sequence[Token]]
    ) -> NDArray[np.float64]:
        """Return the log-probability of each sequence after its state."""
        sequences = sequences if isinstance(sequences, Sequences) else Sequences.of(sequences)
        return sequences.sums(self.token_log_probs(states, sequences))

    def totals_by_kind(
        self, states: Sequence[State], sequences: Sequences | Sequence[Sequence[Token]]
    ) -> NDArray[np.float64]:
        """Return [2, N]: the `totals`, and the part of each that is due to unknown words."""
        sequences = sequences if isinstance(sequences, Sequences) else Sequences.of(sequences)
        scores = self.token_log_probs(states, sequences)
        return np.array(list(map(sequences.sums, [scores, scores * (sequences.ids == UNKNOWN)])))

    def token_log_probs(
        self, states: Sequence[State], sequences: Sequences | Sequence[Sequence[Token]]
    ) -> Floats:
        """Return the log-probability of every token of the sequences, laid end to end."""
        sequences = sequences if isinstance(sequences, Sequences) else Sequences.of(sequences)
        return next(self.score_batches([(states, sequences)]))

    def score_batches(self, batches: Iterable[Batch]) -> Iterator[Floats]:
        """Yield the `token_log_probs` of each batch. The next is fetched while a device works."""
        started: Callable[[], Floats] | None = None
        for batch in batches:
            if started:
                yield started()
            started = self._start_batch(*batch)
        if started:
            yield started()

    def begins_sentence(self, state: State) -> bool:
        """Whether the last token was `</s>`, which every text starts with too."""
        return state._token == END

    def check(self, state: State) -> None:
        """Refuse anything but a state of this model."""
        if not isinstance(state, State):
            raise InputError(f"Expected a State from start() or step(), not {state!r:.60}.")
        if state._model != self._digest:
            raise InputError("This state comes from another model. Begin again with start().")

    def distinct(self, states: Sequence[State]) -> tuple[Sequence[State], Ids]:
        """Check states. Return each once, and the place [B] of each of `states` among those."""
        try:
            once: Collection[State] = dict.fromkeys(states)
        except TypeError:
            once = states  # Something there is no state, and the check will name it.
        digest = self._digest
        for state in once:
            if type(state) is not State or state._model is not digest:
                self.check(state)
        if len(once) == len(states):
            return states, np.arange(len(states))
        if len(once) == 1:
            return states[:1], np.zeros(len(states), np.int64)
        places = dict(zip(once, range(len(once)), strict=True))
        return list(once), np.fromiter(map(places.__getitem__, states), np.int64, len(states))

    def array(self, tokens: Sequence[Token]) -> Tokens:
        """`token_array`, which need not look for texts unless the model spells."""
        return token_array(tokens) if self.spells else np.array(tokens, np.int64)

    def pool(self, slots: int) -> Pool:
        """Return room for so many states, where the model runs."""
        return self.engine.pool(slots)

    def pool_with(self, state: State, slots: int) -> Pool:
        """Return a new pool that has `state` in `FIRST_SLOT`."""
        self.check(state)
        pool = self.engine.pool(slots)
        pool.write(FIRST_SLOT, self._value(state))
        return pool

    def grown(self, pool: Pool, used: Ids, slots: int) -> Pool:
        """Return a larger pool, with the same states in the `used` slots."""
        larger = self.engine.pool(slots)
        if len(used):
            larger.write(used, pool.read(used))
        return larger

    def recipe(self, state: State) -> tuple[Floats, Token, bool]:
        """Return a state's values [1, S], its last token, and whether that is yet to be fed."""
        after = state._after
        return state._before if after is None else after, state._token, after is None

    def from_recipe(self, values: Floats, token: Token, is_pending: bool) -> State:
        """Return the state that has this `recipe`."""
        state = State(self._digest, values if is_pending else NO_VALUES, token)
        state._after = None if is_pending else values
        return state

    def _load(self, pool: Pool, states: Sequence[State], slots: Ids, spare: Ids) -> Ids:
        """Compute `states` into `slots`, by way of as many `spare` ones.

        Returns the rows of the states that had not been computed before.
        """
        known = [state._after for state in states]
        pending = [row for row, values in enumerate(known) if values is None]
        rows = np.array(pending, np.int64)
        if len(pending) == len(states):
            pool.write(spare, np.concatenate([state._before for state in states]))
            pool.advance(spare, self.array([state._token for state in states]), slots)
            return rows
        places = slots.copy()
        places[rows] = spare[rows]
        for row in pending:
            known[row] = states[row]._before
        pool.write(places, np.concatenate(known))  # type: ignore[arg-type]
        if pending:
            tokens = self.array([states[row]._token for row in pending])
            pool.advance(spare[rows], tokens, slots[rows])
        return rows

    def _ask(self, states: Sequence[State], question: Callable[[Pool, Ids], Answer]) -> Answer:
        """Put distinct states into a pool for one question. They keep what is computed there."""
        if len(states) == 1:
            return question(self.pool_with(states[0], 1), FIRST_SLOT)
        pool, slots = self.engine.pool(2 * len(states)), np.arange(len(states))
        computed = self._load(pool, states, slots, slots + len(states))
        answer = question(pool, slots)
        if len(computed):
            # Each gets a copy, since a view would keep the whole batch alive.
            for row, values in zip(computed.tolist(), pool.read(computed)[:, None], strict=True):
                states[row]._after = values.copy()
        return answer

    def _value(self, state: State) -> Floats:
        if state._after is None:
            _, state._after = self.engine.step(state._before, state._token, None)
        return state._after

    def _walk(self, state: State, tokens: Sequence[Token], targets: Ids) -> tuple[Floats, State]:
        scores, values = self.engine.walk(state._before, [state._token, *tokens[:-1]], targets)
        return scores, State(self._digest, values, tokens[-1])

    def _start_batch(self, states: Sequence[State], sequences: Sequences) -> Callable[[], Floats]:
        """Set the device to work on a batch, and return the function that finishes it."""
        if not sequences.lengths.all():
            self.distinct(states)
            rows = sequences.lengths.nonzero()[0]
            states = [states[row] for row in rows.tolist()]
            sequences = Sequences(sequences.tokens, sequences.lengths[rows])
        groups = list(self._groups(sequences))
        if len(groups) == 1:
            return self._start_group(states, sequences)

        def score(group: slice) -> Floats:
            return self._start_group(states[group], sequences[group])()

        if self._threads > 1 and groups:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(self._threads) as workers:
                scores = list(workers.map(score, groups))
        else:
            scores = list(map(score, groups))
        return lambda: np.concatenate([np.empty(0, np.float32), *scores])

    def _groups(self, sequences: Sequences) -> Iterator[slice]:
        """Cut the sequences into runs, each of which becomes one tree."""
        limit, total = self.engine.tree_tokens, len(sequences.tokens)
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

    def _start_group(self, states: Sequence[State], sequences: Sequences) -> Callable[[], Floats]:
        if len(sequences) == 1:  # This may be of any length, and a walk needs no memory.
            scores = np.array(self.walk(states[0], sequences.tokens.tolist())[0], np.float32)
            return lambda: scores
        roots, numbers = self.distinct(states)
        tree = PrefixTree(numbers, sequences)
        questions = self._advance_tree(roots, tree)
        first = next(questions)

        def finish() -> Floats:
            scores = [first(), *(question() for question in questions)]
            return np.concatenate(scores).take(tree.token_edges)

        return finish

    def _advance_tree(
        self, roots: Sequence[State], tree: PrefixTree
    ) -> Iterator[Callable[[], Floats]]:
        """Advance as many depths as fit half a pool, and yield the function that scores them.

        The next depths go to the other half, so the pool stays small however large the tree is.
        """
        levels, widest = tree.levels, max(end - first for first, end in pairwise(tree.levels))
        half = max(min(levels[-1], self.engine.tree_slots), widest)
        pool = self.engine.pool(half + (len(roots) if levels[-1] == half else half))
        slots, depth, base = np.empty(levels[-1], np.int64), 0, 0
        while depth < len(levels) - 1:
            end = bisect_right(levels, levels[depth] + half) - 1
            first, last = levels[depth], levels[end]
            slots[first:last] = np.arange(base, base + last - first)
            if depth == 0:
                if len(roots) == 1:
                    self._value(roots[0])  # A context is usually asked about again.
                self._load(pool, roots, slots[: len(roots)], slots[: len(roots)] + half)
                depth = 1
            if depth < end:
                fed = slice(levels[depth], last)
                own_levels = [level - fed.start for level in levels[depth : end + 1]]
                pool.advance(slots[tree.parents[fed]], tree.inputs[fed], slots[fed], own_levels)
            edges = slice(tree.edges[first], tree.edges[last])
            yield partial(
                pool.score, slots[first:last], tree.nodes[edges] - first, tree.targets[edges]
            )
            depth, base = end, half - base
