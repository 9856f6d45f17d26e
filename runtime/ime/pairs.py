"""Which characters were ever neighbours in the training text. An LSTM forgets the rare ones."""

import zlib
from base64 import b64decode
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

MOST_CHARACTERS = 8000


class Pairs:
    def __init__(self, section: Mapping[str, str], characters: Sequence[str]) -> None:
        """`characters` are those of the units."""
        self._other = count = len(section["characters"])
        self._numbers = {
            character: number for number, character in enumerate(section["characters"])
        }
        if count > MOST_CHARACTERS:
            raise ValueError("too many characters")
        width = (count + 7) // 8
        try:
            data = zlib.decompressobj().decompress(b64decode(section["bits"]), count * width + 1)
        except zlib.error as error:
            raise ValueError(error) from None
        # A character that is not listed reads an empty row or column.
        self._bits = np.pad(np.frombuffer(data, np.uint8).reshape(count, width), [(0, 1), (0, 1)])
        columns = np.array([self._numbers.get(character, count) for character in characters])
        self._bytes, self._masks = columns >> 3, (128 >> (columns & 7)).astype(np.uint8)

    def unseen(self, texts: Sequence[str], low: int, high: int) -> NDArray[np.bool_]:
        """Return [B, high − low]: whether each unit never followed each text's last character."""
        rows = self._bits.take([self._numbers.get(text[-1:], self._other) for text in texts], 0)
        unseen: NDArray[np.bool_] = rows.take(self._bytes[low:high], 1) & self._masks[low:high] == 0
        return unseen
