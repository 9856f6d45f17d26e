"""What preparation did to a corpus."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.text.documents import FileReport
from lmtool.runtime.text.language import NAMES, SPELLED, UNSPACED
from lmtool.runtime.text.settings import UNSTATED, TextSettings
from lmtool.runtime.vocabulary.ids import END, UNKNOWN

_SHOWN = 120  # characters of an example
_LISTED_FILES = 30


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
    files: tuple[FileReport, ...] = ()
    private: int = 0  # Stretches of private text that became <unk>.
    language: str = ""  # A sentence on the language, and on what follows from it.

    def lines(self) -> list[str]:
        lines = _file_lines(self.files) + [self.language] * bool(self.language)
        if self.private:
            lines.append(
                f"Private text: {self.private:,} numbers, addresses and keys became <unk>. "
                "--private keep leaves them in."
            )
        lines.append(f"{'':5} {'sentences':>12} {'tokens':>14} {'unknown':>8}")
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
        examples = tuple(map(tuple, data["examples"]))
        files = tuple(FileReport(**file) for file in data.get("files", ()))
        return cls(**{**data, **parts, "examples": examples, "files": files})


def describe_language(text: TextSettings) -> str:
    if text.language in ("auto", UNSTATED):
        return ""
    name = NAMES.get(text.language, text.language)
    said = [f"Language: {name}; --language overrides that."]
    if text.language in UNSPACED and text.marks_words:
        tokens = "characters" if text.tokens == "char" else "subwords"
        said.append(f"It has no spaces between words, so the tokens are {tokens}.")
    if text.numbers == "spell" and text.language in SPELLED:
        said.append(f"Numbers are spelled in {name}.")
    elif text.numbers == "spell":
        said.append("Numbers stay as digits: only English and Chinese ones can be spelled.")
    return " ".join(said)


def _file_lines(files: Sequence[FileReport]) -> list[str]:
    """Of many files, list those that lost most, and sum the others up by how they were read."""
    if len(files) <= _LISTED_FILES:
        return list(map(str, files))
    ranked = sorted(files, key=lambda file: file.kept - file.characters)
    others: defaultdict[str, list[FileReport]] = defaultdict(list)
    for file in ranked[_LISTED_FILES:]:
        others[file.read_as.partition(",")[0]].append(file)
    sums = [
        FileReport(
            f"{len(own):,} more files",
            read_as,
            sum(file.characters for file in own),
            sum(file.kept for file in own),
        )
        for read_as, own in others.items()
    ]
    return list(map(str, ranked[:_LISTED_FILES] + sums))


def shorten(example: str) -> str:
    """Return text that is safe to print on one line."""
    text = "".join(c if c.isprintable() else " " for c in example.strip()[: _SHOWN + 1])
    return text if len(text) <= _SHOWN else text[:_SHOWN] + "…"


def count_overlap(train: Path, test: Path) -> int:
    with train.open("rb") as seen, test.open("rb") as tested:
        hashes = list(map(hash, tested))
        shared = set(hashes).intersection(map(hash, seen))
    return sum(map(shared.__contains__, hashes))
