"""The command line, start-up included, beside the time that stock takes for the same work."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence

from lmtool import LanguageModel

from .cases import Materials
from .comparison import as_ids
from .processes import COMMAND, command_line, run
from .speed import Results
from .tables import microseconds, print_table

CASE, LINES, PIPED_LINES = "33k", 3000, 1000


def report(materials: Materials, results: Results) -> None:
    """Print the table. Stock's times are those in `results`, with no start-up."""
    reader = LanguageModel(materials.model(CASE), "cpu")

    def rows() -> Iterator[list[str]]:
        for command, texts, seconds, kind in _timings(materials):
            each, stock = seconds / sum(map(len, as_ids(reader, texts))), ["", ""]
            if peer := results.get((CASE, kind)):
                best = min(peer.stock.values())
                stock = [microseconds(best), f"{best / each:.1f}×"]
            yield [command, f"{len(texts):,}", f"{seconds:.2f}", microseconds(each), *stock]

    headings = ["Command", "Sentences", "Seconds", "µs a token", "Stock", "Ratio"]
    print_table("The command line", headings, rows(), words=1)


def _timings(materials: Materials) -> Iterator[tuple[str, list[str], float, str]]:
    """Yield each command, its sentences, its seconds, and the kind of work that stock would do."""
    model, texts = materials.model(CASE), materials.sentences(CASE, LINES)
    file = materials.folder / "lines.txt"
    file.write_text("\n".join(texts), "utf-8")
    run(COMMAND, "score", model, file)
    for name, options, kind in (
        ("score", [], "score_batch"),
        ("score", ["--per-token"], "score_batch"),
        ("eval", [], "score_batch"),
        ("eval", ["--stream"], "score"),
    ):
        seconds = run(COMMAND, name, model, file, *options).seconds
        yield f"`{' '.join([name, *options])}`", texts, seconds, kind
    for name in "score", "predict":
        lines = texts[:PIPED_LINES]
        yield f"`{name}`, a line at a time", lines, _ask(lines, name, model), "score"
    written = _output("generate", model, "--count", LINES, "--max-tokens", 20, "--seed", 1)
    yield "`generate --count`", *written, "generate_batch of 4,096"
    if materials.nbest:
        options = ["--lm-weight", "0.5", "--out", str(materials.folder / "rescored.jsonl")]
        seconds = run(COMMAND, "rescore", model, materials.nbest, *options).seconds
        yield "`rescore`", materials.hypotheses(sys.maxsize), seconds, "N-best lists"


def _output(*arguments: object) -> tuple[list[str], float]:
    """Return the lines that a command prints, and its seconds."""
    began = time.perf_counter()
    text = subprocess.check_output(command_line(COMMAND, *arguments), encoding="utf-8")
    return text.splitlines(), time.perf_counter() - began


def _ask(lines: Sequence[str], *arguments: object) -> float:
    """Return the seconds that a command takes to answer lines, each sent after the last answer."""
    command = command_line(COMMAND, *arguments)
    began = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        for line in lines:
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
            if not process.stdout.readline():
                raise RuntimeError(f"lmtool {arguments[0]} stopped answering.")
    return time.perf_counter() - began
