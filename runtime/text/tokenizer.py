"""Text to tokens. docs/text.md gives the rules."""

import unicodedata
from typing import Any, Self

from ..errors import InputError
from ..lazy import lazy
from .characters import HAN, compiled, drop_control, fold_apostrophes, fold_width, has_han
from .chinese import LongestMatch, convert_script, load_jieba
from .numbers import spell_numbers
from .pieces import PieceSplitter, Subwords
from .settings import UNSTATED, TextSettings
from .shorthand import TITLES
from .words import COMMON_HAN, WordSplitter


class Tokenizer:
    """Thread-safe and picklable. It loads nothing heavy before it meets text that needs it."""

    def __init__(self, settings: TextSettings) -> None:
        self.settings = settings
        self._marks_words = settings.marks_words
        # What `tokenize` may take for granted in the commonest texts, which need no rule.
        self._folds = settings.case == "fold"
        by_words = not (settings.marks_words or settings.pretokenized)
        self._splits_plainly = by_words and self._folds
        self._lists_han = by_words and settings.tokens == "auto" and settings.script == "keep"
        self._titles = frozenset(TITLES if settings.numbers == "spell" else ())
        self._words = WordSplitter(
            punctuation=settings.punctuation == "keep",
            contractions=settings.contractions == "keep" or settings.marks_words,
            han_runs=settings.tokens != "auto",
        )

    def __reduce__(self) -> tuple[type[Self], tuple[TextSettings]]:
        return type(self), (self.settings,)

    def tokenize(self, text: str) -> list[str]:
        """Return the normalised tokens of one sequence."""
        if text.isascii():
            words = self._words.split_plain(text) if self._splits_plainly else None
            if words and (not self._titles or self._titles.isdisjoint(words)):
                return words
        elif self._lists_han and compiled(f"[{COMMON_HAN}]+").fullmatch(text):
            return list(text)
        if self._marks_words:
            return self._pieces.split(self.prepare(text))
        if self.settings.pretokenized:
            return self._split_pretokenized(text)
        text = self._rewrite(text)
        is_spelled = self._titles and self._splits_plainly and text.isascii()
        words = (is_spelled and self._words.split_plain(text)) or self._words.split(text)
        return self._segment(words) if self.settings.tokens == "word" else words

    def normalize(self, text: str) -> str:
        """Fold case, width, apostrophes and script, as for a half-typed word or a single token."""
        settings = self.settings
        if settings.pretokenized:
            return text
        if settings.control_characters == "drop" and not text.isprintable():
            text = drop_control(text)
        if self._folds:
            text = text.lower()
        if text.isascii():
            return text
        if settings.width == "fold":
            text = fold_width(text)
        text = unicodedata.normalize("NFC", fold_apostrophes(text))
        if settings.script == "keep":
            return text
        return convert_script(text, settings.script, spare_names=settings.language != UNSTATED)

    def prepare(self, text: str) -> str:
        """Return the line of a prepared corpus: spaced tokens, or words not yet cut into pieces."""
        if self.settings.pretokenized:
            return " ".join(text.split())
        if not self._marks_words:
            return " ".join(self.tokenize(text))
        split = str.split if self.settings.punctuation == "keep" else self._words.split
        return " ".join(split(self._rewrite(text)))

    def split_prepared(self, line: str) -> list[str]:
        """Return the tokens of the text that `prepare` made `line` from."""
        return self._pieces.split(line) if self._marks_words else line.split()

    @lazy
    def subwords(self) -> Subwords:
        settings = self.settings
        if not settings.subword_model:
            raise InputError("Subword tokens need a SentencePiece model. Give --subword-model.")
        folded = settings.case == "fold" and not settings.pretokenized
        return Subwords(settings.subword_model, folded=folded)

    def _rewrite(self, text: str) -> str:
        text, settings = self.normalize(text), self.settings
        return spell_numbers(text, settings.language) if settings.numbers == "spell" else text

    def _segment(self, words: list[str]) -> list[str]:
        if not has_han("".join(words)):
            return words
        # Without the HMM, a name that the dictionary lacks becomes characters that a model knows.
        cut = self._jieba.cut
        return [
            part for word in words for part in (cut(word, HMM=False) if has_han(word) else [word])
        ]

    def _split_pretokenized(self, text: str) -> list[str]:
        words = text.split()
        if not self.settings.user_words or compiled(rf"[{HAN}]\s+[{HAN}]").search(text):
            return words
        cut = self._longest_match.split
        return [part for word in words for part in (cut(word) if has_han(word) else [word])]

    @lazy
    def _pieces(self) -> PieceSplitter:
        return PieceSplitter(list if self.settings.tokens == "char" else self.subwords.cut)

    @lazy
    def _jieba(self) -> Any:
        return load_jieba(tuple(map(self.normalize, self.settings.user_words)))

    @lazy
    def _longest_match(self) -> LongestMatch:
        return LongestMatch(self.settings.user_words)
