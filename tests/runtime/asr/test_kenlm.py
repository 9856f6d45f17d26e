import copy
import math
import pickle

import pytest

from lmtool.runtime.asr import kenlm
from lmtool.runtime.errors import ModelError


@pytest.fixture(scope="module")
def model(lm):
    config = kenlm.Config()
    config.load_method = kenlm.LoadMethod.LAZY
    return kenlm.Model(lm.path, config)


@pytest.mark.parametrize("sentence", ["It's the CAT, zzq", "我们 今天 去 银行", "", "a 👍 <unk>"])
def test_every_way_of_scoring_gives_our_score_in_log10(any_lm, sentence):
    model, words = kenlm.LanguageModel(str(any_lm.path)), [*sentence.split(), "</s>"]
    expected = any_lm.score(sentence) / math.log(10)
    assert model.score(sentence) == model.score(sentence.encode()) == pytest.approx(expected)
    assert model.score(sentence, eos=False) * math.log(10) == pytest.approx(
        any_lm.score(sentence, eos=False)
    )
    assert model.perplexity(sentence) == pytest.approx(10 ** (-expected / len(words)))

    state, following, stepped = kenlm.State(), kenlm.State(), []
    model.BeginSentenceWrite(state)
    for word in words:
        stepped.append(model.BaseScore(state, word, following))
        state, following = following, state
    assert stepped == [log_prob for log_prob, _, _ in model.full_scores(sentence)]


def test_unknown_words_are_flagged(model):
    found = [(length, oov) for _, length, oov in model.full_scores("the zzq sat")]
    assert found == [(2, False), (3, True), (4, False), (5, False)]
    assert [word in model for word in ("The", "</s>", b"cat")] == [True] * 3
    assert [word in model for word in ("zzq", "<unk>", "")] == [False] * 3


def test_without_a_start_a_sentence_may_begin_anywhere(model):
    # The corpus has sentences that begin with "my", and none that begin with a full stop.
    assert model.score(".", bos=False, eos=False) > model.score(".", eos=False) + 1
    assert model.score("my", bos=False, eos=False) < model.score("my", eos=False) - 0.3
    state = kenlm.State()
    model.BeginSentenceWrite(state)
    model.NullContextWrite(state)
    assert model.BaseScore(state, "on", state) == model.score("on", bos=False, eos=False)
    assert model.score("<s> the cat", bos=False) == pytest.approx(model.score("the cat") - 99)


def test_states_are_values(model):
    start, one, other = kenlm.State(), kenlm.State(), kenlm.State()
    model.BeginSentenceWrite(start)
    model.BaseScore(start, "the", one)
    model.BaseScore(start, "the", other)
    assert len({one, other, start}) == 2
    kept = [copy.copy(one), copy.deepcopy(one)]
    expected = model.BaseScore(one, "cat", one)
    assert one != other
    assert [model.BaseScore(state, "cat", other) for state in kept] == [expected] * 2


def test_a_model_pickles_by_path(model):
    assert len(data := pickle.dumps(model)) < 1000
    assert pickle.loads(data).score("the cat") == model.score("the cat")


@pytest.mark.parametrize("sentence", ["", "the zzq sat on it's mat", "the cat </s> <s> a dog sat"])
@pytest.mark.parametrize(("bos", "eos"), [(True, True), (False, True), (True, False)])
def test_a_sentence_scores_the_sum_of_its_words(model, sentence, bos, eos):
    words = [score.log_prob for score in model.full_scores(sentence, bos, eos)]
    assert model.score(sentence, bos, eos) == pytest.approx(sum(words), abs=1e-4)


def test_a_file_that_does_not_load_is_an_oserror_too(tmp_path):
    (tmp_path / "text.arpa").write_text("\\data\\\n")
    for name in "missing", "text.arpa":
        with pytest.raises(OSError, match=name) as raised:
            kenlm.Model(tmp_path / name)
        assert isinstance(raised.value, ModelError)
