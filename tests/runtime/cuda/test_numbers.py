"""The CUDA engine gives the CPU engine's answers."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool.runtime.engines.cpu import CpuEngine
from lmtool.runtime.engines.cuda import engine as cuda_engine
from lmtool.runtime.engines.interface import apart
from lmtool.runtime.prefix_tree import PrefixTree
from lmtool.runtime.sampling import Sampling
from lmtool.runtime.scorer import Scorer
from lmtool.runtime.vocabulary.ids import END

UNSEEN = ["zebra", "quokka", "élan"]


def close(found, expected, tolerance=1e-3):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def some_tokens(file, shape, seed=0):
    """Return ids, among them unseen words for a model that spells, and what those words are."""
    unseen = UNSEEN if file.header.alphabet else []
    return np.random.default_rng(seed).integers(
        0, file.header.bands[-1] + len(unseen), shape
    ), unseen


def some_states(file, rows):
    cpu, states = CpuEngine(file), file.start_state().repeat(rows, 0)
    steps, unseen = some_tokens(file, (3, rows))
    for tokens in steps:
        states = cpu.advance(states, tokens, unseen)
    return states


def streams(engine, state, count, sampling, seed=0, steps=12):
    return np.array(list(islice(engine.sample(state, count, sampling, rng(seed)), steps)))


def rng(seed):
    return np.random.default_rng(seed)


def test_single_steps_in_every_band(open_graphs, network_file, network):
    file = network_file(network)
    ours, cpu, state = open_graphs(file), CpuEngine(file), file.start_state()
    tokens = [END, 7, None, 30, None, "zebra" if file.header.alphabet else 5]
    kept = []
    for token in tokens:
        for target in {*file.header.bands[:-1], *(edge - 1 for edge in file.header.bands[1:])}:
            log_prob, after = ours.step(state, token, target)
            expected = cpu.step(state, token, target)
            assert log_prob == pytest.approx(expected[0], abs=1e-3)
        kept.append((after, expected[1]))
        state = after
    close(*zip(*kept, strict=True))


@pytest.mark.parametrize("length", [1, 3, 8, 19])
def test_a_trace_gives_the_state_after_each_token(open_graphs, network_file, network, length):
    file = network_file(network)
    ids, unseen = some_tokens(file, length)
    tokens = [*(ids[1:] % file.header.bands[-1]).tolist(), unseen[0] if unseen else 5]
    task = some_states(file, 1), tokens
    close(open_graphs(file).trace(*task), CpuEngine(file).trace(*task))


@pytest.mark.parametrize("rows", [1, 3, 257])
def test_batches(open_graphs, network_file, network, rows):
    file = network_file(network)
    ours, cpu, states = open_graphs(file), CpuEngine(file), some_states(file, rows)
    tokens, unseen = some_tokens(file, rows, seed=1)
    close(ours.advance(states, tokens, unseen), cpu.advance(states, tokens, unseen))
    log_probs = cpu.log_probs(states)
    close(ours.log_probs(states), log_probs)
    asked = rng(0).integers(0, rows, 300), rng(1).integers(0, log_probs.shape[1], 300)
    close(ours.score(states, *asked), log_probs[asked])
    for count in 1, 5, log_probs.shape[1] - END:
        scores, ids = ours.top(states, count)
        close(scores, cpu.top(states, count)[0])
        close(np.take_along_axis(log_probs, ids, 1), scores)


@pytest.mark.parametrize("count", [1, 3, 257])
def test_a_beam_step_is_an_advance_and_a_score(open_graphs, network_file, network, count):
    file = network_file(network)
    cpu, states = CpuEngine(file), some_states(file, count)
    tokens, unseen = some_tokens(file, count, seed=1)
    rows = rng(0).permutation(np.r_[np.arange(count), rng(1).integers(0, count, 9)])
    targets = rng(2).integers(0, file.header.bands[-1], len(rows))
    expected = cpu.advance(states, tokens, unseen)
    for engine in open_graphs(file), cpu:
        scores, after = engine.step_batch(apart(states), tokens, rows, targets, unseen)
        close(scores, cpu.score(expected, rows, targets))
        close(np.concatenate(after), expected)
        assert all(state.base is None for state in after)


def test_batches_beyond_the_largest_buckets(open_graphs, network_file):
    file = network_file("characters-ngrams")
    ours, cpu, size = open_graphs(file), CpuEngine(file), file.header.bands[-1]
    states = some_states(file, 50).repeat(83, 0)
    unseen = [f"word{number}" for number in range(200)]
    tokens = rng(0).integers(0, size, len(states))
    tokens[-200:] = size + np.arange(200)
    close(ours.advance(states, tokens, unseen), cpu.advance(states, tokens, unseen))
    asked = rng(1).integers(0, len(states), 70_000), rng(2).integers(0, size, 70_000)
    close(ours.score(states, *asked), cpu.log_probs(states)[asked])
    rows = np.r_[np.arange(len(states)), asked[0][len(states) :]]
    task = apart(states), tokens, rows, asked[1], unseen
    for found, expected in zip(ours.step_batch(*task), cpu.step_batch(*task), strict=True):
        close(found, expected)


def check_tree(ours, file, sequences):
    tree, states = PrefixTree(sequences), some_states(file, 3)
    tokens, unseen = some_tokens(file, 3)
    expected = CpuEngine(file).score_tree(states, tokens, tree, unseen)
    close(ours.score_tree(states, tokens, tree, unseen), expected)


def test_trees_of_every_network(open_graphs, network_file, network):
    file = network_file(network)
    tokens, _ = some_tokens(file, (90, 12))
    sequences = [[row % 3, *ids[: 1 + row % 12]] for row, ids in enumerate(tokens.tolist())]
    check_tree(open_graphs(file), file, sequences)


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.lists(st.sampled_from([3, 4, 12, 40]), min_size=1)),
        min_size=1,
    )
)
def test_trees_of_any_shape(open_graphs, network_file, branches):
    file = network_file()
    check_tree(open_graphs(file), file, [[root, *ids] for root, ids in branches])


def test_a_tree_wider_than_the_largest_bucket(open_graphs, network_file):
    file = network_file()
    check_tree(
        open_graphs(file), file, [[1, *ids] for ids in some_tokens(file, (4400, 4))[0].tolist()]
    )


def test_a_narrow_tree_of_many_paths(open_graphs, network_file):
    file = network_file()
    ends = [
        [0, *[5] * depth, *pair, 7]
        for depth in range(1, 12)
        for pair in product(range(10, 20), repeat=2)
    ]
    check_tree(open_graphs(file), file, ends)


@pytest.mark.parametrize(
    "sampling",
    [
        (0, 40, 1),
        (0.8, 7, 0.9),
        (1, 0, 1),
        (1.5, 0, 0.5),
        (1e-300, 5, 1),
        (1, 5, 1e-9),
        (1e9, 3, 1),
    ],
)
@pytest.mark.parametrize("count", [1, 20])
def test_a_seed_gives_the_streams_of_the_cpu(open_graphs, network_file, sampling, count):
    file = network_file()
    task = some_states(file, 1), count, Sampling(*sampling)
    assert np.array_equal(streams(open_graphs(file), *task), streams(CpuEngine(file), *task))


def test_every_network_samples(open_graphs, network_file, network):
    file = network_file(network)
    task = some_states(file, 1), 3, Sampling(1, 10, 0.95)
    assert np.array_equal(streams(open_graphs(file), *task), streams(CpuEngine(file), *task))


def test_streams_end_one_by_one(open_graphs, workshop):
    lm = workshop.model(precision="fp32")
    task = lm.scorer.values([lm.start()]), 70, Sampling(1, 0, 1)
    found = streams(open_graphs(lm.file), *task, steps=100)
    assert np.array_equal(found, streams(lm.scorer.engine, *task, steps=100))
    assert len(set((found == END).argmax(0))) > 3
    assert (found[-1] == END).all()


def test_streams_draw_several_tokens_at_once_when_few_are_left(open_graphs, workshop, monkeypatch):
    lm = workshop.model(precision="fp32")
    monkeypatch.setattr(cuda_engine, "FEW_RANKED", 30 * (len(lm.vocabulary) + 16 * 16))
    task = lm.scorer.values([lm.start()]), 70, Sampling(1, 16, 0.99)
    found = streams(open_graphs(lm.file), *task, steps=100)
    assert np.array_equal(found, streams(lm.scorer.engine, *task, steps=100))
    assert (found[1] != END).sum() > 30 > (found[-2] != END).sum()


def test_interleaved_generations_keep_their_own_states(open_graphs, network_file):
    file = network_file()
    ours, states, sampling = open_graphs(file), some_states(file, 2), Sampling(1, 10, 1)
    going = [ours.sample(state[None], 4, sampling, rng(0)) for state in states]
    found = np.array(list(islice(zip(*going, strict=False), 6)))
    for index, state in enumerate(states):
        expected = streams(CpuEngine(file), state[None], 4, sampling, steps=6)
        assert np.array_equal(found[:, index], expected)


@pytest.mark.parametrize(("precision", "bound"), [("fp16", 2e-3), ("int8", 0.03), ("int4", 0.03)])
def test_every_precision_of_every_network(open_graphs, network_file, network, precision, bound):
    file = network_file(network, precision)
    states, (tokens, unseen) = some_states(file, 16), some_tokens(file, 16)
    found, expected = (
        engine.log_probs(engine.advance(states, tokens, unseen))
        for engine in (open_graphs(file), CpuEngine(file))
    )
    assert np.abs(found - expected).mean() < bound


def test_half_precision_steps_ranks_and_samples(open_graphs, network_file, network):
    file = network_file(network, "fp16")
    ours, cpu, state = open_graphs(file), CpuEngine(file), some_states(file, 1)
    close(ours.trace(state, [5, 30, 9]), cpu.trace(state, [5, 30, 9]), 0.01)
    for token, target in (7, 4), (7, 30), (None, 12):
        close(ours.step(state, token, target)[0], cpu.step(state, token, target)[0], 0.02)
    close(ours.top(state, 5)[0], cpu.top(state, 5)[0], 0.02)
    for stream in streams(ours, state, 3, Sampling(1, 5, 1), steps=3).T.tolist():
        stream = stream[: stream.index(END) + 1] if END in stream else stream
        log_probs = cpu.log_probs(np.concatenate([state, cpu.trace(state, stream)])[:-1])
        fifth = np.sort(log_probs[:, END:])[:, -5]
        assert (log_probs[np.arange(len(stream)), stream] > fifth - 0.02).all()


@pytest.mark.parametrize("precision", ["int8", "int4", "fp16"])
def test_perplexity_is_within_half_a_percent(open_graphs, workshop, precision):
    lm = workshop.model(precision=precision)
    texts = workshop.corpus().read_text(encoding="utf-8").splitlines()[:300]
    sequences = [[*lm.encoder.encode(lm.tokenize(text))[0], END] for text in texts]
    found, expected = (
        scorer.totals([scorer.start] * len(texts), sequences).sum() / sum(map(len, sequences))
        for scorer in (Scorer(lm.file, open_graphs(lm.file), 2), lm.scorer)
    )
    assert found == pytest.approx(expected, abs=0.005)


def test_eight_threads_share_one_engine(open_graphs, network_file):
    file = network_file()
    ours, cpu = (Scorer(file, engine, 1) for engine in (open_graphs(file), CpuEngine(file)))

    def work(scorer, seed):
        sequences = some_tokens(file, (5, 8), seed)[0].tolist()
        sampled = streams(scorer.engine, file.start_state(), 2, Sampling(1, 5, 1), seed)
        walked = scorer.walk(scorer.start, sequences[0])[0]
        return [*walked, *scorer.totals([scorer.start] * 5, sequences), *sampled.ravel()]

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(work, [ours] * 16, range(16)))
    for seed, values in enumerate(found):
        close(values, work(cpu, seed), 8e-3)
