"""The time and memory that preparing and counting take, as a text grows.

    python -m benchmarks.scale books.txt.xz --millions 10 100

The longer texts are made from the one given, by joining the first half of one line to the second
half of another. So hardly any line is repeated, and new n-grams keep coming.
"""

import argparse
import random
import tempfile
from pathlib import Path

from lmtool.runtime.files.lines import read_lines

from .processes import run

# What `lmtool train` does before it trains the network, and then the table of a default export.
WORK = """
import resource, sys, time
from pathlib import Path
from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.train.corpus.build import build_corpus
from lmtool.train.corpus.settings import CorpusSettings
from lmtool.train.counts.counting import count_ngrams
from lmtool.train.counts.estimation import Estimator

def seconds():
    whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return sum(sum(resource.getrusage(who)[:2]) for who in whose)

text = Path(sys.argv[1])
corpus = build_corpus([text], text.with_name("corpus"), text=TextSettings(),
    reading=ReadingSettings(), settings=CorpusSettings(), seed=1, note=lambda message: None)
prepared = seconds()
counts = count_ngrams(corpus.train, len(corpus.vocabulary), 4, folder=text.parent)
counted = seconds()
Estimator(counts).table(12e6)
row = len(corpus.train), sum(map(len, counts.keys[1:])), prepared, counted - prepared
row += (seconds() - counted,)
text.with_name("row").write_text(" | ".join(f"{value:,.0f}" for value in row))
"""


def write_text(path: Path, lines: list[list[str]], words: int) -> None:
    choose = random.Random(0).choice
    with path.open("w", encoding="utf-8") as file:
        while words > 0:
            first, second = choose(lines), choose(lines)
            line = first[: len(first) // 2] + second[len(second) // 2 :]
            file.write(" ".join(line) + "\n")
            words -= len(line) + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="A sentence on each line, with spaces.")
    parser.add_argument("--millions", type=float, nargs="+", default=[10, 100], help="Of tokens.")
    options = parser.parse_args()
    lines = [line.split() for line in read_lines(options.text)]
    print("| Tokens | N-grams | Preparing, CPU s | Counting | Pruning | Peak MB |")
    print("|--:|--:|--:|--:|--:|--:|")
    for millions in options.millions:
        with tempfile.TemporaryDirectory() as folder:
            write_text(path := Path(folder, "text.txt"), lines, int(millions * 1e6))
            peak = run(WORK, path).megabytes
            print(f"| {path.with_name('row').read_text()} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
