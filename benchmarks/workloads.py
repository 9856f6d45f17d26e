"""Each kind of work, done by lmtool through its public API and by a stock way.

Each function takes sentences and returns how many units it did: tokens, or predictions. lmtool
starts from text. The stock ways are given ids, which favours them.
"""

from collections.abc import Sequence

import numpy as np

from lmtool import LanguageModel
from lmtool.runtime.vocabulary import END

from .stock import Way

Texts = Sequence[str]
Ids = Sequence[list[int]]
BEAM = 16
TOP_K, TEMPERATURE, MOST_TOKENS = 40, 0.8, 30


def our_steps(lm: LanguageModel, texts: Texts) -> int:
    count = 0
    for text in texts:
        state, tokens = lm.start(), lm.tokenize(text)
        for token in tokens:
            _, state = lm.step(state, token)
        lm.finish(state)
        count += len(tokens) + 1
    return count


def stock_steps(way: Way, sentences: Ids) -> int:
    start = way.zero_state(1)
    for ids in sentences:
        state = start
        for token, target in zip([END, *ids], ids, strict=False):
            log_probs, state = way.run(np.array([[token]]), state)
            log_probs.item(target)
    return sum(map(len, sentences))


def our_sentences(lm: LanguageModel, texts: Texts) -> int:
    return len([lm.score(text) for text in texts])


def stock_sentences(way: Way, sentences: Ids) -> int:
    return stock_batches(way, sentences, 1)


def our_batches(lm: LanguageModel, texts: Texts) -> int:
    return len(lm.score_batch(texts))


def stock_batches(way: Way, sentences: Ids, rows: int) -> int:
    by_length = sorted(sentences, key=len)
    for first in range(0, len(by_length), rows):
        batch = by_length[first : first + rows]
        ids = np.zeros((len(batch[-1]) + 1, len(batch)), np.int64)
        for column, sentence in enumerate(batch):
            ids[: len(sentence) + 1, column] = END, *sentence
        log_probs, _ = way.run(ids[:-1], way.zero_state(len(batch)))
        (np.take_along_axis(log_probs, ids[1:, :, None], 2)[..., 0] * (ids[1:] > 0)).sum(0)
    return len(sentences)


def our_beams(lm: LanguageModel, texts: Texts) -> int:
    tokens = [token for text in texts for token in lm.tokenize(text)]
    states = [lm.start()] * BEAM
    for first in range(0, len(tokens) - BEAM, BEAM):
        _, states = lm.step_batch(states, tokens[first : first + BEAM])
    return first // BEAM + 1


def stock_beams(way: Way, sentences: Ids) -> int:
    flat = np.concatenate(sentences)
    steps = flat[: len(flat) // BEAM * BEAM].reshape(-1, BEAM)
    state, rows = way.zero_state(BEAM), np.arange(BEAM)
    for tokens in steps:
        log_probs, state = way.run(tokens[None], state)
        log_probs[0, rows, tokens]
    return len(steps)


def our_predictions(lm: LanguageModel, texts: Texts) -> int:
    count = 0
    for text in texts:
        state = lm.start()
        for token in lm.tokenize(text):
            _, state = lm.step(state, token)
            lm.predict(state, 5)
            count += 1
    return count


def stock_predictions(way: Way, sentences: Ids) -> int:
    for ids in sentences:
        state = way.zero_state(1)
        for token in ids:
            log_probs, state = way.run(np.array([[token]]), state)
            best = np.argpartition(log_probs[0, 0], -5)[-5:]
            best[np.argsort(-log_probs[0, 0, best])]
    return sum(map(len, sentences))


def our_generation(lm: LanguageModel, texts: Texts) -> int:
    options = {"max_tokens": MOST_TOKENS, "top_k": TOP_K}
    seeds = (len(text) + number for number, text in enumerate(texts))
    return sum(len(list(lm.generate(seed=s, temperature=TEMPERATURE, **options))) for s in seeds)  # type: ignore[arg-type]


def stock_generation(way: Way, sentences: Ids) -> int:
    random, token, state = np.random.default_rng(0), END, way.zero_state(1)
    count = sum(map(len, sentences))
    for _ in range(count):
        log_probs, state = way.run(np.array([[token]]), state)
        best = np.argpartition(log_probs[0, 0], -TOP_K)[-TOP_K:]
        weights = np.exp(log_probs[0, 0, best] / TEMPERATURE).cumsum()
        token = best[weights.searchsorted(random.random() * weights[-1])]
    return count
