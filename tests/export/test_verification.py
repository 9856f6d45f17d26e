import pytest
from onnx import helper

from lmtool import LmtoolError
from lmtool.export import export, verification
from lmtool.export.graph import precision, step_graph


def test_a_quantised_file_that_is_much_worse_is_refused_with_a_precision_that_passes(
    workshop, tmp_path, monkeypatch
):
    monkeypatch.setattr(precision, "WEIGHT_LIMIT", 2.4)  # five levels
    # So that the rise in perplexity is what refuses it, on any processor's weights.
    monkeypatch.setitem(verification.TOLERANCES, "int8", 10)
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


def test_a_wrong_plain_graph_is_refused_though_the_parts_are_right(workshop, tmp_path, monkeypatch):
    def doubled(step, build=step_graph.StepGraph.model):
        model = build(step)
        (last,) = (node for node in model.graph.node if "log_probs" in node.output)
        last.output[0] = "right"
        model.graph.node.append(helper.make_node("Add", ["right", "right"], ["log_probs"]))
        return model

    monkeypatch.setattr(step_graph.StepGraph, "model", doubled)
    with pytest.raises(LmtoolError, match="differs from PyTorch"):
        export(tmp_path / "model.onnx", run=workshop.run(), precision="fp32")
