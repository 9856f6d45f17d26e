"""Measuring hypotheses with the model, many utterances at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..chunks import chunks
from ..model import LanguageModel
from ..state import State
from ..vocabulary.ids import END, UNKNOWN
from .homophones import Homophones
from .hotwords import Hotwords
from .nbest import Utterance
from .seen import SeenRuns
from .words import UNKNOWN_COST, split_words

# The columns of the features, in the order of `Weights.vector`. Those of penalties are negated.
SCORE, LOG_PROB, WORDS, UNKNOWN_TOKENS, HOTWORDS, RARITY, NEW_RUNS, HOMOPHONES = range(8)
Features = NDArray[np.float64]  # [hypotheses, 8]

CHARACTERS_AT_ONCE = 200_000
UTTERANCES_AT_ONCE = 1024
_TABLES: WeakKeyDictionary[LanguageModel, tuple[SeenRuns | None, Homophones]] = WeakKeyDictionary()


class Measured(NamedTuple):
    """Some utterances, and a row for each of their hypotheses."""

    utterances: list[Utterance]
    features: Features
    log_probs: NDArray[np.float64]  # as `LanguageModel.score` gives them


def measure(
    lm: LanguageModel, utterances: Iterable[Utterance], hotwords: Hotwords, *, carry: bool
) -> Iterator[Measured]:
    """Yield the utterances in batches.

    What `carry` passes on is the recogniser's own choice, not ours. The features then do not
    depend on the weights, so tuning sees exactly what rescoring will, and batching still works.
    """
    state = lm.start()
    for batch in chunks(utterances, _size, CHARACTERS_AT_ONCE, UTTERANCES_AT_ONCE):
        states: list[State] = []
        for utterance in batch:
            if utterance.context is not None or not carry:
                state = lm.start(utterance.context or "")
            states += [state] * len(utterance.hypotheses)
            if carry:
                said = lm.encoder.encode(lm.tokenize(utterance.text(utterance.first_pass)))[0]
                state = lm.scorer.read(state, [*said, END] if said else [])
        yield _measure(lm, batch, states, hotwords)


def _tables(lm: LanguageModel) -> tuple[SeenRuns | None, Homophones]:
    if lm not in _TABLES:
        _TABLES[lm] = SeenRuns.read(lm.file), Homophones(lm.file)
    return _TABLES[lm]


def _size(utterance: Utterance) -> int:
    return sum(len(hypothesis.text) + 1 for hypothesis in utterance.hypotheses)


def _measure(
    lm: LanguageModel, batch: list[Utterance], states: list[State], hotwords: Hotwords
) -> Measured:
    hypotheses = [hypothesis for utterance in batch for hypothesis in utterance.hypotheses]
    features = np.zeros((len(hypotheses), HOMOPHONES + 1))
    if not hypotheses:
        return Measured(batch, features, np.empty(0))
    texts = [hypothesis.text for hypothesis in hypotheses]
    sequences, charges = lm.encoder.encode_batch(texts)
    sequences = sequences.followed(END)
    totals = lm.scorer.totals(states, sequences)
    starts = sequences.lengths.cumsum() - sequences.lengths
    # A character-aware model numbers each unknown word past its vocabulary.
    ids = np.where(sequences.ids < len(lm.vocabulary), sequences.ids, UNKNOWN)
    unknown = np.add.reduceat(ids == UNKNOWN, starts, dtype=np.int64)
    nats, waived, found = np.array(list(map(hotwords.find, texts))).T if hotwords else (0, 0, 0)
    features[:, SCORE] = [hypothesis.score for hypothesis in hypotheses]
    features[:, LOG_PROB] = totals - UNKNOWN_COST * unknown + nats
    seen, homophones = _tables(lm)
    lists = [[split_words(text) for text, _, _ in utterance.hypotheses] for utterance in batch]
    features[:, WORDS] = [len(words) for own in lists for words in own]
    features[:, HOMOPHONES] = np.log([count for own in lists for count in homophones.count(own)])
    features[:, UNKNOWN_TOKENS] = waived - unknown
    features[:, HOTWORDS] = found
    features[:, RARITY] = np.add.reduceat(_rarities(ids, len(lm.vocabulary)), starts)
    if seen:
        features[:, NEW_RUNS] = -np.add.reduceat(seen.count_new(ids), starts)
    return Measured(batch, features, totals + charges)


def _rarities(ids: NDArray[np.int64], vocabulary_size: int) -> NDArray[np.float64]:
    """Return about -ln of each token's frequency, from its rank, and 0 for a typical token.

    A recogniser has learned its own liking for common tokens, which the model would count again.
    """
    ranks = np.where(ids == UNKNOWN, vocabulary_size, ids)
    return np.where(ids == END, 0, np.log((ranks + 10) / 200))
