"""Shallow fusion: a beam search that adds a language model's scores to a recogniser's.

    python examples/shallow_fusion.py model.onnx "the cat sat on the mat"

The recogniser is a stand-in that mishears every third token. Put your own in its place.
"""

import random
import sys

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
    """Return the best tokens. A hypothesis is its score, its tokens and the model's state."""
    beam = [(0.0, [], lm.start())]
    for heard in steps:
        grown = [
            (score + acoustic, [*tokens, token], state)
            for score, tokens, state in beam
            for token, acoustic in heard.items()
        ]
        # One call for the whole beam. The states that are pruned below are never computed.
        log_probs, states = lm.step_batch([h[2] for h in grown], [h[1][-1] for h in grown])
        beam = [
            (score + lm_weight * log_prob, tokens, state)
            for (score, tokens, _), log_prob, state in zip(grown, log_probs, states, strict=True)
        ]
        beam = sorted(beam, key=lambda h: h[0], reverse=True)[:BEAM_SIZE]
    return max(beam, key=lambda h: h[0] + lm_weight * lm.finish(h[2]))[1]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    model = LanguageModel(sys.argv[1])
    heard = mishear(model, sys.argv[2])
    print("Without the model:", *search(model, heard, 0))
    print("With the model:   ", *search(model, heard, LM_WEIGHT))
