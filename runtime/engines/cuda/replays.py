"""Programs bound to fixed buffers, one capture for each size of batch."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...files.model_file import ModelFile
from ..parts import blocks
from .device import Buffer, Device, run_options
from .network import ONES, ONES_WIDTH, Network
from .programs import Builder, Plan, Program
from .wiring import PICKS, POOL, POOL_AFTER, ROWS, SLOTS, TABLE

# Small batches cost the same whatever their size, so they need fewer buckets.
ROW_BUCKETS = 1, 4, 16, 64, 128, 256, 512, 1024, 2048, 4096
PICK_BUCKETS = 1, 256, 4096, 65536
MOST_ROWS = ROW_BUCKETS[-1]
# A spelling is a row for each of its characters, so fewer go at once.
SPELLING_ROWS = 256
ROW_INPUTS = {
    "host": "states",
    "features": "features",
    "pool": "sources",
    "spellings": "characters",
}

Arrays = Mapping[str, NDArray[Any]]
# A list stands for the array that its items make, one below the other.
Inputs = Mapping[str, NDArray[Any] | list[NDArray[Any]]]


def bucket(size: int, buckets: tuple[int, ...]) -> int:
    """Return the smallest bucket that holds `size`."""
    return buckets[bisect_left(buckets, size)]


def power_of_four(size: int) -> int:
    """Return the smallest that is at least `size`."""
    return 1 << 2 * (((size - 1).bit_length() + 1) // 2)


class Replay:
    """One capture. `arrays` are its inputs and outputs, which the device uses in place."""

    def __init__(
        self,
        device: Device,
        session: Any,
        program: Program,
        sizes: Mapping[Any, int],
        resident: Mapping[str, Buffer],
        number: int,
    ) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}
        self._device, self._session, self._resident = device, session, resident
        self._binding = binding = session.io_binding()
        for bind, ports in (
            (binding.bind_input, program.inputs),
            (binding.bind_output, program.outputs),
        ):
            for name, (dtype, dimensions) in ports.items():
                shape = [size if isinstance(size, int) else sizes[size] for size in dimensions]
                if name in resident:
                    address = resident[name].address
                else:
                    self.arrays[name] = device.shared(shape, dtype)
                    address = self.arrays[name].ctypes.data
                bind(name, device.kind, device.index, dtype, shape, address)
        self._options = run_options(number)

    def run(self) -> None:
        """Run on whatever the inputs hold."""
        self._device.run(self._session, self._binding, self._options)


class Replays:
    """A network on a device. Everything is made on first use. One thread at a time may call."""

    def __init__(self, file: ModelFile, device: Device) -> None:
        self._header, self._device = file.header, device
        self.network = network = Network(file)
        self._sessions: dict[Plan, tuple[Program, Any]] = {}
        self._replays: dict[tuple[Plan, int, int, Buffer | None], Replay] = {}
        self._numbers = count(1)
        self._idle_pools: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._resident = {ONES: device.upload(np.ones((MOST_ROWS, ONES_WIDTH), network.dtype))}
        size = file.header.bands[-1]
        self._widths = file.start_state().size, file.header.embedding
        if file.header.alphabet is None:
            table = network.tabulate("embedded", np.float32, size)
            self._resident[TABLE] = device.upload(network.cast(table))
        else:
            # The rows past the vocabulary's hold the unseen words of one batch.
            self._resident[TABLE] = device.empty(size + MOST_ROWS, self._widths[1], network.dtype)
            self.spell(network.tabulate("characters", np.int32, size), 0)

    def get(self, plan: Plan, rows: int, picks: int = 1, pool: Buffer | None = None) -> Replay:
        """Return the replay of `plan` for exactly these sizes."""
        key = plan, rows, picks, pool
        if key not in self._replays:
            program, session = self._session(plan)
            for name in program.inputs.keys() & self.network.constants.keys():
                if name not in self._resident:
                    weights = self.network.cast(self.network.constants[name])
                    self._resident[name] = self._device.upload(weights)
            sizes = {ROWS: rows, PICKS: picks, TABLE: self._resident[TABLE].rows}
            resident = self._resident
            if pool is not None:
                sizes[SLOTS], resident = pool.rows, resident | {POOL: pool, POOL_AFTER: pool}
            number = next(self._numbers)
            self._replays[key] = Replay(self._device, session, program, sizes, resident, number)
        return self._replays[key]

    def run(self, plan: Plan, inputs: Inputs, pool: Buffer | None = None) -> Arrays:
        """Run a batch in the bucket that fits. The padded outputs hold until the next run."""
        rows = bucket(len(inputs[ROW_INPUTS[plan.source]]), ROW_BUCKETS)
        picks = bucket(len(inputs.get("places.0", ())), PICK_BUCKETS)
        replay = self.get(plan, rows, picks, pool)
        for name, values in inputs.items():
            if (array := replay.arrays.get(name)) is None:
                continue
            given = len(values)
            if isinstance(values, list):
                np.concatenate(values, out=array[:given])
            else:
                array[:given] = values
            if given < len(array):
                # Padding repeats the last row, so it reads and writes only what that row does.
                array[given:] = values[-1]
        replay.run()
        return replay.arrays

    def spell(self, characters: NDArray[np.int32], first: int) -> None:
        """Write the vectors of words [N, SPELLING_LENGTH] to the table, from row `first` on."""
        slots = np.arange(first, first + len(characters))
        for block in blocks(0, len(slots), SPELLING_ROWS):
            inputs: Inputs = {"characters": characters[block], "slots": slots[block, None]}
            self.run(Plan("spellings"), inputs, self._resident[TABLE])

    @contextmanager
    def pool(self, slots: int) -> Iterator[Buffer]:
        """Lend room for `slots` states on the device. Any thread may give it back, at any time."""
        slots = power_of_four(slots)
        idle = self._idle_pools[slots]
        pool = (
            idle.pop() if idle else self._device.empty(slots, self._widths[0], self.network.dtype)
        )
        try:
            yield pool
        finally:
            idle.append(pool)

    def _session(self, plan: Plan) -> tuple[Program, Any]:
        if plan not in self._sessions:
            program = Builder(self.network, self._header, self._widths, plan).build()
            exact = self._header.precision == "fp32"
            self._sessions[plan] = program, self._device.session(program.model, exact=exact)
        return self._sessions[plan]
