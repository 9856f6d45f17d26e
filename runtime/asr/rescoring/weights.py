"""The weights that add up a hypothesis's scores."""

import json
from dataclasses import dataclass, fields
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...files.lines import read_whole

LARGEST_WEIGHT = 1e9
MOST_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Weights:
    """What each feature of a hypothesis adds to the recogniser's score.

    Args:
        lm_weight: Multiplies the model's natural log-probability.
        length_bonus: Added for each Han character and each other word.
        unknown_penalty: Subtracted for each token outside the model's vocabulary.
        hotword_bonus: Added for each hotword that has no bonus of its own.
        rarity_bonus: Multiplies how rare the tokens are, in nats.
        novelty_penalty: Subtracted for each run of tokens that the file's `seen` section lacks.
        homophone_bonus: Multiplies the logarithm of how many in the list sound the same.
        counts_weight: Multiplies the log-probability by the table of counts alone, if there is one.
        bigram_weight: The same, when the table sees only one token of context.
        rare_word_bonus: Like `rarity_bonus`, for the tokens beyond the commonest few thousand.
    """

    lm_weight: float
    length_bonus: float = 0.0
    unknown_penalty: float = 0.0
    hotword_bonus: float = 2.0
    rarity_bonus: float = 0.0
    novelty_penalty: float = 0.0
    homophone_bonus: float = 0.0
    counts_weight: float = 0.0
    bigram_weight: float = 0.0
    rare_word_bonus: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = 0 if name == "lm_weight" else -LARGEST_WEIGHT
            if not isinstance(value, Real) or not least <= float(value) <= LARGEST_WEIGHT:
                raise InputError(
                    f"--{name.replace('_', '-')} must be a number from {least:g} to "
                    f"{LARGEST_WEIGHT:g}, not {value!r:.60}."
                )
            object.__setattr__(self, name, float(value))

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read a file from `lmtool rescore --save-weights`."""
        text, names = read_whole(Path(path), MOST_FILE_BYTES), [f.name for f in fields(cls)]
        try:
            values = json.loads(text)
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict) or "lm_weight" not in values:
            raise InputError(f"{path} is not a file of weights. --save-weights writes one.")
        for name, value in values.items():
            if name not in names:
                raise InputError(f"{path}: {name!r:.60} is no weight. Use: {', '.join(names)}.")
            if type(value) not in (int, float):
                raise InputError(f"{path}: {name} should be a number, not {value!r:.60}.")
        return cls(**values)

    def to_json(self) -> str:
        """Return the text that `read` takes."""
        return json.dumps(vars(self), indent=2)

    def in_use(self) -> set[str]:
        """Return the names of the weights that are not 0."""
        return {name for name, value in vars(self).items() if value}

    def vector(self) -> NDArray[np.float64]:
        """Return the weight of each of the `COLUMNS`."""
        return np.array([1.0, *vars(self).values()])


# The weights of the model's log-probabilities: the whole model's, and its table's.
MODEL_WEIGHTS = "lm_weight", "counts_weight", "bigram_weight"
# The column of the features that each weight multiplies. The recogniser's score is the first.
COLUMNS = {"score": 0} | {field.name: column for column, field in enumerate(fields(Weights), 1)}
