"""How much work each call is, and that its graphs are ones that a capture can hold."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from lmtool.runtime.engines.cuda.engine import CudaEngine
from lmtool.runtime.engines.cuda.network import Network
from lmtool.runtime.engines.cuda.programs import Builder, Plan
from lmtool.runtime.engines.cuda.replays import power_of_four
from lmtool.runtime.prefix_tree import PrefixTree
from lmtool.runtime.sampling import Sampling

STEP = Plan(feeds=1, keeps="host", picks=(0,), single=True)
GENERATION = Plan("pool", feeds=4, keeps="pool", answer="nucleus", best=4)
PATHS = Plan("pool", feeds=8, keeps="pool")


def graph(file, plan):
    widths = file.start_state().size, file.header.embedding
    return Builder(Network(file), file.header, widths, plan).build().model.graph


def kernels(file, plan):
    return sum(node.op_type != "Reshape" for node in graph(file, plan).node)


@given(st.integers(1, 1 << 40))
def test_power_of_four_is_the_next_one(size):
    assert power_of_four(size) == next(4**n for n in range(21) if 4**n >= size)


@pytest.mark.parametrize("precision", ["int8", "int4", "fp16", "fp32"])
def test_a_default_step_is_19_kernels_and_in_half_precision_two_casts(network_file, precision):
    assert kernels(network_file(precision=precision), STEP) == (19 if precision == "fp32" else 21)


def test_a_further_step_in_a_replay_is_only_its_layer(network_file):
    file = network_file(precision="int8")
    assert kernels(file, PATHS) - kernels(file, PATHS._replace(feeds=4)) == 4 * 12


def test_no_node_is_one_that_is_unsafe_to_capture(network_file, network):
    file = network_file(network, "int8")
    for plan in [GENERATION, PATHS] + [Plan("spellings")] * bool(file.header.alphabet):
        own = graph(file, plan)
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in own.initializer}
        for node in own.node:
            assert node.op_type not in {"Conv", "Gemm", "If", "Loop", "LSTM", "Scan", "ScatterND"}
            assert len(node.output) <= 4 or len(set(constants[node.input[1]])) == 1
            assert max(len(node.input), len(node.output)) <= 32


def test_a_step_is_one_replay_and_narrow_steps_share_one(network_file, capturing):
    file = network_file()
    engine, state = CudaEngine(file, capturing), file.start_state()

    def replays(call, *arguments):
        before = capturing.runs
        call(*arguments)
        return capturing.runs - before

    assert replays(engine.step, state, 5, 40) == 1
    assert replays(engine.score, state.repeat(16, 0), np.arange(16), np.arange(16) * 2) == 1
    beam = np.arange(16)
    assert replays(engine.step_batch, [state] * 16, beam, beam, beam * 2) == 1
    # One for the prompt, one for the first token, and one for each four after it.
    streams = engine.sample(state, 16, Sampling(1, 9, 1), np.random.default_rng(0))
    assert replays(list, islice(streams, 9)) == 1 + 1 + 2
    assert replays(engine.trace, state, [5] * 20) == 3
    tree = PrefixTree([[0, first, *[5, 12, 30] * 3] for first in range(40)])
    # One for the roots, two for ten depths, and one for each band.
    assert replays(engine.score_tree, state, np.array([3]), tree) == 1 + 2 + 3


def test_any_batch_sizes_need_only_a_few_captures(network_file, capturing):
    file = network_file()
    engine = CudaEngine(file, capturing)
    before = len(capturing.captured)
    for rows in range(1, 65):
        engine.advance(file.start_state().repeat(rows, 0), np.full(rows, 5))
    assert len(capturing.captured) - before == 4


def test_an_abandoned_generation_gives_its_pool_back(network_file, capturing):
    file = network_file()
    engine, counts = CudaEngine(file, capturing), set()
    for _ in range(3):
        random = np.random.default_rng(0)
        list(islice(engine.sample(file.start_state(), 3, Sampling(1, 9, 1), random), 3))
        counts.add(len(capturing.captured))
    assert len(counts) == 1
