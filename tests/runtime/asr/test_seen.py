import numpy as np
import pytest

from lmtool import LanguageModel
from lmtool.export import export
from lmtool.runtime.asr import Rescorer, Weights, seen
from lmtool.runtime.asr.seen import SeenRuns
from lmtool.runtime.vocabulary.ids import END, UNKNOWN
from lmtool.train import train


def test_no_run_is_forgotten_and_few_new_ones_pass(monkeypatch):
    monkeypatch.setattr(seen, "TOKENS_AT_ONCE", 100)
    random = np.random.default_rng(0)
    ids = random.integers(4, 5000, 5000)
    runs = SeenRuns.of(ids)
    assert not runs.count_new(ids).any()
    assert runs.count_new(random.integers(4, 5000, 5000)).mean() > 1.85


def test_runs_stop_at_sentence_ends_and_unknown_tokens():
    runs = SeenRuns.of(np.array([5, 6, END] * 300))
    assert runs.count_new(np.array([5, 6, 7, END, 8, UNKNOWN, 9])).tolist() == [0, 0, 2, 0, 0, 0, 0]
    assert runs.count_new(np.array([END])).tolist() == [0]


def test_a_chinese_model_for_asr_penalises_runs_that_it_never_saw(workshop, tmp_path):
    settings = workshop.settings(epochs=1)
    run = train(
        workshop.corpus("chinese"), run=tmp_path / "run", settings=settings, purpose="asr"
    ).run
    hypotheses = [("我们去行银", 1), ("我们去银行", 0)]
    for omit, best in ((), "我们去银行"), (["seen"], "我们去行银"):
        lm = LanguageModel(export(tmp_path / "model.onnx", run=run, omit=omit).path)
        assert Rescorer(lm, Weights(0, novelty_penalty=1)).best(hypotheses) == best


@pytest.mark.parametrize(("bonus", "best"), [(1, "river"), (-1, "the")])
def test_the_rarity_bonus_favours_rare_tokens(lm, bonus, best):
    assert Rescorer(lm, Weights(0, rarity_bonus=bonus)).best([("the", 0), ("river", 0)]) == best
