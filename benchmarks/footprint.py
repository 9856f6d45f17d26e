"""Start-up time, memory, threads and scaling: what it costs to have lmtool in a program."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import median

from lmtool import LanguageModel

from .cases import Materials
from .processes import COMMAND, Cost, run
from .tables import print_table

CASE, SENTENCES, BATCH = "33k", 2000, 4096
BARE = "import onnxruntime"
LOAD = "from lmtool import LanguageModel; lm = LanguageModel(sys.argv[1])\n"
ONE_LINE = LOAD + "lm.score(sys.argv[2])"
EACH_LINE = LOAD + "for line in open(sys.argv[2], encoding='utf-8'): lm.score(line)"


@dataclass(frozen=True)
class Footprint:
    """A model file in a new process."""

    file_megabytes: float
    start_up: float  # seconds to load it and score a line
    bare: float  # seconds to import ONNX Runtime
    megabytes: float  # the peak after scoring many lines, above that import's

    @property
    def allowed_megabytes(self) -> float:
        return 3 * self.file_megabytes + 20


def footprints(materials: Materials, cases: Sequence[str]) -> dict[str, Footprint]:
    """Print and return each case's footprint."""
    found = {case: _footprint(materials, case) for case in cases}
    headings = ["Model", "File, MB", "Start-up, s", "Over a bare import", "MB above it", "Allowed"]
    rows = (
        [
            case,
            f"{f.file_megabytes:.1f}",
            f"{f.start_up:.3f}",
            f"{f.start_up / f.bare:.2f}×",
            f"{f.megabytes:.1f}",
            f"{f.allowed_megabytes:.1f}",
        ]
        for case, f in found.items()
    )
    print_table("A new process", headings, rows, words=1)
    return found


def heavy_imports_of_help() -> set[str]:
    """Return which of torch and onnxruntime `lmtool --help` imports."""
    command = [sys.executable, "-X", "importtime", "-c", COMMAND, "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {"torch", "onnxruntime"} & set(log.split())


def two_threads(materials: Materials) -> float:
    """Return how many times faster two threads score a large batch than one."""
    models = [LanguageModel(materials.model(CASE), "cpu", count) for count in (1, 2)]
    texts, ratios = materials.sentences(CASE, 6 * BATCH, share_prefixes=False), []
    for first in range(0, len(texts), BATCH):
        seconds = []
        for lm in models:
            began = time.perf_counter()
            lm.score_batch(texts[first : first + BATCH])
            seconds.append(time.perf_counter() - began)
        ratios.append(seconds[0] / seconds[1])
    return median(ratios[1:])


def scaling(materials: Materials, lines: int) -> dict[str, list[Cost]]:
    """Print and return each command's cost for `lines` lines, and for ten times as many."""
    model, folder, texts = (
        materials.model(CASE),
        materials.folder,
        materials.sentences(CASE, 10 * lines),
    )
    text, lists = folder / "in.txt", folder / "in.jsonl"
    found: dict[str, list[Cost]] = {}
    for count in lines, 10 * lines:
        text.write_text("\n".join(islice(cycle(texts), count)), "utf-8")
        lists.write_text("\n".join(islice(_lists(texts), count // 10)), "utf-8")
        for command in (
            ["prepare", text, "--out", folder / f"prepared-{count}"],
            ["score", model, text],
            ["eval", model, text],
            ["rescore", model, lists, "--lm-weight", 0.5, "--out", folder / f"out-{count}.jsonl"],
        ):
            found.setdefault(str(command[0]), []).append(run(COMMAND, *command))
    headings = ["Command", f"Seconds, {lines:,} lines", f"{10 * lines:,} lines", "Ratio", "Peak MB"]
    rows = (
        [
            f"`{name}`",
            f"{few.seconds:.1f}",
            f"{many.seconds:.1f}",
            f"{many.seconds / few.seconds:.1f}×",
            f"{few.megabytes:.0f}, {many.megabytes:.0f}",
        ]
        for name, (few, many) in found.items()
    )
    print_table("Ten times the input", headings, rows, words=1)
    return found


def _footprint(materials: Materials, case: str) -> Footprint:
    model, texts = materials.model(case), materials.sentences(case, SENTENCES)
    line = f"{texts[0]} unseenword"
    costs = [(run(BARE), run(ONE_LINE, model, line)) for _ in range(8)][1:]
    bare, ours = (median(cost.seconds for cost in side) for side in zip(*costs, strict=True))
    file = materials.folder / "lines.txt"
    file.write_text("\n".join(texts), "utf-8")
    above = run(EACH_LINE, model, file).megabytes - median(cost.megabytes for cost, _ in costs)
    return Footprint(model.stat().st_size / 1e6, ours, bare, above)


def _lists(texts: Sequence[str]) -> Iterator[str]:
    """Yield JSON lines of ten hypotheses, which differ in their last word."""
    for number, text in enumerate(cycle(texts)):
        hyps = [{"text": f"{text} {letter}", "score": -1} for letter in "abcdefghij"]
        yield json.dumps({"id": str(number), "ref": text, "hyps": hyps})
