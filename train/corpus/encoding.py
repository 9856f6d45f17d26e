"""Counting the tokens of prepared sentences, and turning them into ids."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.vocabulary.ids import END, Vocabulary

from .workers import Progress, parallel_map

ID_TYPE = np.dtype("<i4")
_BATCH_BYTES = 1 << 20
MOST_TYPES = 2_000_000  # Bounds memory, however many one-off strings a corpus has.


def add_counts(total: Counter[str], counts: Mapping[str, int]) -> None:
    """Add `counts` to `total`. If that grows too large, forget its rarer half."""
    total.update(counts)
    if len(total) > MOST_TYPES:
        for key in sorted(total, key=total.__getitem__)[: len(total) // 2]:
            del total[key]


def count_tokens(path: Path, split: Callable[[str], list[str]], progress: Progress) -> Counter[str]:
    total: Counter[str] = Counter()
    for counts in parallel_map(partial(_count, split), _batches(path, "counting tokens", progress)):
        add_counts(total, counts)
    return total


def write_ids(
    path: Path, out: Path, tokenizer: Tokenizer, vocabulary: Vocabulary, progress: Progress
) -> NDArray[np.int64]:
    """Write the ids, with END after each sentence. Return how often each occurs: [V]."""
    counts = np.zeros(len(vocabulary), np.int64)
    batches = _batches(path, f"encoding the {path.stem} part", progress)
    with out.open("wb") as file:
        for ids in parallel_map(partial(_encode, tokenizer, vocabulary), batches):
            file.write(ids.tobytes())
            counts += np.bincount(ids, minlength=len(counts))
    return counts


def _batches(path: Path, stage: str, progress: Progress) -> Iterator[bytes]:
    size = path.stat().st_size
    with path.open("rb") as file:
        while batch := file.read(_BATCH_BYTES) + file.readline():
            yield batch
            progress(stage, file.tell() / size)


def _count(split: Callable[[str], list[str]], batch: bytes) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in batch.decode().splitlines():
        counts.update(split(line))
    return counts


def _encode(tokenizer: Tokenizer, vocabulary: Vocabulary, batch: bytes) -> NDArray[np.int32]:
    ids: list[int] = []
    for line in batch.decode().splitlines():
        ids += vocabulary.encode(tokenizer.split_prepared(line))
        ids.append(END)
    return np.array(ids, ID_TYPE)
