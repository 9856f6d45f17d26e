"""Putting tables of counts into a finished model file, and checking the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.counts.table import Table, read_tables
from lmtool.runtime.engines import open_engine
from lmtool.runtime.engines.onnx_runtime import onnxruntime, session_options
from lmtool.runtime.errors import RunError
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.scorer import Scorer
from lmtool.runtime.self_check import expected_scores
from lmtool.runtime.vocabulary.ids import END, UNKNOWN
from lmtool.runtime.vocabulary.sequences import Sequences
from lmtool.train.counts.mixing import Sample, thinned

from .container import repack

CHECKED_TOKENS, TOLERANCE = 30, 1e-3


def with_tables(file: ModelFile, tables: Sequence[Table], **sections: object) -> ModelFile:
    """Return `file` with `tables` in place of any that it has, and with any changed `sections`.

    The scores that `lmtool bench` checks are stored anew.
    """
    file = ModelFile(repack(file, tables, **sections), file.name)
    return ModelFile(repack(file, tables, expected=expected_scores(file)), file.name)


def scored_sample(file: ModelFile, ids: NDArray[np.integer]) -> Sample:
    """Return enough of the sentences in `ids` to fit weights on, with the file's scores."""
    ids, scorer = thinned(ids).astype(np.int64), Scorer(file, open_engine(file, "cpu"), threads=1)
    sequences = Sequences(ids, np.diff((ids == END).nonzero()[0], prepend=-1))
    return Sample(ids, scorer.token_log_probs([scorer.start] * len(sequences), sequences))


def verify_tables(file: ModelFile, ids: NDArray[np.integer]) -> None:
    """Check that the graph that other hosts run mixes the tables in as the runtime does.

    The graph's own network rounds differently from the runtime's, so it is left out of both.
    """
    tables, tokens = read_tables(file), np.asarray(ids[:CHECKED_TOKENS], np.int64)
    mixed, alone = (
        onnxruntime.InferenceSession(data, session_options(), ["CPUExecutionProvider"])
        for data in (file.data, repack(file, []))
    )
    found = _run(mixed, np.array([file.json("start_state")], np.float32), tokens)
    expected = _run(alone, file.start_state(), tokens)
    for table in tables:
        expected = table.mix(table.contexts_in(tokens), tokens, expected)
    if not (error := np.abs(found - expected).max()) <= TOLERANCE:
        raise RunError(
            f"The graph's table of counts is off by {error:.2g} nats, so nothing was written. "
            "Please report this."
        )


def _run(session: Any, state: NDArray[np.float32], ids: NDArray[np.int64]) -> NDArray[np.floating]:
    """Return each token's log-probability. One that the graph lacks is fed as `<unk>`."""
    scores, fed = [], END
    for target in ids.tolist():
        feed = {"token": np.array([fed], np.int64), "state": state}
        log_probs, state = session.run(["log_probs", "next_state"], feed)
        is_known = target < log_probs.shape[1]
        scores.append(log_probs[0, target] if is_known else -np.inf)
        fed = target if is_known else UNKNOWN
    return np.array(scores)
