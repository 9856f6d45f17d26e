"""Start-up time, memory, threads and scaling: what it costs to have lmtool in a program."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from lmtool import LanguageModel

from .models import untrained_model, zipf_sentences

VOCABULARY = 33_278
BARE = "import onnxruntime"
LOAD = "from lmtool import LanguageModel; lm = LanguageModel(sys.argv[1]); lm.score('wa wb wzz')"
WORK = f"{LOAD}; [lm.score(line) for line in open(sys.argv[2])]"
COMMAND = "from lmtool.cli.main import main; main()"
# The peak memory of a process, from Linux. getrusage would count the parent's too.
PEAK = (
    "import atexit, re, sys; atexit.register(lambda: print("
    "re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1], file=sys.stderr))\n"
)


def run(code: str, *arguments: object) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of a new Python process."""
    command = [sys.executable, "-c", PEAK + code, *map(str, arguments)]
    began = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return time.perf_counter() - began, int(done.stderr.split()[-1]) * 1024 / 1e6


def write_text(path: Path, sentences: int) -> Path:
    path.write_text("\n".join(zipf_sentences(VOCABULARY, sentences, seed=sentences)))
    return path


def write_lists(path: Path, hypotheses: int) -> Path:
    texts = zipf_sentences(VOCABULARY, hypotheses // 10, seed=hypotheses)
    with path.open("w") as file:
        for number, text in enumerate(texts):
            hyps = [{"text": f"{text} w{letter}", "score": -1} for letter in "abcdefghij"]
            print(json.dumps({"id": str(number), "ref": text, "hyps": hyps}), file=file)
    return path


def start_up(model: Path, folder: Path) -> None:
    times = [(run(BARE)[0], run(LOAD, model)[0]) for _ in range(11)]
    bare, ours = map(median, zip(*times, strict=True))
    print(f"Load and score a line: {ours:.3f} s; bare import {bare:.3f} s; {ours / bare:.2f}×.")
    above = run(WORK, model, write_text(folder / "lines.txt", 2000))[1] - run(BARE)[1]
    size = model.stat().st_size / 1e6
    print(f"Memory above the bare import: {above:.0f} MB, for a file of {size:.1f} MB.")


def threads(model: Path) -> None:
    models = [LanguageModel(model, "cpu", count) for count in (1, 2)]
    ratios = []
    for seed in range(6):
        texts, seconds = zipf_sentences(VOCABULARY, 4096, seed), []
        for lm in models:
            began = time.perf_counter()
            lm.score_batch(texts)
            seconds.append(time.perf_counter() - began)
        ratios.append(seconds[0] / seconds[1])
    print(f"Two threads on 4,096 sentences: {median(ratios[1:]):.2f}× one thread.")


def scaling(model: Path, folder: Path, lines: int) -> None:
    found: dict[str, list[tuple[float, float]]] = {}
    for count in lines, 10 * lines:
        text, lists = write_text(folder / "in.txt", count), write_lists(folder / "in.jsonl", count)
        for command in (
            ["prepare", text, "--out", folder / f"prepared-{count}"],
            ["score", model, text],
            ["eval", model, text],
            ["rescore", model, lists, "--lm-weight", 0.5, "--out", folder / f"out-{count}.jsonl"],
        ):
            found.setdefault(str(command[0]), []).append(run(COMMAND, *command))
    for name, (small, large) in found.items():
        print(
            f"{name}, {lines:,} lines and ten times as many: {small[0]:.1f} and {large[0]:.1f} s "
            f"({large[0] / small[0]:.1f}×), {small[1]:.0f} and {large[1]:.0f} MB."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=20_000, help="the smaller input's size")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        model = untrained_model(folder, VOCABULARY)
        start_up(model, folder)
        threads(model)
        scaling(model, folder, options.lines)


if __name__ == "__main__":
    main()
