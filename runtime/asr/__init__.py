"""Speech recognition: decoding and rescoring. Other decoders' adapters are imported by name."""

from .ctc.decoder import CtcDecoder, CtcStream
from .ctc.files import DecodingReport, decode
from .ctc.paths import TimedWord, Transcript
from .error_rates import Report
from .formats import read_nbest
from .hotwords import read_hotwords
from .rescoring.files import rescore
from .rescoring.rescorer import Ranking, Rescorer
from .rescoring.weights import Weights
from .transcripts import Hypothesis, Utterance

__all__ = [
    "CtcDecoder",
    "CtcStream",
    "DecodingReport",
    "Hypothesis",
    "Ranking",
    "Report",
    "Rescorer",
    "TimedWord",
    "Transcript",
    "Utterance",
    "Weights",
    "decode",
    "read_hotwords",
    "read_nbest",
    "rescore",
]
