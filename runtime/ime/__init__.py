"""Input methods: pinyin conversion and word completion that learn from the user."""

from .completion import Completer, Correction
from .memory import UserMemory
from .pinyin import FUZZY_PAIRS, LAYOUTS, PinyinCandidate, PinyinInput

__all__ = [
    "FUZZY_PAIRS",
    "LAYOUTS",
    "Completer",
    "Correction",
    "PinyinCandidate",
    "PinyinInput",
    "UserMemory",
]
