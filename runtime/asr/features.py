"""Measuring hypotheses with the model, many utterances at a time."""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..chunks import chunks
from ..model import LanguageModel
from ..scorer import Token
from ..state import State
from ..vocabulary import END, UNKNOWN
from .hotwords import Hotwords
from .nbest import Utterance
from .seen import SeenRuns
from .words import split_words

# The columns of the features, in the order of `Weights.vector`. Those of penalties are negated.
SCORE, LOG_PROB, WORDS, UNKNOWN_TOKENS, HOTWORDS, RARITY, NEW_RUNS = range(7)
Features = NDArray[np.float64]  # [hypotheses, 7]

CHARACTERS_AT_ONCE = 200_000
UTTERANCES_AT_ONCE = 1024
_FILTERS: WeakKeyDictionary[LanguageModel, SeenRuns | None] = WeakKeyDictionary()


def measure(
    lm: LanguageModel, utterances: Iterable[Utterance], hotwords: Hotwords, *, carry: bool
) -> Iterator[tuple[list[Utterance], Features]]:
    """Yield batches of utterances, with a row of features for each of their hypotheses.

    What `carry` passes on is the recogniser's own choice, not ours. The features then do not
    depend on the weights, so tuning sees exactly what rescoring will, and batching still works.
    """
    state, seen = lm.start(), _seen_runs(lm)
    for batch in chunks(utterances, _size, CHARACTERS_AT_ONCE, UTTERANCES_AT_ONCE):
        states: list[State] = []
        for utterance in batch:
            if utterance.context is not None or not carry:
                state = lm.start(utterance.context or "")
            states += [state] * len(utterance.hypotheses)
            if carry:
                said = lm.encoder.encode(lm.tokenize(utterance.text(utterance.first_pass)))[0]
                state = lm.scorer.read(state, [*said, END] if said else [])
        yield batch, _features(lm, batch, states, hotwords, seen)


def _seen_runs(lm: LanguageModel) -> SeenRuns | None:
    if lm not in _FILTERS:
        _FILTERS[lm] = SeenRuns.read(lm.file)
    return _FILTERS[lm]


def _size(utterance: Utterance) -> int:
    return sum(len(hypothesis.text) + 1 for hypothesis in utterance.hypotheses)


def _features(
    lm: LanguageModel,
    batch: list[Utterance],
    states: list[State],
    hotwords: Hotwords,
    seen: SeenRuns | None,
) -> Features:
    encode, tokenize = lm.encoder.encode, lm.encoder.tokenize
    rows: list[tuple[float, ...]] = []
    sequences: list[list[Token]] = []
    starts: list[int] = []
    flat: list[Token] = []
    for utterance in batch:
        for text, score, _ in utterance.hypotheses:
            tokens, charge = encode(tokenize(text))
            tokens.append(END)
            sequences.append(tokens)
            # A character-aware model keeps the spelling of an unknown word in place of its id.
            own = [UNKNOWN if isinstance(t, str) else t for t in tokens] if charge else tokens
            unknown = own.count(UNKNOWN) if charge else 0
            starts.append(len(flat))
            flat += own
            nats, waived, found = hotwords.find(text) if hotwords else (0, 0, 0)
            rows.append((score, charge + nats, len(split_words(text)), waived - unknown, found))
    features = np.zeros((len(rows), NEW_RUNS + 1))
    if rows:
        ids = np.array(flat)
        features[:, :RARITY] = rows
        features[:, LOG_PROB] += lm.scorer.totals(states, sequences)
        features[:, RARITY] = np.add.reduceat(_rarities(ids, len(lm.vocabulary)), starts)
        if seen:
            features[:, NEW_RUNS] = -np.add.reduceat(seen.count_new(ids), starts)
    return features


def _rarities(ids: NDArray[np.int64], vocabulary_size: int) -> NDArray[np.float64]:
    """Return about -ln of each token's frequency, from its rank, and 0 for a typical token.

    A recogniser has learned its own liking for common tokens, which the model would count again.
    """
    ranks = np.where(ids == UNKNOWN, vocabulary_size, ids)
    return np.where(ids == END, 0, np.log((ranks + 10) / 200))
