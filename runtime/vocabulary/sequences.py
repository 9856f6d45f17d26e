"""Many sequences of tokens in one array, so that a batch costs no Python for each token."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .ids import Ids, Token, Tokens, ids_of, token_array


@dataclass(frozen=True)
class Sequences:
    """Sequences laid end to end in `tokens`, and the length of each."""

    tokens: Tokens
    lengths: Ids

    @classmethod
    def of(cls, sequences: Sequence[Sequence[Token]]) -> Self:
        """Lay lists of tokens end to end."""
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        return cls(token_array(list(chain.from_iterable(sequences))), lengths)

    @property
    def ids(self) -> Ids:
        """The id by which each token is scored."""
        return ids_of(self.tokens)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice) -> Self:
        first, lengths = self.lengths[: rows.start or 0].sum(), self.lengths[rows]
        return type(self)(self.tokens[first : first + lengths.sum()], lengths)

    def sums(self, values: NDArray[np.floating]) -> NDArray[np.float64]:
        """Add up a value for each token along each sequence."""
        sums, filled = np.zeros(len(self)), self.lengths.nonzero()[0]
        starts = (self.lengths.cumsum() - self.lengths)[filled]
        sums[filled] = np.add.reduceat(values.astype(np.float64), starts)
        return sums

    def preceded(self, ids: Ids) -> Self:
        """Return the sequences, each after its own one of `ids`."""
        return self._with(ids, self.lengths)

    def followed(self, id_: int) -> Self:
        """Return the sequences, each with `id_` at its end."""
        return self._with(id_, 0)

    def _with(self, added: Ids | int, from_end: Ids | int) -> Self:
        lengths = self.lengths + 1
        places = lengths.cumsum() - 1 - from_end
        old = np.ones(len(self.tokens) + len(self), np.bool_)
        old[places] = False
        tokens = np.empty(len(old), self.tokens.dtype)
        tokens[old], tokens[places] = self.tokens, added
        return type(self)(tokens, lengths)
