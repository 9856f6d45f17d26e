"""Counting and estimation, held to a plain implementation of docs/counts.md."""

import os
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool.runtime.counts.spreading import Spreader
from lmtool.runtime.counts.table import LEVEL_STEP, table_log_probs
from lmtool.train.counts import counting
from lmtool.train.counts.counting import LONG_SENTENCE, count_ngrams, merged
from lmtool.train.counts.estimation import DISCOUNT, POWER, Estimator, draw
from lmtool.train.counts.mixing import Fitting, Sample, mixed_log_probs

END, SIZE = 3, 9
texts = st.lists(st.lists(st.integers(4, SIZE - 1), max_size=8), min_size=1, max_size=40)


def flat(sentences):
    return np.array([token for sentence in sentences for token in [*sentence, END]], np.int32)


def chain(length, seed=0, size=60):
    """Sentences in which each token depends on the two before it."""
    random, ids = np.random.default_rng(seed), [END, END]
    for choice in random.geometric(0.45, length).tolist():
        ids.append(END + (7 * ids[-1] + 3 * ids[-2] * (ids[-1] != END) + choice**2) % (size - END))
    return np.array([*ids[2:], END], np.int32)


def plain_counts(sentences, order):
    counts, met = Counter(), set()
    for sentence in map(tuple, sentences):
        if len(sentence) < LONG_SENTENCE or sentence not in met:
            met.add(sentence)
            tokens = (END, *sentence, END)
            for end in range(2, len(tokens) + 1):
                counts.update(tokens[first:end] for first in range(max(end - order, 0), end))
    return {run: count for run, count in counts.items() if count > 1 or len(run) == 1}


def plain_model(counts, order):
    """Return a function from a history to the next token's distribution."""
    taken, own = defaultdict(float), {}
    for length in range(order, 1, -1):
        runs = [run for run in counts if len(run) == length]
        for run in runs:
            total = counts[run[:-1]] - sum(taken[other] for other in runs if other[:-1] == run[:-1])
            left = counts[run] - taken[run]
            own[run] = (left - DISCOUNT * left**POWER) / total
            taken[run[1:]] += counts[run] - left**POWER
    unigrams = np.array([counts.get((token,), 0) - taken[token,] for token in range(SIZE)])

    def distribution(history):
        if not history:
            return unigrams / unigrams.sum()
        found = np.array([own.get((*history, token), 0) for token in range(SIZE)])
        return found + (1 - found.sum()) * distribution(history[1:])

    return distribution


def as_runs(counts):
    runs, found = [()], {}
    for keys, own in zip(counts.keys, counts.counts, strict=True):
        runs = [(*runs[key // counts.size], key % counts.size) for key in keys.tolist()]
        found |= {run: count for run, count in zip(runs, own.tolist(), strict=True) if count}
    return found


@given(texts, st.integers(2, 5), st.booleans())
def test_counts_are_those_of_a_plain_count_however_the_work_is_cut(sentences, order, in_parts):
    sentences += sentences[:3]
    with pytest.MonkeyPatch.context() as patch:
        if in_parts:
            patch.setattr(counting, "TOKENS_AT_ONCE", 7)
            patch.setattr(counting, "KEYS_IN_A_FILE", 11)
        counts = count_ngrams(flat(sentences), SIZE, order)
    assert as_runs(counts) == plain_counts(sentences, order)


@given(texts, st.integers(2, 4))
def test_an_unpruned_table_agrees_with_the_plain_model(sentences, order):
    table = Estimator(count_ngrams(flat(sentences), SIZE, order)).table()
    expected = plain_model(plain_counts(sentences, order), order)
    for sentence in sentences[:5]:
        shares, found = Spreader(table).spread(table.contexts_in(flat([sentence])))
        np.testing.assert_allclose(shares, 0, atol=1e-6)
        np.testing.assert_allclose(found.sum(1), 1, atol=1e-5)
        for end, row in enumerate(found, 1):
            history = (END, *sentence)[:end][1 - order :]
            # Rounding to a level moves an entry by half a step, and its context's sum as much.
            np.testing.assert_allclose(row, expected(history), rtol=np.expm1(1.5 * LEVEL_STEP))


def test_a_text_from_a_file_counts_as_one_in_memory(tmp_path):
    ids = chain(3000)
    ids.tofile(tmp_path / "ids")
    mapped = np.memmap(tmp_path / "ids", np.int32, "r")
    assert as_runs(count_ngrams(mapped, 60, 3)) == as_runs(count_ngrams(ids, 60, 3))


@pytest.mark.skipif(os.name == "nt", reason="there the system deletes them when the process ends")
def test_working_files_have_no_names_that_a_kill_could_leave(tmp_path):
    listed = []
    count_ngrams(
        chain(300), 60, 3, folder=tmp_path, watch=lambda _: listed.append([*tmp_path.iterdir()])
    )
    assert listed == [[], []]


@given(texts, texts)
def test_merged_counts_are_the_sum_in_the_grown_vocabulary(first, second):
    second = [[token + 2 * (token % 2) for token in sentence] for sentence in second]
    parts = count_ngrams(flat(first), SIZE, 4), count_ngrams(flat(second), SIZE + 1, 4)
    total = merged(parts, SIZE + 3)
    assert as_runs(total) == Counter(as_runs(parts[0])) + Counter(as_runs(parts[1]))
    assert all(np.all(np.diff(keys) > 0) for keys in total.keys)


def test_drawn_text_has_the_tables_probabilities():
    table = Estimator(count_ngrams(chain(3000, size=12), 12, 3)).table()
    ids = np.concatenate([draw(table, 4000, 4), np.full((4000, 1), END)], 1)
    chances = Spreader(table).spread(table.contexts_in(ids.ravel()))[1].reshape(4000, 5, 12)
    for step in range(4):
        drawn = np.eye(12)[ids[:, step]]
        np.testing.assert_allclose(drawn.mean(0), chances[:, step].mean(0), atol=0.03)
        own = (drawn * chances[:, step]).sum(1).mean()
        assert own == pytest.approx((chances[:, step] ** 2).sum(1).mean(), abs=0.02)


def test_neither_a_lone_sentence_nor_a_repeated_signature_is_recorded():
    signature, lone = [4, 5, 6, 7, 8, 9, 10], [11, 12, 13]
    runs = as_runs(count_ngrams(flat([signature, [14, 15]] * 50 + [lone]), 16, 4))
    assert {run for run in runs if len(run) > 1 and not set(run) <= {END, 14, 15}} == set()
    assert runs[END, 14, 15, END] == 50


def test_past_the_most_ngrams_only_the_commoner_are_kept(monkeypatch):
    ids = chain(20_000)
    whole = as_runs(count_ngrams(ids, 60, 4))
    monkeypatch.setattr(counting, "MOST_NGRAMS", 900)
    monkeypatch.setattr(counting, "KEYS_IN_A_FILE", 3000)
    counts = count_ngrams(ids, 60, 4)
    assert all(300 < len(keys) <= 900 for keys in counts.keys[1:])
    assert as_runs(counts).items() < whole.items()
    assert np.isfinite(table_log_probs([Estimator(counts).table()], ids)).all()


def test_a_pruned_table_fits_its_room_and_gains_from_more():
    estimator, held = Estimator(count_ngrams(chain(60_000), 60, 4)), chain(3000, seed=1)
    costs = []
    for room in 0, 600, 3000, 15_000:
        table = estimator.table(room)
        assert 0.9 * room <= table.codes.nbytes + table.words.nbytes <= max(room, 60)
        np.testing.assert_allclose(
            Spreader(table).spread(table.contexts_in(held))[1].sum(1), 1, atol=1e-5
        )
        costs.append(-table_log_probs([table], held).mean())
    assert np.all(np.diff(costs) < -0.05)


def test_tokens_past_two_bytes_stay_only_where_there_is_room():
    ids = chain(5000)
    ids[ids == 10] = 70_000
    estimator = Estimator(count_ngrams(ids, 70_001, 3))
    assert 70_000 in estimator.table().words
    pruned = estimator.table(70_001 + 3 * len(estimator))
    assert pruned.words.dtype == np.uint16
    assert 70_000 % 65_536 not in pruned.words


@pytest.mark.parametrize("other_is_better", [False, True])
def test_the_weights_go_to_whichever_predicts_better(other_is_better):
    table, held = Estimator(count_ngrams(chain(20_000), 60, 3)).table(), chain(3000, seed=1)
    sample = Sample(held, np.full(len(held), -0.1 if other_is_better else -np.log(60)))
    weights = Fitting(table, sample).weights(unigrams=False)
    assert (weights[2, 2] < 0.1) if other_is_better else (weights[2, 2] > 0.9)
    even = table.weighted(np.tri(3) * [0, 0.5, 0.5])
    assert (
        mixed_log_probs(table.weighted(weights), sample).sum() > mixed_log_probs(even, sample).sum()
    )
