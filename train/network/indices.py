"""The index arrays of a batch, from the host to the device.

Whatever depends on the values of ids, such as which rows a band serves, is worked out in numpy
by a network's `arrange`. The rest of a step then never waits for a GPU, and can be replayed.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Ids = NDArray[np.int64]
Arranged = dict[str, Ids]
Indices = Mapping[str, Tensor]


class Room:
    """The lengths of the arrays that vary from batch to batch. Here, just what each needs."""

    def size(self, name: str, needed: int) -> int:
        """Return a length for the array `name`."""
        return needed

    def fit(self, name: str, ids: Ids, filler: int = 0) -> Ids:
        """Return `ids` [N], filled up to the length of the array `name`."""
        fitted = np.full(self.size(name, len(ids)), filler)
        fitted[: len(ids)] = ids
        return fitted


class SteadyRoom(Room):
    """Lengths that only grow, and with some to spare, so that they soon stop changing."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}

    def size(self, name: str, needed: int) -> int:
        if needed > self._sizes.get(name, -1):
            self._sizes[name] = (round(needed + 4 * needed**0.5) // 8 + 1) * 8
        return self._sizes[name]


class Parcel:
    """Index arrays in one tensor, so that they cross to a device in one copy."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], flat: Tensor) -> None:
        self.shapes, self.flat = shapes, flat

    @classmethod
    def of(cls, arranged: Arranged, device: torch.device) -> Self:
        """Send the arrays to `device`, without waiting for it."""
        flat = torch.from_numpy(np.concatenate([ids.ravel() for ids in arranged.values()]))
        flat = (flat.pin_memory() if device.type == "cuda" else flat).to(device, non_blocking=True)
        return cls({name: ids.shape for name, ids in arranged.items()}, flat)

    def open(self) -> Indices:
        """Return each array, as a view."""
        parts = torch.split(self.flat, [int(np.prod(shape)) for shape in self.shapes.values()])
        pairs = zip(self.shapes.items(), parts, strict=True)
        return {name: part.view(shape) for (name, shape), part in pairs}
