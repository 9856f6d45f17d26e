import json

import numpy as np
import pytest

from lmtool import LanguageModel
from lmtool.runtime.engines.cpu import CpuEngine, CpuPool
from lmtool.runtime.errors import DeviceError
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.self_check import SECTION, check, sample_ids


def test_every_kind_of_model_passes(any_lm):
    assert SECTION in any_lm.file
    errors = check(any_lm)
    assert {"step", "score_batch", "streams.top", "predict", "generate"} <= set(errors)


@pytest.mark.parametrize("precision", ["int8", "int4", "fp32"])
def test_the_cuda_graphs_pass(workshop, on_cuda_graphs, precision):
    lm = on_cuda_graphs(workshop.file(precision=precision))
    # They run on the CPU here, but round as a GPU would.
    lm.scorer.engine.device = "cuda:0"
    assert check(lm)


@pytest.mark.parametrize(
    ("owner", "method", "call"),
    [
        (CpuEngine, "step", "step"),
        (CpuEngine, "walk", "score"),
        (CpuPool, "score", "streams.step"),
        (CpuPool, "log_probs", "log_probs_batch"),
        (CpuPool, "top", "streams.top"),
    ],
)
def test_one_kind_of_call_that_is_wrong_is_named(workshop, monkeypatch, owner, method, call):
    lm = workshop.model(counts=method != "top")  # A mix finds its top tokens in another way.
    right = getattr(owner, method)

    def wrong(*arguments):
        found = right(*arguments)
        return (found[0] - 2, found[1]) if isinstance(found, tuple) else found - 2

    monkeypatch.setattr(owner, method, wrong)
    with pytest.raises(DeviceError, match=f"WRONG SCORES on cpu.* {call} by"):
        check(lm)


@pytest.mark.trains
def test_bench_fails_on_a_machine_whose_calls_agree_only_with_each_other(lm, lmtool, tmp_path):
    from lmtool.export.container import repack

    # Without its table the file is consistent, but is not the model that the scores are of.
    (tmp_path / "model.onnx").write_bytes(repack(lm.file, []))
    done = lmtool("bench", "model.onnx", "--device", "cpu", ok=False)
    assert "WRONG SCORES" in done.stderr
    assert not done.stdout


def test_a_released_file_is_compared_with_this_cpu(request, lmtool):
    path = request.config.rootpath / "tests/formats/v1/int8.onnx"
    assert SECTION not in ModelFile.open(path)
    assert max(check(LanguageModel(path, "cpu")).values()) < 1e-4
    assert json.loads(lmtool("bench", path, "--json").stdout)["expected_from"] == "this CPU"


def test_sampled_ids_are_words_of_every_band():
    ids = sample_ids(np.random.default_rng(0), 33_000, 100)
    assert np.histogram(ids, [4, 1000, 3000, 8000, 18_000, 33_000])[0].all()
    assert set(sample_ids(np.random.default_rng(0), 6, 100).tolist()) == {4, 5}
