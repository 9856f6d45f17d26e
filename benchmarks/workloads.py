"""Each kind of work, done by lmtool through its public API and by a stock way.

Each function takes sentences. It does each of their tokens and `</s>` once, or else returns how
many tokens it did. lmtool starts from text, except in `Streams`. The stock ways are
given ids, which favours them.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from lmtool import LanguageModel
from lmtool.runtime.vocabulary.ids import END

from .stock import Way

Texts = Sequence[str]
Ids = Sequence[list[int]]
Item = TypeVar("Item")
TOP_K, TEMPERATURE, MOST_TOKENS = 40, 0.8, 30
STREAM_TOKENS, STREAMED_TOKENS = 8, 512
SESSIONS = 200


def in_chunks(items: Sequence[Item], size: int | None) -> Iterator[Sequence[Item]]:
    """Yield `size` items at a time, or all at once."""
    size = size or len(items)
    return (items[first : first + size] for first in range(0, len(items), size))


def our_steps(lm: LanguageModel, texts: Texts) -> None:
    for text in texts:
        state = lm.start()
        for token in lm.tokenize(text):
            _, state = lm.step(state, token)
        lm.finish(state)


def stock_steps(way: Way, sentences: Ids) -> None:
    start = way.zero_state(1)
    for ids in sentences:
        state = start
        for token, target in zip([END, *ids], ids, strict=False):
            log_probs, state = way.run(np.array([[token]]), state)
            log_probs.item(target)


def our_sentences(lm: LanguageModel, texts: Texts) -> None:
    for text in texts:
        lm.score(text)


def our_batches(lm: LanguageModel, texts: Texts, rows: int | None = None) -> None:
    for batch in in_chunks(texts, rows):
        lm.score_batch(batch)


def stock_batches(way: Way, sentences: Ids, rows: int, together: int | None) -> None:
    for given in in_chunks(sentences, together):
        for batch in in_chunks(sorted(given, key=len), rows):
            ids = np.zeros((len(batch[-1]) + 1, len(batch)), np.int64)
            for column, sentence in enumerate(batch):
                ids[: len(sentence) + 1, column] = END, *sentence
            log_probs, _ = way.run(ids[:-1], way.zero_state(len(batch)))
            (np.take_along_axis(log_probs, ids[1:, :, None], 2)[..., 0] * (ids[1:] > 0)).sum(0)


def our_beams(lm: LanguageModel, texts: Texts, rows: int) -> int:
    """The first step, whose rows share a state, is timed but not counted."""
    tokens = [token for text in texts for token in lm.tokenize(text)]
    states, steps = [lm.start()] * rows, len(tokens) // rows
    for step in in_chunks(tokens[: steps * rows], rows):
        _, states = lm.step_batch(states, step)
    return (steps - 1) * rows


def our_beam_searches(lm: LanguageModel, sentences: Ids, rows: int) -> int:
    """Reorder the rows at each step. None is copied or dropped, either of which would save work."""
    ids = np.concatenate(sentences)
    steps = ids[: len(ids) // rows * rows].reshape(-1, rows)
    streams, parents = lm.streams(rows), np.random.default_rng(0).permutation(rows)
    for tokens in steps:
        streams.select(parents)
        streams.step(tokens)
    return steps.size - rows


def our_sessions(lm: LanguageModel, sentences: Ids) -> int:
    """At each call, a random half of the sessions get a token."""
    ids, half = np.concatenate(sentences), SESSIONS // 2
    steps = ids[: len(ids) // half * half].reshape(-1, half)
    streams, turns = lm.streams(SESSIONS), np.random.default_rng(0).random((len(steps), SESSIONS))
    for tokens, rows in zip(steps, turns.argpartition(half)[:, :half], strict=True):
        streams.step(tokens, rows=rows)
    return steps.size


def stock_beams(way: Way, sentences: Ids, rows: int) -> int:
    flat = np.concatenate(sentences)
    steps = flat[: len(flat) // rows * rows].reshape(-1, rows)
    state, places = way.zero_state(rows), np.arange(rows)
    for tokens in steps:
        log_probs, state = way.run(tokens[None], state)
        log_probs[0, places, tokens]
    return steps.size


def our_predictions(lm: LanguageModel, texts: Texts) -> int:
    count = 0
    for text in texts:
        state = lm.start()
        for token in lm.tokenize(text):
            _, state = lm.step(state, token)
            lm.predict(state, 5)
            count += 1
    return count


def stock_predictions(way: Way, sentences: Ids) -> None:
    for ids in sentences:
        state = way.zero_state(1)
        for token in ids:
            log_probs, state = way.run(np.array([[token]]), state)
            best = np.argpartition(log_probs[0, 0], -5)[-5:]
            best[np.argsort(-log_probs[0, 0, best])]


def our_generation(lm: LanguageModel, texts: Texts) -> int:
    count = 0
    for number, text in enumerate(texts):
        seed = len(text) + number
        pieces = lm.generate(
            max_tokens=MOST_TOKENS, temperature=TEMPERATURE, top_k=TOP_K, seed=seed
        )
        count += len(list(pieces))
    return count


def stock_generation(way: Way, sentences: Ids) -> int:
    random, token, state = np.random.default_rng(0), END, way.zero_state(1)
    count = sum(map(len, sentences))
    for _ in range(count):
        log_probs, state = way.run(np.array([[token]]), state)
        best = np.argpartition(log_probs[0, 0], -TOP_K)[-TOP_K:]
        weights = np.exp(log_probs[0, 0, best] / TEMPERATURE).cumsum()
        token = best[weights.searchsorted(random.random() * weights[-1])]
    return count


def our_streams(lm: LanguageModel, texts: Texts, rows: int) -> int:
    """Count a word for each token, so the model must be one of words."""
    count = 0
    while count < STREAMED_TOKENS:
        written = lm.generate_batch(
            count=rows,
            max_tokens=STREAM_TOKENS,
            temperature=TEMPERATURE,
            top_k=TOP_K,
            seed=len(texts[0]) + count,
        )
        count += sum(min(len(text.split()) + 1, STREAM_TOKENS) for text in written)
    return count


def stock_streams(way: Way, sentences: Ids, rows: int) -> int:
    random, tokens, state = np.random.default_rng(0), np.full(rows, END), way.zero_state(rows)
    steps, places = sum(map(len, sentences)) // rows, np.arange(rows)
    for _ in range(steps):
        log_probs, state = way.run(tokens[None], state)
        best = np.argpartition(log_probs[0], -TOP_K)[:, -TOP_K:]
        weights = np.exp(log_probs[0, places[:, None], best] / TEMPERATURE).cumsum(1)
        tokens = best[places, (weights >= random.random((rows, 1)) * weights[:, -1:]).argmax(1)]
    return steps * rows
