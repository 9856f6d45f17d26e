"""The hosts without Python: the C++ program, and the web page in a real browser."""

import json
import runpy
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from lmtool.export import make_portable
from lmtool.runtime.vocabulary.ids import END

hosts = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/hosts.py")))
needs_cpp = pytest.mark.skipif(bool(hosts.NO_CPP), reason=hosts.NO_CPP)
needs_browser = pytest.mark.skipif(bool(hosts.NO_BROWSER), reason=hosts.NO_BROWSER)


@pytest.fixture
def exported(workshop, tmp_path):
    """Export into model/, as the web page expects, and return the test vectors."""

    def make(kind):
        folder = tmp_path / "model"
        make_portable(workshop.file(kind), folder / "model.onnx", assets=folder)
        return json.loads((folder / "test_vectors.json").read_bytes())

    return make


@needs_cpp
def test_the_cpp_host_reranks_and_predicts(workshop, exported, tmp_path):
    program = hosts.compile_cpp(hosts.EXAMPLES / "cpp" / "host.cpp", tmp_path / "host", "-O0")

    def run(*arguments, stdin):
        command = [program, tmp_path / "model" / "model.onnx", *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")

    for kind, context in ("asr", "see you"), ("chinese", "我 们 去 银"):
        scores = {" ".join(own["tokens"]): own["score"] for own in exported(kind)}
        hypotheses = "".join(f"{-rank} {text}\n" for rank, text in enumerate(scores))
        first, second, _ = run("rerank", "0.25", stdin=f"{hypotheses}\n0 a").stdout.split("\n\n")
        lines = [line.split("\t") for line in first.split("\n")]
        assert {text: float(own) for _, own, text in lines} == pytest.approx(scores, rel=0.01)
        totals = {text: 0.25 * scores[text] - rank for rank, text in enumerate(scores)}
        assert [text for _, _, text in lines] == sorted(totals, key=totals.get, reverse=True)
        assert second.endswith("\ta")

        lm = workshop.model(kind)
        best = lm.vocabulary[int(np.argmax(lm.log_probs(lm.start(context))))]
        words = run("predict", "3", stdin=f"{context}\n").stdout.split()
        assert (words[0], len(words)) == (best, 3)
    assert "Expected a score" in run("rerank", stdin="no score\n").stderr


ROWS = """
#define main example_main
#include "host.cpp"
#undef main

int main(int, char** arguments) try {
  Model model(arguments[1]);
  auto states = model.zeros(2);
  model.step({END, END}, states, {});
  model.step({4}, states, {});
  for (float score : model.step({5, 5}, states, {6, 6})) std::cout << score << ' ';
  model.step({5, 5, 5}, states, {});
} catch (const std::exception& error) {
  std::cerr << error.what();
}
"""


@needs_cpp
def test_a_row_of_the_cpp_host_can_wait_and_go_on(lm, exported, tmp_path):
    exported("english")
    shutil.copy(hosts.EXAMPLES / "cpp" / "host.cpp", tmp_path)
    (tmp_path / "rows.cpp").write_text(ROWS)
    program = hosts.compile_cpp(tmp_path / "rows.cpp", tmp_path / "rows", "-O0")
    done = subprocess.run([program, tmp_path / "model/model.onnx"], capture_output=True, text=True)
    expected = [lm.scorer.walk(lm.scorer.start, ids)[0][-1] for ids in ([4, 5, 6], [5, 6])]
    assert list(map(float, done.stdout.split())) == pytest.approx(expected, abs=0.05)
    assert done.stderr == "Each token needs a state."


@needs_browser
def test_the_page_predicts_as_you_type(exported, tmp_path):
    exported("english")
    shown = hosts.browse(tmp_path, "index.html", "See you \t\nI went to Lo")
    assert "match the test vectors" in shown["status"]
    assert (shown["text"], shown["words"]) == ("See you tomorrow \nI went to Lo", ["London"])


@needs_browser
def test_a_chinese_model_loads_in_the_webgpu_bundle(exported, tmp_path):
    exported("chinese")
    shown = hosts.browse(tmp_path, "index.html?webgpu", "我们去银")
    assert "match the test vectors" in shown["status"]
    assert shown["words"][0] == "行"


@needs_browser
def test_the_page_refuses_a_graph_that_misses_the_test_vectors(exported, tmp_path):
    vectors = exported("english")
    for vector in vectors:
        vector["log_probs"].reverse()
    (tmp_path / "model" / "test_vectors.json").write_text(json.dumps(vectors))
    assert "Scores differ" in hosts.browse(tmp_path, "index.html")["status"]


COMPLETE = """
import { readFileSync as read } from "node:fs";
import * as ort from "onnxruntime-web";
import { Model } from "./model.js";
const [folder, texts] = JSON.parse(process.argv[1]);
const [graph, list, settings] = ["model.onnx", "model.tokens.txt", "text.json"].map(
  (name) => read(`${folder}/${name}`));
ort.env.wasm.numThreads = 1;
const model = await Model.load(ort, graph, `${list}`, JSON.parse(settings));
const found = [];
for (const text of texts) {
  const [{ id, word, logProb }] = (await model.complete(text)).words;
  const { logProbs } = await model.ask(await model.place(text), Int32Array.of(id));
  found.push({ word, logProbs: [logProb, ...logProbs] });
}
console.log(JSON.stringify(found));
"""


def node(script, *given):
    command = ["node", "--input-type=module", "-e", script, json.dumps(given)]
    done = subprocess.run(command, capture_output=True, check=True, cwd=hosts.WEB, timeout=120)
    return json.loads(done.stdout)


@needs_browser
def test_the_page_reads_past_full_stops_and_long_words(lm, exported, tmp_path):
    exported("english")
    long = "pneumonoultramicroscopicsilicovolcanoconiosis"
    ended = lm.step(lm.start("See you tomorrow."), END)[1]
    states = {"See you tomorrow. ": ended, f"I met {long} in ": lm.start(f"I met {long} in")}
    found = node(COMPLETE, str(tmp_path / "model"), list(states))
    for best, state in zip(found, states.values(), strict=True):
        assert best["logProbs"] == pytest.approx([lm.step(state, best["word"])[0]] * 2, abs=0.1)


TOKENIZE = """
import { Model } from "./model.js";
const [settings, texts] = JSON.parse(process.argv[1]);
console.log(JSON.stringify(texts.map((text) => Model.prototype.tokenize.call({ settings }, text))));
"""


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
@pytest.mark.parametrize("kind", ["english", "asr", "chinese"])
def test_the_page_cuts_text_as_lmtool_does(workshop, kind):
    lm = workshop.model(kind)
    texts = ["", "It’s O'Neil's -- isn't it...?", "“ＡＢＣ” ﬁne+Café", "打开WiFi，好吗？……"]
    texts += ["the \u200bva\xadlue", "Auf\u200clage"]
    if kind != "asr":  # which spells numbers out
        texts.append("1,250.50 or 1,25. a1")
    assert node(TOKENIZE, lm.file.json("text"), texts) == list(map(lm.tokenize, texts))
