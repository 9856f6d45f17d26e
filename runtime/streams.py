"""`Streams`: many states in one array, for beam searches and for servers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arguments import bad_index, indices, same_length, whole_number
from .engines.interface import Floats, Ids
from .errors import InputError
from .scorer import Scorer
from .state import State
from .vocabulary.encoder import Encoder, TokenList
from .vocabulary.ids import END, Tokens, ids_of


class Streams:
    """Rows that each follow a text. `LanguageModel.streams` makes them.

    The states stay where the model runs, and a call does no Python work for each row. Unlike a
    `State`, this object changes, so it belongs to one thread at a time.
    """

    # A row points to an *entry*: a slot of the pool, the last token, and whether that token is yet
    # to be fed to the slot. Tokens are fed only when a row is asked about, so the rows that
    # `select` drops are never computed, and those that it copies are computed once.

    def __init__(
        self, scorer: Scorer, encoder: Encoder, states: Sequence[State], rows: Ids, home: State
    ) -> None:
        """Row i begins at `states[rows[i]]`. `home` is where `reset` takes a row."""
        self._scorer, self._encoder, self._home = scorer, encoder, home
        self._capacity = 2 * len(rows) + 2
        self._pool = scorer.pool(self._capacity)
        self._slots, self._free = np.split(np.arange(self._capacity), [len(states)])
        recipes = list(map(scorer.recipe, states))
        if recipes:
            self._pool.write(self._slots.copy(), np.concatenate([recipe[0] for recipe in recipes]))
        self._tokens = scorer.array([recipe[1] for recipe in recipes])
        self._pending = np.array([recipe[2] for recipe in recipes], np.bool_)
        self._entries: Ids | None = rows  # None if row i has entry i

    def __len__(self) -> int:
        return len(self._slots if self._entries is None else self._entries)

    def __repr__(self) -> str:
        return f"<Streams of {len(self)} rows>"

    def __reduce__(self) -> tuple[object, ...]:
        raise InputError("Streams cannot be copied or pickled. Take their states with state(row).")

    def step(self, tokens: TokenList, rows: ArrayLike | None = None) -> NDArray[np.float64]:
        """Append a token to each row, or to each of `rows`, and return their log-probabilities."""
        own, log_probs, kept = self._encoder.encode_each(tokens)
        chosen = self._match(rows, len(log_probs), kept)
        if len(own):
            found = self._pool_score(chosen, ids_of(own))
            log_probs[slice(None) if kept is None else kept] += found
            self._append(chosen, own)
        return log_probs

    def advance(self, tokens: TokenList, rows: ArrayLike | None = None) -> None:
        """`step` without the scores, for a search that has them from `log_probs` or `top`."""
        own, charges, kept = self._encoder.encode_each(tokens)
        chosen = self._match(rows, len(charges), kept)
        if len(own):
            self._compute(chosen)
            self._append(chosen, own)

    def select(self, parents: ArrayLike) -> None:
        """Let row i become what row `parents[i]` was. Rows may be dropped, copied and reordered."""
        rows = self._rows(parents)
        self._entries = rows if self._entries is None else self._entries.take(rows)

    def reset(self, rows: ArrayLike | None = None, state: State | None = None) -> None:
        """Take `rows`, or all, back to the streams' `context`, or to `state`."""
        chosen = np.arange(len(self)) if rows is None else self._rows(rows)
        state = self._home if state is None else state
        self._scorer.check(state)
        if len(chosen):
            values, token, is_pending = self._scorer.recipe(state)
            self._separate()
            slot = self._claim(1)
            self._pool.write(slot, values)
            self._slots[chosen], self._pending[chosen] = slot, is_pending
            self._set_tokens(chosen, self._scorer.array([token]))

    def log_probs(
        self, candidates: ArrayLike | None = None, rows: ArrayLike | None = None
    ) -> NDArray[np.float32]:
        """Return the next token's distributions [B, V], or [B, K] for the ids [K] or [B, K]."""
        chosen = None if rows is None else self._rows(rows)
        count = len(self) if chosen is None else len(chosen)
        ids = None if candidates is None else self._encoder.check_candidates(candidates, count)
        width = self._scorer.size if ids is None else ids.shape[-1]
        if not count or not width:
            return np.empty((count, width), np.float32)
        slots, places = self._compute(chosen, repeats=True)
        if ids is not None and ids.ndim == 2:
            asking = (np.arange(count) if places is None else places).repeat(width)
            return self._pool.score(slots, asking, ids.ravel()).reshape(count, width)
        found = self._pool.log_probs(slots, ids)
        return found if places is None else found[places]

    def top(
        self, k: int, rows: ArrayLike | None = None
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return the log-probabilities and ids [B, k] of the likeliest tokens, best first.

        `</s>` may be among them, but no other control token. There are at most V − 3.
        """
        k = min(whole_number(k, "k", 0), self._scorer.size - END)
        chosen = None if rows is None else self._rows(rows)
        count = len(self) if chosen is None else len(chosen)
        if not count or not k:
            return np.empty((count, k), np.float32), np.empty((count, k), np.int64)
        slots, places = self._compute(chosen, repeats=True)
        log_probs, ids = self._pool.top(slots, k)
        return (log_probs, ids) if places is None else (log_probs[places], ids[places])

    def state(self, row: int) -> State:
        """Return a row as an ordinary `State`, which later calls leave as it is."""
        if not isinstance(row, (int, np.integer)) or not 0 <= row < len(self):
            raise bad_index(row, len(self), "Row")
        entry = int(row if self._entries is None else self._entries[row])
        values = self._pool.read(self._slots[[entry]])
        return self._scorer.from_recipe(values, self._tokens.item(entry), self._pending.item(entry))

    def _rows(self, given: ArrayLike) -> Ids:
        """Return row numbers, which a caller may also give as one number or as a mask."""
        if not isinstance(given, np.ndarray) or given.dtype.kind == "b":
            flat = np.asarray(given, object).ravel()
            if len(flat) and all(isinstance(value, (bool, np.bool_)) for value in flat):
                same_length(len(self), "rows", len(flat), "values in the mask")
                return flat.astype(np.bool_).nonzero()[0]
        rows = indices(given, len(self), "Row")
        if rows.ndim > 1:
            raise InputError(f"Expected a list of rows, not an array {list(rows.shape)}.")
        return rows.reshape(-1)

    def _match(self, rows: ArrayLike | None, tokens: int, kept: Ids | None) -> Ids | None:
        """Return the rows that get a token, or None for all. `kept` is from `encode_each`."""
        if rows is None:
            same_length(len(self), "rows", tokens, "tokens")
            return kept
        chosen = self._rows(rows)
        same_length(len(chosen), "rows", tokens, "tokens")
        ordered = np.sort(chosen)
        if np.count_nonzero(twice := ordered[1:] == ordered[:-1]):
            raise InputError(f"Row {ordered[twice.argmax()]} is named twice. Step it once a call.")
        return chosen if kept is None else chosen[kept]

    def _pool_score(self, rows: Ids | None, targets: Ids) -> Floats:
        slots, places = self._compute(rows)
        return self._pool.score(slots, np.arange(len(slots)) if places is None else places, targets)

    def _compute(self, rows: Ids | None, *, repeats: bool = False) -> tuple[Ids, Ids | None]:
        """Feed the pending tokens of `rows`, or of all.

        Returns slots to ask about, and each row's place among them, or None if row i has slot i.
        """
        if rows is not None:
            self._separate()
            due = rows[self._pending.take(rows)]
            self._feed(np.unique(due) if repeats else due)
            return self._slots.take(rows), None
        pending = np.count_nonzero(self._pending)
        if self._entries is not None and (pending or len(self._slots) > len(self._entries)):
            self._drop_unused(self._entries)
            pending = np.count_nonzero(self._pending)
        if pending == len(self._slots):
            slots = self._claim_for_all()
            self._pool.advance(self._slots, self._tokens, slots)
            self._slots, self._pending = slots, np.zeros(pending, np.bool_)
        elif pending:
            self._feed(self._pending.nonzero()[0])
        return self._slots, self._entries

    def _feed(self, entries: Ids) -> None:
        if len(entries):
            slots = self._claim(len(entries))
            self._pool.advance(self._slots.take(entries), self._tokens.take(entries), slots)
            self._slots[entries], self._pending[entries] = slots, False

    def _append(self, rows: Ids | None, tokens: Tokens) -> None:
        """Give a pending token to rows that have just been computed."""
        if rows is None:
            if self._entries is not None:
                self._slots, self._entries = self._slots.take(self._entries), None
            self._tokens, self._pending = tokens, ~np.zeros(len(tokens), np.bool_)
        else:
            self._pending[rows] = True
            self._set_tokens(rows, tokens)

    def _set_tokens(self, entries: Ids, tokens: Tokens) -> None:
        if tokens.dtype.hasobject:
            self._tokens = self._tokens.astype(object, copy=False)
        self._tokens[entries] = tokens

    def _drop_unused(self, entries: Ids) -> None:
        """Keep only the entries that some row points to."""
        marks = np.zeros(len(self._slots), np.bool_)
        marks[entries] = True
        if len(used := marks.nonzero()[0]) < len(marks):
            numbers = np.empty(len(marks), np.int64)
            numbers[used] = np.arange(len(used))
            self._keep(used)
            self._entries = numbers.take(entries)

    def _separate(self) -> None:
        """Give each row an entry of its own, so that some can change without the others."""
        if self._entries is not None:
            self._keep(self._entries)
            self._entries = None

    def _keep(self, entries: Ids) -> None:
        self._slots, self._tokens = self._slots.take(entries), self._tokens.take(entries)
        self._pending = self._pending.take(entries)

    def _claim_for_all(self) -> Ids:
        """`_claim` for every entry. As a rule they move together between the pool's two halves."""
        count, half, used = len(self._slots), self._capacity // 2, self._slots
        first = half if used.item(0) < half else 0
        farthest = used.item(used.argmax() if first else used.argmin())
        if count > half or (farthest < half) != (first == half):
            return self._claim(count)
        self._free = self._free[:0]
        return np.arange(first, first + count)

    def _claim(self, count: int) -> Ids:
        """Return slots that no entry uses, in a larger pool if need be."""
        if len(self._free) < count:
            used = np.zeros(self._capacity, np.bool_)
            used[self._slots] = True
            self._free = (~used).nonzero()[0]
            if len(self._free) < count:
                capacity = 2 * (self._capacity - len(self._free) + int(count))
                self._pool = self._scorer.grown(self._pool, used.nonzero()[0], capacity)
                self._free = np.concatenate([self._free, np.arange(self._capacity, capacity)])
                self._capacity = capacity
        claimed, self._free = self._free[:count], self._free[count:]
        return claimed
