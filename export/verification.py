"""Running a finished model file against PyTorch, before it is put in place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from lmtool.runtime.engines.cpu import CpuEngine
from lmtool.runtime.engines.onnx_runtime import onnxruntime, session_options
from lmtool.runtime.errors import RunError
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.scorer import Scorer
from lmtool.train.batches import Stream, sentence_spans, stream_spans, windows
from lmtool.train.evaluation import sentence_perplexity, to_perplexity
from lmtool.train.network.network import Network

from .graph.precision import Precision

MOST_TOKENS = 40_000
ROWS, STEPS = 3, 40
WALKED = 20
# The most that a faithful file differs by, on average, in a token's log-probability.
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2, "int8": 0.2, "int4": 0.7}
# The most that quantising may add to the perplexity. Under 1% is usual.
MOST_RISE = 0.04
PRECISIONS: list[Precision] = ["int4", "int8", "fp16", "fp32"]


@dataclass(frozen=True)
class Comparison:
    """Perplexities on held-out sentences, each by itself."""

    before: float
    after: float
    tokens: int


def verify(
    file: ModelFile,
    network: Network,
    start: Tensor,
    ids: Stream,
    remake: Callable[[Precision], bytes],
) -> Comparison:
    """Check the file's plain graph and its parts against `network` on held-out `ids`.

    `remake` gives the file in another precision, so that a refusal can name one that will pass.
    """
    precision = cast("Precision", file.header.precision)
    found, fault = _compare(file, network, start, ids)
    if not fault:
        return found

    def passes(other: Precision) -> bool:
        return not _compare(ModelFile(remake(other), file.name), network, start, ids)[1]

    higher = PRECISIONS[PRECISIONS.index(precision) + 1 :]
    better = next((other for other in higher if passes(other)), None)
    advice = f"Use --precision {better}." if better else "Please report this."
    raise RunError(
        f"The {precision} file {fault} (perplexity {found.before:.2f}, then {found.after:.2f}), "
        f"so nothing was written. {advice}"
    )


def _compare(
    file: ModelFile, network: Network, start: Tensor, ids: Stream
) -> tuple[Comparison, str]:
    """Return the perplexities and, if the file is not faithful, how."""
    spans = sentence_spans(ids)
    spans = spans[:: -(-len(ids) // MOST_TOKENS)]
    sentences = [ids[first:end] for first, end in spans]
    sample = np.concatenate(sentences)
    scorer = Scorer(file, CpuEngine(file), threads=1)
    totals = scorer.totals([scorer.start] * len(spans), [s.tolist() for s in sentences])
    before = sentence_perplexity(network, sample, start)
    after = to_perplexity(-float(totals.sum()), len(sample))

    # A sentence by itself runs through a part of its own.
    errors = [
        abs(sum(scorer.walk(scorer.start, sentence.tolist())[0]) - total) / len(sentence)
        for sentence, total in zip(sentences[:WALKED], totals, strict=False)
    ]
    errors += [_graph_error(file, network, start, sample), abs(np.log(after / before))]
    error, fault = np.max(errors), ""
    if not error <= TOLERANCES[file.header.precision]:
        fault = f"differs from PyTorch by {error:.2g} nats a token"
    elif (rise := after / before - 1) > MOST_RISE:
        fault = f"is {rise:.1%} worse than PyTorch, where {MOST_RISE:.0%} is allowed"
    return Comparison(before, after, len(sample)), fault


@torch.no_grad()
def _graph_error(file: ModelFile, network: Network, start: Tensor, ids: Stream) -> float:
    """Return the error of the graph that other hosts run, weighted by each token's probability."""
    session = onnxruntime.InferenceSession(file.data, session_options(), ["CPUExecutionProvider"])
    inputs = next(windows(ids, stream_spans(ids, ROWS), STEPS)).inputs
    features, _ = network.features(inputs, start.expand(inputs.shape[1], -1))
    state = file.start_state().repeat(inputs.shape[1], 0)
    errors = []
    for tokens, row in zip(inputs, features, strict=True):
        found, state = session.run(["log_probs", "next_state"], {"token": tokens, "state": state})
        expected = network.softmax.log_probs(row).numpy()
        errors.append((np.exp(expected) * np.abs(found - expected)).sum(1))
    return float(np.mean(errors))
