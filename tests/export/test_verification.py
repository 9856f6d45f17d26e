import pytest

from lmtool import LmtoolError
from lmtool.export import export
from lmtool.export.graph import precision, step_graph


def test_a_quantised_file_that_is_much_worse_is_refused_with_a_precision_that_passes(
    workshop, tmp_path, monkeypatch
):
    monkeypatch.setattr(precision, "WEIGHT_LIMIT", 2.4)  # five levels
    with pytest.raises(LmtoolError, match=r"worse than PyTorch.*Use --precision fp16"):
        export(tmp_path / "model.onnx", run=workshop.run())
    assert not list(tmp_path.iterdir())
    export(tmp_path / "model.onnx", run=workshop.run(), precision="fp16")


def test_a_precision_that_would_fail_too_is_not_advised(workshop, tmp_path, monkeypatch):
    class Clipping(precision.Arithmetic):
        def __init__(self, graph, kind, ranges):
            super().__init__(graph, kind, dict.fromkeys(ranges, (-0.1, 0.1)))

    monkeypatch.setattr(step_graph, "Arithmetic", Clipping)
    with pytest.raises(LmtoolError, match=r"int4 file.*Use --precision fp16"):
        export(tmp_path / "model.onnx", run=workshop.run(), precision="int4")
