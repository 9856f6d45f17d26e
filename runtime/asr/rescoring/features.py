"""Measuring hypotheses with the model: a row of features for each, which `Weights` adds up."""

import base64
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ...counts.table import MOST_DEPTH, table_log_probs_by_depth
from ...files.model_file import ModelFile
from ...model import LanguageModel
from ...state import State
from ...text.characters import MARKER
from ...vocabulary.ids import END, FIRST_WORD, UNKNOWN
from ..hotwords import HIGHEST_COST, Hotwords, Match
from ..transcripts import UNKNOWN_COST, Utterance, spoken, word_splitter
from .weights import COLUMNS

Array = NDArray[np.float64]

COMMON_TOKENS = 5000  # These earn no `rare_word_bonus`.
# The tokens of context that the table of counts sees, for each of its weights.
_DEPTHS = {"counts_weight": MOST_DEPTH, "bigram_weight": 1}
# How the `seen` section of format 1 was hashed.
_HASHES, _MIXER = 4, np.uint64(0x9E3779B97F4A7C15)
_TABLES: WeakKeyDictionary[LanguageModel, tuple[NDArray[np.uint8] | None, dict[str, str]]]
_TABLES = WeakKeyDictionary()


class Measured(NamedTuple):
    """Some utterances, and a row for each of their hypotheses."""

    utterances: list[Utterance]
    features: Array  # [hypotheses, COLUMNS]; those that a penalty multiplies are negated
    log_probs: Array  # [hypotheses], as `LanguageModel.score` gives them


class Features:
    """Measures the hypotheses of many utterances in one batch."""

    def __init__(self, lm: LanguageModel, hotwords: Hotwords) -> None:
        self.lm, self.hotwords, self.split = lm, hotwords, word_splitter(lm.tokenizer)
        if lm not in _TABLES:
            _TABLES[lm] = _seen(lm.file), _syllables(lm.file)
        self._seen, self._syllables = _TABLES[lm]

    def measure(
        self, placed: Sequence[tuple[Utterance, State]], wanted: Collection[str] = COLUMNS
    ) -> Measured:
        """Measure each utterance's hypotheses after the state that comes with it.

        Features whose weights are not among `wanted` may be left at 0, to save time.
        """
        lm, utterances = self.lm, [utterance for utterance, _ in placed]
        hypotheses = [hypothesis for own in utterances for hypothesis in own.hypotheses]
        features = np.zeros((len(hypotheses), len(COLUMNS)))
        if not hypotheses:
            return Measured(utterances, features, np.empty(0))
        column = dict(zip(COLUMNS, features.T, strict=True))
        states = [state for utterance, state in placed for _ in utterance.hypotheses]
        texts = [spoken(hypothesis.text) for hypothesis in hypotheses]
        sequences, charges = lm.encoder.encode_batch(texts)
        sequences = sequences.followed(END)
        ids, starts = sequences.ids, sequences.lengths.cumsum() - sequences.lengths
        own_log_probs = lm.scorer.token_log_probs(states, sequences).astype(np.float64)
        needs_words = self.hotwords or "length_bonus" in wanted or "homophone_bonus" in wanted
        words = [self.split(hypothesis.text) for hypothesis in hypotheses] if needs_words else []

        # These are kept for each token, since a hotword's tokens get some of their cost back.
        is_unknown = ids == UNKNOWN
        log_probs = {"lm_weight": own_log_probs}
        if lm.scorer.tables and (names := [name for name in _DEPTHS if name in wanted]):
            found = table_log_probs_by_depth(lm.scorer.tables, ids, [_DEPTHS[n] for n in names])
            log_probs |= zip(names, found, strict=True)
        log_probs = {name: own - UNKNOWN_COST * is_unknown for name, own in log_probs.items()}
        by_token = log_probs | {"unknown_penalty": -1.0 * is_unknown}
        if "rarity_bonus" in wanted or "rare_word_bonus" in wanted:
            by_token |= rarities(ids, len(lm.vocabulary))
        if "novelty_penalty" in wanted and self._seen is not None:
            by_token["novelty_penalty"] = -_new_runs(self._seen, ids)
        for name, values in by_token.items():
            column[name][:] = np.add.reduceat(values, starts)
        column["score"][:] = [hypothesis.score for hypothesis in hypotheses]
        if "length_bonus" in wanted:
            column["length_bonus"][:] = list(map(len, words))
        if "homophone_bonus" in wanted:
            lists = pairwise([0, *accumulate(len(own.hypotheses) for own in utterances)])
            counts = [count for first, end in lists for count in self._homophones(words[first:end])]
            column["homophone_bonus"][:] = np.log(counts)

        for row, own in enumerate(words if self.hotwords else ()):
            matches = list(self.hotwords.find(own))
            spans = _spans(matches, own, lm.tokenize(texts[row])) if matches else []
            for match, (first, end) in zip(matches, spans, strict=True):
                column["hotword_bonus"][row] += match.bonus is None
                column["score"][row] += match.bonus or 0
                if (match.bonus or 0) >= 0:  # A word to avoid gets no help.
                    span = slice(starts[row] + first, starts[row] + end)
                    column["unknown_penalty"][row] += is_unknown[span].sum()
                    for name, values in log_probs.items():
                        column[name][row] += max(-values[span].sum() - HIGHEST_COST, 0)
        return Measured(utterances, features, np.add.reduceat(own_log_probs, starts) + charges)

    def _homophones(self, hypotheses: list[list[str]]) -> list[int]:
        """Return how many of a list's hypotheses sound like each, itself included.

        A recogniser that is sure of the sounds shares their probability among all the ways to
        write them. So each of many homophones scores lower than the audio warrants.
        """
        syllables = self._syllables
        sounds = [tuple(map(syllables.get, own, own) if syllables else own) for own in hypotheses]
        return list(map(Counter(sounds).__getitem__, sounds))


def rarities(ids: NDArray[np.int64], vocabulary_size: int) -> dict[str, Array]:
    """Return two features of each token's rank by frequency, under the names of their weights.

    A recogniser has learned its own liking for common tokens, which the model would count again.
    The first feature is about -ln of the frequency, and 0 for a typical token. The second is for
    the words that the recogniser seldom or never heard, which it holds back even more.
    """
    ranks = np.where(ids == UNKNOWN, vocabulary_size, ids)
    return {
        "rarity_bonus": np.where(ids == END, 0, np.log((ranks + 10) / 200)),
        "rare_word_bonus": np.log(np.maximum(ranks / COMMON_TOKENS, 1)),
    }


def _syllables(file: ModelFile) -> dict[str, str]:
    """Return each character's commonest syllable, without tones, if the model has readings."""
    syllables: dict[str, str] = {}
    if "readings" in file:
        with file.interpreting():
            section = file.json("readings")
            for syllable, characters in section["syllables"].items():
                syllables |= dict.fromkeys(characters, syllable)
            syllables |= {key: pairs[0][0] for key, pairs in section["shares"].items()}
    return syllables


def _seen(file: ModelFile) -> NDArray[np.uint8] | None:
    """Return the Bloom filter of the training text's runs, which Chinese files of format 1 have."""
    if "seen" not in file:
        return None
    with file.interpreting():
        if not (bits := base64.b64decode(file.json("seen"))):
            raise ValueError("the filter is empty")
        return np.frombuffer(bits, np.uint8)


def _new_runs(bits: NDArray[np.uint8], ids: NDArray[np.int64]) -> Array:
    """Return how many of the pair and the triple that end at each id are not in the filter."""
    counts = np.zeros(len(ids))
    keys = own = ids.astype(np.uint64)
    whole = is_word = ids >= FIRST_WORD  # A run holds no control token.
    for before in 1, 2:
        keys, whole = keys[:-1] * _MIXER + own[before:], whole[:-1] & is_word[before:]
        hashes, seen = keys, np.ones(len(keys), np.bool_)
        for _ in range(_HASHES):
            hashes = (hashes ^ hashes >> np.uint64(29)) * _MIXER
            places = (hashes >> np.uint64(32)).astype(np.int64) % (8 * len(bits))
            seen &= bits[places >> 3] >> (places & 7) & 1 == 1
        counts[before:] += whole & ~seen
    return counts


def _spans(matches: list[Match], words: list[str], tokens: list[str]) -> list[tuple[int, int]]:
    """Return the range of `tokens` for each match, which is a range of `words`.

    The two lists cut the same text differently, so they are aligned by counting letters.
    """
    letters = [0, *_letters_so_far(words)]
    ends, spans, taken = np.array(_letters_so_far(tokens)), [], 0
    for match in matches:
        first = int(ends.searchsorted(letters[match.first], "right"))
        first -= tokens[first - 1 : first] == [MARKER]  # It begins the word, and has no letter.
        end = int(ends.searchsorted(letters[match.end], "left")) + 1
        spans.append((max(first, taken), min(end, len(tokens))))  # One token may hold two hotwords.
        taken = end
    return spans


def _letters_so_far(parts: Iterable[str]) -> list[int]:
    return list(accumulate(sum(map(str.isalnum, part)) for part in parts))
