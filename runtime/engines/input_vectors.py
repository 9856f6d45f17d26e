"""The vectors that the CPU engine feeds to the network for tokens."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files.model_file import ModelFile
from ..vocabulary.alphabet import Alphabet
from ..vocabulary.ids import Token, Tokens, ids_of, spelled
from .onnx_runtime import Sessions

# The vectors of all tokens would take several times the file, and the rare ones are seldom read.
FEWEST_KEPT, KEPT_BYTES = 4096, 2 << 20


class InputVectors:
    """A common token's vector is computed on first use with its neighbours, and then kept.

    A character-aware model keeps them all, as its encoder costs more than the rest of a step.
    """

    def __init__(self, file: ModelFile, sessions: Sessions) -> None:
        self._sessions, header = sessions, file.header
        self._alphabet = None if header.alphabet is None else Alphabet(header.alphabet)
        # The part `embed` works out every band's vector for a token, and then picks one. Where
        # the file has a part for each band, that takes a quarter of the time.
        self._edges, self._parts = [0, header.bands[-1]], ["embed"]
        if "part.embed.0" in file:
            self._edges = header.bands
            self._parts = [f"embed.{band}" for band in range(len(header.bands) - 1)]
        self._block = 64 if self._alphabet is None else 2
        first = self._compute(0, [0])
        self._kept = header.bands[-1]
        if self._alphabet is None:
            room = 0 if header.precision == "int4" else KEPT_BYTES  # int4 is chosen to be small
            self._kept = min(self._kept, max(FEWEST_KEPT, room // first.nbytes))
        # The system gives these zeros memory only as they are written.
        self._table = np.zeros((self._kept, first.shape[1]), first.dtype)
        self._known = bytearray(header.bands[-1])
        self._known_array = np.frombuffer(self._known, np.bool_)

    def one(self, token: Token) -> NDArray[Any]:
        """Return the vector [1, E] of a token."""
        if isinstance(token, str):
            return self._spell([token])
        if not self._known[token]:
            if token >= self._kept:
                return self._compute(self._band(token), [token])
            self._fill(token)
        return self._table[token : token + 1]

    def many(self, tokens: Tokens) -> Callable[[slice], NDArray[Any]]:
        """Return a function from a slice of `tokens` to its vectors.

        Vectors that are kept are gathered slice by slice, so that they stay in the cache.
        """
        ids = ids_of(tokens)
        known = self._known_array.take(ids)
        rare: dict[int, list[int]] = {}  # the places of the tokens that are not kept, by band
        if 0 in known.tobytes():
            for place in (~known).nonzero()[0].tolist():
                if (token := ids.item(place)) >= self._kept:
                    rare.setdefault(self._band(token), []).append(place)
                elif not self._known[token]:
                    self._fill(token)
        if ids is tokens and not rare:
            return lambda rows: self._table.take(ids[rows], 0)
        vectors = self._table.take(ids, 0, mode="clip")
        for band, places in rare.items():
            vectors[places] = self._compute(band, list(map(ids.item, places)))
        if ids is not tokens:
            places, words, numbers = spelled(tokens)
            if words:
                vectors[places] = self._spell(words)[numbers]
        return vectors.__getitem__

    def _band(self, token: int) -> int:
        return bisect_right(self._edges, token) - 1

    def _fill(self, token: int) -> None:
        band, first = self._band(token), token - token % self._block
        end = min(first + self._block, self._edges[band + 1], self._kept)
        first = max(first, self._edges[band])
        self._table[first:end] = self._compute(band, list(range(first, end)))
        self._known_array[first:end] = True

    def _compute(self, band: int, ids: list[int]) -> NDArray[Any]:
        # A float product of one row may have a kernel of its own, which rounds differently.
        padded = np.array(ids * 2 if len(ids) == 1 else ids, np.int64)
        return self._sessions[self._parts[band]]({"token": padded})[0][: len(ids)]

    def _spell(self, words: Sequence[str]) -> NDArray[Any]:
        assert self._alphabet is not None
        # One at a time: a convolution's rounding depends on the size of its batch.
        spellings = self._alphabet.spell(words)[:, None]
        return np.concatenate(
            [self._sessions["spell"]({"characters": word})[0] for word in spellings]
        )
