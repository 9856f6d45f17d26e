"""Speech recognition: rescoring N-best lists. The adapters for decoders are imported by name."""

from .error_rates import Report
from .formats import read_nbest
from .hotwords import read_hotwords
from .rescoring.files import rescore
from .rescoring.rescorer import Ranking, Rescorer
from .rescoring.weights import Weights
from .transcripts import Hypothesis, Utterance

__all__ = [
    "Hypothesis",
    "Ranking",
    "Report",
    "Rescorer",
    "Utterance",
    "Weights",
    "read_hotwords",
    "read_nbest",
    "rescore",
]
