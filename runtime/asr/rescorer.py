"""`Rescorer`: reranking N-best lists with a language model."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields
from typing import NamedTuple

from ..model import LanguageModel
from .features import measure
from .hotwords import Hotwords
from .nbest import Hypothesis, Utterance
from .tuning import tune
from .weights import Weights

TUNED = tuple(field.name for field in fields(Weights) if field.name != "hotword_bonus")


class Ranking(NamedTuple):
    """An utterance, and each hypothesis's log-probability and total, in the utterance's order."""

    utterance: Utterance
    log_probs: list[float]
    totals: list[float]

    @property
    def order(self) -> list[int]:
        """The indices of the hypotheses, best first. Equals keep their places."""
        return sorted(range(len(self.totals)), key=self.totals.__getitem__, reverse=True)

    @property
    def winner(self) -> int:
        """The index of the best hypothesis, or 0 if there are none."""
        return self.totals.index(max(self.totals)) if self.totals else 0

    @property
    def text(self) -> str:
        """The best transcript."""
        return self.utterance.text(self.winner)


class Rescorer:
    """Reranks lists by the recogniser's score plus the features that `weights` describes.

    Args:
        hotwords: Names and phrases to favour.
        carry: Score each utterance after those before it, as parts of one recording.
    """

    def __init__(
        self,
        lm: LanguageModel,
        weights: Weights,
        *,
        hotwords: Iterable[str] = (),
        carry: bool = False,
    ) -> None:
        self.lm, self.weights = lm, weights
        self._hotwords = Hotwords(lm, hotwords)
        self._carry = carry

    def tune(self, utterances: Iterable[Utterance], free: Collection[str] = TUNED) -> Weights:
        """Set the weights named in `free` from utterances with references, and return them all."""
        batches = measure(self.lm, utterances, self._hotwords, carry=self._carry)
        self.weights = tune(batches, self.weights, free)
        return self.weights

    def rerank(self, utterances: Iterable[Utterance]) -> Iterator[Ranking]:
        """Yield a ranking for each utterance in turn, reading a batch ahead."""
        vector = self.weights.vector()
        for batch, features, own in measure(self.lm, utterances, self._hotwords, carry=self._carry):
            # Not a matrix product, whose rounding may depend on a row's place in the batch.
            log_probs, totals = own.tolist(), (features * vector).sum(1).tolist()
            end = 0
            for utterance in batch:
                first, end = end, end + len(utterance.hypotheses)
                yield Ranking(utterance, log_probs[first:end], totals[first:end])

    def best(self, hypotheses: Iterable[tuple[str, float]], *, context: str = "") -> str:
        """Return the best of one utterance's (text, score) pairs."""
        utterance = Utterance("", [Hypothesis(*pair) for pair in hypotheses], context=context)
        return next(self.rerank([utterance])).text
