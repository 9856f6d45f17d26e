"""Whole-sentence pinyin input. docs/pinyin.md describes the search.

A key passes through these modules in turn:

    input       `PinyinInput`, which holds the keys, the cursor and the context
    spelling    the syllables that a few keys may stand for
    lattice     all the ways to read the whole string of keys
    search      a beam search for the best Chinese text along the lattice
    candidates  the list that the user chooses from

Two terms recur. A *unit* is a character with one of its syllables, such as 行 read as `hang`.
A *literal* is some keys that stand for themselves: an English word, a number or a mark.
"""

from .candidates import PinyinCandidate
from .input import PinyinInput
from .layouts import LAYOUTS
from .spelling import FUZZY_PAIRS

__all__ = ["FUZZY_PAIRS", "LAYOUTS", "PinyinCandidate", "PinyinInput"]
