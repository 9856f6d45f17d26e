import math
from string import ascii_lowercase

import pytest

from lmtool.runtime.asr.ctc.spelling import LetterModel

WORDS = ["crayon", "catfish", "fishing", "tray", "a", ascii_lowercase, "áéíóúàèìòù"]


def test_a_spelling_like_the_known_ones_is_cheaper():
    cost = LetterModel(WORDS).cost
    assert cost("crayfish", whole=True) + 10 < cost("crfaysih", whole=True)


@pytest.mark.parametrize("beginning", ["", "f", "catf", "zzù"])
def test_a_beginning_is_as_likely_as_all_that_it_may_become(beginning):
    cost = LetterModel(WORDS).cost
    letters = {*"".join(WORDS), "ж"}  # One letter stands for all that were never seen.
    total = sum(math.exp(-cost(beginning + letter, whole=False)) for letter in letters)
    total += math.exp(-cost(beginning, whole=True))
    assert total == pytest.approx(math.exp(-cost(beginning, whole=False)), rel=1e-4, abs=0)
