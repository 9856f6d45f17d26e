"""Files that released versions wrote. They must never be regenerated: add a folder instead."""

import json
import shutil
from pathlib import Path

import pytest

from lmtool import LanguageModel

VERSIONS = sorted(Path(__file__).parent.glob("v[0-9]*"))
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def expected(folder):
    return json.loads((folder / "expected.json").read_bytes())


@each_version
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.01), ("int4", 0.03)]
)
def test_a_stored_model_scores_as_it_did(folder, precision, tolerance):
    lm, results = LanguageModel(folder / f"{precision}.onnx", "cpu"), expected(folder)
    assert lm.score_batch(results["texts"]) == pytest.approx(results[precision], rel=tolerance)
    assert "".join(lm.generate("See", temperature=0)) == " you tomorrow."


@each_version
def test_a_stored_model_converts_pinyin_and_knows_its_runs(folder):
    from lmtool.runtime.asr import Rescorer, Weights
    from lmtool.runtime.ime import PinyinInput

    lm = LanguageModel(folder / "int8.onnx", "cpu")
    ime = PinyinInput(lm)
    ime.type("womenquyinhang")
    assert ime.candidates(1)[0].text == "我们去银行"
    rescorer = Rescorer(lm, Weights(0, novelty_penalty=1))
    assert rescorer.best([("我们去行银", 1), ("我们去银行", 0)]) == "我们去银行"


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
