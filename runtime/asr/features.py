"""Measuring hypotheses with the model, many utterances at a time."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ..model import LanguageModel
from ..scorer import Token
from ..state import State
from ..vocabulary import END, UNKNOWN
from .hotwords import Hotwords
from .nbest import Utterance
from .words import split_words

# The columns of the features, in the order of `Weights.vector`. UNKNOWN_TOKENS counts downwards.
SCORE, LOG_PROB, WORDS, UNKNOWN_TOKENS, HOTWORDS = range(5)
Features = NDArray[np.float64]  # [hypotheses, 5]

CHARACTERS_AT_ONCE = 200_000
UTTERANCES_AT_ONCE = 1024


def measure(
    lm: LanguageModel, utterances: Iterable[Utterance], hotwords: Hotwords, *, carry: bool
) -> Iterator[tuple[list[Utterance], Features]]:
    """Yield batches of utterances, with a row of features for each of their hypotheses.

    What `carry` passes on is the recogniser's own choice, not ours. The features then do not
    depend on the weights, so tuning sees exactly what rescoring will, and batching still works.
    """
    state = lm.start()
    for batch in _batches(utterances):
        states: list[State] = []
        for utterance in batch:
            if utterance.context is not None or not carry:
                state = lm.start(utterance.context or "")
            states += [state] * len(utterance.hypotheses)
            if carry:
                said = lm.encoder.encode(lm.tokenize(utterance.text(utterance.first_pass)))[0]
                state = lm.scorer.read(state, [*said, END] if said else [])
        yield batch, _features(lm, batch, states, hotwords)


def _batches(utterances: Iterable[Utterance]) -> Iterator[list[Utterance]]:
    batch: list[Utterance] = []
    characters = 0
    for utterance in utterances:
        batch.append(utterance)
        characters += sum(len(hypothesis.text) + 1 for hypothesis in utterance.hypotheses)
        if characters >= CHARACTERS_AT_ONCE or len(batch) == UTTERANCES_AT_ONCE:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _features(
    lm: LanguageModel, batch: list[Utterance], states: list[State], hotwords: Hotwords
) -> Features:
    encode, tokenize = lm.encoder.encode, lm.encoder.tokenize
    rows: list[tuple[float, ...]] = []
    sequences: list[list[Token]] = []
    for utterance in batch:
        for text, score, _ in utterance.hypotheses:
            words = tokenize(text)
            tokens, charge = encode(words)
            unknown = lm.vocabulary.encode(words).count(UNKNOWN) if charge else 0
            nats, waived, found = hotwords.find(text) if hotwords else (0, 0, 0)
            rows.append((score, charge + nats, len(split_words(text)), waived - unknown, found))
            tokens.append(END)
            sequences.append(tokens)
    features = np.array(rows, np.float64).reshape(-1, 5)
    features[:, LOG_PROB] += lm.scorer.totals(states, sequences)
    return features
