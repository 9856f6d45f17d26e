"""An N-best list, whichever tool wrote it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

# Stands for the -inf that decoders pad a beam with, which JSON cannot hold.
LOWEST_SCORE = -1e30
_NOTHING: Mapping[str, object] = MappingProxyType({})


class Hypothesis(NamedTuple):
    """A transcript and the recogniser's score for it. Higher is better.

    `fields` is whatever else the file said about it, which is written back unchanged.
    """

    text: str
    score: float
    fields: Mapping[str, object] = _NOTHING


class Utterance(NamedTuple):
    """The hypotheses for one stretch of speech. `context` is text that came before it."""

    id: str
    hypotheses: Sequence[Hypothesis]
    reference: str | None = None
    context: str | None = None
    fields: Mapping[str, object] = _NOTHING

    @property
    def first_pass(self) -> int:
        """The index of the recogniser's own choice, or 0 if there are no hypotheses."""
        scores = [hypothesis.score for hypothesis in self.hypotheses]
        return scores.index(max(scores)) if scores else 0

    def text(self, index: int) -> str:
        """Return a hypothesis's text. An empty list stands for an empty transcript."""
        return self.hypotheses[index].text if self.hypotheses else ""
