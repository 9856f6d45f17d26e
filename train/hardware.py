"""Where training runs: the device, its arithmetic, and the other processes under torchrun."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed

from lmtool.runtime.errors import DeviceError, InputError

Value = TypeVar("Value")
# The other processes wait while the leader reads or counts a corpus, however large. If it dies,
# torchrun ends them.
WAIT_FOR_LEADER = timedelta(days=30)


@dataclass(frozen=True)
class Hardware:
    """This process's device, and its place among `processes`."""

    device: torch.device
    rank: int = 0
    processes: int = 1
    decisions: "distributed.ProcessGroup | None" = None  # the channel that `gather` uses

    @property
    def has_bfloat16(self) -> bool:
        """Whether bfloat16 is faster than float32 here, and not emulated."""
        if self.device.type == "cuda":
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    @property
    def generator(self) -> torch.Generator:
        """The source of the device's random numbers."""
        on_gpu = self.device.type == "cuda"
        return (
            torch.cuda.default_generators[self.device.index] if on_gpu else torch.default_generator
        )

    def arithmetic(self, mixed: bool) -> torch.autocast:
        """Return a context that computes in bfloat16, if `mixed` and that is faster."""
        return torch.autocast(self.device.type, torch.bfloat16, mixed and self.has_bfloat16)

    @property
    def most_rows(self) -> int:
        """The batch size past which the device gains little."""
        return (512 if self.device.type == "cuda" else 128) * self.processes

    def tokens_a_second(self, multiplications: int) -> float:
        """Guess the training speed, to size a network. The schedule follows the real clock."""
        if self.device.type == "cuda":
            return self.processes * 3e12 / (multiplications + 4e6)
        core = 4.2e10 if self.has_bfloat16 else 1.6e10
        cores: float = torch.get_num_threads() ** 0.7
        return self.processes * cores * core / (multiplications + 2e5)

    def gather(self, value: Value) -> list[Value]:
        """Return every process's `value`, the leader's first."""
        values = [value] * self.processes
        if self.processes > 1:
            distributed.all_gather_object(values, value, self.decisions)
        return values

    def __str__(self) -> str:
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        else:
            name = f"the CPU, {torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"
        return name if self.processes == 1 else f"{name}, in each of {self.processes} processes"


@contextmanager
def open_hardware(name: str) -> Iterator[Hardware]:
    """Choose the device, and under torchrun join the other processes."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    device = torch.device("cpu")
    if name.startswith("cuda") or (name == "auto" and torch.cuda.is_available()):
        index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
        if index >= torch.cuda.device_count():
            cause = "sees no such GPU" if torch.version.cuda else "was built without CUDA"
            raise DeviceError(f"Cannot train on {name}: this PyTorch {cause}. Use --device cpu.")
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Hardware(device)
        return
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        # Decisions are shared through gloo, on the host, so that they never stall a GPU.
        decisions = distributed.new_group(timeout=WAIT_FOR_LEADER, backend="gloo")
        yield Hardware(device, distributed.get_rank(), distributed.get_world_size(), decisions)
    finally:
        distributed.destroy_process_group()
