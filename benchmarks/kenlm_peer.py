"""Build KenLM's n-gram model of a run's own training text. `make kenlm` provides the programs."""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.vocabulary.ids import CONTROL_TOKENS, END
from lmtool.train import prepare
from lmtool.train.run_folder import RunFolder
from lmtool.train.settings import KEYS

PROGRAMS = Path(sys.executable).parent
# A run stores its rare words as <unk>. KenLM can keep them, so past this share they are read again.
NEGLIGIBLE_UNKNOWN_RATE = 1e-3
TOKENS_AT_ONCE = 1 << 20


def build_peer(run: Path, out: Path, order: int = 4, prune: Sequence[int] = ()) -> Path:
    """Write an 8-bit trie to `out`, and its words, one a line, to `unigrams_path(out)`."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent) as name:
        folder = Path(name)
        text, arpa = folder / "text.txt", folder / "model.arpa"
        with text.open("w", encoding="utf-8") as file:
            file.writelines(_training_text(RunFolder.find(run), folder))
        options = ["--order", order, "--memory", "2G", "--temp_prefix", f"{folder}/"]
        options += ["--skip_symbols", "--discount_fallback", *(["--prune", *prune] * bool(prune))]
        _run("lmplz", *options, "--text", text, "--arpa", arpa)
        _run("build_binary", "-T", f"{folder}/", "-q", 8, "-b", 8, "-a", 22, "trie", arpa, out)
        unigrams_path(out).write_text("".join(f"{word}\n" for word in _unigrams(arpa)), "utf-8")
    return out


def unigrams_path(peer: Path) -> Path:
    """Return where the word list lies that pyctcdecode needs beside a binary model."""
    return peer.with_suffix(".unigrams.txt")


def _training_text(run: RunFolder, scratch: Path) -> Iterator[str]:
    """Yield the training part: a sentence a line, with spaces between its tokens."""
    corpus = run.corpus
    if corpus.report.train.unknown_rate < NEGLIGIBLE_UNKNOWN_RATE:
        written = np.array([f"{token} " for token in corpus.vocabulary], object)
        written[END] = "\n"
        for first in range(0, len(corpus.train), TOKENS_AT_ONCE):
            yield "".join(written[corpus.train[first : first + TOKENS_AT_ONCE]])
        return
    groups = corpus.text, corpus.reading
    settings = {key: getattr(group, key) for group in groups for key in KEYS[type(group)]}
    settings["seed"] = run.description.recipe.seed
    report = prepare(list(corpus.sources), scratch / "prepared", settings=settings)
    if report.train.sentences != corpus.report.train.sentences:
        print("The sources now split otherwise: do not test on the run's own held-out text.")
    split = Tokenizer(corpus.text).split_prepared
    with (scratch / "prepared" / "train.txt").open(encoding="utf-8") as lines:
        yield from (" ".join(split(line.rstrip("\n"))) + "\n" for line in lines)


def _unigrams(arpa: Path) -> Iterator[str]:
    with arpa.open(encoding="utf-8") as lines:
        section = islice(dropwhile(lambda line: line != "\\1-grams:\n", lines), 1, None)
        words = (line.rstrip("\n").split("\t")[1] for line in takewhile(str.strip, section))
        yield from (word for word in words if word not in CONTROL_TOKENS)


def _run(program: str, *arguments: object) -> None:
    if not (PROGRAMS / program).exists():
        raise SystemExit(f"{program} is not in {PROGRAMS}. Run: make kenlm")
    done = subprocess.run([PROGRAMS / program, *map(str, arguments)], stderr=subprocess.PIPE)
    if done.returncode:
        raise SystemExit(f"{program} failed: {done.stderr.decode(errors='replace')[-2000:]}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kenlm_peer", description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("out", type=Path, help="the file to write, such as books.klm")
    parser.add_argument("--order", type=int, default=4)
    parser.add_argument("--prune", type=int, nargs="+", default=[], help="as lmplz takes it")
    options = parser.parse_args()
    path = build_peer(options.run, options.out, options.order, options.prune)
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
