"""Speech recognition: rescoring N-best lists. The adapters for decoders are imported by name."""

from .error_rates import Report
from .formats import read_nbest
from .hotwords import read_hotwords
from .nbest import Hypothesis, Utterance
from .rescorer import Ranking, Rescorer
from .rescoring import rescore
from .weights import Weights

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
