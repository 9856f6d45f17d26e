"""Looking up the words of thousands of texts at once, with no Python for each word.

A *plain* word is one that the tokenizer leaves as it is. A text of nothing else is just its words,
and most hypotheses of a recogniser are such texts.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..text.shorthand import TITLES
from ..text.tokenizer import Tokenizer
from .ids import FIRST_WORD, UNKNOWN, Ids, Vocabulary

# The table has the commonest words, in far more places than words. Others are looked up one by one.
MOST_WORDS = 1 << 15
# A word's key is its bytes, as two integers. Longer words are not in the table.
KEY_BYTES = 16
_MASKS = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)
_MIXER = np.uint64(0x9E3779B97F4A7C15)

Keys = NDArray[np.uint64]


class PlainWords:
    """A hash table of a word model's plain words, held in arrays."""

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
        unknown: dict[int, str] = {}
        odd: list[int] = []
        spans = missed.tolist(), starts[missed].tolist(), ends[missed].tolist()
        for place, start, end in zip(*spans, strict=True):
            if not self._is_plain(word := line[start:end]):
                odd.append(place)
            elif (id_ := self._vocabulary.text_id(word)) == UNKNOWN:
                ids[place], unknown[place] = UNKNOWN, word
            else:
                ids[place] = id_
        others = sorted(set(bounds.searchsorted(odd, "right").tolist()))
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
