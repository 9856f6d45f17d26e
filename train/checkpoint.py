"""A checkpoint's bytes: named groups of tensors in safetensors form, with a checksum."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor

from .schedule import Progress

Groups = dict[str, dict[str, Tensor]]


def pack(groups: Mapping[str, Mapping[str, Tensor]]) -> bytes:
    """Return the bytes of a checkpoint."""
    tensors = {
        f"{group}/{key}": tensor.detach().cpu().contiguous()
        for group, members in groups.items()
        for key, tensor in members.items()
    }
    return safetensors.torch.save(tensors | {"digest": _digest(tensors)})


def unpack(data: bytes) -> Groups:
    """Undo `pack`. An empty group is left out."""
    tensors = safetensors.torch.load(data)
    if not tensors.pop("digest").equal(_digest(tensors)):
        raise ValueError("its checksum does not match")
    groups: Groups = {}
    for key, tensor in tensors.items():
        group, member = key.split("/")
        groups.setdefault(group, {})[member] = tensor
    return groups


def progress_to_tensor(progress: Progress) -> Tensor:
    """Return `progress` as bytes of JSON, so that it is saved and checked with the weights."""
    return _from_bytes(json.dumps(asdict(progress)).encode())


def progress_from_tensor(tensor: Tensor) -> Progress:
    """Undo `progress_to_tensor`."""
    return TypeAdapter(Progress).validate_json(tensor.numpy().tobytes())


def _digest(tensors: Mapping[str, Tensor]) -> Tensor:
    digest = hashlib.sha256()
    for key in sorted(tensors):
        values: Any = tensors[key].numpy()
        digest.update(key.encode() + values.tobytes())
    return _from_bytes(digest.digest())


def _from_bytes(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
