"""The classic cells: LSTM, GRU and plain RNN, on PyTorch's own kernels."""

import warnings
from functools import cache

import torch
from torch import Tensor, nn

from .tensors import drop

CELLS: dict[str, type[nn.LSTM | nn.GRU | nn.RNN]] = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}


class ClassicLayer(nn.Module):
    """One layer. Its state is the output [B, hidden], then for an LSTM the cell [B, hidden]."""

    def __init__(self, cell: str, inputs: int, hidden: int, weight_dropout: float) -> None:
        super().__init__()
        self.cell = cell
        self.state_sizes = [hidden] * (2 if cell == "lstm" else 1)
        self.weight_dropout = weight_dropout
        self.kernel = CELLS[cell](inputs, hidden)

    @torch.no_grad()
    def set_gate_biases(self) -> None:
        """Start an LSTM's forget gate at a bias of 1."""
        if self.cell == "lstm":
            self.kernel.get_parameter("bias_ih_l0").chunk(4)[1].fill_(1)
            self.kernel.get_parameter("bias_hh_l0").chunk(4)[1].zero_()

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Map inputs [T, B, inputs] and a state to outputs [T, B, hidden] and the next state."""
        parts = [part[None].contiguous() for part in torch.split(state, self.state_sizes, 1)]
        weights: list[Tensor] = list(self.kernel.parameters())
        weights[1] = drop(weights[1], self.weight_dropout * self.training)
        run = _run if inputs.device.type == "cpu" else run_on_cudnn
        outputs, *after = run(self.cell, inputs, parts, weights, self.training)
        return outputs, torch.cat([part[0].float() for part in after], 1)


def run_on_cudnn(
    cell: str, inputs: Tensor, state: list[Tensor], weights: list[Tensor], training: bool
) -> tuple[Tensor, ...]:
    """Run one layer; return its outputs, then each part [1, B, size] of its next state.

    Autocast runs cuDNN in float16 even when it is asked for bfloat16, and without loss scaling
    the gradients would underflow. So the type is chosen here: bfloat16, or failing that float32.
    """
    kind = "cuda" if inputs.is_cuda else "cpu"
    mixed = torch.is_autocast_enabled(kind)
    with torch.autocast(kind, enabled=False), warnings.catch_warnings():
        # The weights are made anew at each step, so packing them each time is no waste.
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
        projected = state[0].shape != state[-1].shape
        half = mixed and _cudnn_takes_bfloat16(cell, projected, inputs.device)
        dtype = torch.bfloat16 if half else torch.float32
        state, weights = ([tensor.to(dtype) for tensor in group] for group in (state, weights))
        return _run(cell, inputs.to(dtype), state, weights, training)


def _run(
    cell: str, inputs: Tensor, state: list[Tensor], weights: list[Tensor], training: bool
) -> tuple[Tensor, ...]:
    options = True, 1, 0.0, training, False, False
    if cell == "lstm":
        return torch.lstm(inputs, state, weights, *options)
    return (torch.gru if cell == "gru" else torch.rnn_tanh)(inputs, state[0], weights, *options)


@cache
@torch.enable_grad()
def _cudnn_takes_bfloat16(cell: str, projected: bool, device: torch.device) -> bool:
    """Try a tiny layer. Where the versions are too old, PyTorch quietly takes a slow loop."""

    def zeros(*shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.bfloat16, device=device, requires_grad=True)

    layer = CELLS[cell](8, 8, device="meta")
    if projected:
        layer = nn.LSTM(8, 16, proj_size=8, device="meta")
    weights = [zeros(*weight.shape) for weight in layer.parameters()]
    state = [zeros(1, 8, 8), zeros(1, 8, layer.hidden_size)]
    try:
        outputs = _run(cell, zeros(2, 8, 8), state, weights, training=True)[0]
        torch.autograd.grad(outputs.sum(), weights)
    except RuntimeError:
        return False
    return "Cudnn" in type(outputs.grad_fn).__name__
