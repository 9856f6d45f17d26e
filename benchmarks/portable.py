"""The portable graph's speed in a bare session, from C++ and in a browser, and its memory.

python -m benchmarks.portable                            33,278 made-up words, untrained
python -m benchmarks.portable --model MODEL --text FILE  your own model, on a sentence a line
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from statistics import median

import numpy as np

from lmtool import LanguageModel
from lmtool.export.counts import with_tables
from lmtool.export.portable import portable_graph
from lmtool.runtime.counts.table import read_tables
from lmtool.runtime.engines.onnx_runtime import onnxruntime, session_options
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.vocabulary.ids import END
from lmtool.train.counts.counting import count_ngrams
from lmtool.train.counts.estimation import Estimator

from .cases import Materials
from .hosts import NO_BROWSER, NO_CPP, browse, compile_cpp
from .processes import run
from .tables import microseconds, print_table

CASE, ROUNDS, TOKENS, BROWSER_TOKENS = "33k", 12, 500, 100
HERE = Path(__file__).parent
LOAD = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
"""
# Give freed memory back, and let Linux begin its record of the peak again.
TRIM = """
import ctypes, pathlib
ctypes.CDLL(None).malloc_trim(0)
pathlib.Path("/proc/self/clear_refs").write_text("5")
"""
Ids = list[int]
Way = Callable[[Ids], float]  # Goes through the ids, and returns the seconds for each.


def timed(work: Callable[[Ids], object]) -> Way:
    def way(ids: Ids) -> float:
        began = time.thread_time()
        work(ids)
        return (time.thread_time() - began) / len(ids)

    return way


def in_python(lm: LanguageModel, k: int) -> Way:
    """`lm.step`, or `lm.predict` if `k` is not 0."""

    def work(ids: Ids) -> None:
        state = lm.start()
        for id_ in ids:
            if k:
                lm.predict(state, k)
                state = lm.scorer.read(state, [id_])
            else:
                state = lm.step(state, id_)[1]

    return timed(work)


def in_session(graph: Path, k: int) -> Way:
    """Score each next token, or find the `k` best if that is not 0."""
    session = onnxruntime.InferenceSession(graph, session_options())
    start, count = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32), np.array([k])

    def work(ids: Ids) -> None:
        state, fed = start, np.array([END, *ids])[:, None]
        asked = fed[1:, None, : 0 if k else 1]
        for token, candidates in zip(fed, asked, strict=False):
            feed = {"token": token, "state": state, "candidates": candidates, "k": count}
            state = session.run(None, feed)[3]

    return timed(work)


def in_turns(ways: Mapping[str, Way], rounds: list[Ids]) -> dict[str, list[float]]:
    times = [[way(ids) for way in ways.values()] for ids in rounds]
    return dict(zip(ways, map(list, zip(*times, strict=True)), strict=True))


def row(label: str, times: Mapping[str, list[float]], most: float) -> list[str]:
    """The portable graph's times come first, then its peer's. Two rounds are the warm-up."""
    (_, ours), (peer, theirs) = ((name, own[2:]) for name, own in times.items())
    ratio = median(np.divide(ours, theirs))
    figures = microseconds(median(ours)), microseconds(median(theirs)), f"{ratio:.2f}×"
    return [label, peer, *figures, f"{most:g}×", "yes" if ratio <= most else "no"]


def rows(lm: LanguageModel, rounds: list[Ids], folder: Path) -> Iterator[list[str]]:
    graph = folder / "portable.onnx"
    graph.write_bytes(portable_graph(lm.file))
    for label, peer, k in ("Step", "`lm.step`", 0), ("Top 5", "`lm.predict`", 5):
        ways = {"": in_session(graph, k), peer: in_python(lm, k)}
        yield row(f"{label}, in a bare Python session", in_turns(ways, rounds), 1.5)

    if NO_CPP:
        yield ["Step, from C++", NO_CPP, *[""] * 5]
    else:
        if not (program := folder / "program").exists():
            compile_cpp(HERE / "portable.cpp", program, "-O2")
        pipe = subprocess.PIPE
        with subprocess.Popen([program, graph], stdin=pipe, stdout=pipe, text=True) as host:

            def in_cpp(ids: Ids) -> float:
                assert host.stdout
                print(*ids, file=host.stdin, flush=True)
                return float(host.stdout.readline())

            times = in_turns({"": in_cpp, "`lm.step`": in_python(lm, 0)}, rounds)
        yield row("Step, from C++", times, 1)

    if NO_BROWSER:
        yield ["Step, in Chromium", NO_BROWSER, *[""] * 5]
    else:
        (folder / "plain.onnx").write_bytes(lm.file.data)
        (folder / "rounds.json").write_text(json.dumps([ids[:BROWSER_TOKENS] for ids in rounds]))
        shutil.copy(HERE / "portable.html", folder)
        times = json.loads(browse(folder, "portable.html")["status"])
        yield row("Step, in Chromium", {"": times["portable"], "Plain graph": times["plain"]}, 0.25)


def print_memory(file: ModelFile, graph: Path) -> None:
    """Print how much a process that has imported ONNX Runtime grows by loading the graph."""
    bare = run("import onnxruntime").megabytes
    grown = [run(code, graph).megabytes - bare for code in (LOAD, LOAD + TRIM)]
    sizes = len(file.data) / 1e6, graph.stat().st_size / 1e6, *grown
    headings = ["Model file", "Portable graph", "While it loads", "After `malloc_trim`"]
    print_table("Megabytes", headings, [[f"{size:.1f}" for size in sizes]], words=0)


def made_up_model(folder: Path) -> tuple[ModelFile, list[str]]:
    """Return an untrained network with a table of its text's counts, and other text."""
    materials = Materials(folder, None, None)
    file, corpus = ModelFile.open(materials.model(CASE)), materials.corpus(CASE)
    table = Estimator(count_ngrams(corpus.train, len(corpus.vocabulary), 4)).table()
    weights = np.tri(4) * [0, 0.4, 0.4, 0.4]
    return with_tables(file, [table.weighted(weights)]), materials.sentences(CASE, TOKENS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--text", type=Path)
    given = parser.parse_args()
    if bool(given.model) != bool(given.text):
        parser.error("Give --model and --text together.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if given.model:
            file, texts = ModelFile.open(given.model), given.text.read_text("utf-8").splitlines()
        else:
            file, texts = made_up_model(folder)
        models = {"with its table of counts": file} if read_tables(file) else {}
        for title, own in (models | {"the network alone": with_tables(file, [])}).items():
            lm = LanguageModel(own, "cpu")
            ids = chain.from_iterable([*lm.vocabulary.encode(lm.tokenize(t)), END] for t in texts)
            rounds = np.resize(list(islice(ids, ROUNDS * TOKENS)), (ROUNDS, TOKENS)).tolist()
            headings = ["Call", "Peer", "Portable, µs", "Peer, µs", "Ratio", "At most", "Met"]
            title = f"The portable graph of {len(lm.vocabulary):,} tokens, {title}"
            print_table(title, headings, rows(lm, rounds, folder), words=2)
            print_memory(own, folder / "portable.onnx")


if __name__ == "__main__":
    main()
