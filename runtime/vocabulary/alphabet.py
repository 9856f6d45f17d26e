"""How a character-aware model spells a word, in training and at run time."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

BLANK, WORD_START, WORD_END, OTHER_CHARACTER, FIRST_CHARACTER = range(5)
MAX_CHARACTERS = 8000
MAX_WORD_LENGTH = 21
# The two marks, and one blank so that a word's vector does not depend on how far it is padded.
SPELLING_LENGTH = MAX_WORD_LENGTH + 3


class Alphabet:
    """The characters that have a vector of their own."""

    def __init__(self, characters: str) -> None:
        self.characters = characters
        self._ids = {character: id_ for id_, character in enumerate(characters, FIRST_CHARACTER)}

    @classmethod
    def of(cls, words: Iterable[str]) -> "Alphabet":
        """Collect the most common characters of `words`."""
        common = Counter("".join(words)).most_common(MAX_CHARACTERS)
        return cls("".join(character for character, _ in common))

    def __len__(self) -> int:
        return FIRST_CHARACTER + len(self.characters)

    def spell(self, words: Sequence[str]) -> NDArray[np.int32]:
        """Return character ids [len(words), SPELLING_LENGTH]. A long word loses its end."""
        spellings = np.full((len(words), SPELLING_LENGTH), BLANK, np.int32)
        for row, word in zip(spellings, words, strict=True):
            ids = [self._ids.get(letter, OTHER_CHARACTER) for letter in word[:MAX_WORD_LENGTH]]
            row[: len(ids) + 2] = WORD_START, *ids, WORD_END
        return spellings
