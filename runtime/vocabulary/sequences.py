"""Many sequences of ids in one array, so that a batch costs no Python for each token."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Sequences:
    """Sequences laid end to end.

    Attributes:
        ids: [tokens] An id V + i stands for `unseen[i]`.
        lengths: [sequences]
        unseen: The words that a character-aware model reads by their spelling.
    """

    ids: NDArray[np.int64]
    lengths: NDArray[np.int64]
    unseen: Sequence[str] = ()

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], unseen: Sequence[str] = ()) -> Self:
        """Lay lists of ids end to end."""
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        ids = np.fromiter(chain.from_iterable(sequences), np.int64, lengths.sum())
        return cls(ids, lengths, unseen)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice) -> Self:
        first, lengths = self.lengths[: rows.start].sum(), self.lengths[rows]
        return type(self)(self.ids[first : first + lengths.sum()], lengths, self.unseen)

    def preceded(self, ids: NDArray[np.int64]) -> Self:
        """Return the sequences, each after its own one of `ids`."""
        return self._with(ids, self.lengths)

    def followed(self, id_: int) -> Self:
        """Return the sequences, each with `id_` at its end."""
        return self._with(id_, 0)

    def _with(self, added: NDArray[np.int64] | int, from_end: NDArray[np.int64] | int) -> Self:
        lengths = self.lengths + 1
        places = lengths.cumsum() - 1 - from_end
        old = np.ones(len(self.ids) + len(self), np.bool_)
        old[places] = False
        ids = np.empty(len(old), np.int64)
        ids[old], ids[places] = self.ids, added
        return type(self)(ids, lengths, self.unseen)


def number_unseen(tokens: Sequence[int | str], size: int, unseen: dict[str, int]) -> list[int]:
    """Give each spelled word an id from `size` on, recording it in `unseen`."""
    return [
        unseen.setdefault(token, size + len(unseen)) if isinstance(token, str) else token
        for token in tokens
    ]
