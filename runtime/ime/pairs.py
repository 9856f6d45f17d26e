"""Which characters were ever neighbours in the training text. An LSTM forgets the rare ones."""

import base64
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray


class Pairs:
    def __init__(self, section: Mapping[str, str], characters: Sequence[str]) -> None:
        """`characters` are those of the units."""
        self._other = count = len(section["characters"])
        self._numbers = {
            character: number for number, character in enumerate(section["characters"])
        }
        bits = np.frombuffer(zlib.decompress(base64.b64decode(section["bits"])), np.uint8)
        # A character that is not listed reads an empty row or column.
        self._bits = np.pad(bits.reshape(count, (count + 7) // 8), [(0, 1), (0, 1)])
        columns = np.array([self._numbers.get(character, count) for character in characters])
        self._bytes, self._masks = columns >> 3, (128 >> (columns & 7)).astype(np.uint8)

    def unseen(self, texts: Sequence[str], low: int, high: int) -> NDArray[np.bool_]:
        """Return [B, high − low]: whether each unit never followed each text's last character."""
        rows = self._bits.take([self._numbers.get(text[-1:], self._other) for text in texts], 0)
        unseen: NDArray[np.bool_] = rows.take(self._bytes[low:high], 1) & self._masks[low:high] == 0
        return unseen
