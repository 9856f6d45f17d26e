"""The vocabulary, seen as the parts that words are made of."""

import re
from enum import IntEnum
from functools import lru_cache

from ..lazy import lazy
from ..text.characters import MARKER, han_runs, has_han
from ..text.settings import TextSettings
from ..text.words import CLITIC
from ..vocabulary.ids import FIRST_WORD, Vocabulary
from ..vocabulary.prefixes import PrefixIndex
from .context import is_letter

# What is left of "don't" when contractions are split.
_NEGATED = re.compile(
    "(?i)(?:do|does|did|is|are|was|were|has|have|had|[cw]ould|should|must|might|need|ought|ai|sha)n"
)


# A Chinese phrase that is less likely than this to stop is half a word, and is not offered.
LEAST_PHRASE_ENDING, LEAST_WORD_ENDING = 0.35, 1e-6


class Role(IntEnum):
    OTHER = 0  # punctuation and control tokens
    WORD = 1
    STEM = 2  # a word that is nearly always followed by a clitic
    FIRST_PIECE = 3
    HAN = 4  # a character, which may begin or continue a phrase
    ENDING = 5  # a clitic, or a piece inside a word


class WordParts:
    """What each token can be in a word.

    Attributes:
        in_pieces: Whether the tokens are subwords or letters, and not words.
        roles: Each token's `Role`.
        texts: Each token in lower case, without the mark that begins a word.
        spell: Returns the usual spelling of the word that a tuple of tokens makes.
    """

    def __init__(self, vocabulary: Vocabulary, settings: TextSettings) -> None:
        self._vocabulary, self._settings = vocabulary, settings
        self.in_pieces = settings.marks_words
        tokens = vocabulary.tokens[FIRST_WORD:]
        self._in_characters = self.in_pieces or not any(len(t) > 1 and has_han(t) for t in tokens)
        self._splits_negation = "'t" in vocabulary or "'T" in vocabulary
        self.roles = [Role.OTHER] * FIRST_WORD + list(map(self._role, tokens))
        self.spell = lru_cache(maxsize=4096)(self._spell)
        self.texts = [token.removeprefix(MARKER).lower() for token in vocabulary.tokens]

    def _spell(self, tokens: tuple[int, ...]) -> str:
        first, *others = (self._vocabulary.spelling(t).removeprefix(MARKER) for t in tokens)
        rest = "".join(others)
        if first == "I" and rest[:1].islower() and self._settings.case == "fold":
            first = "i"  # The piece has its capital from the word "I".
        return self._settings.show(first + rest)

    @lazy
    def firsts(self) -> PrefixIndex:
        """The tokens with which a word may begin."""
        return self._index(Role.WORD, Role.STEM, Role.FIRST_PIECE, Role.HAN)

    @lazy
    def endings(self) -> PrefixIndex:
        """The tokens with which a word may go on."""
        return self._index(Role.ENDING)

    @lazy
    def characters(self) -> PrefixIndex:
        """The tokens with which a Chinese phrase may go on."""
        return self._index(Role.HAN)

    @lazy
    def most_going_on(self) -> list[float]:
        """For each token, how likely its word may be to go on, and still be offered as it is."""
        phrase, word = 1 - LEAST_PHRASE_ENDING, 1 - LEAST_WORD_ENDING
        return [
            0.0 if text[-1:] in "'" else phrase if role is Role.HAN else word
            for text, role in zip(self.texts, self.roles, strict=True)
        ]

    @lazy
    def is_upper_case(self) -> bool:
        """Whether all words are written in capitals, as in some recognisers' text."""
        common = tuple(range(FIRST_WORD, min(len(self.roles), 200)))
        return bool(common) and self.spell(common).isupper()

    def _index(self, *roles: Role) -> PrefixIndex:
        return PrefixIndex((self.texts[t], t) for t, role in enumerate(self.roles) if role in roles)

    def _role(self, token: str) -> Role:
        text = token.removeprefix(MARKER) if self.in_pieces else token
        if not text.isascii() and han_runs().fullmatch(text):
            return Role.HAN if self._in_characters else Role.WORD
        if self.in_pieces:
            if not all(is_letter(c) or c == "'" for c in text) or token.startswith(MARKER + "'"):
                return Role.OTHER
            return Role.ENDING if text == token else Role.FIRST_PIECE
        if "'" in text and CLITIC.fullmatch(text):
            return Role.ENDING
        if self._splits_negation and text[-1] in "nN" and _NEGATED.fullmatch(text):
            return Role.STEM
        is_marker = text[0] + text[-1] == "<>"
        return (
            Role.WORD
            if text[0].isalnum() or (any(map(str.isalnum, text)) and not is_marker)
            else Role.OTHER
        )
