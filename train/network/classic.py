"""The classic cells: LSTM, GRU and plain RNN, on PyTorch's own kernels."""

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
        options = True, 1, 0.0, self.training, False, False
        if self.cell == "lstm":
            outputs, *after = torch.lstm(inputs, parts, weights, *options)
        else:
            run = torch.gru if self.cell == "gru" else torch.rnn_tanh
            outputs, *after = run(inputs, parts[0], weights, *options)
        return outputs, torch.cat([part[0].float() for part in after], 1)
