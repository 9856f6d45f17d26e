import math
import random
from itertools import islice, repeat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kaldialign import edit_distance

from lmtool.runtime.asr import Hypothesis, Rescorer, Utterance, Weights, read_hotwords
from lmtool.runtime.asr.error_rates import Tally, count_errors, error_rate
from lmtool.runtime.asr.hotwords import parse_hotwords
from lmtool.runtime.asr.rescoring import features
from lmtool.runtime.asr.rescoring import rescorer as rescoring
from lmtool.runtime.asr.transcripts import LOWEST_SCORE, split_words, word_splitter
from lmtool.runtime.errors import InputError

WORDS = ["the", "cat", "sat", "on", "mat", "zzq", "我们"]


def utterance(*pairs, reference=None, context=None):
    return Utterance("u", [Hypothesis(*pair) for pair in pairs], reference, context)


def noisy_lists(count, seed, scale=1.0):
    """Lists whose scores are noise around a small preference for the reference."""
    source = random.Random(seed)
    for _ in range(count):
        said = source.choice(["the cat", "a dog"]) + source.choice(
            [" went to london", " said nothing"]
        )
        pairs = [(said, source.gauss(1, 1) * scale)]
        for _ in range(4):
            words = said.split()
            words[source.randrange(len(words))] = source.choice([*WORDS, ""])
            pairs.append((" ".join(words), source.gauss(0, 1) * scale))
        yield utterance(*pairs, reference=said)


def report(rescorer, utterances):
    tally = Tally(split_words)
    for ranking in rescorer.rerank(utterances):
        tally.add(ranking.utterance, ranking.winner)
    return tally.report(rescorer.weights)


texts = st.lists(st.sampled_from(WORDS), max_size=5).map(" ".join)


@given(st.lists(st.lists(st.tuples(texts, st.floats(-50, 50)), max_size=4), max_size=5))
def test_a_total_is_the_documented_sum_whatever_the_batch(lm, lists):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rescoring, "UTTERANCES_AT_ONCE", 2)
        rankings = list(Rescorer(lm, Weights(0.5, 2, 3)).rerank(utterance(*p) for p in lists))
    for pairs, ranking in zip(lists, rankings, strict=True):
        expected = [
            score
            + 0.5 * lm.score(text)
            + 2 * len(text.replace("我们", "我 们").split())
            - sum(
                3 + 0.5 * (14 + lm.vocabulary.unknown_log_prob(token.token))
                for token in lm.token_scores(text)
                if token.oov
            )
            for text, score in pairs
        ]
        assert ranking.totals == pytest.approx(expected, abs=1e-3)
        assert sorted(ranking.order) == list(range(len(pairs)))
        assert ranking.order[:1] == [ranking.winner][: len(pairs)]


def test_first_words_empty_texts_and_capitals_are_all_scored_in_place(any_lm):
    texts = ["the cat sat", "a cat sat", "", "THE CAT SAT", "我 cat sat"]
    (ranking,) = Rescorer(any_lm, Weights(1)).rerank([utterance(*zip(texts, repeat(0)))])
    assert ranking.log_probs == pytest.approx([any_lm.score(text) for text in texts], abs=1e-3)
    assert ranking.log_probs[0] == ranking.log_probs[3] != ranking.log_probs[1]
    assert ranking.totals[0] == ranking.totals[3]
    assert ranking.order.index(3) > ranking.order.index(0)


@pytest.mark.parametrize("pairs", [[("the cat " * 50, 0)] * 10, []])
def test_an_endless_stream_is_answered(lm, pairs):
    rankings = Rescorer(lm, Weights(1)).rerank(repeat(utterance(*pairs)))
    assert [len(ranking.totals) for ranking in islice(rankings, 3)] == [len(pairs)] * 3


def test_context_is_carried_across_batches_until_an_utterance_brings_its_own(lm, monkeypatch):
    monkeypatch.setattr(rescoring, "UTTERANCES_AT_ONCE", 2)
    said = ("the cat", 0)
    lists = [utterance(("i", -1), ("a dog", 0)), utterance(), utterance(said), utterance(said)]
    lists += [utterance(said, context="anna said"), utterance(said, context="")]
    for carry, contexts in [
        (True, ["a dog\n", "a dog\nthe cat\n", "anna said", ""]),
        (False, ["", "", "anna said", ""]),
    ]:
        rankings = list(Rescorer(lm, Weights(1), carry=carry).rerank(lists))[2:]
        expected = [lm.score("the cat", context=context) for context in contexts]
        assert [ranking.log_probs[0] for ranking in rankings] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "hotword", "wanted", "other"),
    [
        ("asr", "Siobhan Nguyen", "SIOBHAN NGUYEN SAID NOTHING", "MY FRIEND SAID NOTHING"),
        ("subword", "Siobhan", "Siobhan's cat sat", "Anna's cat sat"),
        ("chinese", "李堃", "李堃今天去银行", "老师今天去银行"),
    ],
)
def test_a_hotword_wins_where_its_bonus_alone_would_not(workshop, kind, hotword, wanted, other):
    lm, weights = workshop.model(kind), Weights(0.1, 0, 1)
    assert Rescorer(lm, weights).best([(other, 0), (wanted, weights.hotword_bonus)]) == other
    boosted = Rescorer(lm, weights, hotwords=["zebra", hotword])
    assert boosted.best([(other, 0), (wanted, 0)]) == wanted
    assert boosted.best([(other, 0), (wanted, -30)]) == other


def test_hotwords_match_whole_words_once(lm):
    rescorer = Rescorer(lm, Weights(0, hotword_bonus=1), hotwords=["Ann", "ann lee", "Lee", "Don"])
    counts = {"anna don't": 0, "Ann, Lee.": 1, "lee ann": 2, "找ANN": 1}
    (ranking,) = rescorer.rerank([utterance(*zip(counts, repeat(0)))])
    assert ranking.totals == list(counts.values())


@pytest.mark.parametrize(
    ("kind", "hotword", "counts"),
    [
        ("asr", "Route 66", {"on route 66": 2, "ON ROUTE SIXTY SIX": 2, "route sixty": 0}),
        ("english", "Route 66", {"on route 66": 2, "route sixty six": 2, "route": 0}),
        ("chinese", "5号线", {"坐五号线": 2, "坐5号线": 2, "号线": 0}),
    ],
)
def test_a_hotword_with_digits_matches_as_it_is_spelled_out(workshop, kind, hotword, counts):
    rescorer = Rescorer(workshop.model(kind), Weights(0), hotwords=[hotword])
    (ranking,) = rescorer.rerank([utterance(*zip(counts, repeat(0)))])
    assert ranking.totals == list(counts.values())


def test_an_unknown_word_costs_the_same_however_long_it_is(lm):
    lists = [utterance(("the zq sat", 0), ("the zqzqzqzqzqzq sat", 0))]
    (ranking,) = Rescorer(lm, Weights(1)).rerank(lists)
    expected = lm.score("the zq sat") - lm.vocabulary.unknown_log_prob("zq") - 14
    assert ranking.totals == pytest.approx([expected] * 2, abs=1e-3)


def test_unknown_words_count_alike_in_a_character_aware_model(workshop, lm):
    lists, weights = [utterance(("the zzq <unk> sat", 0))], Weights(0, 0, 1, rarity_bonus=1)
    (spelled,) = Rescorer(workshop.model("char-aware"), weights).rerank(lists)
    assert spelled.totals == next(Rescorer(lm, weights).rerank(lists)).totals


@pytest.mark.filterwarnings("error")
def test_hotword_files(tmp_path):
    text = (
        '\ufeffAnn Lee \r\n\r\n李堃：3\r\n"Route 66"\nBoeing 747\nJohn 3:16\nAl\t-1\nRoute 1 :2,5'
    )
    (path := tmp_path / "names.txt").write_bytes(text.encode())
    assert parse_hotwords(read_hotwords(path)) == {
        **dict.fromkeys(["Ann Lee", '"Route 66"', "Boeing 747", "John 3:16"]),
        **{"李堃": 3, "Al": -1, "Route 1": 2.5},
    }
    path.write_text("Siobhan 20\nAnn Lee,1.5\nAl :2.0\n")
    assert parse_hotwords(read_hotwords(path)) == {"Siobhan": 20, "Ann Lee": 1.5, "Al": 2}
    path.write_bytes("Al -3\nAnn,20\n李堃 5\na\nb\nc\nd".encode())
    assert read_hotwords(path)[:3] == ["Al :-3", "Ann :20", "李堃 :5"]
    path.write_text("Lee\n--- :2\n")
    with pytest.raises(InputError, match=r"names\.txt, line 2"):
        read_hotwords(path)


@pytest.mark.parametrize(
    ("text", "last", "taken"),
    [("Siobhan 20", "Siobhan :20", "the bonus"), ("Ann\nLee\nRoute 66", "Route 66", "part of")],
)
def test_a_number_that_may_be_a_bonus_or_part_of_a_name_is_pointed_out(tmp_path, text, last, taken):
    (path := tmp_path / "names.txt").write_text(text)
    with pytest.warns(UserWarning, match=f"is taken as {taken}"):
        assert read_hotwords(path)[-1] == last


@pytest.mark.parametrize(
    "hotwords", [["Ann :20", "Lee", "Al :-3"], {"Ann": 20, "Lee": None, "Al": -3}]
)
def test_a_hotword_may_have_its_own_bonus(lm, hotwords):
    bonuses = {"ann": 20, "lee": 2, "ann and lee": 22, "al": -3}
    rescorer = Rescorer(lm, Weights(0), hotwords=hotwords)
    assert next(rescorer.rerank([utterance(*zip(bonuses, repeat(0)))])).totals == [20, 2, 22, -3]


@pytest.mark.parametrize("hotwords", ["Ann", [7], {"Ann": "x"}, {"Ann": math.nan}, ["--"]])
def test_what_is_no_list_of_hotwords_is_refused(lm, hotwords):
    with pytest.raises(InputError):
        Rescorer(lm, Weights(0), hotwords=hotwords)


@pytest.mark.parametrize("kind", ["english", "subword", "char-aware"])
def test_a_hotword_is_let_off_only_what_it_cost_where_it_stands(workshop, kind):
    lm, before = workshop.model(kind), "the cat sat on the"
    weights = Weights(1, hotword_bonus=0)
    for word in "mat", "zqzq":
        lists = [utterance((f"{before} {word} today", 0))]
        plain = next(Rescorer(lm, weights).rerank(lists)).totals[0]
        helped = next(Rescorer(lm, weights, hotwords=[word]).rerank(lists)).totals[0]
        cost = sum(
            14 + lm.vocabulary.unknown_log_prob(token) - log_prob if oov else -log_prob
            for token, log_prob, oov in lm.token_scores(word, context=before, eos=False)
        )
        assert (cost > 8) == (word == "zqzq")
        assert helped - plain == pytest.approx(max(cost - 8, 0), abs=1e-3)


def test_context_is_carried_from_call_to_call(lm):
    lists = [utterance((text, 0), ("a dog", -1)) for text in ("the cat", "anna said", "i left")]
    together = [r.log_probs for r in Rescorer(lm, Weights(1), carry=True).rerank(lists)]
    rescorer = Rescorer(lm, Weights(1), carry=True)
    rescorer.best(lists[0].hypotheses)
    rescorer.tune(noisy_lists(5, 0))
    for own, expected in zip(lists[1:], together[1:], strict=True):
        assert next(rescorer.rerank([own])).log_probs == pytest.approx(expected, abs=1e-4)
    rescorer.reset()
    assert next(rescorer.rerank(lists)).log_probs == pytest.approx(together[0], abs=1e-4)


@pytest.mark.parametrize(
    "hypotheses",
    [
        [("a", math.nan), ("b", -1)],
        [("a", math.inf)],
        [("a", None)],
        [(-1, "a")],
        ["a", ("b", 1)],
        "ab",
        None,
    ],
)
def test_what_is_no_list_of_hypotheses_is_refused(lm, hypotheses):
    with pytest.raises(InputError):
        Rescorer(lm, Weights(1)).best(hypotheses)


def test_texts_without_scores_are_ranked_by_their_order(lm):
    assert Rescorer(lm, Weights(0)).best(["mat the", "the cat"]) == "mat the"
    assert Rescorer(lm, Weights(1)).best(["mat the", "the cat"]) == "the cat"
    assert Rescorer(lm, Weights(1)).best([("the cat", -math.inf), ("b", np.float32(-9))]) == "b"


def test_a_dictionary_of_scores_is_not_taken_for_texts_in_order(lm):
    assert Rescorer(lm, Weights(0), hotwords=None).best({"a": -9, "b": -1}) == "b"


def test_a_path_in_place_of_a_model_or_of_utterances_is_refused(lm):
    with pytest.raises(InputError, match="LanguageModel"):
        Rescorer(lm.path, Weights(1))
    for wrong in "dev.jsonl", lm.path, utterance(("a", 0)):
        with pytest.raises(InputError, match="read_nbest"):
            Rescorer(lm, Weights(1)).tune(wrong)


def test_the_weights_add_up_though_features_without_a_weight_are_skipped(workshop, monkeypatch):
    monkeypatch.setattr(features, "COMMON_TOKENS", 5)
    lm, names = workshop.model("chinese"), list(vars(Weights(0)))
    lists = [utterance(("他在西安 zq", 0), ("她在西安 zq", 0)), utterance(("银行", 0))]

    def totals(used):
        weights = Weights(**{name: name in used for name in names})
        rankings = Rescorer(lm, weights, hotwords=["西安"]).rerank(lists)
        return np.concatenate([ranking.totals for ranking in rankings])

    alone = {name: totals([name]) for name in names}
    assert [name for name in names if not alone[name].any()] == ["novelty_penalty"]
    assert totals(names) == pytest.approx(sum(alone.values()))


MARKED_UP = [
    "go [noise] home",
    "go <sil> home",
    "!SIL go home",
    "go home<eos>",
    "▁go ▁home",
    "▁go▁ho me <eos>",
    "g o <space> h o m e",
    "go ho@@ me",
    "go ho ##me",
    "go\xa0home\0",
    "\x1b[32mgo home\x1b[0m",
    "go %HESITATION <no speech> home",
    "<|0.00|> go home<|1.52|>",
    "<s> go(2) ++COUGH++ home {breath} </s>",
]


def test_markup_is_neither_charged_nor_counted_and_stays_in_the_text(any_lm):
    weights = Weights(1, 1, 1, rarity_bonus=1)
    lists = [utterance((text, 0), reference="GO HOME") for text in ["go home", *MARKED_UP]]
    plain, *rankings = Rescorer(any_lm, weights).rerank(lists)
    assert [ranking.text for ranking in rankings] == MARKED_UP
    assert [r.totals[0] for r in rankings] == pytest.approx(plain.totals * len(MARKED_UP), abs=1e-3)
    assert error_rate(word_splitter(any_lm.tokenizer), ["GO HOME"] * len(MARKED_UP), MARKED_UP) == 0


def test_only_words_earn_the_length_bonus(any_lm):
    texts = [
        "yes no",
        "yes - no",
        "Yes, no ...",
        "♪ yes — no ♪",
        "是，不。",
        "yes <unk>",
        "yes [UNK]",
        "yes ⁇",
    ]
    (ranking,) = Rescorer(any_lm, Weights(0, 1)).rerank([utterance(*zip(texts, repeat(0)))])
    assert ranking.totals == [2] * len(texts)


def test_ten_utterances_leave_the_weights_near_the_defaults(lm):
    """The model alone is always right here, so the best weight for these lists has no bound."""
    for seed in range(5):
        weights = Rescorer(lm, Weights(0)).tune(noisy_lists(10, seed))
        assert 0.02 < weights.lm_weight < 1.5
        assert abs(weights.length_bonus) < 2


def test_tuning_lowers_errors_on_other_lists_at_any_scale_of_scores(lm):
    found = {}
    for scale in 1, 1000:
        rescorer = Rescorer(lm, Weights(0))
        padded = utterance(("a", 0), ("b", -1e9), ("c", LOWEST_SCORE), reference="a")
        found[scale] = rescorer.tune([*noisy_lists(150, 0, scale), padded, utterance(("a", 0))])
        result = report(rescorer, noisy_lists(150, 1, scale))
        assert result.oracle <= result.rescored < result.first_pass / 3
        assert 0 < result.gain_interval[0] < result.first_pass - result.rescored
        assert result.first_pass - result.rescored < result.gain_interval[1]
    assert found[1000].lm_weight == pytest.approx(1000 * found[1].lm_weight, rel=0.1)


def test_tuning_leaves_a_model_that_only_misleads_unused(lm):
    lists = [
        utterance(("mat the", n / 20), ("the cat", 0), reference="mat the") for n in range(1, 40)
    ]
    rescorer = Rescorer(lm, Weights(1))
    assert rescorer.tune(lists, ["lm_weight"]).lm_weight == 0


def test_tuning_keeps_the_weights_that_are_not_free(lm):
    weights = Rescorer(lm, Weights(0, 0.12345)).tune(noisy_lists(50, 0), ["lm_weight"])
    assert weights.lm_weight > 0
    assert (weights.length_bonus, weights.unknown_penalty) == (0.12345, 0)


@pytest.mark.parametrize(("reference", "message"), [(None, "no references"), ("a", "nothing to")])
def test_lists_that_cannot_be_tuned_on_are_refused(lm, reference, message):
    lists = [utterance(("b", 0), ("c", 1), reference=reference), utterance(reference=reference)]
    with pytest.raises(InputError, match=message):
        Rescorer(lm, Weights(0)).tune(lists)


def test_errors_count_each_han_character_and_each_other_word():
    tally = Tally(split_words)
    mixed = [("打开 why 吧", 0), ("打 开ＷＩＦＩ", -1), ("打开 wifi 吧", -2)]
    tally.add(utterance(*mixed, reference="打开WiFi吧"), 1)  # errors: 1, 1, 0
    tally.add(utterance(("a’s e\u0301 c", -1), ("x", 0), reference="A'S É C"), 0)  # 0, 3
    tally.add(utterance(reference="lost"), 0)  # 1
    tally.add(utterance(("noise", 0), reference=""), 0)  # 1
    tally.add(utterance(("a", 0), ("a", -1)), 1)
    found = tally.report(Weights(0))
    assert (found.first_pass, found.rescored, found.oracle) == (600 / 8, 300 / 8, 200 / 8)
    assert (found.changed, found.utterances, found.references, found.words) == (2, 5, 4, 8)


@given(st.text("ab", max_size=7), st.lists(st.text("abc", max_size=7), min_size=10, max_size=10))
def test_errors_are_the_edit_distance_of_the_whole_texts(reference, texts):
    expected = [edit_distance(reference, text)["total"] for text in texts]
    assert count_errors(list, reference, texts) == expected


def test_the_interval_is_as_wide_as_theory_says():
    tally = Tally(split_words)
    for number in range(2500):
        tally.add(utterance(("b", 0), ("a", -1), reference="a"), number % 2)
    assert tally.report(Weights(0)).gain_interval == pytest.approx((48.04, 51.96), abs=0.2)
