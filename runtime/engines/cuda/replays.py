"""Programs bound to fixed buffers: one *replay* for each blueprint and size of batch."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...files.model_file import ModelFile
from ...vocabulary.alphabet import Alphabet
from ...vocabulary.ids import Ids, Tokens, ids_of, spelled
from ..interface import blocks
from .device import Buffer, Device
from .network import ONES, ONES_WIDTH, DeviceNetwork
from .programs import Blueprint, Program, ProgramBuilder
from .wiring import BAND_ROWS, PICKS, POOL, POOL_AFTER, ROWS, SLOTS, TABLE

# A batch is padded to one of these sizes. Small ones all cost the same, so they need fewer.
ROW_BUCKETS = 1, 4, 16, 64, 128, 256, 512, 1024, 2048, 4096
MOST_ROWS, MOST_PICKS = ROW_BUCKETS[-1], 65536
# The most values in a batch's widest array.
BATCH_VALUES = 1 << 25
# A spelling is a row for each of its characters, so fewer go at once.
SPELLING_ROWS = 256


def row_bucket(rows: int) -> int:
    """Return the smallest bucket that holds so many rows."""
    return ROW_BUCKETS[bisect_left(ROW_BUCKETS, rows)]


def pick_buckets(rows: int) -> tuple[int, int]:
    """Return for how many scores a bucket's replays have room: a few for each row, or many."""
    return max(2 * rows, 256), MOST_PICKS if rows > 64 else MOST_PICKS // 8


def most_rows(width: int) -> int:
    """Return the largest bucket that values of `width` columns allow."""
    return ROW_BUCKETS[max(bisect_right(ROW_BUCKETS, BATCH_VALUES // width) - 1, 0)]


class Replay:
    """One CUDA graph. `arrays` are its inputs and outputs, on the host.

    The device uses those in place, and `run` waits for it. A `queued` replay has only inputs, all
    int32. They are sent to the device, so that the host can go on, and refill them at once.
    """

    def __init__(
        self,
        device: Device,
        session: Any,
        program: Program,
        sizes: Mapping[Any, int],
        resident: Mapping[str, Buffer],
        *,
        queued: bool,
    ) -> None:
        self._device, self._resident = device, resident
        ports = {**program.inputs, **program.outputs}
        shapes = {
            name: [size if isinstance(size, int) else sizes[size] for size in dimensions]
            for name, (_, dimensions) in ports.items()
        }
        addresses = {name: resident[name].address for name in ports if name in resident}
        own = [name for name in ports if name not in resident]
        self.arrays: dict[str, NDArray[Any]] = {}
        self._sent: tuple[NDArray[np.int32], Buffer] | None = None
        if queued:
            # Each input begins at a multiple of 256 bytes, as CUDA's own allocations do.
            firsts = np.cumsum([0, *(-(-math.prod(shapes[name]) // 64) * 64 for name in own)])
            block = np.zeros(firsts[-1], np.int32)
            self._sent = block, device.upload(block.copy())
            for name, first in zip(own, firsts.tolist(), strict=False):
                self.arrays[name] = block[first:][: math.prod(shapes[name])].reshape(shapes[name])
                addresses[name] = self._sent[1].address + first * block.itemsize
        else:
            for name in own:
                self.arrays[name] = device.shared(shapes[name], ports[name][0])
                addresses[name] = self.arrays[name].ctypes.data
        binding = session.io_binding()
        for name, (dtype, _) in ports.items():
            bind = binding.bind_input if name in program.inputs else binding.bind_output
            bind(name, device.kind, device.index, dtype, shapes[name], addresses[name])
        self._launch = device.launcher(session, binding)

    def fill(self, name: str, values: NDArray[Any]) -> None:
        """Set an input that has a row for each of the batch's, if the graph reads it."""
        if (array := self.arrays.get(name)) is not None:
            array[: len(values)] = values
            if len(values) < len(array):
                # Padding repeats the last row, so it reads and writes only what that row does.
                array[len(values) :] = values[-1]

    def run(self) -> None:
        """Run on whatever the inputs hold. The padded outputs last until the next run."""
        if self._sent:
            self._device.send(*self._sent)
            self._launch()
        else:
            self._launch()
            self._device.wait()


class Replays:
    """A network on a device. Everything is made on first use. One thread at a time may call."""

    def __init__(self, file: ModelFile, device: Device) -> None:
        self._header, self.device = file.header, device
        self.network = network = DeviceNetwork(file)
        self._sessions: dict[Blueprint, tuple[Program, Any]] = {}
        self._replays: dict[tuple[Blueprint, int, int, Buffer | None], Replay] = {}
        self._resident = {ONES: device.upload(np.ones((MOST_ROWS, ONES_WIDTH), network.dtype))}
        self._size = size = file.header.bands[-1]
        self._widths = file.start_state().size, file.header.embedding
        characters = file.header.alphabet
        self._alphabet = None if characters is None else Alphabet(characters)
        if self._alphabet is None:
            table = network.tabulate("embedded", np.float32, size)
            self._resident[TABLE] = device.upload(network.cast(table))
        else:
            # The rows past the vocabulary's hold the spelled words of one batch.
            self._resident[TABLE] = device.empty(size + MOST_ROWS, self._widths[1], network.dtype)
            self._spell(network.tabulate("characters", np.int32, size), 0)

    def get(
        self, blueprint: Blueprint, rows: int, pool: Buffer | None = None, picks: int = 1
    ) -> Replay:
        """Return the replay of `blueprint` in the buckets that hold so many rows and scores."""
        rows = row_bucket(rows)
        if blueprint.picks and not blueprint.single:
            few, many = pick_buckets(rows)
            picks = few if picks <= few else many
        key = blueprint, rows, picks, pool
        if key not in self._replays:
            self._replays[key] = self._bind(blueprint, rows, picks, pool)
        return self._replays[key]

    def table_rows(self, tokens: Tokens) -> Ids:
        """Return where the vectors of one batch's tokens are, writing those of spelled words."""
        if not tokens.dtype.hasobject:
            return tokens
        rows, (places, words, numbers) = ids_of(tokens.ravel()), spelled(tokens.ravel())
        if words and self._alphabet:
            self._spell(self._alphabet.spell(words), self._size)
            rows[places] = np.add(numbers, self._size)
        return rows.reshape(tokens.shape)

    def _spell(self, characters: NDArray[np.int32], first: int) -> None:
        """Write the vectors of words [N, SPELLING_LENGTH] to the table, from row `first` on."""
        slots = np.arange(first, first + len(characters))
        for block in blocks(0, len(slots), SPELLING_ROWS):
            replay = self.get(
                Blueprint("spellings"), block.stop - block.start, self._resident[TABLE]
            )
            replay.fill("characters", characters[block])
            replay.fill("slots", slots[block, None])
            replay.run()

    def _bind(self, blueprint: Blueprint, rows: int, picks: int, pool: Buffer | None) -> Replay:
        if blueprint not in self._sessions:
            program = ProgramBuilder(self.network, self._header, self._widths, blueprint).build()
            exact = self._header.precision == "fp32"
            self._sessions[blueprint] = program, self.device.session(program.model, exact=exact)
        program, session = self._sessions[blueprint]
        for name in program.inputs.keys() & self.network.constants.keys() - self._resident.keys():
            weights = self.network.cast(self.network.constants[name])
            self._resident[name] = self.device.upload(weights)
        sizes = {ROWS: rows, PICKS: picks, TABLE: self._resident[TABLE].rows}
        # In most texts, fewer than a quarter of the tokens are in any one later band.
        for band, width in enumerate(self.network.widths):
            sizes[f"{BAND_ROWS}.{band}"] = min(max(rows // 4, 1), most_rows(width))
            self._resident[f"{ONES}.{band}"] = self._resident[ONES]
        resident = self._resident
        if pool is not None:
            sizes[SLOTS], resident = pool.rows, resident | {POOL: pool, POOL_AFTER: pool}
        queued = blueprint.source == "pool" and list(program.outputs) == [POOL_AFTER]
        return Replay(self.device, session, program, sizes, resident, queued=queued)
