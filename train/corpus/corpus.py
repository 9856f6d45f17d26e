"""A corpus that is ready for training, and the folder that holds it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.errors import RunError
from lmtool.runtime.files.atomic import write_atomically
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.runtime.text.sources import PARTS
from lmtool.runtime.vocabulary.ids import Vocabulary

from .encoding import ID_TYPE
from .prepared import DAMAGE, Prepared
from .report import Report
from .sources import fingerprint

DESCRIPTION_FILE = "corpus.json"


def ids_path(folder: Path, part: str) -> Path:
    return folder / f"{part}.ids"


def map_ids(folder: Path, part: str, tokens: int) -> NDArray[np.int32]:
    return np.memmap(ids_path(folder, part), ID_TYPE, "r", shape=(tokens,))


def _largest_id(path: Path) -> int:
    """Read in blocks, since the pages of a mapped file would all count as the process's memory."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(1 << 22), b"")
        return max(int(np.frombuffer(block, "<u4").max()) for block in blocks)


@dataclass(frozen=True, eq=False)
class Corpus:
    train: NDArray[np.int32]  # [tokens], memory-mapped, with END after each sentence and no START
    valid: NDArray[np.int32]
    test: NDArray[np.int32]
    vocabulary: Vocabulary
    counts: NDArray[np.int64]  # [V], in the training part
    text: TextSettings
    reading: ReadingSettings
    report: Report
    sources: dict[str, str]  # absolute path -> SHA-256

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Reopen what `build_corpus` wrote. The sources are not needed."""
        try:
            data = json.loads((folder / DESCRIPTION_FILE).read_bytes())
            report, prepared = Report.from_json(data["report"]), Prepared.from_json(data)
            corpus = cls(
                train=map_ids(folder, "train", report.train.tokens),
                valid=map_ids(folder, "valid", report.valid.tokens),
                test=map_ids(folder, "test", report.test.tokens),
                vocabulary=prepared.vocabulary,
                counts=np.array(data["counts"], np.int64),
                text=prepared.text,
                reading=prepared.reading,
                report=report,
                sources=data["sources"],
            )
            corpus._check_ids(folder)
        except (*DAMAGE, OverflowError) as error:
            raise RunError(
                f"The corpus in {folder} is missing or damaged ({error}). Start a new run."
            ) from error
        return corpus

    def save_description(self, folder: Path) -> None:
        """Write all but the ids, which are in `folder` already."""
        data = {
            **Prepared(self.text, self.reading, self.vocabulary).to_json(),
            "report": asdict(self.report),
            "sources": self.sources,
            "counts": self.counts.tolist(),
        }
        write_atomically(folder / DESCRIPTION_FILE, json.dumps(data).encode())

    def changed_sources(self) -> list[str]:
        """Return the sources that now differ or are gone."""
        return [path for path, digest in self.sources.items() if fingerprint(Path(path)) != digest]

    def _check_ids(self, folder: Path) -> None:
        size = len(self.vocabulary)
        fits = all(_largest_id(ids_path(folder, part)) < size for part in PARTS)
        if not fits or self.counts.shape != (size,):
            raise ValueError("its ids or counts do not fit its vocabulary")
