"""A vocabulary's tokens in a fifth of the memory that a list and a dict of them take."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np

_CHARACTERS_AT_ONCE = 1 << 15


class TokenTable:
    """Tokens joined into one string, and found by their sorted hashes."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self._text = "".join(tokens)
        bounds = np.zeros(len(tokens) + 1, np.uint32)
        np.cumsum(np.fromiter(map(len, tokens), np.uint32, len(tokens)), out=bounds[1:])
        hashes = np.fromiter(map(hash, tokens), np.int64, len(tokens))
        order = hashes.argsort()
        # A memoryview gives Python's own integers, several times faster than an array does.
        self._bounds, self._hashes = bounds.data, hashes[order].data
        self._ids = order.astype(np.uint32).data

    def __reduce__(self) -> tuple[type[Self], tuple[list[str]]]:
        return type(self), (self.tokens(),)  # Another process hashes strings differently.

    def __len__(self) -> int:
        return len(self._ids)

    def token(self, id_: int) -> str:
        """Return the token of an id that is in range."""
        return self._text[self._bounds[id_] : self._bounds[id_ + 1]]

    def tokens(self) -> list[str]:
        """Return every token, by id."""
        text = self._text
        return [text[first:end] for first, end in pairwise(self._bounds)]

    def find(self, token: str) -> int | None:
        """Return a token's id, if it has one."""
        hashes, own = self._hashes, hash(token)
        place = bisect_left(hashes, own)
        while place < len(hashes) and hashes[place] == own:
            if self.token(self._ids[place]) == token:
                return self._ids[place]
            place += 1
        return None

    def repeated(self) -> str | None:
        """Return a token that is listed twice, if any is."""
        hashes = np.asarray(self._hashes)
        ids = (self._ids[place] for place in np.flatnonzero(hashes[1:] == hashes[:-1]) + 1)
        return next((self.token(id_) for id_ in ids if self.find(self.token(id_)) != id_), None)

    def count_characters(self, first_id: int) -> Counter[str]:
        """Count the characters of the tokens from `first_id` on."""
        counts: Counter[str] = Counter()
        for first in range(self._bounds[first_id], len(self._text), _CHARACTERS_AT_ONCE):
            data = self._text[first : first + _CHARACTERS_AT_ONCE].encode(
                "utf-32-le", "surrogatepass"
            )
            found = np.bincount(np.frombuffer(data, "<u4"))
            codes = found.nonzero()[0]
            counts.update(dict(zip(map(chr, codes.tolist()), found[codes].tolist(), strict=True)))
        return counts
