"""Input methods: pinyin conversion, word completion and correction, which learn from the user."""

from .completion import Completer, Correction
from .memory import UserMemory
from .pinyin import FUZZY_PAIRS, LAYOUTS, PinyinCandidate, PinyinInput
from .session import Reply, Session, Sessions

__all__ = [
    "FUZZY_PAIRS",
    "LAYOUTS",
    "Completer",
    "Correction",
    "PinyinCandidate",
    "PinyinInput",
    "Reply",
    "Session",
    "Sessions",
    "UserMemory",
]
