"""What preparation did to a corpus."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.vocabulary.ids import END, UNKNOWN

_SHOWN = 120  # characters of an example


@dataclass(frozen=True)
class PartReport:
    sentences: int
    tokens: int  # With one </s> for each sentence, as perplexity counts them.
    unknown: int

    @classmethod
    def from_counts(cls, counts: NDArray[np.int64]) -> Self:
        return cls(int(counts[END]), int(counts.sum()), int(counts[UNKNOWN]))

    @property
    def unknown_rate(self) -> float:
        return self.unknown / self.tokens


@dataclass(frozen=True)
class Report:
    train: PartReport
    valid: PartReport
    test: PartReport
    vocabulary_size: int
    han_share: float  # Of the training tokens, without </s>.
    overlap: int  # Test sentences that the training part has too.
    examples: tuple[tuple[str, str], ...]  # before, after

    def lines(self) -> list[str]:
        lines = [f"{'':5} {'sentences':>12} {'tokens':>14} {'unknown':>8}"]
        for name, part in (("train", self.train), ("valid", self.valid), ("test", self.test)):
            lines.append(
                f"{name} ".ljust(6)
                + f"{part.sentences:12,} {part.tokens:14,} {part.unknown_rate:8.2%}"
            )
        lines.append(f"Vocabulary: {self.vocabulary_size:,} tokens.")
        lines.append(
            f"Overlap: {self.overlap:,} of {self.test.sentences:,} test sentences "
            f"({self.overlap / self.test.sentences:.1%}) are also in the training part."
        )
        for before, after in self.examples:
            lines += [f"Before: {before}", f"After:  {after}"]
        return lines

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Undo `dataclasses.asdict`."""
        parts = {name: PartReport(**data[name]) for name in ("train", "valid", "test")}
        return cls(**{**data, **parts, "examples": tuple(map(tuple, data["examples"]))})


def shorten(example: str) -> str:
    """Return text that is safe to print on one line."""
    text = "".join(c if c.isprintable() else " " for c in example.strip()[: _SHOWN + 1])
    return text if len(text) <= _SHOWN else text[:_SHOWN] + "…"


def count_overlap(train: Path, test: Path) -> int:
    with train.open("rb") as seen, test.open("rb") as tested:
        hashes = list(map(hash, tested))
        shared = set(hashes).intersection(map(hash, seen))
    return sum(map(shared.__contains__, hashes))
