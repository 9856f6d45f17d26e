"""Which hypotheses of a list sound the same.

A recogniser that is sure of the sounds shares their probability among all the ways to write them.
So each of many homophones scores lower than the audio warrants.
"""

from collections import Counter
from collections.abc import Sequence

from ..files.model_file import ModelFile


class Homophones:
    """Goes by each character's commonest syllable, without tones, if the model has readings."""

    def __init__(self, file: ModelFile) -> None:
        self._syllables: dict[str, str] = {}
        if "readings" in file:
            with file.interpreting():
                section = file.json("readings")
                for syllable, characters in section["syllables"].items():
                    self._syllables |= dict.fromkeys(characters, syllable)
                self._syllables |= {key: pairs[0][0] for key, pairs in section["shares"].items()}

    def count(self, hypotheses: Sequence[list[str]]) -> list[int]:
        """Return how many of the hypotheses sound like each, itself included."""
        sounds = [tuple(map(self._syllables.get, words, words)) for words in hypotheses]
        counts = Counter(sounds)
        return [counts[sound] for sound in sounds]
