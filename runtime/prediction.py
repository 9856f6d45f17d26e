"""The likeliest next words."""

from typing import NamedTuple

from .encoder import Encoder
from .errors import InputError
from .sampling import likeliest
from .scorer import Scorer
from .state import State
from .vocabulary import FIRST_WORD


class Candidate(NamedTuple):
    """A word in its usual spelling, and its natural log-probability."""

    text: str
    log_prob: float


class Predictor:
    """Ranks the vocabulary's tokens."""

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        self._scorer, self._encoder = scorer, encoder

    def predict(self, state: State, k: int, prefix: str) -> list[Candidate]:
        """Return the `k` likeliest tokens that begin with `prefix`."""
        if k < 1:
            raise InputError(f"k must be 1 or more, not {k}.")
        vocabulary = self._encoder.vocabulary
        prefix = self._encoder.tokenizer.normalize(prefix)
        ids = [i for t, i in vocabulary.ids.items() if i >= FIRST_WORD and t.startswith(prefix)]
        if not ids:
            return []
        log_probs = self._scorer.engine.log_probs(self._scorer.values([state]))[:, ids]
        best = likeliest(log_probs, min(k, len(ids)))[0]
        return [Candidate(vocabulary.spelling(ids[i]), float(log_probs[0, i])) for i in best]
