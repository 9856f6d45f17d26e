import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool import LanguageModel
from lmtool.runtime.errors import InputError
from lmtool.runtime.prediction.context import follow_case, split_at_cursor


def texts(candidates):
    return [candidate.text for candidate in candidates]


@pytest.fixture(scope="module", params=["english", "asr", "subword", "char", "char-aware"])
def english(request, workshop):
    return workshop.model(request.param)


def test_a_half_typed_word_is_completed_whole(english):
    assert texts(english.complete("See you tom", 1)) == ["tomorrow"]
    assert english.complete("See you tom") == english.predict(
        english.start("See you"), prefix="tom"
    )


def test_next_words_are_whole(english):
    assert texts(english.complete("The cat sat on the ", 1)) == ["mat"]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [("See you Tom", "Tomorrow"), ("SEE YOU TOM", "TOMORROW")],
)
def test_words_follow_the_typed_case(english, text, wanted):
    assert texts(english.complete(text, 1)) == [wanted]


@pytest.mark.parametrize("text", ["See you to\u00adm", "See you tom\u200b"])
def test_an_invisible_character_does_not_end_the_word(lm, text):
    assert lm.complete(text) == lm.complete("See you tom") != []


def test_words_have_their_usual_spelling(lm):
    assert texts(lm.complete("I went to lon", 1)) == ["London"]


@pytest.mark.parametrize("text", ["It'", "It’", "It's"])
def test_a_contraction_is_one_word(english, text):
    assert texts(english.complete(text, 1)) == ["It's"]


@pytest.mark.trains
def test_a_negation_is_never_offered_in_half(workshop, tmp_path):
    from lmtool.export import export
    from lmtool.train import train

    corpus = tmp_path / "corpus.txt"
    corpus.write_text("They didn't go.\nWe don't know.\n" * 400)
    run = train(corpus, run=tmp_path / "run", settings=workshop.settings(), device="cpu").run
    lm = LanguageModel(export(tmp_path / "m.onnx", run=run).path, device="cpu")
    assert texts(lm.complete("They ", 1)) == ["didn't"]
    assert texts(lm.complete("We do", 1)) == ["don't"]


@pytest.mark.trains
def test_a_model_of_upper_case_text_follows_the_typist(workshop, tmp_path):
    from lmtool.export import export
    from lmtool.train import train

    corpus = tmp_path / "corpus.txt"
    corpus.write_text("I LOVE YOU TO BITS\nYOU AND I\nYOU SAY SO\n" * 300)
    run = train(corpus, run=tmp_path / "run", settings=workshop.settings(), device="cpu").run
    lm = LanguageModel(export(tmp_path / "m.onnx", run=run).path, device="cpu")
    wanted = {
        "I love you ": "to",
        "I ": "love",
        "I LOVE YOU ": "TO",
        "I LOVE YOU TO BI": "BITS",
        "you and ": "I",
        "You and I\n": "You",
    }
    assert {text: lm.complete(text, 1)[0].text for text in wanted} == wanted


@pytest.mark.parametrize("kind", ["subword", "char"])
def test_a_word_of_pieces_has_the_probability_of_its_pieces_and_its_end(workshop, kind):
    lm = workshop.model(kind)
    state, endings = lm.start("the cat"), lm.predictor.parts.endings.ids
    candidates = lm.predict(state, 4)
    assert {"sat", "said", "saw", "went", "read"} >= set(texts(candidates))
    assert len(candidates) == 4
    for text, log_prob in candidates:
        pieces, after = lm.feed(state, text)
        ending = 1 - np.exp(lm.log_probs(after)[endings]).sum()
        assert log_prob == pytest.approx(pieces + math.log(ending), abs=0.01)


@given(
    text=st.sampled_from(["", "The cat ", "I met ", "xqz ", "我们", "Hello, w", "<", "t", "<unk> "])
)
def test_candidates_are_distinct_words_in_falling_order(any_lm, text):
    candidates = any_lm.complete(text, 8)
    assert len(candidates) > 1 or split_at_cursor(text)[1]
    log_probs = [candidate.log_prob for candidate in candidates]
    assert log_probs == sorted(log_probs, reverse=True)
    assert sum(map(math.exp, log_probs)) <= 1.001
    assert len(set(texts(candidates))) == len(candidates) <= 8
    for word in texts(candidates):
        assert word.replace("'", "").isalnum()
        assert word.lower().startswith(split_at_cursor(text)[1])


def test_a_word_model_gives_its_own_probabilities(lm):
    state = lm.start("The cat")
    words = [token for token in lm.vocabulary if token.isalpha()]
    ranked = sorted(((lm.step(state, word)[0], word) for word in words), reverse=True)
    candidates = lm.predict(state, 10_000)
    assert [text.lower() for text in texts(candidates)[:5]] == [word for _, word in ranked[:5]]
    assert [c.log_prob for c in candidates] == pytest.approx([p for p, _ in ranked], abs=1e-4)


def test_a_full_stop_or_a_newline_begins_a_sentence(lm):
    for text in "", "The cat sat on the mat. ", "The cat\n":
        assert texts(lm.complete(text, 1)) == ["The"]
    assert lm.complete("I saw the river. The ") == lm.predict(lm.start("I saw the river.\nThe"))


@pytest.mark.parametrize("kind", ["chinese", "chinese-words"])
def test_chinese_gets_words_and_phrases(workshop, kind):
    lm = workshop.model(kind)
    assert texts(lm.complete("我们明天去", 1)) == ["银行"]
    assert texts(lm.predict(lm.start("我们"), 1, prefix="喜"))[0].startswith("喜欢")


def test_typing_on_and_backspacing_reuse_states(workshop):
    lm, fed = workshop.model(counts=False), []
    sessions = lm.scorer.engine.sessions
    for name in "step", "core", "walk":  # every way into the recurrent layers
        run = sessions[name]
        sessions[name] = lambda feed, run=run: fed.append(len(feed["embedded"])) or run(feed)
    text = "The cat sat on the mat, and then left " * 5
    lm.complete(text)
    assert sum(fed) >= 50
    fed.clear()
    for typed in text + "to", text + "today ", text + "today at ", text + "today", text[:-6]:
        lm.complete(typed)
    assert sum(fed) == 2  # "today" and "at"


@given(
    edits=st.lists(st.sampled_from(["the ", "cat", ". ", "\n", " sat on" * 30, None]), max_size=8)
)
def test_the_answer_does_not_depend_on_what_was_asked_before(workshop, lm, edits):
    text = ""
    for edit in edits:
        text = text[:-3] if edit is None else text + edit
        lm.complete(text)
    answer = lm.complete(text)
    lm.complete("Something else ")
    assert lm.complete(text) == answer


def test_odd_input_is_answered_or_named(lm):
    assert lm.complete("a" * 100_000) == lm.complete("zzz") == []
    with pytest.raises(InputError, match="k must be 1 or more"):
        lm.complete("the", 0)
    with pytest.raises(InputError, match="Expected text"):
        lm.complete(None)
    with pytest.raises(InputError, match="Expected a State"):
        lm.predict("the cat")


@pytest.mark.parametrize(
    ("text", "word"),
    [("I don't", "don't"), ("say 'he", "he"), ("打开wi", "wi"), ("a b ", ""), ("मेरी कि", "कि")],
)
def test_the_half_typed_word_is_found(text, word):
    assert split_at_cursor(text) == (text.removesuffix(word), word)


def test_typed_capitals_are_kept():
    assert [follow_case("mcdonald", typed) for typed in ("M", "McD", "MC", "mc")] == [
        "Mcdonald",
        "McDonald",
        "MCDONALD",
        "mcdonald",
    ]
    assert [follow_case("iPhone", typed) for typed in ("Iph", "IP")] == ["iPhone", "IPHONE"]
