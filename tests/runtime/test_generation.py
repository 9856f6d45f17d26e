from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool import LmtoolError
from lmtool.runtime.vocabulary.ids import END


def test_greedy_generation_follows_the_likeliest_tokens(lm):
    state, ids = lm.start("the"), []
    while (best := END + int(lm.log_probs(state)[END:].argmax())) != END:
        ids.append(best)
        _, state = lm.step(state, best)
    assert lm.vocabulary.encode(lm.tokenize("".join(lm.generate("the", temperature=0)))) == ids


def test_text_is_written_as_the_corpus_spells_it(workshop, lm):
    texts = lm.generate_batch(count=300, seed=1)
    corpus = set(workshop.corpus().read_text().splitlines())
    assert sum(text in corpus for text in texts) > 200
    assert any("London" in text for text in texts)
    chinese = workshop.model("chinese").generate_batch(count=100, seed=1)
    assert any(text.startswith("你好，") and text.endswith("。") for text in chinese)


def test_a_seed_repeats_and_no_control_token_is_written(any_lm):
    texts = any_lm.generate_batch(count=30, max_tokens=20, temperature=3, top_k=0, top_p=1, seed=5)
    assert len(set(texts)) > 20
    assert not any(token in text for text in texts for token in ("<unk>", "<pad>", "<s>", "</s>"))
    assert list(any_lm.generate(seed=3)) == list(any_lm.generate(seed=3))
    assert "".join(any_lm.generate(seed=3)) == any_lm.generate_batch(seed=3)[0]


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 0, 1), (2.5, 0, 1), (1, 3, 1), (1.5, 0, 0.6)]
)
def test_samples_follow_the_distribution(lm, temperature, top_k, top_p):
    weights = np.exp(lm.log_probs(lm.start()).astype(float)[END:] / temperature)
    order = np.argsort(-weights)[: top_k or None]
    order = order[: np.searchsorted(weights[order].cumsum(), top_p * weights[order].sum()) + 1]
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    texts = lm.generate_batch(count=3000, max_tokens=1, seed=0, **options)
    counts = Counter(lm.vocabulary.ids.get(text.lower(), END) for text in texts)
    assert set(counts) <= set(order + END)
    expected = weights[order] / weights[order].sum()
    assert [counts[END + i] / 3000 for i in order] == pytest.approx(expected, abs=0.03)


@given(context=st.sampled_from(["", "the", "anna went to", "xqz ,"]), count=st.integers(1, 45))
def test_skipping_bands_finds_the_true_top(lm, context, count):
    state = lm.start(context)
    log_probs = lm.log_probs(state)
    found, ids = lm.scorer.top([state], count)
    assert found[0].tolist() == log_probs[ids[0]].tolist() == sorted(log_probs[END:])[::-1][:count]


@pytest.mark.parametrize(
    "options", [{"temperature": -1}, {"top_k": -1}, {"top_p": 0}, {"max_tokens": -1}, {"seed": -1}]
)
def test_a_bad_option_is_refused_before_anything_is_read(lm, options):
    with pytest.raises(LmtoolError, match=next(iter(options))):
        lm.generate(**options)


def test_any_number_of_tokens_may_be_allowed(lm):
    assert "".join(lm.generate(max_tokens=10**20, seed=1)) == "".join(lm.generate(seed=1))


def test_top_p_limits_the_later_tokens_of_a_batch_too(lm):
    greedy = "".join(lm.generate("the", temperature=0))
    assert set(lm.generate_batch("the", count=40, temperature=2, top_p=1e-6, seed=0)) == {greedy}
