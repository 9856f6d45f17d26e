"""What pinyin input derives from a model file, once for all the inputs that share the model."""

import math
import sys
import zlib
from base64 import b64decode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ...errors import ModelError
from ...model import LanguageModel
from ...text.characters import MARKER
from ...vocabulary.ids import END, Token
from .characters import character_model, han_tokens, rough_log_prob
from .lexicon import Lexicon, Readings

LONGEST_LATIN = 16
MOST_PAIRED = 8000


@dataclass(frozen=True)
class Weights:
    """The tuned numbers of the search. Scores and costs are in nats, like the model's own."""

    # A word of the dictionary scores word × ln P(word) − character × Σ ln P(character) − split.
    word: float = 0.13
    character: float = 0.1
    split: float = 0.5
    reading: float = 2.2  # × ln P(syllable | character), for a character that stands alone
    unseen_pair: float = 1.2  # the cost of two characters that the training text never joined
    # A conversion of all the keys gains ending × ln(P(the clause ends) + floor). Many people type
    # a word at a time, so the floor is 1 for one character, and falls with each to ending_floor.
    ending: float = 1.2
    ending_floor: float = 0.002
    ending_decay: float = 0.17

    # The costs of reading keys otherwise than as whole syllables.
    fuzzy: float = 2.0
    initial: float = 5.0
    late_initial: float = 3.0  # added to `initial` after whole syllables, as few people mix the two
    unfinished: float = 3.0
    abandoned: float = 9.0
    slip: float = 7.5
    neighbour: float = 1.0  # added to `slip` for a neighbouring key, since each key has several
    capital: float = 3.0
    tone: float = 11.0
    number: float = 1.0
    english: float = 3.0  # for a word with no capital
    abbreviation: float = 3.0  # more for each letter of such a word, if it has no vowel
    unknown_word: float = 9.0
    letter: float = 3.6  # of an unknown word

    # However unlikely a learned word is, it scores at least learned + floor_lift × its strength.
    learned: float = -18.0
    learned_character: float = -20.0
    floor_lift: float = 3.0
    lift: float = 0.7  # × its strength, added to the score that it has anyway
    # An imported word scores at least imported + imported_syllable × its syllables.
    imported: float = -18.0
    imported_syllable: float = -3.5

    # The lattice keeps an edge whose estimate is within so much of the best:
    exact_doubt: float = 11.0  # for a whole syllable after whole syllables,
    second_guess: float = 9.0  # for any other, where the keys can be read as whole syllables,
    doubt: float = 10.0  # and where they cannot.
    trusts_exact: bool = False  # whether whole syllables are never taken for a slip or English

    beam: int = 32  # conversions kept at each key
    margin: float = 9.0  # none is kept that is this far behind the best
    guess_margin: float = 4.0  # the same for slips and English, where whole syllables would do
    ending_margin: float = 3.0  # and for asking whether a clause may end
    # The model is not asked about a step that would need to score this much over its estimate:
    optimism: float = 4.0  # a syllable,
    slip_optimism: float = -1.0  # one whose first key slipped,
    english_optimism: float = 3.0  # or an English word.
    prospect: float = 0.2  # × what a word under way may yet gain, for these limits only
    history: int = 3  # Of the conversions that agree in this many last characters, one is kept.
    # The model is asked only about so many of its commonest tokens, which are 99.9% of a text and
    # a quarter of its work. A rarer character gains `rare_in_word` when it continues a word.
    common: int = 5000
    rare_in_word: float = 8.5
    slip_common: int = 2500
    slip_rows: int = 12  # conversions that a syllable whose first key slipped may follow


# For the files that have a table of pairs in place of a table of counts.
PAIRS_WEIGHTS = Weights(
    word=0.5,
    character=0.28,
    split=1.8,
    reading=1.0,
    beam=28,
    margin=10.5,
    prospect=0.35,
    history=3,
    ending=0.0,
    ending_margin=0.0,
    exact_doubt=math.inf,
    second_guess=16.0,
    guess_margin=math.inf,
    trusts_exact=True,
    late_initial=0.0,
    optimism=math.inf,
    common=sys.maxsize,
)


class Tables:
    """The readings, the dictionary and the model of characters, with scores worked out ahead.

    Attributes:
        known: The Han characters that the model can score.
        word_scores: What each node of the lexicon adds to a conversion, if a word ends there.
        prospects: For each first letter of the next syllable, what each unit may gain by
            beginning a word.
        syllable_shares: How common each syllable is.
    """

    def __init__(self, lm: LanguageModel, weights: Weights) -> None:
        if "readings" not in lm.file:
            raise ModelError(
                f"{lm.file.name} has no readings, so it cannot convert pinyin. "
                "Export a model that was trained on Chinese text, without --omit pinyin."
            )
        tokens, vocabulary = han_tokens(lm.vocabulary), lm.vocabulary
        self.known = frozenset("".join(text for text, _ in tokens))
        with lm.file.interpreting():
            self.readings = readings = Readings(lm.file.json("readings"), self.known)
            self.lexicon = Lexicon(lm.file.json("lexicon"), readings)
            has_pairs = "pairs" in lm.file
            self.pairs = Pairs(lm.file.json("pairs"), readings.characters) if has_pairs else None
        self.model = character_model(lm.scorer, tokens, readings.characters)
        self._encoder = lm.encoder
        self.tokens = lru_cache(maxsize=256)(self._tokens)
        self.endings = [END, *(vocabulary[mark] for mark in ",.!?，。！？" if mark in vocabulary)]
        self._vocabulary = vocabulary
        self.is_traditional = "們" in self.known and "们" not in self.known

        self.weights = weights
        self.word_scores = weights.word * self.lexicon.log_probs - weights.split
        self.word_scores -= weights.character * self.lexicon.sums(self.lexicon.unit_log_probs)
        self.word_scores[1 : len(readings.characters) + 1] += weights.reading * readings.log_shares
        prospects = self.lexicon.prospects(self.word_scores)
        self.prospects = {letter: weights.prospect * gains for letter, gains in prospects.items()}
        refunds = np.float32(weights.rare_in_word) * (self.model.ranks >= weights.common)
        self.word_scores += self.lexicon.sums(refunds, first=1)
        shares = np.exp(self.lexicon.unit_log_probs)
        # The floor is for a small model, which has few words and so knows little of any syllable.
        self.syllable_shares = {
            syllable: shares[low:high].sum().item() + 1e-4
            for syllable, (low, high) in readings.spans.items()
        }
        # Each word of Latin letters: its id, its rough ln P, and what it costs as an abbreviation.
        self.latin: dict[str, tuple[int, float, float]] = {}
        estimates = rough_log_prob(np.arange(1, len(vocabulary) + 1)).tolist()
        for token, number in reversed(vocabulary.ids.items()):
            if (word := token.removeprefix(MARKER).lower()).isascii() and word.isalpha():
                cost = weights.abbreviation * len(word) * set(word).isdisjoint("aeiou")
                self.latin[word] = number, estimates[number], cost
        self.spellers: dict[Any, Any] = {}  # by their options

    def _tokens(self, text: str) -> list[Token]:
        """Return the tokens that `text` has after a Han character, where numbers are Chinese."""
        encode = self._encoder.encode_context
        return encode(f"的 {text}")[len(encode("的")) :]

    def spelling(self, token: int) -> str:
        """Return a word as the corpus usually writes it."""
        return self._vocabulary.spelling(token).removeprefix(MARKER)


class Pairs:
    """Which characters were ever neighbours in the training text. Only version 1 files say."""

    def __init__(self, section: Mapping[str, str], characters: Sequence[str]) -> None:
        """`characters` are those of the units."""
        self._other = count = len(section["characters"])
        self._numbers = {
            character: number for number, character in enumerate(section["characters"])
        }
        if count > MOST_PAIRED:
            raise ValueError("too many characters")
        width = (count + 7) // 8
        try:
            data = zlib.decompressobj().decompress(b64decode(section["bits"]), count * width + 1)
        except zlib.error as error:
            raise ValueError(error) from None
        # A character that is not listed reads an empty row or column.
        self._bits = np.pad(np.frombuffer(data, np.uint8).reshape(count, width), [(0, 1), (0, 1)])
        columns = np.array([self._numbers.get(character, count) for character in characters])
        self._bytes, self._masks = columns >> 3, (128 >> (columns & 7)).astype(np.uint8)

    def unseen(self, texts: Sequence[str], low: int, high: int) -> NDArray[np.bool_]:
        """Return [B, high − low]: whether each unit never followed each text's last character."""
        rows = self._bits.take([self._numbers.get(text[-1:], self._other) for text in texts], 0)
        unseen: NDArray[np.bool_] = rows.take(self._bytes[low:high], 1) & self._masks[low:high] == 0
        return unseen


_loaded: WeakKeyDictionary[LanguageModel, Tables] = WeakKeyDictionary()


def tables_of(lm: LanguageModel) -> Tables:
    """Return the model's tables, which live as long as it does."""
    if lm not in _loaded:
        _loaded[lm] = Tables(lm, PAIRS_WEIGHTS if "pairs" in lm.file else Weights())
    return _loaded[lm]
