"""Measuring the range of each activation, to fix its scale."""

import numpy as np
from torch import Tensor

from lmtool.runtime.engines.onnx_runtime import onnxruntime, session_options
from lmtool.train.batches import Stream, stream_spans, windows
from lmtool.train.network.network import Network

from .precision import Ranges
from .step_graph import StepGraph

ROWS, STEPS = 64, 200
HEADROOM = 1.05


def calibrate(network: Network, start: Tensor, ids: Stream) -> Ranges:
    """Return each operand's range over text from all through `ids`."""
    step = StepGraph(network, "fp32", {})
    labels = list(step.arithmetic.operands)
    names = [step.graph.op("Identity", step.arithmetic.operands[label]) for label in labels]
    outputs = dict.fromkeys(["next_state", *names], (np.float32, [None, None]))
    model = step.graph.model(step.ports("token", "state"), outputs).SerializeToString()
    session = onnxruntime.InferenceSession(model, session_options(), ["CPUExecutionProvider"])

    spans = stream_spans(ids, min(ROWS, -(-len(ids) // STEPS)))
    state = step.state(start).repeat(len(spans), 0)
    lows, highs = np.zeros((2, len(names)))
    for tokens in next(windows(ids, spans, STEPS)).inputs:
        state, *values = session.run(None, {"token": tokens, "state": state})
        lows = np.minimum(lows, [value.min() for value in values])
        highs = np.maximum(highs, [value.max() for value in values])
    ranges = zip((lows * HEADROOM).tolist(), (highs * HEADROOM).tolist(), strict=True)
    return dict(zip(labels, ranges, strict=True))
