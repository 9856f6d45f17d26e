"""The weights that add up a hypothesis's scores."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

LARGEST_WEIGHT = 1e9


@dataclass(frozen=True)
class Weights:
    """What each feature of a hypothesis adds to the recogniser's score.

    Args:
        lm_weight: Multiplies the model's natural log-probability.
        length_bonus: Added for each Han character and each other word.
        unknown_penalty: Subtracted for each token outside the model's vocabulary.
        hotword_bonus: Added for each hotword.
        rarity_bonus: Multiplies how rare the tokens are, in nats.
        novelty_penalty: Subtracted for each run of two or three tokens that training never saw.
    """

    lm_weight: float
    length_bonus: float = 0.0
    unknown_penalty: float = 0.0
    hotword_bonus: float = 2.0
    rarity_bonus: float = 0.0
    novelty_penalty: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = 0 if name == "lm_weight" else -LARGEST_WEIGHT
            if not least <= value <= LARGEST_WEIGHT:
                raise InputError(
                    f"--{name.replace('_', '-')} must be a number from {least:g} to "
                    f"{LARGEST_WEIGHT:g}, not {value}."
                )

    def vector(self) -> NDArray[np.float64]:
        """Return [7]: the weight of each column of the features, the recogniser's score first."""
        return np.array([1.0, *astuple(self)])
