"""Shallow fusion: a beam search that adds a language model's scores to a recogniser's.

    python examples/shallow_fusion.py model.onnx "the cat sat on the mat"

The recogniser is a stand-in that mishears every third token. Put your own in its place.
"""

import random
import sys

import numpy as np

from lmtool import LanguageModel

LM_WEIGHT, BEAM_SIZE = 0.5, 8


def mishear(lm: LanguageModel, sentence: str) -> list[dict[str, float]]:
    """Return the recogniser's log-probabilities for the tokens that it considers at each step."""
    tokens = lm.tokenize(sentence)
    others = [token for token in list(lm.vocabulary)[4:] if token not in tokens]
    wrong = random.Random(0).choices(others, k=len(tokens))
    return [
        {token: -1.0, other: -0.5 if step % 3 == 2 else -4.0}
        for step, (token, other) in enumerate(zip(tokens, wrong, strict=True))
    ]


def search(lm: LanguageModel, steps: list[dict[str, float]], lm_weight: float) -> list[str]:
    """Return the best tokens. Hypothesis i has `scores[i]`, `texts[i]` and row i of the streams."""
    streams, scores = lm.streams(1), np.zeros(1)
    texts: list[list[str]] = [[]]
    for heard in steps:
        tokens, ids = list(heard), np.array(lm.vocabulary.encode(heard))
        # One call scores every hypothesis with every token: [hypotheses, tokens].
        totals = scores[:, None] + list(heard.values()) + lm_weight * streams.log_probs(ids)
        parents, columns = np.divmod(np.argsort(-totals, axis=None)[:BEAM_SIZE], len(tokens))
        streams.select(parents)
        streams.advance(ids[columns])
        scores = totals[parents, columns]
        texts = [[*texts[p], tokens[c]] for p, c in zip(parents, columns, strict=True)]
    endings = streams.log_probs([lm.vocabulary["</s>"]])[:, 0]
    return texts[np.argmax(scores + lm_weight * endings)]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    model = LanguageModel(sys.argv[1])
    heard = mishear(model, sys.argv[2])
    print("Without the model:", *search(model, heard, 0))
    print("With the model:   ", *search(model, heard, LM_WEIGHT))
