"""Whole-sentence pinyin input. docs/pinyin.md describes the search.

Keys are read as syllables (spelling), which form a lattice (lattice). A beam search scores the
ways through it (search), and the results become a list (candidates) for `PinyinInput` (input).
"""

from .candidates import PinyinCandidate
from .input import PinyinInput
from .layouts import LAYOUTS
from .spelling import FUZZY_PAIRS

__all__ = ["FUZZY_PAIRS", "LAYOUTS", "PinyinCandidate", "PinyinInput"]
