"""Callers' text and ids, checked and turned into the tokens that a scorer takes."""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..scorer import Token
from ..text.characters import MARKER
from ..text.tokenizer import Tokenizer
from .ids import END, UNKNOWN, UNKNOWN_TOKEN, Vocabulary
from .sequences import Sequences

# The words of so many texts stay in the processor's cache until they are looked up.
TEXTS_AT_ONCE = 64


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
            if self._is_spelled(words[place]):
                tokens[place] = words[place]
        return tokens, charge

    def encode_batch(self, texts: Sequence[str]) -> tuple[Sequences, NDArray[np.float64]]:
        """Return the ids of texts, and each text's charge."""
        blocks = [np.empty(0, np.int64)]
        lengths: list[int] = []
        unknown: list[str] = []
        for first in range(0, len(texts), TEXTS_AT_ONCE):
            sentences = list(map(self.tokenize, texts[first : first + TEXTS_AT_ONCE]))
            lengths += map(len, sentences)
            words = list(chain.from_iterable(sentences))
            found = map(self.vocabulary.text_id, words)
            blocks.append(np.fromiter(found, np.int64, len(words)))
            unknown += map(words.__getitem__, (blocks[-1] == UNKNOWN).nonzero()[0].tolist())
        ids, counts = np.concatenate(blocks), np.array(lengths, np.int64)
        if not unknown:
            return Sequences(ids, counts), np.zeros(len(texts))
        places = (ids == UNKNOWN).nonzero()[0]
        charges = list(map(self.vocabulary.unknown_log_prob, unknown))
        rows = counts.cumsum().searchsorted(places, "right")
        if unseen := [word for word in dict.fromkeys(unknown) if self._is_spelled(word)]:
            numbers = {word: id_ for id_, word in enumerate(unseen, self._size)}
            ids[places] = list(map(numbers.get, unknown, repeat(UNKNOWN)))
        totals = np.bincount(rows, charges, len(texts)).astype(np.float64, copy=False)
        return Sequences(ids, counts, unseen), totals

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
        if (known := self.vocabulary.text_id(token)) != UNKNOWN:
            return known, 0.0
        words = self.tokenizer.tokenize(token)
        if self.tokenizer.settings.marks_words:
            # A piece given alone begins a word only if it says so itself.
            piece = self.tokenizer.normalize(token)
            is_token = piece == UNKNOWN_TOKEN or self.vocabulary.text_id(piece) != UNKNOWN
            if is_token or words == [MARKER, piece]:
                words = [piece]
        if len(words) > 1 or not token.strip():
            raise InputError(f"{token!r:.60} is {len(words)} tokens, not one. Use feed for text.")
        tokens, charge = self.encode(words)
        return tokens[0] if tokens else None, charge

    def encode_each(
        self, tokens: Sequence[str | int] | NDArray[np.integer]
    ) -> tuple[list[Token | None], NDArray[np.float64]]:
        """`encode_one` for many tokens."""
        given: list[Any] = tokens.tolist() if isinstance(tokens, np.ndarray) else list(tokens)
        kinds, charges = set(map(type, given)), np.zeros(len(given))
        if kinds == {int} and min(given) >= 0 and max(given) < self._size:
            return given, charges
        own: list[Token | None] = [UNKNOWN] * len(given)
        if kinds == {str}:
            own[:] = self.vocabulary.encode(given)
        for row in [row for row, token in enumerate(own) if token == UNKNOWN]:
            own[row], charges[row] = self.encode_one(given[row])
        return own, charges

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

    def _is_spelled(self, unknown_word: str) -> bool:
        return self._spells and unknown_word != UNKNOWN_TOKEN

    def _bad_id(self, value: object) -> InputError:
        return InputError(
            f"Token id {value!r:.60} is not a whole number from 0 to {self._size - 1}."
        )
