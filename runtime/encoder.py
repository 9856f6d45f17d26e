"""Callers' text and ids, checked and turned into the tokens that a scorer takes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError
from .scorer import Token
from .text.characters import MARKER
from .text.tokenizer import Tokenizer
from .vocabulary import END, UNKNOWN, UNKNOWN_TOKEN, Vocabulary


class Encoder:
    """Encodes text. An unknown word comes with a *charge*: ln P(its spelling | `<unk>`)."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: Vocabulary, *, spells: bool) -> None:
        self.tokenizer, self.vocabulary = tokenizer, vocabulary
        self._spells = spells
        self._size = len(vocabulary)

    def tokenize(self, text: str) -> list[str]:
        """Return the normalised words of one sequence."""
        if not isinstance(text, str):
            raise InputError(f"Expected text, not {text!r:.60}.")
        return self.tokenizer.tokenize(text)

    def encode(self, words: list[str]) -> tuple[list[Token], float]:
        """Return the tokens of normalised words, and the sum of their charges."""
        tokens: list[Token] = self.vocabulary.encode(words)  # type: ignore[assignment]
        charge, place = 0.0, -1
        for _ in range(tokens.count(UNKNOWN)):
            place = tokens.index(UNKNOWN, place + 1)
            charge += self.vocabulary.unknown_log_prob(words[place])
            if self._spells and words[place] != UNKNOWN_TOKEN:
                tokens[place] = words[place]
        return tokens, charge

    def encode_context(self, context: str) -> list[Token]:
        """Return the tokens of a context. A newline ends a sentence, if one has begun."""
        if not isinstance(context, str):
            raise InputError(f"Expected text as the context, not {context!r:.60}.")
        tokens: list[Token] = []
        for line in context.split("\n"):
            if tokens and tokens[-1] != END:
                tokens.append(END)
            tokens += self.encode(self.tokenize(line))[0]
        return tokens

    def encode_one(self, token: str | int | np.integer) -> tuple[Token | None, float]:
        """Return one token and its charge, or None for text that normalisation drops."""
        if not isinstance(token, str):
            if isinstance(token, (int, np.integer)) and 0 <= token < self._size:
                return int(token), 0.0
            raise self._bad_id(token)
        if (known := self.vocabulary.ids.get(token, UNKNOWN)) != UNKNOWN:
            return known, 0.0
        words = self.tokenizer.tokenize(token)
        if self.tokenizer.settings.marks_words:
            # A piece given alone begins a word only if it says so itself.
            piece = self.tokenizer.normalize(token)
            if piece in self.vocabulary.ids or words == [MARKER, piece]:
                words = [piece]
        if len(words) > 1 or not token.strip():
            raise InputError(f"{token!r:.60} is {len(words)} tokens, not one. Use feed for text.")
        tokens, charge = self.encode(words)
        return tokens[0] if tokens else None, charge

    def check_ids(self, ids: ArrayLike) -> NDArray[np.int64]:
        """Return `ids` as an array, if they are all ids of this model."""
        array = np.asarray(ids)
        if array.size and array.dtype.kind not in "iu":
            raise self._bad_id(array.ravel().tolist()[0])
        if array.size and not 0 <= array.min() <= array.max() < self._size:
            raise self._bad_id(array[(array < 0) | (array >= self._size)].item(0))
        return array.astype(np.int64, copy=False)

    @staticmethod
    def is_unknown(token: Token) -> bool:
        """Whether `token` stands for a word outside the vocabulary."""
        return token == UNKNOWN or isinstance(token, str)

    def _bad_id(self, value: object) -> InputError:
        return InputError(
            f"Token id {value!r:.60} is not a whole number from 0 to {self._size - 1}."
        )
