"""The vectors that the CPU engine feeds to the network for tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..alphabet import Alphabet
from ..model_file import ModelFile
from .interface import Ids
from .parts import Parts

# The vectors of all tokens would take several times the file, and the rare ones are seldom read.
FEWEST_KEPT, KEPT_SHARE_OF_FILE = 8192, 0.25


class InputVectors:
    """A common token's vector is computed on first use with its neighbours, and then kept.

    A character-aware model keeps them all, as its encoder costs more than the rest of a step.
    """

    def __init__(self, file: ModelFile, parts: Parts) -> None:
        self._parts = parts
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

    def one(self, token: int | str) -> NDArray[Any]:
        """Return the vector [1, E] of an id or of an unseen word."""
        if isinstance(token, str):
            return self._spell([token])
        if not self._known[token]:
            if token >= self._kept:
                return self._compute(np.array([token], np.int64))
            self._fill(token // self._block)
        return self._table[token : token + 1]

    def many(self, tokens: Ids, unseen: Sequence[str]) -> NDArray[Any]:
        """Return the vectors [B, E] of tokens [B]."""
        if unseen and (outside := tokens >= self._size).any():
            vectors = self.many(np.where(outside, 0, tokens), ())
            words, places = np.unique(tokens[outside] - self._size, return_inverse=True)
            vectors[outside] = self._spell([unseen[word] for word in words.tolist()])[places]
            return vectors
        known = self._known_array.take(tokens)
        if 0 not in known.tobytes():
            return self._table.take(tokens, 0)
        missing, rare = (~known).nonzero()[0], []
        for place, token in zip(missing.tolist(), tokens[missing].tolist(), strict=True):
            if token >= self._kept:
                rare.append(place)
            elif not self._known[token]:
                self._fill(token // self._block)
        vectors = self._table.take(tokens, 0, mode="clip")
        if rare:
            vectors[rare] = self._compute(tokens[rare])
        return vectors

    def _compute(self, ids: Ids) -> NDArray[Any]:
        # A float product of one row may have a kernel of its own, which rounds differently.
        return self._parts["embed"]({"token": ids.repeat(2) if len(ids) == 1 else ids})[0][
            : len(ids)
        ]

    def _fill(self, block: int) -> None:
        first, end = block * self._block, min((block + 1) * self._block, self._kept)
        self._table[first:end] = self._compute(np.arange(first, end, dtype=np.int64))
        self._known_array[first:end] = True

    def _spell(self, words: Sequence[str]) -> NDArray[Any]:
        assert self._alphabet is not None
        # One at a time: a convolution's rounding depends on the size of its batch.
        spellings = self._alphabet.spell(words)[:, None]
        return np.concatenate([self._parts["spell"]({"characters": word})[0] for word in spellings])
