"""The CUDA engine gives the CPU engine's answers."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool.runtime.engines.cpu import CpuEngine
from lmtool.runtime.engines.cuda import engine as cuda_engine
from lmtool.runtime.engines.cuda import pool as cuda_pool
from lmtool.runtime.sampling import Sampling, sample
from lmtool.runtime.scorer import Scorer
from lmtool.runtime.vocabulary.ids import END, token_array

UNSEEN = ["zebra", "quokka", "élan"]


def close(found, expected, tolerance=1e-3):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def some_tokens(file, count, seed=0):
    """Return tokens, among them unseen words for a model that spells."""
    choices = [*range(file.header.bands[-1]), *UNSEEN * bool(file.header.alphabet)]
    return [choices[number] for number in rng(seed).integers(len(choices), size=count)]


def some_states(file, rows):
    cpu, states = CpuEngine(file), file.start_state().repeat(rows, 0)
    for seed in range(3):
        pool, slots = advanced(cpu, states, some_tokens(file, rows, seed))
        states = pool.read(slots)
    return states


def advanced(engine, states, tokens):
    """Return a pool that was told to feed `tokens` to `states`, and the slots of the results."""
    pool = engine.pool(2 * len(states))
    sources, slots = rng(0).permutation(2 * len(states)).reshape(2, -1)
    pool.write(sources, states)
    pool.advance(sources, token_array(tokens), slots)
    return pool, slots


def answers(engine, states, tokens, question, *arguments):
    """Ask twice: in one replay with the advance, and then by itself."""
    pool, slots = advanced(engine, states, tokens)
    return [getattr(pool, question)(slots, *arguments) for _ in range(2)]


def sampled(file, engine, count, sampling, seed=0, context=(5, 30)):
    scorer = Scorer(file, engine, 1)
    return sample(scorer, scorer.read(scorer.start, context), count, sampling, rng(seed))


def streams(*task, steps=12, **options):
    return np.array(list(islice(sampled(*task, **options), steps)))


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


@pytest.mark.parametrize("length", [1, 3, 19])
def test_a_walk_scores_each_token(open_graphs, network_file, network, length):
    file = network_file(network)
    tokens = [*some_tokens(file, length - 1), "zebra" if file.header.alphabet else 5]
    task = some_states(file, 1), tokens, rng(0).integers(file.header.bands[-1], size=length)
    for found, expected in zip(
        open_graphs(file).walk(*task), CpuEngine(file).walk(*task), strict=True
    ):
        close(found, expected)


@pytest.mark.parametrize("rows", [1, 3, 257])
def test_every_question_of_a_pool(open_graphs, network_file, network, rows):
    file = network_file(network)
    task, size = (some_states(file, rows), some_tokens(file, rows, 1)), file.header.bands[-1]
    ask = partial(answers, open_graphs(file), *task)
    close(ask("read"), answers(CpuEngine(file), *task, "read"))
    whole, _ = answers(CpuEngine(file), *task, "log_probs")
    close(ask("log_probs"), [whole] * 2)
    for columns in np.array([30, 4]), np.arange(30)[::-1]:
        close(ask("log_probs", columns), [whole[:, columns]] * 2)
    # Later bands have room for the first few targets, but not for all.
    for count in 40, 300:
        asked = rng(0).integers(rows, size=count), rng(1).integers(size, size=count)
        close(ask("score", *asked), [whole[asked]] * 2)
    for first, floor in (5, -3.7), (12, -4.0), (30, -99):
        floors = np.full(rows, floor, np.float32)
        for engine in open_graphs(file), CpuEngine(file):
            found, ids, scores = answers(engine, *task, "above", first, floors)[0]
            close(scores, whole[found, ids])
            assert (ids >= first).all() and (scores > floor).all()
            assert len({*zip(found, ids, strict=True)}) >= (whole[:, first:] > floor + 1e-3).sum()
    for count in 1, 3, size - END:
        for scores, ids in ask("top", count):
            close(scores, np.sort(whole[:, END:])[:, ::-1][:, :count])
            close(np.take_along_axis(whole, ids, 1), scores)


def test_batches_beyond_the_largest_buckets(open_graphs, network_file):
    file = network_file("characters-ngrams")
    states, size = some_states(file, 50).repeat(83, 0), file.header.bands[-1]
    task = states, [*some_tokens(file, len(states) - 300), *map("word{}".format, range(300))]
    whole, _ = answers(CpuEngine(file), *task, "log_probs")
    close(answers(open_graphs(file), *task, "log_probs"), [whole] * 2)
    for rows in len(states), 30:
        asked = rng(1).integers(rows, size=70_000), rng(2).integers(size, size=70_000)
        close(answers(open_graphs(file), *task, "score", *asked), [whole[asked]] * 2)


def test_pools_never_share_a_slot_even_beyond_one_arena(network_file, queueing_device, monkeypatch):
    monkeypatch.setattr(cuda_engine, "MOST_ARENA_SLOTS", 1024)
    file = network_file()
    engine, pools = cuda_engine.CudaEngine(file, queueing_device()), []
    for number, size in enumerate([1, 300, 256, 2000, 512, 300, 1024, 5]):
        pools.append((engine.pool(size), np.arange(size), number))
        pools[-1][0].write(np.arange(size), np.full((size, engine.start[0].size), number))
        if number == 4:
            del pools[1]
    assert all((pool.read(slots) == number).all() for pool, slots, number in pools)


def check_tree(ours, file, branches):
    """Each branch is the number of one of three contexts, and the tokens after it."""
    scores = []
    for engine in ours, CpuEngine(file):
        scorer = Scorer(file, engine, 1)
        roots = [scorer.read(scorer.start, some_tokens(file, n, n)) for n in range(3)]
        states, sequences = zip(*((roots[root], ids) for root, ids in branches), strict=True)
        scores.append(scorer.token_log_probs(states, sequences))
    close(*scores)


def test_trees_of_every_network(open_graphs, network_file, network):
    file = network_file(network)
    branches = [(row % 3, some_tokens(file, 1 + row % 12, row)) for row in range(90)]
    check_tree(open_graphs(file), file, branches)


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.lists(st.sampled_from([3, 4, 12, 40]), min_size=1)),
        min_size=1,
    )
)
def test_trees_of_any_shape(open_graphs, network_file, branches):
    file = network_file()
    check_tree(open_graphs(file), file, branches)


def test_a_tree_wider_than_the_largest_bucket(open_graphs, network_file):
    file = network_file()
    sequences = rng(0).integers(file.header.bands[-1], size=(4400, 5)).tolist()
    check_tree(open_graphs(file), file, [(1, ids) for ids in sequences])


def test_a_narrow_tree_of_many_paths(open_graphs, network_file):
    file = network_file()
    ends = [
        (0, [*[5] * depth, *pair, 7])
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
    check_streams(open_graphs, network_file(), count, Sampling(*sampling))


def check_streams(open_graphs, file, *task, **options):
    found = streams(file, open_graphs(file), *task, **options)
    assert np.array_equal(found, streams(file, CpuEngine(file), *task, **options))
    return found


def test_every_network_samples(open_graphs, network_file, network):
    check_streams(open_graphs, network_file(network), 3, Sampling(1, 4, 0.95))


def test_streams_end_one_by_one(open_graphs, workshop):
    file = workshop.model(precision="fp32", counts=False).file
    found = check_streams(open_graphs, file, 70, Sampling(1, 0, 1), steps=100, context=[])
    assert len(set((found == END).argmax(0))) > 3
    assert (found[-1] == END).all()


def test_streams_draw_several_tokens_at_once_when_few_are_left(open_graphs, workshop, monkeypatch):
    lm = workshop.model(precision="fp32", counts=False)
    monkeypatch.setattr(cuda_pool, "FEW_RANKED", 64 * (len(lm.vocabulary) + 16 * 16))
    found = check_streams(open_graphs, lm.file, 70, Sampling(1, 16, 0.99), steps=100, context=[])
    assert (found[1] != END).sum() > 64 > (found[-2] != END).sum()


def test_interleaved_generations_keep_their_own_states(open_graphs, network_file):
    file, task = network_file(), (4, Sampling(1, 10, 1))
    going = [sampled(file, open_graphs(file), *task, context=[token]) for token in (5, 30)]
    found = np.array(list(islice(zip(*going, strict=False), 6)))
    for index, token in enumerate([5, 30]):
        expected = streams(file, CpuEngine(file), *task, steps=6, context=[token])
        assert np.array_equal(found[:, index], expected)


@pytest.mark.parametrize(("precision", "bound"), [("fp16", 2e-3), ("int8", 0.03), ("int4", 0.03)])
def test_every_precision_of_every_network(open_graphs, network_file, network, precision, bound):
    file = network_file(network, precision)
    task = some_states(file, 16), some_tokens(file, 16), "log_probs"
    found, expected = (answers(engine, *task)[0] for engine in (open_graphs(file), CpuEngine(file)))
    assert np.abs(found - expected).mean() < bound


def test_half_precision_steps_ranks_and_samples(open_graphs, network_file, network):
    file = network_file(network, "fp16")
    ours, cpu, state = open_graphs(file), CpuEngine(file), some_states(file, 1)
    for token, target in (7, 4), (7, 30), (None, 12):
        close(ours.step(state, token, target)[0], cpu.step(state, token, target)[0], 0.02)
    close(*(answers(engine, state, [7], "top", 4)[0][0] for engine in (ours, cpu)), 0.02)
    scorer = Scorer(file, cpu, 1)
    for stream in streams(file, ours, 3, Sampling(1, 4, 1), steps=3, context=[]).T.tolist():
        state = scorer.start
        for token in stream[: stream.index(END) + 1] if END in stream else stream:
            fourth = scorer.top([state], 4)[0][0, -1]
            log_prob, state = scorer.step(state, token)
            assert log_prob > fourth - 0.02


@pytest.mark.parametrize("precision", ["int8", "int4", "fp16"])
def test_perplexity_is_within_half_a_percent(open_graphs, workshop, precision):
    lm = workshop.model(precision=precision, counts=False)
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
        sequences = np.reshape(some_tokens(file, 40, seed), (5, 8)).tolist()
        drawn = streams(file, scorer.engine, 2, Sampling(1, 5, 1), seed)
        walked = scorer.walk(scorer.start, sequences[0])[0]
        return [*walked, *scorer.totals([scorer.start] * 5, sequences), *drawn.ravel()]

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(work, [ours] * 16, range(16)))
    for seed, values in enumerate(found):
        close(values, work(cpu, seed), 8e-3)
