"""Speech recognition: decoding and rescoring. Other decoders' adapters are imported by name."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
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

# The layouts of N-best lists and lattices that `read_nbest` knows.
Format = Literal[
    "jsonl",
    "json",
    "vosk",
    "espnet",
    "espnet1",
    "kaldi",
    "nemo",
    "mlm-scoring",
    "kaldi-lattice",
    "slf",
]

_HOMES = {
    ".ctc.decoder": ("CtcDecoder", "CtcStream"),
    ".ctc.files": ("DecodingReport", "decode"),
    ".ctc.paths": ("TimedWord", "Transcript"),
    ".error_rates": ("Report",),
    ".formats": ("read_nbest",),
    ".hotwords": ("read_hotwords",),
    ".rescoring.files": ("rescore",),
    ".rescoring.rescorer": ("Ranking", "Rescorer"),
    ".rescoring.weights": ("Weights",),
    ".transcripts": ("Hypothesis", "Utterance"),
}


def __getattr__(name: str) -> object:
    # On demand, so that an adapter loads no decoder, and `lmtool --help` does not wait for numpy.
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
