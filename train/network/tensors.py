"""Small tensor operations that the parts of a network share."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Ids = NDArray[np.int64]


def send(ids: Ids, device: torch.device) -> Tensor:
    """Copy ids to `device` without waiting for it.

    Ids stay in numpy until they are needed, so that whatever depends on their values, such as
    which rows a band serves, is known on the host and a GPU step never synchronises.
    """
    tensor = torch.from_numpy(np.ascontiguousarray(ids))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def drop(values: Tensor, rate: float, shape: tuple[int, ...] | None = None) -> Tensor:
    """Apply dropout with one mask of `shape`, broadcast over `values`."""
    if not rate:
        return values
    # On the CPU, rand is five times as fast as bernoulli.
    kept = torch.rand(shape or values.shape, device=values.device).ge_(rate)
    return values * kept.div_(1 - rate)
