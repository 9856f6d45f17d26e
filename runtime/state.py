"""The state that a caller holds between tokens."""

import numpy as np
from numpy.typing import NDArray


class State:
    """A point in a text. It never changes, so keep it to fork a beam or to undo a key.

    A beam drops most of its states unused, so a state is only a recipe, "feed this token to these
    values", until something is asked of it. It holds no other state and no part of a batch. Only
    the scorer reads its fields.
    """

    __slots__ = ("_after", "_before", "_model", "_token")

    def __init__(self, model: str, before: NDArray[np.float32], token: int | str) -> None:
        self._model = model  # the digest of the model file
        self._before = before  # [1, S]. A state that was read from a pool has only `_after`.
        self._token = token  # an id, or a word that a character-aware model reads by its spelling
        # Set in one assignment, which two threads may safely both make.
        self._after: NDArray[np.float32] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        # Without this, pickle's protocols 0 and 1 refuse a class that has slots.
        return State, (self._model, self._before, self._token), (None, {"_after": self._after})
