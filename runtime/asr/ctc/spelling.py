"""Gathering labels into words, and estimating what a word will cost while it is being spelled."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...model import LanguageModel
from ...text.characters import has_han
from ...vocabulary.ids import END, FIRST_WORD, UNKNOWN, Token
from ..hotwords import Booster
from ..rescoring.features import rarities
from ..rescoring.weights import Weights
from ..transcripts import UNKNOWN_COST, split_words, word_splitter
from ..word_scorer import LONGEST_WORD, WordScorer
from .frames import BLANK
from .labels import BROKEN, join_bytes

# `LetterModel` sorts letters into 32 classes: the word boundary, all rare letters, and one for each
# common letter. Four classes of five bits then index its table of a million 4-grams.
ORDER, BITS = 4, 5
CLASSES, MASK = 1 << BITS, (1 << ORDER * BITS) - 1
BOUNDARY, RARE, FIRST_LETTER = range(3)
MOST_WORDS = 100_000


# In nats: about what `<unk>` costs in context.
UNKNOWN_TOKEN_COST = 5.0
# In context, a subword or a letter costs about this share of what its frequency suggests.
PIECE_SHARE = 0.5
# A spelling that has left the vocabulary pays this share of its penalty at once. With all of it,
# the beam drops a name for known words that fit its first letters and then fail.
EARLY_PENALTY_SHARE = 0.8
# In nats. A model without punctuation reads "did'" as "did", though few words are written so.
STRAY_APOSTROPHE_COST = 7.0
# Frequencies fall with the rank, and from about this one on with its square.
STEEPER_FROM = 8000
# The usual share of an adapted model's probability that comes from each domain.
DOMAIN_SHARE = 0.2
COMMON_TOKENS = 1000
MOST_REMEMBERED = 1 << 17

Key = TypeVar("Key")
Value = TypeVar("Value")


class LetterModel:
    """Witten-Bell 4-grams of letters, from a list in which each word counts once.

    It tells "crayfish" from "crfaysh", and charges a long word for its length. With one price for
    every unknown word, a wide beam would join the words after a name onto it for nothing.
    """

    def __init__(self, words: Sequence[str]) -> None:
        gap = "\0" * (ORDER - 1)
        text = f"{gap}{gap.join(words[:MOST_WORDS])}\0".encode("utf-32-le", "replace")
        points = np.frombuffer(text, np.uint32)
        counts = np.bincount(points)[1:]
        letters = (-counts).argsort(kind="stable")[: np.count_nonzero(counts)] + 1
        common = letters[: CLASSES - FIRST_LETTER]
        self._classes = {chr(point): n for n, point in enumerate(common.tolist(), FIRST_LETTER)}
        classes = np.full(len(counts) + 1, RARE)
        classes[0], classes[common] = BOUNDARY, np.arange(len(common)) + FIRST_LETTER
        windows = np.lib.stride_tricks.sliding_window_view(classes[points], ORDER)
        windows = windows[windows[:, -2:].any(1)]  # The rest lie in the gaps.
        grams = windows @ (CLASSES ** np.arange(ORDER)[::-1])
        seen = np.bincount(grams, minlength=CLASSES**ORDER).astype(np.float32)
        probabilities = np.full(CLASSES, 1 / CLASSES, np.float32)
        for order in range(1, ORDER + 1):
            own = seen.reshape(-1, *[CLASSES] * order).sum(0)
            kinds = np.maximum((own > 0).sum(-1, np.float32, keepdims=True), 1)
            probabilities = (own + kinds * probabilities) / (own.sum(-1, keepdims=True) + kinds)
        probabilities[..., RARE] /= len(letters) - len(common) + 1
        self._costs = (-np.log(probabilities)).ravel().data

    def cost(self, spelling: str, *, whole: bool) -> float:
        """Return -ln P that an unknown word is `spelling`, or unless `whole`, that it begins so."""
        costs, class_of, gram, cost = self._costs, self._classes.get, 0, 0.0
        for letter in spelling:
            gram = gram << BITS & MASK | class_of(letter, RARE)
            cost += costs[gram]
        return cost + costs[gram << BITS & MASK] if whole else cost


class Word(NamedTuple):
    """What the model scores at once: a word, a Han character, or the end of the sentence."""

    text: str
    tokens: list[Token]
    parts: tuple[str, ...]  # as hotwords are matched
    bonus: float  # for its length and its rarity, weighted
    penalty: float  # what it costs beyond the model's score for `tokens`, weighted
    surcharge: float  # the nats in `penalty` that rescoring would not charge, as for a spelling
    estimate: float  # of the log-probability of `tokens`, in no context


SENTENCE_END = Word("", [END], (), 0, 0.0, 0.0, 0.0)

# What a label does to a *spelling*, the text since the last finished word: the new spelling, the
# change in its estimated score, and the words that the label finishes.
Move = tuple[str, float, tuple[Word, ...]]


class Remembered(dict[Key, Value]):
    """A function's recent results. A hit is faster than one in `functools.lru_cache`."""

    def __init__(self, function: Callable[[Key], Value], most: int = MOST_REMEMBERED) -> None:
        self._function, self._most = function, most

    def __missing__(self, key: Key) -> Value:
        if len(self) >= self._most:
            self.clear()
        value = self[key] = self._function(key)
        return value


class Speller:
    """Works out what each label does to a half-spelled word, and remembers the answers.

    Attributes:
        moves: `moves[label][spelling]` is the `Move` that the label makes after that spelling.
        credits: The bonus that each spelling gets in advance, because it may become a hotword.
        letterless: The labels that add no letter: the blank, and those that separate words.
    """

    def __init__(
        self, lm: LanguageModel, texts: list[str], weights: Weights, booster: Booster
    ) -> None:
        self._lm, self._weights, self.booster = lm, weights, booster
        self.letterless = {BLANK, *(label for label, text in enumerate(texts) if text == " ")}
        self._penalty = weights.lm_weight * UNKNOWN_COST + weights.unknown_penalty
        self._split_words, self._span = word_splitter(lm.tokenizer), lm.vocabulary.prefixes.span
        self._split_finished = WordScorer(lm).split_finished
        self._words, self.credits = Remembered(self._word), Remembered(self._credit)
        self._estimates = Remembered(self._boosted if booster else self._estimate)
        most = max(4 * MOST_REMEMBERED // len(texts), 64)
        self.recase = _recaser(lm, texts)
        self.moves = [Remembered(partial(self.move, self.recase(text)), most) for text in texts]
        self._alphabetical = lm.vocabulary.prefixes.texts
        self._folds = lm.tokenizer.normalize("A") == "a"
        self._has_pieces = lm.tokenizer.settings.marks_words
        self._share = PIECE_SHARE if self._has_pieces else 1.0
        words = [word for word in lm.vocabulary.tokens[FIRST_WORD:] if not has_han(word)]
        self._letters = None if self._has_pieces or not words else LetterModel(words)
        probabilities = _frequencies(lm)
        self._log_probs: list[float] = np.log(probabilities).tolist()
        rarity = rarities(np.arange(len(probabilities)), len(probabilities))["rarity_bonus"]
        self._rarity_bonuses: list[float] = (weights.rarity_bonus * rarity).tolist()
        # Scaled so that the weighted logarithm of a token's probability includes that bonus.
        if abs(weights.rarity_bonus) < 2 * weights.lm_weight * self._share:
            probabilities *= np.exp(weights.rarity_bonus / weights.lm_weight / self._share * rarity)
        self._early_penalty: float = EARLY_PENALTY_SHARE * self._penalty
        self._early_penalty -= self._rarity_bonuses[UNKNOWN]
        alphabetical = probabilities[lm.vocabulary.prefixes.ids]
        self._sums: list[float] = [0.0, *alphabetical.cumsum().tolist()]

    def move(self, text: str, spelling: str) -> Move:
        """Return what follows from adding `text` to a spelling."""
        rest = spelling + text
        if rest.isascii() and " " not in text and len(rest) <= LONGEST_WORD:  # the usual case
            return rest, self._estimates[rest] - self._estimates[spelling], ()
        rest, unfinished = join_bytes(rest)
        finished, rest = self._split_finished(rest)
        gain = self._estimates[rest] - self._estimates[join_bytes(spelling)[0]]
        return rest + unfinished, gain, tuple(map(self._words.__getitem__, finished))

    def surcharge(self, text: str) -> float:
        """Return the nats by which decoding charges more for a text than rescoring does."""
        return sum(self._words[word].surcharge for word in self._split_finished(f"{text} ")[0])

    def _word(self, text: str) -> Word:
        encoder = self._lm.encoder
        pieces = encoder.tokenize(text)
        tokens, _ = encoder.encode(pieces)
        estimate = penalty = surcharge = 0.0
        bonus = self._weights.length_bonus * len(self._split_words(text))
        for piece, token in zip(pieces, tokens, strict=True):
            if isinstance(token, str) or token == UNKNOWN:
                estimate, penalty = estimate - UNKNOWN_TOKEN_COST, penalty + self._penalty
                surcharge += self._surcharge(piece, whole=True)
                bonus += self._rarity_bonuses[UNKNOWN]
            else:
                estimate += self._log_probs[token]
                bonus += self._rarity_bonuses[token]
        if text.strip("'") != text and text.count("'") > "".join(pieces).count("'"):
            surcharge += STRAY_APOSTROPHE_COST
        surcharge += UNKNOWN_COST * text.count(BROKEN)  # Or half a character would be the cheapest.
        penalty += self._weights.lm_weight * surcharge
        parts = self.booster.split(text)
        return Word(text, tokens, parts, bonus, penalty, surcharge, self._share * estimate)

    def _estimate(self, spelling: str) -> float:
        """Return the weighted score of the words that a spelling may become."""
        tokenizer, weights = self._lm.tokenizer, self._weights
        if self._letters and spelling.isascii() and spelling.isalpha():
            return self._plain_estimate(
                spelling.lower() if self._folds else spelling, self._letters
            )
        if not (pieces := tokenizer.tokenize(spelling)):
            return 0.0
        log_prob = penalty = 0.0
        for place, piece in enumerate(pieces, 1):
            first, exact_end, end = self._span(piece)
            if first < (end := end if place == len(pieces) else exact_end):
                log_prob += math.log(self._sums[end] - self._sums[first])
            else:
                log_prob -= UNKNOWN_TOKEN_COST + self._surcharge(piece, whole=False)
                penalty += self._early_penalty
        length = 1 if spelling.isascii() else len(split_words(spelling))
        return weights.lm_weight * self._share * log_prob - penalty + weights.length_bonus * length

    def _plain_estimate(self, spelling: str, letters: LetterModel) -> float:
        """`_estimate` for the letters of one word, which most new spellings are, done faster."""
        weights, texts = self._weights, self._alphabetical
        first = bisect_left(texts, spelling)
        if first < len(texts) and texts[first].startswith(spelling):
            end = bisect_left(texts, spelling + "\U0010ffff", first)
            log_prob = math.log(self._sums[end] - self._sums[first])
            return weights.lm_weight * log_prob + weights.length_bonus
        log_prob = UNKNOWN_COST - UNKNOWN_TOKEN_COST - letters.cost(spelling, whole=False)
        return weights.lm_weight * log_prob - self._early_penalty + weights.length_bonus

    def _boosted(self, spelling: str) -> float:
        return self._estimate(spelling) + self.credits[spelling]

    def _credit(self, spelling: str) -> float:
        """Return what a spelling is paid in advance, because it may become a hotword."""
        spelling = join_bytes(spelling)[0]
        if (boosted := self.booster.estimate(spelling)) is None:
            return 0.0
        return max(boosted + self._weights.length_bonus - self._estimate(spelling), 0.0)

    def _surcharge(self, unknown: str, *, whole: bool) -> float:
        """Return how many nats more than `UNKNOWN_COST` an unknown token's spelling costs."""
        if self._letters is None or has_han(unknown):
            return 0.0
        return self._letters.cost(unknown, whole=whole) - UNKNOWN_COST


def _frequencies(lm: LanguageModel) -> NDArray[np.float64]:
    """Return about each token's probability in no context."""
    # Ids are ranks by frequency, so Zipf's law gives it. But `lmtool adapt` puts its words last.
    ranks = np.arange(1, len(lm.vocabulary) + 1)
    probabilities = 1 / ranks / (1 + ranks / STEEPER_FROM)
    probabilities /= probabilities[FIRST_WORD:].sum()
    for table in lm.scorer.tables[1:]:
        np.maximum(probabilities, DOMAIN_SHARE * table.unigrams, out=probabilities)
    return probabilities


def _recaser(lm: LanguageModel, texts: list[str]) -> Callable[[str], str]:
    """Return a function that puts labels in the vocabulary's case, if they have only one case."""
    letters, common = "".join(texts), "".join(lm.vocabulary.tokens[FIRST_WORD:COMMON_TOKENS])
    if not (letters.isupper() or letters.islower()):
        return str
    is_upper = sum(map(str.isupper, common)) > sum(map(str.islower, common))
    return str.upper if is_upper else str.lower
