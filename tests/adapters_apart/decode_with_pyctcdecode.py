"""Read [model, labels, emissions] as JSON, and print what each way of decoding finds."""

import json
import multiprocessing
import sys

import numpy as np

from lmtool import LanguageModel
from lmtool.runtime.asr import kenlm

sys.modules["kenlm"] = kenlm


def decode(path, labels, emissions):
    import pyctcdecode

    from lmtool.runtime.asr.pyctcdecode import build_ctcdecoder

    decoder = build_ctcdecoder(labels, LanguageModel(path, "cpu"))
    text, _, _, acoustic, total = decoder.decode_beams(emissions)[0]
    found = {
        "without": pyctcdecode.build_ctcdecoder(labels).decode(emissions),
        "with": text,
        "lm_score": total - acoustic,
        "pruning_history": decoder.decode(emissions),
        "as_kenlm": pyctcdecode.build_ctcdecoder(labels, path).decode(
            emissions, beam_prune_logp=-50
        ),
    }
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found["in_a_pool"] = decoder.decode_batch(pool, [emissions] * 2)
    decoder.reset_params(alpha=0.0, beta=0.0)
    return found | {"weights_of_zero": decoder.decode(emissions)}


if __name__ == "__main__":
    path, labels, emissions = json.load(sys.stdin)
    print(json.dumps(decode(path, labels, np.array(emissions))))
