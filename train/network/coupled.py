"""The default cell: an LSTM whose input gate is 1 - forget, with a projected output.

    f, o, z = split(x W + y U + b)
    c' = sigmoid(f) c + (1 - sigmoid(f)) tanh(z)
    y' = (sigmoid(o) tanh(c')) P

At embedding 256 and hidden 512 it reads 0.9 million weights a step; a plain LSTM with a tied
softmax reads 1.7 million.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .classic import run_on_cudnn
from .tensors import drop


class CoupledLSTM(nn.Module):
    """One layer. Its state is the output [B, width], then the cell [B, hidden]."""

    def __init__(self, inputs: int, hidden: int, width: int, weight_dropout: float) -> None:
        super().__init__()
        self.state_sizes = [width, hidden]
        self.weight_dropout = weight_dropout
        self.input = nn.Linear(inputs, 3 * hidden)
        self.recurrent = nn.Linear(width, 3 * hidden, bias=False)
        self.projection = nn.Linear(hidden, width, bias=False)

    @torch.no_grad()
    def set_gate_biases(self) -> None:
        """Spread the cells over short and long memories."""
        self.input.bias.zero_()
        self.input.bias[: self.state_sizes[1]].uniform_(-1, 2)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Map inputs [T, B, inputs] and a state to outputs [T, B, width] and the next state."""
        recurrent = drop(self.recurrent.weight, self.weight_dropout * self.training)
        run = self.run_stepwise if inputs.device.type == "cpu" else self.run_fused
        outputs, cell = run(inputs, recurrent, *torch.split(state, self.state_sizes, 1))
        return outputs, torch.cat([outputs[-1].float(), cell.float()], 1)

    def run_stepwise(
        self, inputs: Tensor, recurrent: Tensor, output: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run on the CPU, where PyTorch has no fast kernel for this cell."""
        gates = self.input(inputs)
        weights = recurrent.to(gates.dtype), self.projection.weight.to(gates.dtype)
        outputs, cell = _Recurrence.apply(gates, *weights, output, cell)  # type: ignore[no-untyped-call]
        return outputs, cell

    def run_fused(
        self, inputs: Tensor, recurrent: Tensor, output: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run as a four-gate LSTM, which cuDNN takes: 1 - sigmoid(f) is sigmoid(-f)."""
        width, hidden = self.state_sizes
        # An LSTM's projection must narrow it. Where this one does not, add cells that stay at 0.
        idle = 0 if width < hidden else width + 8 - hidden

        def widen(values: Tensor) -> Tensor:
            return functional.pad(values, (0, idle)) if idle else values

        def four_gates(weight: Tensor) -> Tensor:
            forget, out, candidate = (widen(gate.t()).t() for gate in weight.chunk(3))
            return torch.cat([-forget, forget, candidate, out])

        bias = four_gates(self.input.bias)
        weights = [
            four_gates(self.input.weight),
            four_gates(recurrent),
            bias,
            torch.zeros_like(bias),
            widen(self.projection.weight),
        ]
        state = [output[None].contiguous(), widen(cell)[None].contiguous()]
        outputs, _, cells = run_on_cudnn("lstm", inputs, state, weights, self.training)
        return outputs, cells[0, :, :hidden]


class _Recurrence(torch.autograd.Function):
    """The loop over time and its gradient, with the weights' gradients taken in one product.

    tanh(x) is computed as 2 sigmoid(2x) - 1, since PyTorch's tanh is ten times as slow as its
    sigmoid on some processors. Gradients do not flow into the state that a window starts from.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, recurrent: Tensor, projection: Tensor, first: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        steps, rows, _ = inputs.shape
        gates = torch.empty(inputs.shape)
        cells, squashed = torch.empty(steps + 1, *cell.shape), torch.empty(steps, *cell.shape)
        hidden = inputs.new_empty(squashed.shape)
        outputs = inputs.new_empty(steps + 1, rows, len(projection))
        outputs[0], cells[0] = first, cell
        forget, out, candidate = gates.chunk(3, 2)
        recurrent_t, projection_t = recurrent.T.contiguous(), projection.T.contiguous()
        for t in range(steps):
            gates[t] = torch.addmm(inputs[t], outputs[t], recurrent_t)
            candidate[t].mul_(2)
            gates[t].sigmoid_()
            torch.lerp(candidate[t].mul_(2).sub_(1), cells[t], forget[t], out=cells[t + 1])
            torch.mul(cells[t + 1], 2, out=squashed[t]).sigmoid_().mul_(2).sub_(1)
            hidden[t] = out[t] * squashed[t]
            torch.mm(hidden[t], projection_t, out=outputs[t + 1])
        ctx.saved = gates, cells, squashed, hidden, outputs, recurrent, projection
        last = cells[-1].clone()
        ctx.mark_non_differentiable(last)
        return outputs[1:].clone(), last

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gates, cells, squashed, hidden, outputs, recurrent, projection = ctx.saved
        tanh_gradient = torch.ops.aten.tanh_backward
        sigmoid_gradient = torch.ops.aten.sigmoid_backward
        forget, out, candidate = gates.chunk(3, 2)
        d_outputs = gradients[0].clone(memory_format=torch.contiguous_format)
        d_gates = outputs.new_empty(gates.shape)
        d_forget, d_out, d_candidate = d_gates.chunk(3, 2)
        d_cell = torch.zeros_like(cells[0])
        for t in reversed(range(len(gates))):
            d_hidden = (d_outputs[t] @ projection).float()
            d_out[t] = sigmoid_gradient(d_hidden * squashed[t], out[t])
            d_cell += tanh_gradient(d_hidden.mul_(out[t]), squashed[t])
            d_forget[t] = sigmoid_gradient((cells[t] - candidate[t]).mul_(d_cell), forget[t])
            kept = d_cell * forget[t]
            d_candidate[t] = tanh_gradient(d_cell.sub_(kept), candidate[t])
            d_cell = kept
            if t:
                d_outputs[t - 1].addmm_(d_gates[t], recurrent)
        d_recurrent = d_gates.flatten(0, 1).T @ outputs[:-1].flatten(0, 1)
        d_projection = d_outputs.flatten(0, 1).T @ hidden.flatten(0, 1)
        return d_gates, d_recurrent, d_projection, None, None
