"""Callers' text and ids, checked and turned into the tokens that a scorer takes."""

import re
from collections.abc import Sequence
from itertools import chain, compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arguments import bad_index, indices, listed, string
from ..errors import InputError
from ..lazy import lazy
from ..text.characters import MARKER
from ..text.shorthand import TITLES
from ..text.tokenizer import Tokenizer
from .ids import (
    END,
    FIRST_WORD,
    UNKNOWN,
    UNKNOWN_TOKEN,
    Ids,
    Token,
    Tokens,
    Vocabulary,
    token_array,
)
from .sequences import Sequences

# `PlainWords` holds only so many of the commonest words. Others are looked up one by one.
MOST_WORDS = 1 << 15
# A word's key is its bytes, as two integers. Longer words are not in the table.
KEY_BYTES = 16
_MASKS = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)
_MIXER = np.uint64(0x9E3779B97F4A7C15)

Keys = NDArray[np.uint64]
# Texts are tokenised in groups of this size, whose words still fit the processor's cache.
TEXTS_AT_ONCE = 64
# `PlainWords` is faster than a look-up for each word only in a batch of at least this many texts.
FEWEST_PLAIN = 128
_PLAIN = re.compile("[A-Za-z' ]*")
# The ids of some texts, how many each has, and the unknown words among them in order.
Found = tuple[Ids, Ids, list[str]]
# Tokens as a caller gives them, each as text or as an id.
TokenList = Sequence[str | int] | NDArray[Any]


class PlainWords:
    """Looks up the words of thousands of texts at once, in a hash table that is held in arrays.

    A *plain* word is one that the tokenizer leaves as it is. A text of nothing else is just its
    words, and most hypotheses of a recogniser are such texts.
    """

    def __init__(self, tokenizer: Tokenizer, vocabulary: Vocabulary) -> None:
        self._tokenizer, self._vocabulary = tokenizer, vocabulary
        self._folds = tokenizer.settings.case == "fold" and not tokenizer.settings.pretokenized
        words = {
            id_: word
            for id_, word in enumerate(vocabulary.first_tokens(MOST_WORDS))
            if id_ >= FIRST_WORD and len(word) < KEY_BYTES and self._is_plain(word)
        }
        self._shift = np.uint64(64 - min(len(words).bit_length() + 4, 18))
        places = 1 << 64 - int(self._shift)
        self._ids = np.zeros(places, np.uint16)
        # No word has these keys, which the empty places point to.
        self._keys = np.full((2, MOST_WORDS), _MASKS[8])
        ids, (low, high) = np.array(list(words), np.int64), _cut(" ".join(words.values()))[2:]
        self._keys[:, ids] = low, high
        # Where two words want one place, the commoner is written last.
        self._ids[self._places(low, high)[::-1]] = ids[::-1]

    def find(self, texts: Sequence[str]) -> tuple[Ids, Ids, dict[int, str], list[int]] | None:
        """Look up all that stands between spaces, or return None if that cannot be done.

        Returns the ids, their number in each text, the unknown words by place, and the texts for
        which none of this holds, as they have a word that is not plain.
        """
        line = " ".join(texts).encode("ascii", "replace").decode()
        if "\0" in line:  # A key cannot tell that from its padding.
            return None
        line = line.lower() if self._folds else line
        starts, ends, low, high = _cut(line)
        ids = self._ids.take(self._places(low, high)).astype(np.int64)
        missed = ((self._keys[0].take(ids) != low) | (self._keys[1].take(ids) != high)).nonzero()[0]
        text_ends = (np.fromiter(map(len, texts), np.int64, len(texts)) + 1).cumsum()
        bounds = starts.searchsorted(text_ends)
        spans = map(slice, starts[missed].tolist(), ends[missed].tolist())
        words = list(map(line.__getitem__, spans))
        # The hypotheses of an utterance repeat its rare words. −1 marks a word that is not plain.
        text_id = self._vocabulary.text_id
        once = {word: text_id(word) if self._is_plain(word) else -1 for word in set(words)}
        ids[missed] = found = np.fromiter(map(once.__getitem__, words), np.int64, len(words))
        is_unknown = (found == UNKNOWN).tolist()
        unknown = dict(compress(zip(missed.tolist(), words, strict=True), is_unknown))
        others = sorted(set(bounds.searchsorted(missed[found < 0], "right").tolist()))
        return ids, np.diff(bounds, prepend=0), unknown, others

    def _is_plain(self, word: str) -> bool:
        if not word.isascii():
            return False
        if self._tokenizer.settings.pretokenized:
            # A question mark may stand for a character that is not ASCII.
            return word.isprintable() and "?" not in word and " " not in word
        if word.isalpha():
            return word.lower() not in TITLES
        parts = word.lower().split("'")
        is_contraction = len(parts) == 2 and all(p.isalpha() and p not in TITLES for p in parts)
        return is_contraction and self._tokenizer.tokenize(word) == [word]

    def _places(self, low: Keys, high: Keys) -> Ids:
        return ((low + high) * _MIXER >> self._shift).view(np.int64)


def _cut(line: str) -> tuple[Ids, Ids, Keys, Keys]:
    """Return where each word of an ASCII line starts and ends, and the two halves of its key."""
    data = f" {line}{' ' * KEY_BYTES}".encode()
    is_space = np.frombuffer(data, np.uint8) == ord(" ")
    starts, ends = (is_space[1:] != is_space[:-1]).nonzero()[0].reshape(-1, 2).T.copy()
    # The eight bytes from each place on, as one number.
    eights = np.ndarray(len(data) - 8, "<u8", data, offset=1, strides=1)
    lengths = ends - starts
    low, high = eights[starts] & _MASKS.take(lengths, mode="clip"), np.zeros(len(starts), np.uint64)
    long = (lengths > 8).nonzero()[0]
    high[long] = eights[starts[long] + 8] & _MASKS.take(lengths[long] - 8, mode="clip")
    return starts, ends, low, high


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
        once = {word: self.vocabulary.unknown_log_prob(word) for word in set(unknown)}
        charges = list(map(once.__getitem__, unknown))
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
        """Apply `encode_one` to each of `tokens`.

        Returns:
            A new array of the tokens, without those that normalisation drops, such as a comma.
            The charge for each of the given tokens.
            The places of those that were kept, or None if all were.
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
