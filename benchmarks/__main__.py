"""Measure lmtool against each of its targets, and print the tables as Markdown. Needs Linux."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from . import adaptive, commands, footprint, speed, targets, treebank
from .cases import CASES, Materials
from .processes import keep_bytecode
from .tables import print_targets

PARTS = "speed", "adaptive", "commands", "footprint", "threads", "scaling"
TRAININGS = "cpu", "gpu", "time"
FOOTPRINTS = "33k", "33k-int4", "10k", "200k-made-up"


def measure(options: argparse.Namespace, folder: Path) -> Iterator[targets.Target]:
    """Print the table of each part that was asked for, and yield its targets."""
    materials, results = Materials(folder, options.text, options.nbest), {}
    keep_bytecode(folder / "bytecode")
    if "cpu" in options.train:  # First, since timing sets PyTorch to one thread.
        yield from treebank.on_the_cpu(options.ptb, folder, options.minutes)
    if "gpu" in options.train:
        yield from treebank.on_a_gpu(options.ptb, folder)
    if "time" in options.train:
        treebank.training_time(options.ptb)
    if "speed" in options.parts:
        results = speed.report(materials, options.cases, options.work)
        yield from targets.of_speed(results)
    if "adaptive" in options.parts:
        yield from adaptive.report(materials, options.cases, options.work)
    if "commands" in options.parts:
        commands.report(materials, results)
    if "footprint" in options.parts:
        cases = [case for case in FOOTPRINTS if case in options.cases or case == footprint.CASE]
        found = footprint.footprints(materials, cases)[footprint.CASE]
        yield from targets.of_footprint(found, footprint.heavy_imports_of_help())
    if "threads" in options.parts:
        ratio = footprint.two_threads(materials)
        yield targets.at_least("Two threads on 4,096 sentences, over one", 1.5, ratio)
    if "scaling" in options.parts:
        yield from targets.of_scaling(footprint.scaling(materials, options.lines))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, help="an English corpus; without it, made-up words")
    add("--nbest", type=Path, help="10-best lists as JSON Lines; without them, no N-best rows")
    add("--parts", nargs="*", choices=PARTS, default=PARTS, help="by default, all")
    untrained = [name for name, case in CASES.items() if "minutes" not in case.settings]
    add("--cases", nargs="+", choices=CASES, default=untrained, help="by default, all untrained")
    add(
        "--work",
        nargs="+",
        choices=speed.ALL_WORK,
        default=speed.ALL_WORK,
        metavar="ROW",
        help="the kinds of work to time, as the tables name them; by default, all",
    )
    add("--lines", type=int, default=3000, help="the smaller input of the scaling part")
    add("--ptb", type=Path, help="the Penn Treebank: a folder of train.txt, valid.txt and test.txt")
    add(
        "--train",
        nargs="+",
        choices=TRAININGS,
        default=[],
        help="training targets, which need --ptb",
    )
    add("--minutes", type=float, default=45, help="for --train cpu")
    options = parser.parse_args()
    if options.train and not options.ptb:
        parser.error("--train needs --ptb")
    with TemporaryDirectory() as folder:
        print_targets(measure(options, Path(folder)))


if __name__ == "__main__":
    main()
