"""Files that released versions wrote. They must never be regenerated: add a folder instead."""

import json
import shutil
from pathlib import Path

import pytest

from lmtool import LanguageModel

HERE = Path(__file__).parent
VERSIONS, MODELS = sorted(HERE.glob("v[0-9]*")), sorted(HERE.glob("v[0-9]*/*.onnx"))
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def expected(folder):
    return json.loads((folder / "expected.json").read_bytes())


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_scores_as_it_did(path):
    lm, results = LanguageModel(path, "cpu"), expected(path.parent)
    assert lm.file.format_version == int(path.parent.name[1:])
    tolerance = {"int8": 0.01, "int4": 0.03}.get(path.stem, 1e-4)
    assert lm.score_batch(results["texts"]) == pytest.approx(results[path.stem], rel=tolerance)
    assert "".join(lm.generate("See", temperature=0)) == " you tomorrow."


@pytest.mark.parametrize(
    ("version", "weights"), [("v1", {"novelty_penalty": 1}), ("v2", {"counts_weight": 1})]
)
def test_a_stored_model_converts_pinyin_and_knows_its_runs(version, weights):
    from lmtool.runtime.asr import Rescorer, Weights
    from lmtool.runtime.ime import PinyinInput

    lm = LanguageModel(HERE / version / "int8.onnx", "cpu")
    ime = PinyinInput(lm)
    ime.type("womenquyinhang")
    assert ime.candidates(1)[0].text == "我们去银行"
    rescorer = Rescorer(lm, Weights(0, **weights))
    assert rescorer.best([("我们去行银", 1), ("我们去银行", 0)]) == "我们去银行"


def test_the_stored_tables_are_there_and_an_adapted_one_has_its_words():
    for path in HERE.glob("v2/*.onnx"):
        assert len(LanguageModel(path, "cpu").scorer.tables) == 1 + (path.stem == "adapted")
    lm = LanguageModel(HERE / "v2/adapted.onnx", "cpu")
    assert lm.complete("The jury met Sio", k=1)[0].text == "Siobhan"


@pytest.mark.trains
@each_version
def test_a_stored_run_exports_resumes_and_fine_tunes(folder, tmp_path, monkeypatch):
    from lmtool.export import export
    from lmtool.train import train

    run, results = shutil.copytree(folder / "run", tmp_path / "run"), expected(folder)
    lm = LanguageModel(export(tmp_path / "model.onnx", run=run, precision="fp32").path, "cpu")
    assert lm.score_batch(results["texts"]) == pytest.approx(results["fp32"], abs=1e-3)
    monkeypatch.chdir(folder)  # Its source is stored by a relative path.
    resumed = train(run=run, resume=True, device="cpu")
    assert resumed.test_perplexity == pytest.approx(results["resumed"], rel=0.02)
    tuned = train("corpus.txt", run=tmp_path / "tuned", from_run=run, settings={"epochs": 1})
    assert tuned.test_perplexity < 1.2 * results["resumed"]
