import math
from pathlib import Path

import numpy as np
import pytest

from lmtool import LanguageModel
from lmtool.runtime.asr import Hypothesis, Rescorer, Utterance, Weights
from lmtool.runtime.asr.rescoring import features
from lmtool.runtime.counts.table import table_log_probs
from lmtool.runtime.vocabulary.ids import END


def totals(lm, weights, texts, **options):
    utterance = Utterance("u", [Hypothesis(text, 0) for text in texts])
    return next(Rescorer(lm, weights, **options).rerank([utterance])).totals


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


def test_the_rarity_bonus_favours_rare_tokens(lm):
    common, rare = totals(lm, Weights(0, rarity_bonus=1), ["the", "river"])
    assert common < rare


def test_the_rare_word_bonus_begins_beyond_the_common_tokens(lm, monkeypatch):
    monkeypatch.setattr(features, "COMMON_TOKENS", 20)
    words = [f"{lm.vocabulary[id_]} the" for id_ in (10, 20, 40)]
    expected = [0, 0, math.log(2), 2 * math.log(len(lm.vocabulary) / 20)]
    assert totals(lm, Weights(0, rare_word_bonus=1), [*words, "zq zq"]) == pytest.approx(expected)


def test_the_table_of_counts_has_a_weight_of_its_own(workshop):
    lm, texts = workshop.model("asr"), ["the cat sat", "", "sat the zq cat"]
    sentences = [np.array([*lm.vocabulary.encode(text.split()), END]) for text in texts]
    alone = [table_log_probs(lm.scorer.tables, ids).sum() for ids in sentences] - np.array(
        [0, 0, 14]
    )
    expected = totals(lm, Weights(0.3), texts) + 0.7 * alone
    assert totals(lm, Weights(0.3, counts_weight=0.7), texts) == pytest.approx(expected, abs=1e-3)
    assert (
        totals(workshop.model("asr", counts=False), Weights(0, counts_weight=1), texts) == [0] * 3
    )


def test_the_table_lets_a_hotword_off_too(lm):
    weights = Weights(0, hotword_bonus=0, counts_weight=1)
    ids = np.array([*lm.vocabulary.encode(["the", "zq", "sat"]), END])
    expected = np.delete(table_log_probs(lm.scorer.tables, ids), 1).sum() - 8
    assert totals(lm, weights, ["the zq sat"], hotwords=["zq"]) == pytest.approx([expected])


def test_a_file_of_format_1_and_its_saved_weights_give_the_totals_that_they_gave(tmp_path):
    lm = LanguageModel(Path(__file__).parents[2] / "formats/v1/int8.onnx", "cpu")
    texts = ["我们去银行", "我们去行银", "银我行们去", "我们𠀀银行", ""]
    assert totals(lm, Weights(0, novelty_penalty=1), texts) == [0, -4, -6, 0, 0]
    (tmp_path / "weights.json").write_text(
        '{"lm_weight": 0.5, "length_bonus": 1, "unknown_penalty": 2, "hotword_bonus": 2, '
        '"rarity_bonus": 0.3, "novelty_penalty": 0.7, "homophone_bonus": 1.5}'
    )
    found = totals(lm, Weights.read(tmp_path / "weights.json"), texts)
    assert found == pytest.approx([-5.89, -19.55, -36.28, -19.74, -6.75], abs=0.1)


def test_the_bigram_weight_sees_only_neighbouring_tokens(lm):
    """The two texts have the same pairs of neighbours, in another order."""
    texts = ["the cat sat on the old judge saw the mat", "the old judge saw the cat sat on the mat"]
    one, other = totals(lm, Weights(0, bigram_weight=1), texts)
    assert one == pytest.approx(other)
    assert one > totals(lm, Weights(0, bigram_weight=1), [" ".join(sorted(texts[0].split()))])[0]
    assert abs(np.subtract(*totals(lm, Weights(0, counts_weight=1), texts))) > 0.01
