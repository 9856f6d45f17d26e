"""A vocabulary's tokens in a fifth of the memory that a list and a dict of them take."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import Self

import numpy as np

_CHARACTERS_AT_ONCE = 1 << 15
# A key holds the low bits of a token's hash, and below them its id.
_ID_BITS = 32
_MASK = (1 << _ID_BITS) - 1


class TokenTable:
    """Tokens joined into one string, and found by their sorted hashes."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self._text = "".join(tokens)
        bounds = np.zeros(len(tokens) + 1, np.uint32)
        np.cumsum(np.fromiter(map(len, tokens), np.uint32, len(tokens)), out=bounds[1:])
        keys = np.fromiter(map(hash, tokens), np.int64, len(tokens)).view(np.uint64)
        keys <<= np.uint64(_ID_BITS)
        keys |= np.arange(len(tokens), dtype=np.uint64)
        keys.sort()
        # A memoryview gives Python's own integers, several times faster than an array does.
        self._bounds, self._keys = bounds.data, keys.data

    def __reduce__(self) -> tuple[type[Self], tuple[list[str]]]:
        return type(self), (self.tokens(),)  # Another process hashes strings differently.

    def __len__(self) -> int:
        return len(self._keys)

    def token(self, id_: int) -> str:
        """Return the token of an id that is in range."""
        return self._text[self._bounds[id_] : self._bounds[id_ + 1]]

    def tokens(self, count: int | None = None) -> list[str]:
        """Return every token, or the first `count`, by id."""
        text = self._text
        return [text[first:end] for first, end in islice(pairwise(self._bounds), count)]

    def find(self, token: str) -> int | None:
        """Return a token's id, if it has one."""
        keys, own = self._keys, hash(token) & _MASK
        place = bisect_left(keys, own << _ID_BITS)
        while place < len(keys) and keys[place] >> _ID_BITS == own:
            if self.token(id_ := keys[place] & _MASK) == token:
                return id_
            place += 1
        return None

    def repeated(self) -> str | None:
        """Return a token that is listed twice, if any is."""
        hashes = np.asarray(self._keys) >> np.uint64(_ID_BITS)
        places = (np.flatnonzero(hashes[1:] == hashes[:-1]) + 1).tolist()
        ids = (self._keys[place] & _MASK for place in places)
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
