import math

import pytest

from lmtool.runtime.asr import Rescorer, Weights
from lmtool.runtime.asr.transcripts import Hypothesis, Utterance


def counts(lm, *lists):
    utterances = [Utterance("u", [Hypothesis(text, 0) for text in texts]) for texts in lists]
    rankings = Rescorer(lm, Weights(0, homophone_bonus=1)).rerank(utterances)
    return [[round(math.exp(total)) for total in ranking.totals] for ranking in rankings]


@pytest.mark.parametrize("kind", ["chinese", "chinese-words"])
def test_texts_with_the_same_syllables_count_together_within_their_list(workshop, kind):
    texts = ["他在西安", "她在西安", "她再西安", "他在先", "我在西安"]
    assert counts(workshop.model(kind), texts, [], texts[:1]) == [[3, 3, 3, 1, 1], [], [1]]


def test_without_readings_only_equal_words_sound_alike(lm):
    assert counts(lm, ["the cat", "THE  CAT", "a cat", "他", "她"]) == [[2, 2, 1, 1, 1]]
