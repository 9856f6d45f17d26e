"""Running a graph as sherpa-onnx would, against the model file that it was made from."""

from itertools import pairwise

import numpy as np

from lmtool.runtime.engines.onnx_runtime import onnxruntime, session_options
from lmtool.runtime.errors import RunError
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.model import LanguageModel
from lmtool.runtime.vocabulary.ids import END
from lmtool.train.batches import Stream

from ..graph.file_step import TOLERANCES
from .graphs import SherpaTarget
from .symbols import Symbols

TOKENS = 200


def verify_sherpa(
    data: bytes, file: ModelFile, symbols: Symbols, target: SherpaTarget, ids: Stream
) -> None:
    """Check that `data` scores the beginning of held-out `ids` as `file` does."""
    theirs = {own: index for index, own in enumerate(symbols.ids)}
    text = [own for own in ids[:TOKENS].tolist() if own in theirs]
    x = [theirs[own] for own in text]
    session = onnxruntime.InferenceSession(data, session_options(), ["CPUExecutionProvider"])
    if target == "sherpa-offline":
        inputs = {"x": np.array([x], np.int64), "x_lens": np.array([len(x)], np.int64)}
        found = -session.run(None, inputs)[0][0]
        text.append(END)
    else:
        found, h0 = 0.0, np.zeros((1, 1, session.get_inputs()[1].shape[2]), np.float32)
        c0 = h0
        for token, following in pairwise([symbols.start, *x]):
            fed = np.array([[token]], np.int64)
            log_probs, h0, c0 = session.run(None, {"x": fed, "h0": h0, "c0": c0})
            found += float(log_probs[0, following])
    scorer = LanguageModel(file, "cpu").scorer
    error = abs(found - sum(scorer.walk(scorer.start, text)[0])) / max(len(text), 1)
    if not error <= TOLERANCES[file.header.precision]:
        raise RunError(
            f"The {target} graph differs from the model by {error:.2g} nats a token, so nothing "
            "was written. Please report this."
        )
