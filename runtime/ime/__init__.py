"""Input methods: pinyin conversion and word completion that learn from the user."""

from .candidates import PinyinCandidate
from .completion import Completer, Correction
from .memory import UserMemory
from .pinyin import PinyinInput
from .spelling import FUZZY_PAIRS

__all__ = ["FUZZY_PAIRS", "Completer", "Correction", "PinyinCandidate", "PinyinInput", "UserMemory"]
