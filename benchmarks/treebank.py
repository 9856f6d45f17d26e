"""The targets that need a training run on the Penn Treebank."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from lmtool import LanguageModel, evaluate
from lmtool.export import export
from lmtool.train import train
from lmtool.train.run_folder import RunFolder

from .cases import sentences_of
from .comparison import ROUNDS, compare
from .speed import WORK
from .stock import Stock, stock_ways
from .targets import Target, at_least, at_most

# Chosen on the validation text.
LARGE = {
    "epochs": 130,
    "batch_size": 128,
    "segment_windows": 16,
    "band_divisors": [1],
    "dropout": 0.48,
    "weight_decay": 0.35,
}


def on_the_cpu(ptb: Path, folder: Path, minutes: float) -> Iterator[Target]:
    """Train with the default settings, and compare the result with a stock 2×650 model."""
    lm, run = _trained(ptb, folder / "cpu", "cpu", None, {"minutes": minutes})
    yield at_most(f"Penn Treebank after {minutes:g} minutes", 70, _perplexity(lm, ptb), "")
    ways, work = stock_ways(Stock(len(lm.vocabulary), 650, 650, 2), folder), WORK["step"]
    texts = sentences_of(RunFolder(run).corpus, work.sentences * (ROUNDS + 1))
    yield at_least("Its step, against stock 2×650", 2, compare(lm, ways, texts, work).ratio)
    stock_file = ways["ORT int8"].file
    assert stock_file
    share = lm.path.stat().st_size / stock_file.stat().st_size
    yield at_most("Its file, against that model's int8 file", 1 / 3, share)


def on_a_gpu(ptb: Path, folder: Path) -> Iterator[Target]:
    """Train the `large` preset."""
    lm, _ = _trained(ptb, folder / "gpu", "cuda", "large", LARGE)
    yield at_most("Penn Treebank, `large` on a GPU", 59.6, _perplexity(lm, ptb), "")


def training_time(ptb: Path) -> None:
    """Print each side's progress towards the perplexity of the stock recipe."""
    print("\n### Training time\n\n```text", flush=True)
    subprocess.run([sys.executable, "-m", "benchmarks.training_time", ptb], check=False)
    print("```")


def _trained(
    ptb: Path, run: Path, device: str, preset: str | None, settings: Mapping[str, object]
) -> tuple[LanguageModel, Path]:
    train(ptb, run=run, preset=preset, settings={"pretokenized": True, **settings}, device=device)
    return LanguageModel(export(run.with_suffix(".onnx"), run=run).path, "cpu"), run


def _perplexity(lm: LanguageModel, ptb: Path) -> float:
    return evaluate(lm, ptb / "test.txt", stream=True).perplexity
