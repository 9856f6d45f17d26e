"""What a GPU runs in training. All but the marked tests check it without one."""

import copy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lmtool.train import train
from lmtool.train.batches import Batch
from lmtool.train.gradients import Gradients, ReplayedGradients
from lmtool.train.hardware import Hardware
from lmtool.train.network.coupled import CoupledLSTM
from lmtool.train.network.network import Network
from lmtool.train.network.settings import NetworkSettings
from lmtool.train.recipe import Recipe

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")

WORDS = [f"w{number}" for number in range(60)]
SMALL = {"embedding": 16, "hidden": 32, "bands": (10, 25)}
NETWORKS = {
    "coupled": {"layers": 2, "ngrams": 50},
    "square": {"hidden": 16},
    "lstm": {"cell": "lstm"},
    "gru": {"cell": "gru", "softmax": "full"},
    "rnn": {"cell": "rnn", "tied": False},
    "characters": {"input": "characters", "tied": False, "filters": (4, 4), "highways": 1},
}


def build(name, **changes):
    torch.manual_seed(0)
    network = Network(NetworkSettings(**SMALL | NETWORKS[name] | changes), WORDS)
    network.pin()
    return network


def backward(network, mixed=False):
    """Take a training step as far as its gradients; return the loss."""
    ids = np.random.default_rng(0).integers(3, len(WORDS), (4, 8))
    with torch.autocast("cuda", torch.bfloat16, enabled=mixed):
        loss, _ = network.loss(ids[:-1], ids[1:], network.zero_state(8))
    loss.backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1e6)
    network.pin()
    return loss


def values_and_gradients(layer, run, scale=1.0):
    torch.manual_seed(1)
    inputs = torch.randn(6, 3, layer.input.in_features, requires_grad=True)
    state = [torch.randn(3, size) for size in layer.state_sizes]
    outputs, cell = run(inputs, layer.recurrent.weight, *state)
    loss = (outputs * torch.randn(outputs.shape)).sum() * scale
    gradients = torch.autograd.grad(loss, [inputs, *layer.parameters()])
    return [outputs, cell, *(gradient / scale for gradient in gradients)]


@pytest.mark.parametrize(("hidden", "width"), [(12, 5), (7, 7), (4, 9)])
def test_the_fused_cell_matches_the_stepwise_one(hidden, width):
    torch.manual_seed(0)
    layer = CoupledLSTM(6, hidden, width, weight_dropout=0)
    layer.set_gate_biases()
    fused = values_and_gradients(layer, layer.run_fused)
    torch.testing.assert_close(fused, values_and_gradients(layer, layer.run_stepwise))


def test_autocast_cannot_make_the_fused_cell_lose_small_gradients():
    torch.manual_seed(0)
    layer = CoupledLSTM(6, 12, 5, weight_dropout=0)
    run = torch.autocast("cpu", torch.float16)(layer.run_fused)
    found = values_and_gradients(layer, run, scale=1e-9)
    torch.testing.assert_close(found, values_and_gradients(layer, layer.run_stepwise))


class Copies(TorchDispatchMode):
    """Records, for each operation that takes an array from the host, whether it would wait."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        given, made = (
            [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
            for tree in (args, result)
        )
        if any(t.is_cpu and t.dim() for t in given) and any(t.is_meta for t in made):
            self.waits.append(not (kwargs or {}).get("non_blocking"))
        return result


@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_never_waits_for_the_device(name):
    # The meta device has no values, so anything that reads one back raises.
    network = build(name, dropout=0.2).to("meta")
    with Copies() as copies:
        backward(network)
    assert copies.waits
    assert not any(copies.waits)
    assert all(weight.grad is not None for weight in network.parameters() if weight.numel())


@pytest.mark.gpu
@needs_gpu
@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_on_the_gpu_matches_the_cpu_and_never_synchronises(name, mixed):
    if mixed and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bfloat16")
    on_cpu = build(name)
    on_gpu = copy.deepcopy(on_cpu).cuda()
    backward(on_gpu, mixed)
    on_gpu.zero_grad()
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = backward(on_gpu, mixed)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.item() == pytest.approx(backward(on_cpu).item(), rel=0.01)
    expected, found = (
        torch.cat([w.grad.cpu().flatten() for w in network.parameters() if w.numel()])
        for network in (on_cpu, on_gpu)
    )
    assert (found - expected).norm() < (0.05 if mixed else 0.005) * expected.norm()


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("name", NETWORKS)
def test_replayed_gradients_match_computed_ones_and_never_synchronise(name):
    hardware, random = Hardware(torch.device("cuda", 0)), np.random.default_rng(0)
    recipe = Recipe(batch_size=8, window=12, mixed_precision=False)
    networks = [build(name).cuda() for _ in range(2)]
    ways = (
        Gradients(networks[0], recipe, hardware),
        ReplayedGradients(networks[1], recipe, hardware),
    )
    # The second batch needs more room than the first, and the last two fit in what it left.
    for number, (rows, high) in enumerate([(8, 9), (8, 60), (5, 60), (3, 20)]):
        ids = random.integers(3, high, (13, rows))
        batch, state = Batch(ids[:-1], ids[1:], fresh=True), networks[0].zero_state(rows)
        torch.cuda.set_sync_debug_mode("error" if number > 1 else "default")
        try:
            expected, found = (
                [*way(batch, state, 1 / rows), *(w.grad for w in network.parameters() if w.numel())]
                for way, network in zip(ways, networks, strict=True)
            )
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3)


@pytest.mark.gpu
@needs_gpu
def test_training_on_the_gpu_learns_as_well_as_on_the_cpu(workshop, tmp_path):
    from lmtool.export import export

    run = train(
        workshop.corpus(), run=tmp_path / "run", settings=workshop.settings(), device="cuda"
    )
    found, expected = (
        export(tmp_path / "model.onnx", run=folder).perplexity_before
        for folder in (run.run, workshop.run("english"))
    )
    assert found == pytest.approx(expected, rel=0.1)
