"""PyTorch is imported late, so that an emulator can rerun the tests that use `stored` quickly."""

from functools import partial

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool.runtime.engines.cpu import CpuEngine
from lmtool.runtime.engines.onnx_runtime import onnxruntime, session_options
from lmtool.runtime.files.atomic import write_atomically
from lmtool.runtime.files.model_file import OWN_BYTES, ModelFile

ODD = {"embedding": 37, "hidden": 23, "bands": (9, 25), "band_divisors": (1, 2)}
CHARACTERS = {"input": "characters", "tied": False, "filters": (3, 5, 7), "highways": 2}
NETWORKS = {
    "default": {},
    "deep": {"layers": 3},
    "ngrams": {"ngrams": 97, "ngram_embedding": 5},
    "lstm": {"cell": "lstm", "layers": 2},
    "gru": {"cell": "gru", "layers": 2, "softmax": "full"},
    "rnn": {"cell": "rnn", "tied": False, "highways": 1},
    "characters": {**CHARACTERS, "cell": "lstm", "softmax": "full"},
}


@pytest.fixture(scope="module")
def corpus(workshop):
    from lmtool.train.run_folder import RunFolder

    return RunFolder(workshop.run()).corpus


@pytest.fixture(params=["small", "large"])
def vocabulary(request):
    """A small vocabulary's parts are cut at a later value."""
    return request.param


@pytest.fixture
def stored(request, workshop, vocabulary):
    """Return a function from a precision and a network's name to its file, which is made once."""

    def find(precision, name):
        path = workshop.folder / f"parity.{name}.{vocabulary}.{precision}.onnx"
        if not path.exists():
            corpus = request.getfixturevalue("corpus")
            write_atomically(path, build(corpus, precision, NETWORKS[name], vocabulary).data)
        return ModelFile.open(path)

    return find


def network_of(corpus, choices):
    """Return a network with weights large enough to show any mistake, the same at each call."""
    import torch

    from lmtool.train.network.network import Network
    from lmtool.train.network.settings import NetworkSettings

    torch.manual_seed(0)
    chosen = NetworkSettings(**ODD | {"init": "normal", "init_scale": 0.2} | choices)
    network = Network(chosen, corpus.vocabulary.tokens)
    network.initialize(corpus.train, corpus.counts)
    return network.eval()


def build(corpus, precision, choices, vocabulary="small"):
    from lmtool.export.assembly import assemble
    from lmtool.export.graph import cpu_kernels

    network = network_of(corpus, choices)
    with pytest.MonkeyPatch.context() as patch:
        if vocabulary == "large":
            patch.setattr(cpu_kernels, "MOST_FOLDED", 0)
        data = assemble(network, network.zero_state(1), corpus, precision)
    return ModelFile(data, "test")


def errors(network, file, corpus, rows, steps):
    """Return how far the plain graph, and the parts, are from PyTorch in each log-probability."""
    network.requires_grad_(False)
    ids = np.resize(corpus.train, (rows, steps)).astype(np.int64).T.copy()
    features, _ = network.features(ids, network.zero_state(rows))
    expected = network.softmax.log_probs(features.flatten(0, 1)).view(steps, rows, -1).numpy()
    session = onnxruntime.InferenceSession(file.data, session_options())
    pool, (before, after) = CpuEngine(file).pool(2 * rows), np.arange(2 * rows).reshape(2, rows)
    pool.write(before, whole := file.start_state().repeat(rows, 0))
    found = []
    for tokens in ids:
        log_probs, whole = session.run(None, {"token": tokens, "state": whole})
        pool.advance(before, tokens, after)
        found.append([log_probs, pool.log_probs(after)])
        before, after = after, before
    return np.abs(np.array(found) - expected[:, None])


@pytest.mark.parametrize("name", NETWORKS)
def test_fp32_matches_pytorch_over_200_steps(corpus, stored, name):
    network, file = network_of(corpus, NETWORKS[name]), stored("fp32", name)
    onnx.checker.check_model(file.data, full_check=True)
    for rows in 1, 3, 64:
        assert errors(network, file, corpus, rows, min(200, len(corpus.train) // rows)).max() < 1e-4


@pytest.mark.parametrize(("precision", "bound"), [("fp16", 2e-3), ("int8", 0.03), ("int4", 0.2)])
@pytest.mark.parametrize("name", NETWORKS)
def test_smaller_precisions_stay_close(corpus, stored, name, precision, bound):
    network, file = network_of(corpus, NETWORKS[name]), stored(precision, name)
    assert errors(network, file, corpus, 3, 50).mean() < bound
    domains = {opset.domain for opset in onnx.load_from_string(file.data).opset_import}
    assert domains == ({"", "com.microsoft"} if precision == "int4" else {""})


@settings(max_examples=15)
@given(
    st.fixed_dictionaries(
        {
            "cell": st.sampled_from(["coupled", "lstm", "gru", "rnn"]),
            "embedding": st.integers(1, 70),
            "hidden": st.integers(1, 20),
            "layers": st.integers(1, 3),
            "softmax": st.sampled_from(["adaptive", "full"]),
            "tied": st.booleans(),
            "highways": st.integers(0, 2),
            "ngrams": st.sampled_from([0, 1, 50]),
            "init": st.sampled_from(["auto", "xavier", "uniform", "normal"]),
        }
    ),
    st.booleans(),
)
def test_any_mix_of_parts_matches_pytorch(corpus, choices, spelled):
    choices = choices | (CHARACTERS if spelled else {})
    network, file = network_of(corpus, choices), build(corpus, "fp32", choices)
    assert errors(network, file, corpus, 2, 20).max() < 1e-3
    check_ways_agree(file)


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("name", NETWORKS)
def test_quantised_files_run_on_integer_kernels(stored, name, precision, tmp_path):
    file = stored(precision, name)
    for part in "step", "core", "band.0", f"band.{len(file.header.bands) - 2}":
        options = session_options()
        options.add_external_initializers_from_files_in_memory(
            [OWN_BYTES], [file.data], [len(file.data)]
        )
        options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
        onnxruntime.InferenceSession(file.binary(f"part.{part}"), options)
        graph = onnx.load(tmp_path / "optimised.onnx", load_external_data=False).graph
        kinds = {node.op_type for node in graph.node}
        four_bits = precision == "int4" and part.startswith("band")
        assert ("MatMulNBits" if four_bits else "MatMulIntegerToFloat") in kinds
        assert not kinds & {"MatMul", "Gemm", "FusedGemm", "FusedMatMul"}


def test_a_tied_matrix_is_stored_once_in_seven_bits(corpus):
    choices = {"embedding": 128, "hidden": 64}
    network, file = network_of(corpus, choices), build(corpus, "int8", choices)
    tensors = map(onnx.numpy_helper.to_array, onnx.load_from_string(file.data).graph.initializer)
    matrices = [tensor for tensor in tensors if tensor.dtype == np.int8 and tensor.ndim == 2]
    assert sum(m.size for m in matrices) == sum(
        w.numel() for w in network.parameters() if w.dim() > 1
    )
    assert max(np.abs(matrix).max() for matrix in matrices) == 63


@pytest.mark.parametrize("precision", ["int8", "int4", "fp32"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_sentence_a_batch_and_single_steps_make_the_same_states(stored, name, precision):
    check_ways_agree(stored(precision, name))


def check_ways_agree(file):
    engine = CpuEngine(file)
    tokens = np.random.default_rng(0).integers(3, file.header.bands[-1], 60)
    states = [file.start_state()]
    for token in tokens.tolist():
        states.append(engine.step(states[-1], token, 0)[1])
    before, after = np.concatenate(states[:-1]), np.concatenate(states[1:])
    # A difference in the last bit could change how a quantised value rounds.
    close = partial(pytest.approx, rel=0, abs=1e-5 * (file.header.precision == "fp32"))
    pool, rows = engine.pool(120), np.arange(60)
    pool.write(rows + 60, before)
    pool.advance(rows + 60, tokens, rows)
    assert pool.read(rows) == close(after)
    scores, last = engine.walk(states[0], tokens.tolist(), tokens)
    assert last == close(after[-1:])
    assert scores == pytest.approx(pool.score(rows, rows, tokens), abs=1e-5)
