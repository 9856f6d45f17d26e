"""The vectors that the CPU engine feeds to the network for tokens."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files.model_file import ModelFile
from ..vocabulary.alphabet import Alphabet
from ..vocabulary.ids import Token, Tokens, ids_of, spelled
from .interface import Ids, blocks
from .onnx_runtime import Sessions

# The vectors of all tokens would take several times the file, and the rare ones are seldom read.
FEWEST_KEPT, KEPT_SHARE_OF_FILE = 4096, 0.25


class InputVectors:
    """A common token's vector is computed on first use with its neighbours, and then kept.

    A character-aware model keeps them all, as its encoder costs more than the rest of a step.
    """

    def __init__(self, file: ModelFile, sessions: Sessions) -> None:
        self._sessions = sessions
        characters = file.header.alphabet
        self._alphabet = None if characters is None else Alphabet(characters)
        self._block = 32 if self._alphabet is None else 2
        self._size = self._kept = file.header.bands[-1]
        first = self._compute(np.zeros(1, np.int64))
        if self._alphabet is None:
            affordable = int(len(file.data) * KEPT_SHARE_OF_FILE / first.nbytes)
            self._kept = min(self._size, max(FEWEST_KEPT, affordable))
        # The system gives these zeros memory only as they are written.
        self._table = np.zeros((self._kept, first.shape[1]), first.dtype)
        self._known = bytearray(self._size)
        self._known_array = np.frombuffer(self._known, np.bool_)

    def one(self, token: Token) -> NDArray[Any]:
        """Return the vector [1, E] of a token."""
        if isinstance(token, str):
            return self._spell([token])
        if not self._known[token]:
            if token >= self._kept:
                return self._compute(np.array([token], np.int64))
            self._fill(token // self._block)
        return self._table[token : token + 1]

    def many(self, tokens: Tokens) -> Callable[[slice], NDArray[Any]]:
        """Return a function from a slice of `tokens` to its vectors, as all might be too large."""
        ids = ids_of(tokens)
        known = self._known_array.take(ids)
        if ids is tokens and 0 not in known.tobytes():
            return lambda rows: self._table.take(ids[rows], 0)
        missing = (~known).nonzero()[0]
        places: list[int] = []  # of the tokens that are not in the table: rare ones, or words
        for place, token in zip(missing.tolist(), ids[missing].tolist(), strict=True):
            if token >= self._kept:
                places.append(place)
            elif not self._known[token]:
                self._fill(token // self._block)
        if places:
            rare = ids[places]
            others = np.concatenate([self._compute(rare[b]) for b in blocks(0, len(rare), 256)])
        else:
            places, words, numbers = spelled(tokens)
            others = self._spell(words)[numbers] if words else self._table[:0]

        def read(rows: slice) -> NDArray[Any]:
            vectors = self._table.take(ids[rows], 0, mode="clip")
            own = slice(bisect_left(places, rows.start), bisect_left(places, rows.stop))
            if own.start < own.stop:
                vectors[[place - rows.start for place in places[own]]] = others[own]
            return vectors

        return read

    def _compute(self, ids: Ids) -> NDArray[Any]:
        # A float product of one row may have a kernel of its own, which rounds differently.
        padded = ids.repeat(2) if len(ids) == 1 else ids
        return self._sessions["embed"]({"token": padded})[0][: len(ids)]

    def _fill(self, block: int) -> None:
        first, end = block * self._block, min((block + 1) * self._block, self._kept)
        self._table[first:end] = self._compute(np.arange(first, end, dtype=np.int64))
        self._known_array[first:end] = True

    def _spell(self, words: Sequence[str]) -> NDArray[Any]:
        assert self._alphabet is not None
        # One at a time: a convolution's rounding depends on the size of its batch.
        spellings = self._alphabet.spell(words)[:, None]
        return np.concatenate(
            [self._sessions["spell"]({"characters": word})[0] for word in spellings]
        )
