from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmtool.runtime.vocabulary.ids import END, PAD
from lmtool.train.batches import Epoch
from lmtool.train.recipe import Recipe

sentence_lengths = st.lists(st.integers(0, 25), min_size=1, max_size=40)
shapes = st.fixed_dictionaries({"batch_size": st.integers(1, 9), "window": st.integers(1, 9)})


def numbered(lengths):
    """Return a stream in which every word is different."""
    words = iter(range(10, 10_000))
    return np.array([t for n in lengths for t in [*(next(words) for _ in range(n)), END]], np.int32)


def rows(epoch):
    """Return each row that is read from a fresh state, as (input, target) pairs."""
    found, batches = [], list(epoch)
    assert len(batches) == len(epoch)
    for batch in batches:
        if batch.fresh:
            current = [[] for _ in batch.inputs.T]
            found += current
        for row, inputs, targets in zip(current, batch.inputs.T, batch.targets.T, strict=True):
            row += [pair for pair in zip(inputs, targets, strict=True) if pair[1] != PAD]
    for row in found:
        assert [token for token, _ in row] == [END, *(target for _, target in row[:-1])]
    return [[target for _, target in row] for row in found]


@given(sentence_lengths, shapes)
def test_stream_rows_carry_on_and_hold_each_token_once(lengths, shape):
    ids = numbered(lengths)
    assert np.concatenate(rows(Epoch(ids, Recipe(batching="stream", **shape), 0))).tolist() == list(
        ids
    )


@given(sentence_lengths, shapes)
def test_sentences_are_truncated_and_padded_outside_the_loss(lengths, shape):
    ids = numbered(lengths)
    sentences = np.split(ids, np.cumsum(np.add(lengths, 1))[:-1])
    epoch = Epoch(ids, Recipe(batching="sentences", **shape), 0)
    assert Counter(map(tuple, rows(epoch))) == Counter(
        tuple(s[: shape["window"]]) for s in sentences
    )
    assert sum(batch.tokens for batch in epoch) == sum(
        min(len(s), shape["window"]) for s in sentences
    )


@given(sentence_lengths, shapes, st.integers(0, 3))
def test_segments_cover_every_token(lengths, shape, number):
    ids = numbered(lengths)
    found = np.concatenate(rows(Epoch(ids, Recipe(segment_windows=3, **shape), number)))
    assert set(found) == set(ids)
    assert len(found) <= 2 * len(ids)


def test_segments_begin_at_sentences_and_move_between_epochs():
    ids = numbered([9] * 300)
    first, second = (rows(Epoch(ids, Recipe(window=16, segment_windows=4), n)) for n in (0, 1))
    assert all((row[0] - 10) % 9 == 0 for row in first + second)
    assert first != second
