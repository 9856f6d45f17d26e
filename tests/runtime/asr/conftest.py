"""A stand-in for a CTC recogniser, which mishears one letter."""

from string import ascii_lowercase
from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture(params=["asr", "subword", "char", "char-aware", "chinese", "chinese-words"])
def speech(request, workshop):
    """A model of each kind, what was `said`, and `emissions` [T, labels] that favour `heard`."""
    if request.param.startswith("chinese"):
        said, heard = "我们今天去银行", "我们今天去银先"
        labels = sorted(set(said + heard))
    else:
        said, heard = "the cat sat on the mat", "the cat sat on the met"
        labels = list(ascii_lowercase)
    labels += [" ", ""]  # The blank is last.
    frames = [pair for letters in zip(said, heard, strict=True) for pair in (letters, ("", ""))]
    emissions = np.full((len(frames), len(labels)), -20, np.float32)
    for row, (right, wrong) in zip(emissions, frames, strict=True):
        row[labels.index(right)] = -1.0
        row[labels.index(wrong)] = -0.5
    lm = workshop.model(request.param)
    return SimpleNamespace(lm=lm, said=said, heard=heard, labels=labels, emissions=emissions)
