"""Finding tokens by their first letters."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

_LAST_CHARACTER = "\U0010ffff"


class PrefixIndex:
    """Token ids in the order of their texts, so that those with one beginning are a range.

    Attributes:
        texts: The sorted texts. Several tokens may have the same one.
        ids: The id of each text.
    """

    def __init__(self, pairs: Iterable[tuple[str, int]]) -> None:
        ordered = sorted(pairs)
        self.texts = [text for text, _ in ordered]
        self.ids: NDArray[np.int64] = np.array([id_ for _, id_ in ordered], np.int64)

    def span(self, prefix: str) -> tuple[int, int, int]:
        """Return where the texts that begin with `prefix` start, get longer than it, and end."""
        first = bisect_left(self.texts, prefix)
        end = bisect_left(self.texts, prefix + _LAST_CHARACTER, first)
        return first, bisect_right(self.texts, prefix, first, end), end

    def beginning(self, prefix: str) -> NDArray[np.int64]:
        """Return the tokens that begin with `prefix`."""
        first, _, end = self.span(prefix)
        return self.ids[first:end]

    def exactly(self, text: str) -> NDArray[np.int64]:
        """Return the tokens whose whole text is `text`."""
        first, end, _ = self.span(text)
        return self.ids[first:end]

    def fitting(self, text: str) -> NDArray[np.int64]:
        """Return the tokens that `text` begins with, and those that begin with `text`."""
        return np.concatenate([self.ids[span] for span in self.fitting_spans(text)])

    def fitting_spans(self, text: str) -> list[slice]:
        """Return where in `ids` the `fitting` tokens are."""
        shorter = [slice(*self.span(text[:length])[:2]) for length in range(len(text))]
        return [*shorter, slice(*self.span(text)[::2])]
