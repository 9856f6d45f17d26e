"""The graphs that sherpa-onnx loads as a language model, in a recogniser's own ids."""

from .graphs import SherpaTarget, sherpa_graph
from .symbols import Symbols, match_symbols
from .verification import verify_sherpa

__all__ = ["SherpaTarget", "Symbols", "match_symbols", "sherpa_graph", "verify_sherpa"]
