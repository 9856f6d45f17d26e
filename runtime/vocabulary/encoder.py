"""Callers' text and ids, checked and turned into the tokens that a scorer takes."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arguments import bad_index, indices, listed, string
from ..errors import InputError
from ..lazy import lazy
from ..text.characters import MARKER
from ..text.tokenizer import Tokenizer
from .ids import END, UNKNOWN, UNKNOWN_TOKEN, Ids, Token, Tokens, Vocabulary, token_array
from .plain_words import PlainWords
from .sequences import Sequences

# The words of so many texts stay in the processor's cache until they are looked up.
TEXTS_AT_ONCE = 64
# From so many texts, looking their words up in arrays is faster.
FEWEST_PLAIN = 128
_PLAIN = re.compile("[A-Za-z' ]*")
# The ids of some texts, how many each has, and the unknown words among them in order.
Found = tuple[Ids, Ids, list[str]]
# Tokens as a caller gives them, each as text or as an id.
TokenList = Sequence[str | int] | NDArray[Any]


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
        """Return the tokens of texts, and each text's charge."""
        ids, lengths, unknown = self._look_up_plain(texts) or self._look_up(texts)
        if not unknown:
            return Sequences(ids, lengths), np.zeros(len(texts))
        places = (ids == UNKNOWN).nonzero()[0]
        charges = list(map(self.vocabulary.unknown_log_prob, unknown))
        rows = lengths.cumsum().searchsorted(places, "right")
        if self._spells:
            ids = ids.astype(object)
            ids[places] = token_array([w if self._is_spelled(w) else UNKNOWN for w in unknown])
        totals = np.bincount(rows, charges, len(texts)).astype(np.float64, copy=False)
        return Sequences(ids, lengths), totals

    def encode_context(self, context: str) -> list[Token]:
        """Return the tokens of a context. A newline ends a sentence, if one has begun."""
        tokens: list[Token] = []
        for line in string(context, "context").split("\n"):
            if tokens and tokens[-1] != END:
                tokens.append(END)
            tokens += self.encode(self.tokenize(line))[0]
        return tokens

    def encode_one(self, token: str | int | np.integer) -> tuple[Token | None, float]:
        """Return one token and its charge, or None for text that normalisation drops."""
        if not isinstance(token, str):
            if isinstance(token, (int, np.integer)) and 0 <= token < self._size:
                return int(token), 0.0
            raise bad_index(token, self._size, "Token id")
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

    def encode_each(self, tokens: TokenList) -> tuple[Tokens, NDArray[np.float64], Ids | None]:
        """`encode_one` for many: return new tokens, the charges of all, and which have a token.

        The last is None unless normalisation drops some, whose tokens are then left out.
        """
        if isinstance(tokens, np.ndarray) and tokens.dtype.kind in "iu" and tokens.ndim == 1:
            return self.check_ids(tokens), np.zeros(len(tokens)), None
        given: list[Any] = listed(tokens, "tokens")
        kinds, charges = set(map(type, given)), np.zeros(len(given))
        if kinds == {int}:
            return self.check_ids(given), charges, None
        own: list[Any] = self.vocabulary.encode(given) if kinds == {str} else [UNKNOWN] * len(given)
        if UNKNOWN not in own:
            return np.array(own, np.int64), charges, None
        for row in [row for row, token in enumerate(own) if token == UNKNOWN]:
            own[row], charges[row] = self.encode_one(given[row])
        if None not in own:
            return token_array(own), charges, None
        rows = np.flatnonzero([token is not None for token in own])
        return token_array([own[row] for row in rows]), charges, rows

    def check_ids(self, ids: ArrayLike) -> Ids:
        """Return `ids` as a new array, if they are all ids of this model."""
        return indices(ids, self._size, "Token id")

    def check_candidates(self, candidates: ArrayLike, rows: int) -> Ids:
        """Return the ids [K] or [B, K] that so many rows are asked about."""
        ids = self.check_ids(candidates)
        if ids.ndim not in (1, 2) or (ids.ndim == 2 and len(ids) != rows):
            raise InputError(f"candidates must be [K] or [{rows}, K], not {list(ids.shape)}.")
        return ids

    @staticmethod
    def is_unknown(token: Token) -> bool:
        """Whether `token` stands for a word outside the vocabulary."""
        return token == UNKNOWN or isinstance(token, str)

    def _look_up(self, texts: Sequence[str]) -> Found:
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
        return np.concatenate(blocks), np.array(lengths, np.int64), unknown

    def _look_up_plain(self, texts: Sequence[str]) -> Found | None:
        """`_look_up`, several times as fast, for many texts that seem to be mostly plain words."""
        if len(texts) < FEWEST_PLAIN or self.tokenizer.settings.marks_words:
            return None
        if set(map(type, texts)) != {str}:
            return None
        sample = "".join(texts[:: len(texts) // 8])
        seems_plain = self.tokenizer.settings.pretokenized or _PLAIN.fullmatch(sample)
        if not (sample.isascii() and seems_plain and (found := self._plain_words.find(texts))):
            return None
        ids, lengths, unknown, rows = found
        if not rows:
            return ids, lengths, list(unknown.values())
        # Put the other texts' tokens in place of what was found for them.
        other_ids, other_lengths, other_unknown = self._look_up([texts[row] for row in rows])
        is_plain = np.ones(len(texts), np.bool_)
        is_plain[rows] = False
        kept = is_plain.repeat(lengths)
        lengths[rows] = other_lengths
        from_plain = is_plain.repeat(lengths)
        merged = np.empty(len(from_plain), np.int64)
        merged[from_plain], merged[~from_plain] = ids[kept], other_ids
        sources = iter(other_unknown), (word for place, word in unknown.items() if kept[place])
        return (
            merged,
            lengths,
            [next(sources[own]) for own in from_plain[merged == UNKNOWN].tolist()],
        )

    @lazy
    def _plain_words(self) -> PlainWords:
        return PlainWords(self.tokenizer, self.vocabulary)

    def _is_spelled(self, unknown_word: str) -> bool:
        return self._spells and unknown_word != UNKNOWN_TOKEN
