"""Counting the n-grams of a text of any length, in memory that does not grow with it.

The orders are counted one after another. A run is looked at only if the two shorter runs inside
it were kept, and its key is the number of the first of those × V + its last token. Keys go to
files by their hash, and each file is small enough to sort.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.counts.table import Ids
from lmtool.runtime.vocabulary.ids import END

TOKENS_AT_ONCE, KEYS_IN_A_FILE = 1 << 22, 1 << 24
# Of each order. Past this, only the commoner ones are kept.
MOST_NGRAMS = 12_000_000
# A sentence of so many tokens counts once however often it is repeated, as a signature or a
# forwarded message is. Shorter ones, such as "thank you", are repeated because people say them.
LONG_SENTENCE = 6
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

Watch = Callable[[float], None]


@dataclass(frozen=True)
class Counts:
    """How often each kept run occurs. Item k of each list is for the runs of k + 1 tokens.

    A run's number is its place in `keys`, which rise. For single tokens, both are the id. `</s>`
    also stands for the start of a sentence, and no run goes through it.
    """

    keys: list[Ids]
    counts: list[Ids]

    @property
    def size(self) -> int:
        """The size of the vocabulary."""
        return len(self.keys[0])


def count_ngrams(
    ids: NDArray[np.int32],
    size: int,
    order: int,
    *,
    folder: Path | None = None,
    keeps_single_pairs: bool = False,
    watch: Watch = lambda done: None,
) -> Counts:
    """Count sentences that each end with `</s>`. No run that occurs only once is kept.

    Args:
        ids: The text, which may be memory-mapped.
        size: The size of the vocabulary.
        order: The most tokens in a run.
        folder: Where to put the working files, which take up to 20 bytes a token. They have no
            names, so not even a kill leaves one behind.
        keeps_single_pairs: Whether runs of two tokens are kept even if they occur once.
        watch: Receives the share of the work that is done.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        tokens, widths = np.zeros(size, np.int64), []
        for chunk in _without_repeats(ids, folder):
            tokens += np.bincount(chunk, minlength=size)
            widths.append(len(chunk) + 1)
            # Row 0 is the text. Row 1 numbers the run of the last order that ends at each token.
            file.write(np.tile(np.concatenate([[END], chunk], dtype=np.int32), 2).data)
        counts = Counts([np.arange(size)], [tokens])
        for length in range(2, order + 1):
            file.seek(0)
            with _Piles(folder, len(ids)) as piles:
                for number, width in enumerate(widths, 1):
                    piles.add(_next_keys(file, width, counts))
                    watch((length - 2 + number / len(widths)) / (order - 1))
                keys, found = _tally(piles, 1 if keeps_single_pairs and length == 2 else 2)
            counts.keys.append(keys)
            counts.counts.append(found)
    return counts


def merged(parts: Sequence[Counts], size: int) -> Counts:
    """Return the sum of some counts, for a vocabulary that has grown to `size` tokens."""
    tokens = np.sum([np.pad(part.counts[0], (0, size - part.size)) for part in parts], 0)
    total, numbers = Counts([np.arange(size)], [tokens]), [part.keys[0] for part in parts]
    for index in range(1, min(len(part.keys) for part in parts)):
        keys = [
            own[part.keys[index] // part.size] * size + part.keys[index] % part.size
            for part, own in zip(parts, numbers, strict=True)
        ]
        union, places = np.unique(np.concatenate(keys), return_inverse=True)
        found = np.bincount(places, np.concatenate([part.counts[index] for part in parts]))
        total.keys.append(union)
        total.counts.append(found.astype(np.int64))
        numbers = np.split(places, np.cumsum([*map(len, keys)])[:-1])
    return total


def find(keys: Ids, wanted: Ids) -> Ids:
    """Return the place of each wanted key among the rising `keys`, or −1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    # Searching in order is several times faster, since it stays in the processor's cache.
    order, places = wanted.argsort(), np.empty(len(wanted), np.int64)
    places[order] = keys.searchsorted(wanted[order])
    return np.where(keys.take(places, mode="clip") == wanted, places, -1)


def _next_keys(file: IO[bytes], width: int, counts: Counts) -> Ids:
    """Number the next chunk's runs of the last order counted, and return the longer runs' keys."""
    text, runs = np.frombuffer(file.read(8 * width), np.int32).reshape(2, width)
    length = len(counts.keys)
    if length > 1:
        ends, keys = _keys(text, runs, length, counts.size)
        runs = np.full(width, -1, np.int32)
        runs[ends] = find(counts.keys[-1], keys)
        file.seek(-runs.nbytes, os.SEEK_CUR)
        file.write(runs.data)
    return _keys(text, runs, length + 1, counts.size)[1]


def _keys(text: NDArray[Any], shorter: NDArray[Any], length: int, size: int) -> tuple[Ids, Ids]:
    """Return where the runs of `length` tokens that may be kept end, and their keys."""
    possible = (shorter[:-1] >= 0) & (shorter[1:] >= 0)
    if length > 2:
        possible &= text[:-1] != END
    before = possible.nonzero()[0]
    return before + 1, shorter[before].astype(np.int64) * size + text[1:][before]


def _tally(piles: "_Piles", least: int) -> tuple[Ids, Ids]:
    """Return the rising keys that occur at least `least` times, and their counts."""
    keys = counts = np.empty(0, np.int64)
    for pile in piles:
        own, found = pile[:, 0], pile[:, 1]
        order = own.argsort()
        firsts = _firsts(own := own[order])
        own, found = own[firsts], np.add.reduceat(found[order], firsts)
        keys = np.concatenate([keys, own[found >= least]])
        counts = np.concatenate([counts, found[found >= least]])
        if len(keys) > MOST_NGRAMS:
            least = np.partition(counts, -MOST_NGRAMS - 1).item(-MOST_NGRAMS - 1) + 1
            keys, counts = keys[counts >= least], counts[counts >= least]
    order = keys.argsort()
    return keys[order], counts[order]


def _without_repeats(ids: NDArray[np.int32], folder: Path | None) -> Iterator[NDArray[np.int32]]:
    """Yield the text in chunks of whole sentences, with each long sentence only the first time."""
    sentences = 0
    with _Piles(folder, len(ids) // LONG_SENTENCE) as piles:
        for chunk, lengths in _chunks(ids):
            firsts = lengths.cumsum() - lengths
            places = np.arange(len(chunk)) - firsts.repeat(lengths)
            hashes = np.add.reduceat(_scrambled(places << 32 | chunk), firsts).view(np.int64)
            long = (lengths > LONG_SENTENCE).nonzero()[0]
            # Only a chunk's first copy goes on, so that no pile outgrows the others.
            hashes, own = np.unique(hashes[long], return_index=True)
            piles.put(hashes, long[own] + sentences)
            sentences += len(lengths)
        is_first = np.zeros(sentences, np.bool_)
        for pile in piles:
            is_first[pile[np.unique(pile[:, 0], return_index=True)[1], 1]] = True
    for chunk, lengths in _chunks(ids):
        kept, is_first = is_first[: len(lengths)], is_first[len(lengths) :]
        yield chunk[(kept | (lengths <= LONG_SENTENCE)).repeat(lengths)]


def _chunks(ids: NDArray[np.int32]) -> Iterator[tuple[NDArray[np.int32], Ids]]:
    """Yield runs of whole sentences, and the sentences' lengths with their `</s>`."""
    first, size = 0, TOKENS_AT_ONCE
    while first < len(ids):
        chunk = _read(ids, first, size)
        ends = (chunk == END).nonzero()[0] + 1
        if len(ends):
            yield chunk[: ends[-1]], np.diff(ends, prepend=0)
            first, size = first + ends.item(-1), TOKENS_AT_ONCE
        elif first + size >= len(ids):
            return
        else:
            size *= 2


def _read(ids: NDArray[np.int32], first: int, count: int) -> NDArray[np.int32]:
    """Read past a memory map, whose pages would stay in the process's resident memory."""
    if isinstance(ids, np.memmap) and ids.base is ids._mmap:  # type: ignore[attr-defined]
        offset, count = ids.offset + first * ids.itemsize, min(count, len(ids) - first)
        return np.fromfile(str(ids.filename), np.int32, count, offset=offset)
    return ids[first : first + count]


class _Piles(ExitStack):
    """Pairs of numbers in files. Those with the same key are in one file, in their order."""

    def __init__(self, folder: Path | None, expected: int) -> None:
        super().__init__()
        self._files = [
            self.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
            for _ in range(expected // KEYS_IN_A_FILE + 1)
        ]

    def add(self, keys: Ids) -> None:
        """Put each distinct key with its count."""
        keys.sort()
        firsts = _firsts(keys)
        self.put(keys[firsts], np.diff(firsts, append=len(keys)))

    def put(self, keys: Ids, values: Ids) -> None:
        """Put each key with its value."""
        piles = ((_scrambled(keys) >> np.uint64(32)) % np.uint64(len(self._files))).astype("u2")
        order = piles.argsort(kind="stable")
        pairs = np.stack([keys[order], values[order]], 1)
        ends = np.bincount(piles, minlength=len(self._files)).cumsum()
        for file, own in zip(self._files, np.split(pairs, ends[:-1]), strict=True):
            file.write(own.tobytes())

    def __iter__(self) -> Iterator[Ids]:
        for file in self._files:
            file.seek(0)
            if data := file.read():
                yield np.frombuffer(data, np.int64).reshape(-1, 2)


def _firsts(rising: Ids) -> Ids:
    """Return where each distinct value first occurs."""
    is_new = np.ones(len(rising), np.bool_)
    np.not_equal(rising[1:], rising[:-1], out=is_new[1:])
    return is_new.nonzero()[0]


def _scrambled(values: Ids) -> NDArray[np.uint64]:
    mixed = values.view(np.uint64) * _GOLDEN
    for _ in range(2):
        mixed ^= mixed >> np.uint64(31)
        mixed *= _GOLDEN
    return mixed
