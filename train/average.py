"""The mean of the weights late in training, which often predicts better than the last ones."""

import torch
from torch import Tensor, nn


class Average:
    """A running mean of a network's weights. `tensors` is all that a checkpoint needs."""

    def __init__(self, network: nn.Module, tensors: dict[str, Tensor]) -> None:
        self._weights = {name: weight.detach() for name, weight in network.named_parameters()}
        self.tensors = {
            name: tensor.to(self._weights.get(name, tensor).device)
            for name, tensor in tensors.items()
        }

    def add(self) -> None:
        """Count the network's present weights."""
        if not self.tensors:
            self.tensors = {name: weight.clone() for name, weight in self._weights.items()}
            self.tensors["count"] = torch.zeros((), device="cpu")
        self.tensors["count"] += 1
        for name, weight in self._weights.items():
            self.tensors[name].lerp_(weight, 1 / self.tensors["count"].item())

    def adopt(self) -> None:
        """Give the network the mean as its weights, and forget it."""
        for name, weight in self._weights.items():
            weight.copy_(self.tensors[name])
        self.tensors = {}
