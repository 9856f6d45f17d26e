"""The adapters, in flashlight-text's own decoders."""

import math
from itertools import groupby

import pytest

pytest.importorskip("flashlight")

from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.dictionary import Dictionary

from lmtool.runtime.asr.flashlight import TokenLM, WordLM
from lmtool.runtime.errors import InputError

CTC = flashlight.CriterionType.CTC
BEAM = {"beam_size": 10, "beam_size_token": 4, "beam_threshold": 25, "lm_weight": 1.0}
OPTIONS = BEAM | {"sil_score": 0, "log_add": False, "criterion_type": CTC}


def best(decoder, speech):
    return decoder.decode(speech.emissions.ctypes.data, *speech.emissions.shape)[0]


def test_without_a_lexicon_the_model_corrects_a_letter(speech):
    def decode(model):
        space, blank = len(speech.labels) - 2, len(speech.labels) - 1
        options = flashlight.LexiconFreeDecoderOptions(**OPTIONS)
        found = best(flashlight.LexiconFreeDecoder(options, model, space, blank, []), speech)
        return "".join(speech.labels[i] for i, _ in groupby(found.tokens)).strip(), found.lmScore

    assert decode(flashlight.ZeroLM())[0] == speech.heard
    model = TokenLM(speech.lm, Dictionary([*speech.labels[:-2], "|", "-"]))
    expected = speech.said, pytest.approx(speech.lm.score(speech.said) / math.log(10), abs=1e-3)
    assert decode(model) == expected
    assert decode(model) == expected


def test_with_a_lexicon_the_model_corrects_a_word(speech):
    space, blank = len(speech.labels) - 2, len(speech.labels) - 1
    spaced = " " in speech.said
    chinese = ["我们", "今天", "去", "银行", "银先"]
    words = [*(sorted({*speech.said.split(), "met"}) if spaced else chinese), "<unk>"]

    def decode(model):
        trie, start = flashlight.Trie(len(speech.labels), space), model.start(False)
        for index, word in enumerate(words[:-1]):
            trie.insert([speech.labels.index(c) for c in word], index, model.score(start, index)[1])
        trie.smear(flashlight.SmearingMode.MAX)
        options = flashlight.LexiconDecoderOptions(**OPTIONS, word_score=0, unk_score=-math.inf)
        decoder = flashlight.LexiconDecoder(
            options, trie, model, space, blank, len(words) - 1, [], False
        )
        found = best(decoder, speech)
        return (" " * spaced).join(words[i] for i in found.words if i >= 0)

    assert decode(flashlight.ZeroLM()) == speech.heard
    assert decode(WordLM(speech.lm, words)) == speech.said


@pytest.mark.parametrize("context", ["", "A dog said nothing.\n"])
def test_another_recognisers_subwords_add_up_to_the_score_of_the_text(any_lm, context):
    pieces = ["▁THE", "▁", "C", "AT", "▁Z", "Q", "▁我", "们"]
    model = TokenLM(any_lm, pieces, context=context)
    state, total = model.start(False), 0
    for index in range(len(pieces)):
        state, score = model.score(state, index)
        total += score
    total += model.finish(state)[1]
    expected = any_lm.score("THE CAT ZQ 我们", context=context)
    assert total * math.log(10) == pytest.approx(expected, abs=1e-3)


def test_misuse_is_explained(lm):
    model = WordLM(lm, ["the"])
    earlier = model.start(False)
    with pytest.raises(InputError, match="entry 1, but the dictionary has 1"):
        model.score(earlier, 1)
    model.start(False)
    with pytest.raises(InputError, match="its own LM"):
        model.score(earlier, 0)


@pytest.mark.parametrize("kind", ["chinese", "chinese-words", "subword", "char"])
def test_a_character_of_unspaced_text_costs_the_same_however_much_came_before(
    workshop, kind, monkeypatch
):
    lm, text = workshop.model(kind), "你好，我们今天去银行，老师打开WiFi。" * 20
    expected, lengths, tokenize = lm.score(text), [], lm.tokenizer.tokenize
    monkeypatch.setattr(lm.tokenizer, "tokenize", lambda t: lengths.append(len(t)) or tokenize(t))
    model = TokenLM(lm, tokens := sorted(set(text)))
    state, total = model.start(False), 0
    for character in text:
        state, score = model.score(state, tokens.index(character))
        total += score
    assert (total + model.finish(state)[1]) * math.log(10) == pytest.approx(expected, abs=0.01)
    assert 0 < max(lengths) < 30
