import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool import LanguageModel, LmtoolError
from lmtool.runtime.engines import input_vectors, softmax
from lmtool.runtime.vocabulary.ids import END, PAD, START, UNKNOWN

WORDS = [
    "the",
    "The",
    "jury",
    "cat",
    "said",
    "London",
    "it's",
    ",",
    ".",
    "xqz",
    "<unk>",
    "我们",
    "银行",
    "𠮷",
    "WiFi",
]
sentences = st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join)


def streamed(lm, text, context=""):
    state, total = lm.start(context), 0.0
    for token in lm.tokenize(text):
        log_prob, state = lm.step(state, token)
        total += log_prob
    return total + lm.finish(state)


@given(texts=st.lists(sentences, max_size=12), context=sentences)
def test_streamed_batched_and_single_scores_agree(any_lm, texts, context):
    batched = any_lm.score_batch(texts, context=context)
    assert batched.shape == (len(texts),)
    for text, score in zip(texts, batched, strict=True):
        close = pytest.approx(score, abs=1e-5 * (len(any_lm.tokenize(text)) + 1))
        assert any_lm.score(text, context=context) == close
        assert streamed(any_lm, text, context) == close
        assert sum(part.log_prob for part in any_lm.token_scores(text, context=context)) == close


@given(text=st.text(max_size=30))
def test_any_text_streams_to_its_whole_score(any_lm, text):
    assert streamed(any_lm, text) == pytest.approx(any_lm.score(text), abs=1e-3)


@pytest.mark.parametrize("precision", ["int8", "int4", "fp16", "fp32"])
def test_a_sentence_scores_the_same_among_many_others(workshop, precision):
    lm = workshop.model(precision=precision)
    texts = workshop.corpus().read_text().splitlines()[:400]
    for text, score in zip(texts[:64], lm.score_batch(texts), strict=False):
        assert lm.score(text) == pytest.approx(score, abs=1e-5 * (len(lm.tokenize(text)) + 1))


@given(context=sentences)
def test_every_distribution_sums_to_one_and_matches_the_steps(any_lm, context):
    state = any_lm.start(context)
    log_probs = any_lm.log_probs(state)
    assert np.exp(log_probs.astype(float)).sum() == pytest.approx(1, abs=1e-5)
    assert np.isfinite(log_probs).all()
    assert log_probs[[PAD, START]].max() < -40
    steps = [any_lm.step(state, token)[0] for token in range(len(log_probs))]
    assert steps == pytest.approx(log_probs, abs=1e-5)


@given(contexts=st.lists(sentences, min_size=1, max_size=5), data=st.data())
def test_a_beam_steps_as_its_members_do(any_lm, contexts, data):
    beam = [any_lm.start(context) for context in contexts] * 2
    choices = st.integers(0, len(any_lm.vocabulary) - 1) | st.sampled_from(any_lm.tokenize("x 我"))
    tokens = [data.draw(choices) for _ in beam]
    log_probs, after = any_lm.step_batch(beam, tokens)
    ends = any_lm.log_probs_batch(after, [END])[:, 0]
    for context, token, log_prob, end in zip(contexts * 2, tokens, log_probs, ends, strict=True):
        expected, state = any_lm.step(any_lm.start(context), token)
        assert (log_prob, end) == pytest.approx((expected, any_lm.finish(state)), abs=1e-5)


def test_candidates_pick_from_the_whole_distribution(lm):
    states = [lm.start(text) for text in random_texts(300)]
    whole = lm.log_probs_batch(states)
    ids = np.random.default_rng(0).integers(len(lm.vocabulary), size=(len(states), 7))
    assert np.allclose(lm.log_probs_batch(states, ids), np.take_along_axis(whole, ids, 1), 0, 1e-5)
    assert np.allclose(lm.log_probs_batch(states, [5, 40, 3]), whole[:, [5, 40, 3]], 0, 1e-5)


def random_texts(count):
    random = np.random.default_rng(1)
    return [" ".join(random.choice(WORDS, 3)) for _ in range(count)]


def test_each_text_may_follow_a_state_of_its_own(any_lm):
    contexts, texts = ["the jury", "xqz", "", "the jury"], ["said it", "said it", "", "sat"]
    scores = any_lm.score_after([any_lm.start(context) for context in contexts], texts)
    expected = [any_lm.score(t, context=c) for c, t in zip(contexts, texts, strict=True)]
    assert scores == pytest.approx(expected, abs=1e-4)


def test_threads_and_long_inputs_change_no_score(workshop, lm):
    texts = [*random_texts(9000), "the cat sat " * 4100]
    scores = LanguageModel(lm.path, "cpu", threads=2).score_batch(iter(texts))
    assert scores == pytest.approx(lm.score_batch(texts), abs=1e-4)
    assert scores[[0, 8500, -1]] == pytest.approx([lm.score(texts[i]) for i in (0, 8500, -1)])


def test_real_text_beats_gibberish_and_links(workshop):
    for kind in "english", "asr", "subword", "char", "char-aware":
        lm = workshop.model(kind)
        real, *others = lm.score_batch(
            ["the jury said", "xqz zzk qqv", "the jury said https://x.com"]
        )
        assert real > max(others)


def test_an_unknown_word_costs_more_than_the_plain_unknown_token(lm):
    plain = lm.step(lm.start(), UNKNOWN)[0]
    assert lm.step(lm.start(), "xqz")[0] < plain - 3
    assert lm.step(lm.start(), "<unk>")[0] < plain - 3
    assert [(s.token, s.oov) for s in lm.token_scores("the Xqz")] == [
        ("the", False),
        ("xqz", True),
        ("</s>", False),
    ]


def test_a_character_aware_model_reads_unseen_words_by_their_spelling(workshop):
    for kind, differ in ("char-aware", True), ("english", False):
        lm = workshop.model(kind)
        first, second = (lm.log_probs(lm.start(word)) for word in ("juries", "londoner"))
        assert (np.abs(first - second).max() > 0.01) == differ


def test_text_is_normalised_as_the_training_text_was(workshop, lm):
    assert lm.score("THE JURY SAID") == lm.score("the jury said") == lm.score("ｔｈｅ jury　said")
    assert lm.step(lm.start(), "The")[0] == lm.step(lm.start(), "the")[0]
    asr = workshop.model("asr")
    assert asr.score("Hello, world.") == asr.score("hello world")
    assert asr.step(asr.start(), ",") == (0, asr.start())
    assert workshop.model("chinese-words").tokenize("我们去银行") == ["我们", "去", "银行"]


def test_empty_inputs(lm):
    assert lm.score("") == lm.finish(lm.start()) < 0
    assert lm.score_batch([]).shape == (0,)
    assert lm.score_batch(["", "the"], eos=False).tolist() == pytest.approx(
        [0, lm.score("the", eos=False)]
    )
    assert lm.step_batch([], [])[1] == []
    assert lm.log_probs_batch([]).shape == (0, len(lm.vocabulary))
    assert lm.log_probs_batch([lm.start()], []).shape == (1, 0)


def test_a_newline_in_a_context_ends_a_sentence(lm):
    ended = lm.step(lm.start("the cat sat ."), END)[1]
    for context in "the cat sat.\n", "\nthe cat sat.\r\n\r\n":
        assert np.array_equal(lm.log_probs(lm.start(context)), lm.log_probs(ended))


def test_the_start_is_one_that_the_model_knows(lm):
    assert math.exp(lm.score("the", eos=False)) > 0.2


def test_a_state_stays_usable(lm):
    state = lm.start("the")
    before = lm.log_probs(state).copy()
    lm.feed(state, "jury said nothing")
    lm.log_probs(state)[:] = 0
    assert np.array_equal(lm.log_probs(state), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: lm.step(lm.start(), -1), "id -1"),
        (lambda lm: lm.step(lm.start(), len(lm.vocabulary)), "from 0 to"),
        (lambda lm: lm.step(lm.start(), 4.0), "whole number"),
        (lambda lm: lm.step(lm.start(), "the cat"), "feed"),
        (lambda lm: lm.step(lm.start(), "</s>"), "feed"),
        (lambda lm: lm.step("the", "cat"), "Expected a State"),
        (lambda lm: lm.step_batch([lm.start()], [4, 5]), "1 states but 2 tokens"),
        (lambda lm: lm.step_batch([lm.start()], np.array([-1])), "id .*-1"),
        (lambda lm: lm.log_probs_batch([lm.start()], [4, -1]), "id -1"),
        (lambda lm: lm.log_probs_batch([lm.start()], ["the"]), "whole number"),
        (lambda lm: lm.log_probs_batch([lm.start()], [[4], [5]]), "candidates must be"),
        (lambda lm: lm.score_batch("the cat"), "list of texts"),
        (lambda lm: lm.score(b"the"), "Expected text"),
        (lambda lm: lm.score_batch(None), "list of texts"),
        (lambda lm: lm.score_batch(["the"] * 200 + [None]), "Expected text"),
        (lambda lm: lm.step_batch([lm.start()] * 3, "the"), "list of tokens"),
        (lambda lm: lm.step_batch([lm.start()], 4), "list of tokens"),
        (lambda lm: lm.step_batch(lm.start(), [4]), "list of states"),
        (lambda lm: lm.step_batch([[lm.start()]], [4]), "Expected a State"),
        (lambda lm: lm.score_after([lm.start()] * 2, "ab"), "list of texts"),
        (lambda lm: lm.score_after([None], [""], eos=False), "Expected a State"),
        (lambda lm: lm.log_probs_batch(lm.start()), "list of states"),
        (lambda lm: lm.score("the", eos="no"), "eos must be True or False"),
        (lambda lm: lm.score_batch(["the"], eos=None), "eos must be True or False"),
        (lambda lm: lm.predict(lm.start(), k=2.5), "k must be a whole number"),
        (lambda lm: lm.generate(temperature=None), "temperature must be a number"),
        (lambda lm: lm.generate(top_k=2.5), "top_k must be a whole number"),
        (lambda lm: lm.generate(None), "Expected text"),
        (lambda lm: lm.generate_batch(count="3"), "count must be a whole number"),
        (lambda lm: lm.streams(-1), "0 or more"),
        (lambda lm: lm.streams("the"), "list of states"),
        (lambda lm: LanguageModel(None), "path of a model file"),
        (lambda lm: LanguageModel(lm.path, device="tpu"), "device must be"),
        (lambda lm: LanguageModel(lm.path, threads=0), "threads must be"),
    ],
)
def test_mistakes_are_named(lm, call, message):
    with pytest.raises(LmtoolError, match=message):
        call(lm)


@pytest.mark.parametrize(("eos", "meant"), [(2, True), (np.True_, True), (0, False)])
def test_any_true_number_charges_the_end_once(lm, eos, meant):
    assert lm.score("the", eos=eos) == lm.score("the", eos=meant)
    assert lm.token_scores("the", eos=eos) == lm.token_scores("the", eos=meant)
    assert lm.score_batch(["a", "b"], eos=eos)[0] == lm.score_batch(["a", "b"], eos=meant)[0]


def test_lists_may_be_any_iterable_and_none_is_no_limit(lm):
    states, texts = [lm.start(), lm.start("a")], ["the", "dog"]
    expected = lm.score_after(states, texts).tolist()
    assert lm.score_after(iter(states), np.array(texts)).tolist() == expected
    assert lm.score_batch(np.array(texts))[0] == expected[0]
    assert lm.step_batch(tuple(states), iter(texts))[0].tolist() == [
        *lm.score_after(states, texts, eos=False)
    ]
    unlimited = lm.generate_batch(count=9, top_k=None, top_p=None, max_tokens=None, seed=1)
    assert unlimited == lm.generate_batch(count=9, top_k=0, top_p=1, seed=1)


def test_a_tree_larger_than_its_pool_is_scored_in_parts(lm, monkeypatch):
    texts = random_texts(300)
    expected = lm.score_batch(texts)
    monkeypatch.setattr(lm.scorer.engine, "tree_slots", 1)
    assert np.array_equal(lm.score_batch(texts), expected)


def test_a_state_from_another_model_is_refused(workshop, lm):
    foreign = workshop.model(precision="fp32").start("the")
    for call in (
        lm.finish,
        lm.log_probs,
        lambda s: lm.feed(s, ""),
        lambda s: lm.step_batch([s], [4]),
        lambda s: lm.streams([s]),
        lm.predict,
    ):
        with pytest.raises(LmtoolError, match="another model"):
            call(foreign)


@pytest.mark.parametrize("precision", ["int8", "int4", "fp16"])
def test_a_bands_own_part_gives_the_vectors_that_the_whole_part_does(workshop, precision):
    lm = workshop.model(precision=precision, counts=False)
    sessions, edges = lm.scorer.engine.sessions, lm.file.header.bands
    (whole,) = sessions["embed"]({"token": np.arange(edges[-1])})
    for band, ends in enumerate(pairwise(edges)):
        (own,) = sessions[f"embed.{band}"]({"token": np.arange(*ends)})
        np.testing.assert_allclose(own, whole[slice(*ends)], atol=1e-6)


def test_a_wide_band_that_runs_a_row_at_a_time_gives_the_same_scores(lm, monkeypatch):
    texts = [*random_texts(30), " ".join(random_texts(20))]
    expected = list(map(lm.score, texts))
    monkeypatch.setattr(softmax, "BLOCK_VALUES", 1)
    assert list(map(lm.score, texts)) == pytest.approx(expected, abs=1e-4)


def test_scoring_whole_texts_loads_the_recurrent_weights_once(workshop):
    lm = workshop.model(counts=False)
    lm.score("the jury said it was fair")
    short = lm.score("hello")
    assert "step" not in lm.scorer.engine.sessions
    assert short == pytest.approx(streamed(lm, "hello"), abs=1e-5)


def test_a_short_text_scores_the_same_whichever_parts_are_loaded(workshop):
    lm = LanguageModel(workshop.model().path, "cpu")
    lm.score("the jury said it was fair")
    assert lm.scorer.tables and lm.scorer.engine.fewest_walked() == 2
    walked = lm.score("the jury")
    lm.warm_up()
    assert lm.score("the jury") == walked


def test_tokens_too_rare_to_keep_a_vector_for_score_the_same(lm, monkeypatch):
    monkeypatch.setattr(input_vectors, "FEWEST_KEPT", 10)
    monkeypatch.setattr(input_vectors, "KEPT_BYTES", 0)
    forgetful, texts = LanguageModel(lm.path, "cpu"), random_texts(400)
    assert np.array_equal(forgetful.score_batch(texts), lm.score_batch(texts))
    for text in texts[:20]:
        assert forgetful.score(f"{text} {text}") == lm.score(f"{text} {text}")
        assert streamed(forgetful, text) == streamed(lm, text)


@pytest.mark.parametrize("context", [np.array([4, 5]), np.array([]), [], None])
def test_a_context_that_is_not_text_is_refused(lm, context):
    with pytest.raises(LmtoolError, match="text as the context"):
        lm.score("the", context=context)
