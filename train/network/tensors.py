"""Small tensor operations that the parts of a network share."""

import torch
from torch import Tensor


def drop(values: Tensor, rate: float, shape: tuple[int, ...] | None = None) -> Tensor:
    """Apply dropout with one mask of `shape`, broadcast over `values`."""
    if not rate:
        return values
    # On the CPU, rand is five times as fast as bernoulli.
    kept = torch.rand(shape or values.shape, device=values.device).ge_(rate)
    return values * kept.div_(1 - rate)
