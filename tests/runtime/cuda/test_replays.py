"""How much work each call is, and that its graphs are ones that a capture can hold."""

from itertools import count

import numpy as np
import pytest
from onnx import numpy_helper

from lmtool.runtime.engines.cuda.network import DeviceNetwork
from lmtool.runtime.engines.cuda.programs import Blueprint, ProgramBuilder
from lmtool.runtime.engines.cuda.wiring import group_size

STEP = Blueprint(feeds=1, keeps="host", picks=(0,), single=True)
GENERATION = Blueprint("pool", feeds=4, keeps="pool", answer="nucleus", best=4)
PATHS = Blueprint("pool", feeds=8, keeps="pool")


def graph(file, blueprint):
    widths = file.start_state().size, file.header.embedding
    return ProgramBuilder(DeviceNetwork(file), file.header, widths, blueprint).build().model.graph


def kernels(file, blueprint):
    return sum(node.op_type != "Reshape" for node in graph(file, blueprint).node)


@pytest.mark.parametrize("precision", ["int8", "int4", "fp16", "fp32"])
def test_a_default_step_is_19_kernels_and_in_half_precision_two_casts(network_file, precision):
    assert kernels(network_file(precision=precision), STEP) == (19 if precision == "fp32" else 21)


def test_a_further_step_in_a_replay_is_only_its_layer(network_file):
    file = network_file(precision="int8")
    assert kernels(file, PATHS) - kernels(file, PATHS._replace(feeds=4)) == 4 * 12


def test_no_node_is_one_that_is_unsafe_to_capture(network_file, network):
    file = network_file(network, "int8")
    for blueprint in [GENERATION, PATHS] + [Blueprint("spellings")] * bool(file.header.alphabet):
        own = graph(file, blueprint)
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in own.initializer}
        for node in own.node:
            assert node.op_type not in {"Conv", "Gemm", "If", "Loop", "LSTM", "Scan", "ScatterND"}
            assert len(node.output) <= 4 or len(set(constants[node.input[1]])) == 1
            assert max(len(node.input), len(node.output)) <= 32


@pytest.fixture
def counted(workshop, on_cuda_graphs, queueing_device):
    """A model, and a function that returns the launches and waits of a call."""
    device = queueing_device()

    def cost(call, *arguments, **options):
        call(*arguments, **options)
        before = device.launches, device.waits
        call(*arguments, **options)
        return device.launches - before[0], device.waits - before[1]

    return on_cuda_graphs(workshop.file(counts=False), device), device, cost


@pytest.mark.parametrize("rows", [16, 4096])
def test_select_and_step_are_one_replay(counted, rows):
    lm, _, cost = counted
    streams, random = lm.streams(rows), np.random.default_rng(0)
    ids = np.resize([4, 5, 6, 7, 8, 9, 20, 40], rows)
    streams.step(ids)

    def beam_step():
        streams.select(random.permutation(rows))
        streams.step(ids)

    assert cost(beam_step) == (1, 1)
    assert cost(streams.step, ids[::2], rows=np.arange(0, rows, 2)) == (1, 1)
    assert cost(lambda: (streams.advance(ids), streams.top(4))) == (1, 1)


def test_narrow_steps_share_a_replay_and_only_answers_are_waited_for(counted):
    lm, _, cost = counted
    assert cost(lambda: lm.step(lm.start("a"), 40)) == (1, 1)
    # One for the root, two for ten depths, and one for the scores.
    branches = [[first, *[5, 12, 7] * 3] for first in range(4, 16)]
    assert cost(lm.scorer.totals, [lm.start()] * 12, branches) == (4, 2)
    # One for the prompt, one for the first token, and one for each four tokens after it.
    assert cost(lm.generate_batch, count=16, max_tokens=9, temperature=9, seed=0) == (4, 4)


def test_the_next_texts_are_encoded_while_the_device_works(counted, monkeypatch):
    lm, device, _ = counted
    monkeypatch.setattr("lmtool.runtime.model.TEXTS_AT_ONCE", 2)
    encode, queued = lm.encoder.encode_batch, []

    def encode_batch(texts):
        queued.append(bool(device._queue))
        return encode(texts)

    monkeypatch.setattr(lm.encoder, "encode_batch", encode_batch)
    lm.score_batch(["the cat sat", "a dog"] * 3)
    assert queued == [False, True, True]


def test_nothing_is_captured_after_warm_up(counted):
    lm, device, _ = counted
    lm.warm_up()
    before, seeds = device.captured, count()
    for rows in 1, 3, 50, 100, 700, 5000:
        ids = np.random.default_rng(next(seeds)).integers(len(lm.vocabulary), size=(6, rows))
        streams = lm.streams(rows, "the cat sat on the")
        for step in ids[:2]:
            streams.step(step), streams.top(5), streams.log_probs([4, 40]), streams.log_probs()
        lm.step_batch([streams.state(0), lm.start()], [4, 40])
        lm.scorer.totals([lm.start()] * rows, ids.T.tolist())
        lm.generate_batch("the", rows, max_tokens=6, seed=rows)
    lm.complete("the cat s"), lm.complete("the cat "), lm.score("the cat sat on the mat today")
    assert device.captured == before


def test_an_abandoned_generation_gives_its_pool_back(counted):
    lm, _, _ = counted
    left = set()
    for _ in range(3):
        lm.generate_batch(count=300, max_tokens=2)
        left.add(sum(size * len(idle) for size, idle in lm.scorer.engine._idle.items()))
    assert len(left) == 1


def test_pools_of_changing_sizes_share_one_arena_and_never_overlap(counted):
    engine, random = counted[0].scorer.engine, np.random.default_rng(0)
    live, arenas = [], set()
    for _ in range(300):
        slots = engine._arena_slots >> int(random.integers(3, 10))
        live = [*live[-2:], (engine.pool(slots), slots)]
        arenas.add(live[-1][0]._arena)
        edges = sorted((pool._first, pool._first + slots) for pool, slots in live)
        assert (np.diff([1, *np.ravel(edges), engine._arena_slots + 1]) >= 0).all()
    live.clear()
    assert arenas == {engine.pool(engine._arena_slots)._arena}


@pytest.mark.parametrize(("width", "count"), [(10_048, 40), (30_080, 40), (30_080, 1)])
def test_ranking_in_groups_ranks_a_small_share_of_the_vocabulary(width, count):
    size = group_size(width, count)
    assert width // size + size * count < width / 7
