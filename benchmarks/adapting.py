"""What `lmtool adapt` gains on a domain, what it costs on other text, and how long it takes.

    python -m benchmarks.adapting model.onnx domain.txt other.jsonl ...

The model is adapted to the first lines of the text, and scores the lines that follow. The
references of the N-best files stand for text from outside the domain.
"""

import argparse
import statistics
import tempfile
from itertools import islice
from pathlib import Path

from lmtool import LanguageModel
from lmtool.runtime.asr import read_nbest
from lmtool.runtime.files.lines import read_lines

from .processes import COMMAND, keep_bytecode, run
from .tables import print_table, print_targets

MOST_SECONDS, LEAST_GAIN, MOST_COST = 5, 0.35, 0.06


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.adapting", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path, help="the domain, in lines")
    parser.add_argument("nbest", type=Path, nargs="*", help="N-best lists with references")
    parser.add_argument("--lines", type=int, default=2000, help="to adapt to")
    parser.add_argument("--next", type=int, default=500, help="lines to score")
    parser.add_argument("--repeats", type=int, default=3, help="of the command, for its median")
    options = parser.parse_args()
    lines = list(islice(read_lines(options.text), options.lines + options.next))
    if len(lines) < options.lines + options.next:
        parser.error(f"{options.text} has only {len(lines):,} lines")
    with tempfile.TemporaryDirectory() as name:
        text, out = Path(name, "domain.txt"), Path(name, "adapted.onnx")
        text.write_text("\n".join(lines[: options.lines]), "utf-8")
        keep_bytecode(Path(name))
        arguments = "adapt", options.model, text, "--out", out
        _, *costs = (run(COMMAND, *arguments) for _ in range(options.repeats + 1))  # One compiles.
        models = LanguageModel(options.model, "cpu"), LanguageModel(out, "cpu")

    texts = {f"The next {options.next:,} lines": lines[options.lines :]}
    for path in options.nbest:
        references = (utterance.reference for utterance in read_nbest(path))
        texts[path.name.partition(".")[0]] = list(filter(None, references))
    nats = {name: [-lm.score_batch(own).sum() for lm in models] for name, own in texts.items()}
    changes = {name: after / before - 1 for name, (before, after) in nats.items()}
    rows = ([name, *(f"{n:,.0f}" for n in nats[name]), f"{changes[name]:+.1%}"] for name in texts)
    print_table("Nats by `lm.score`", ["Text", "Before", "After", "Change"], rows, words=1)
    words = len(models[1].vocabulary) - len(models[0].vocabulary)
    grown = (len(models[1].file.data) - len(models[0].file.data)) / 1e6
    peak = max(cost.megabytes for cost in costs)
    print(
        f"\n{words:,} new words; the file grew by {grown:.2f} MB; memory peaked at {peak:.0f} MB."
    )

    seconds = statistics.median(cost.seconds for cost in costs)
    work, (domain, *others) = f"`lmtool adapt`, {options.lines:,} lines", changes
    targets = [(work, f"under {MOST_SECONDS} s", f"{seconds:.1f} s", seconds < MOST_SECONDS)]
    for name, most in (domain, -LEAST_GAIN), *((other, MOST_COST) for other in others):
        targets.append(
            (name, f"at most {most:+.0%}", f"{changes[name]:+.1%}", changes[name] <= most)
        )
    print_targets(targets)


if __name__ == "__main__":
    main()
