import math
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool.runtime.errors import InputError
from lmtool.runtime.ime import Completer, Correction, own_words
from lmtool.runtime.prediction import correction_costs
from lmtool.runtime.prediction.correction import _is_typo
from lmtool.runtime.prediction.correction_costs import Costs, Habits, Keyboard, Spellings, encode

WORDS = st.text("abes", min_size=1, max_size=7)


def texts(candidates):
    return [candidate.text for candidate in candidates]


def distance(typed, word, costs=None, **options):
    keyboard = Keyboard(costs or Costs())
    return keyboard.distances(typed, encode([word]), [0] * len(typed), **options).item()


def plain_distance(a, b):
    """The textbook edit distance, with swaps of neighbours."""
    rows = [list(range(len(b) + 1))]
    for i, x in enumerate(a, 1):
        rows.append([i])
        for j, y in enumerate(b, 1):
            cost = min(rows[i - 1][j] + 1, rows[i][j - 1] + 1, rows[i - 1][j - 1] + (x != y))
            if i > 1 and j > 1 and (x, y) == (b[j - 2], a[i - 2]):
                cost = min(cost, rows[i - 2][j - 2] + 1)
            rows[i].append(cost)
    return rows[-1][-1]


@given(WORDS, WORDS)
def test_with_equal_costs_the_distance_is_the_textbook_one(typed, word):
    added = "wrong_first", "extra_first", "extra_last", "extra_early", "run"
    ones = Costs(*(float(name not in added) for name in Costs._fields))
    least = min(plain_distance(typed, word[:end]) for end in range(1, len(word) + 1))
    with patch.object(correction_costs, "MISSING_LAST", 0):
        assert distance(typed, word, ones) == plain_distance(typed, word)
        assert distance(typed, word, ones, unfinished=True) == least


@given(WORDS, st.lists(WORDS, max_size=20))
def test_the_index_loses_no_word_within_two_edits(typed, words):
    near = set(Spellings(words).near(typed)[0].tolist())
    assert near >= {n for n, word in enumerate(words) if plain_distance(typed, word) <= 2}


@pytest.mark.parametrize(
    ("likelier", "rarer", "word"),
    [("wabd", "aorb", "word"), ("worabd", "waorbd", "word"), ("wrod", "wodr", "word")],
)
def test_slips_in_a_row_and_swaps_across_hands_cost_less(likelier, rarer, word):
    even = Costs(wrong_first=0, extra_early=0, same_row=9, next_row=9, other_vowel=9, brushed=6)
    assert distance(likelier, word, even) < distance(rarer, word, even) - 0.5


def test_a_key_that_goes_on_a_common_word_is_the_likelier_slip():
    habits = Habits(Spellings(["their", "theory", "that"]), np.array([5, 5000, 6]))
    common, rare, never = (habits.of(typed)[-1] for typed in ("thei", "theo", "theq"))
    assert common > rare > never
    keyboard, that = Keyboard(Costs()), encode(["the"])
    assert keyboard.distances("thei", that, [0, 0, 0, common]) < distance("thei", "the")


def test_a_neighbouring_key_costs_less_than_a_far_one():
    assert 0 < distance("worf", "word") < distance("worp", "word")


@pytest.mark.parametrize(
    ("context", "typed", "meant"),
    [
        ("A dog saw ", "teh", "the"),
        ("A dog saw ", "thw", "the"),
        ("See you ", "tomorow", "tomorrow"),
        ("See you ", "tommorow", "tomorrow"),
        ("Anna went to ", "londno", "London"),
        ("", "Teh", "The"),
        ("", "TEH", "THE"),
        ("", "Its", "It's"),
        ("The cat ", "saton", "sat on"),
        ("The cat ", "satbon", "sat on"),
        ("See you ", "tom orrow", "tomorrow"),
        ("The cat saw the ", "(rivre),", "(river),"),
        ("The cat saw the ", "rivre’s", "river’s"),
    ],
)
def test_slips_are_corrected(lm, context, typed, meant):
    assert Completer(lm).correct(typed, context)[0].text == meant


@pytest.mark.parametrize(
    ("typed", "word", "ratio", "is_typo"),
    [
        ("teh", "the", 2000, True),
        ("wierd", "weird", 8, True),
        ("seperate", "separate", 4, True),
        ("untill", "until", 30, True),
        ("massage", "message", 30, False),
        ("hopping", "hoping", 12, False),
        ("shipping", "shopping", 5, False),
        ("bleeding", "building", 5, False),
        ("dose", "does", 87, False),
        ("sacred", "scared", 6, False),
        ("complement", "compliment", 2, False),
    ],
)
def test_a_corpus_typo_is_told_from_a_rare_word(typed, word, ratio, is_typo):
    assert _is_typo(typed, word, ratio) == is_typo


def test_the_context_decides_between_real_words(lm):
    completer = Completer(lm)
    assert completer.correct("sat", "The cat ")[0].text == "sat"
    assert completer.correct("saw", "The cat ")[0].text == "saw"
    assert completer.correct("in", "The cat sat ")[0].text == "on"


@pytest.mark.parametrize("kind", ["asr", "subword", "char", "char-aware"])
def test_every_kind_of_english_model_corrects(workshop, kind):
    completer = Completer(workshop.model(kind))
    assert completer.correct("rivre", "The cat saw the ")[0].text == "river"
    assert completer.correct("river", "The cat saw the ")[0].text == "river"
    assert completer.autocorrect("The cat saw the internationalisation") is None


@given(st.text(max_size=30), st.text(max_size=10))
def test_any_text_gets_distinct_candidates_whose_probabilities_fit_in_one(any_lm, word, context):
    found = Completer(any_lm).correct(word, context, 5)
    assert len(set(texts(found))) == len(found) >= bool(word.strip())
    assert sum(math.exp(log_prob) for _, log_prob in found) < 1.0001


def test_what_is_no_word_stays(lm):
    for word in "th3", "teh@example.org", "你好", "да", "ねこ", "t" * 100:
        assert Completer(lm).correct(word) == [(word, 0)]
    with pytest.raises(InputError, match="k must be"):
        Completer(lm).correct("teh", k=0)
    with pytest.raises(InputError, match="Expected text"):
        Completer(lm).correct(None)


def test_autocorrect_replaces_only_what_is_sure(lm):
    autocorrect = Completer(lm).autocorrect
    assert autocorrect("A dog saw teh") == Correction("teh", "the")
    assert autocorrect("See you tom orrow") == Correction("tom orrow", "tomorrow")
    for text in "A dog saw the", "I met Zygmunt", "saw /usr/teh", "saw me@teh", "saw teh ", "":
        assert autocorrect(text) is None


@pytest.mark.parametrize(
    "text", ["The cat saw the rivre'", "The cat saw the rivér", "The cat saw w"]
)
def test_what_looks_deliberate_is_not_replaced(lm, text):
    assert Completer(lm).autocorrect(text) is None


def test_a_capital_inside_a_sentence_speaks_for_a_name(lm):
    completer = Completer(lm)
    assert completer.correct("in", "The cat sat ")[0].text == "on"
    assert (
        dict(completer.correct("In", "The cat sat "))["In"]
        > dict(completer.correct("in", "The cat sat "))["in"] + 1
    )
    assert completer.correct("Londno", "Anna went to ")[0].text == "London"


def test_capitals_of_a_title_or_a_shout_do_not_come_back(lm, monkeypatch):
    monkeypatch.setattr(own_words, "COMMON_WORDS", 0)
    completer = Completer(lm)
    completer.learn("River", "The Long ")
    assert completer.correct("rivre", "The cat saw the ")[0].text == "river"
    completer.learn("BOOK", "MY ")
    assert completer.memory.words("boo")[0].text == "book"


@pytest.mark.parametrize("way", ["learn", "add_word", "import_words"])
def test_the_users_words_are_never_corrected_and_slips_of_them_are(lm, tmp_path, way):
    completer = Completer(lm)
    for word in "rivre", "Zygmunt":
        (tmp_path / "list").write_text(word)
        getattr(completer, way)(tmp_path / "list" if way == "import_words" else word)
    assert completer.correct("rivre", "The cat saw the ") == [("rivre", 0)]
    assert completer.correct("zygmnut", "I saw ")[0].text == "Zygmunt"
    assert "Zygmunt" in texts(completer.complete("I met zygn", 20))
    completer.forget("rivre")
    assert completer.correct("rivre", "The cat saw the ")[0].text == "river"


def test_having_typed_a_common_word_does_not_stop_its_correction(lm):
    completer = Completer(lm)
    completer.learn("in", "Anna left ")
    assert completer.correct("in", "The cat sat ")[0].text == "on"


def test_completion_tolerates_a_slip(lm):
    completer = Completer(lm)
    assert completer.complete("See you tpmo")[0].text == "tomorrow"
    assert completer.complete("See you tpmo", slips=False) == []
    assert completer.complete("See you tomo")[0] == lm.complete("See you tomo")[0]


@pytest.mark.parametrize(
    ("word", "typed"),
    [("iPhone", "Iph"), ("COVID-19", "COVID-"), ("Zoë", "Zoe"), ("New York", "new y")],
)
def test_an_added_word_comes_back_as_it_was_added(lm, word, typed):
    completer = Completer(lm)
    completer.add_word(word)
    assert word in texts(completer.complete(f"I saw {typed}"))
    assert completer.insert(f"I saw {typed}", word) == f"I saw {word}"


def test_a_learned_chinese_word_is_offered(chinese):
    completer = Completer(chinese)
    for _ in range(5):
        completer.learn("银行卡", "我们去")
    assert "银行卡" in texts(completer.complete("我们去"))
    assert "行卡" in texts(completer.complete("我们去银"))
    assert completer.insert("我们去银", "行卡") == "我们去银行卡"


def test_imported_words_are_offered_after_the_models_own(lm, tmp_path):
    (tmp_path / "words.txt").write_text("tomography\nKubernetes\n")
    assert Completer(lm, tmp_path / "user.json").import_words(tmp_path / "words.txt") == 2
    completer = Completer(lm, tmp_path / "user.json")
    assert texts(completer.complete("See you tomo", 2)) == ["tomorrow", "tomography"]
    assert completer.complete("kub")[0].text == "Kubernetes"


def test_a_word_forgotten_elsewhere_is_gone(lm, tmp_path):
    one, other = (Completer(lm, tmp_path / "user.json") for _ in range(2))
    one.add_word("Zygmunt")
    assert texts(other.complete("Zy")) == ["Zygmunt"]
    one.forget("Zygmunt")
    assert other.complete("Zy") == []


def test_a_word_outside_the_vocabulary_is_completed_until_forgotten(lm, tmp_path):
    path = tmp_path / "user.json"
    assert texts(Completer(lm).complete("I met Zy")) == []
    Completer(lm, path).learn("Zygmunt", "I met ")
    completer = Completer(lm, path)
    assert texts(completer.complete("The cat saw zy")) == ["Zygmunt"]
    assert texts(completer.complete("ZY")) == ["ZYGMUNT"]
    assert texts(completer.complete("Anna met "))[0] == "Zygmunt"
    assert completer.forget("zygmunt")
    assert completer.complete("Anna met ") == lm.complete("Anna met ")


def test_a_word_that_the_user_prefers_rises(lm):
    completer = Completer(lm)
    assert "book" not in texts(completer.complete("The cat saw the ", 1))
    for _ in range(5):
        completer.learn("book", "I saw the ")
    before = dict(lm.complete("The cat saw the ", 50))["book"]
    assert dict(completer.complete("The cat saw the ", 3))["book"] > before


def test_a_capital_that_only_starts_a_sentence_is_not_learned(lm):
    completer = Completer(lm)
    completer.learn("River", "")
    assert [entry.text for entry in completer.memory.entries()] == ["river"]


def test_numbers_and_private_fields_are_not_learned(lm):
    completer = Completer(lm)
    completer.learn("4111", "card ")
    completer.learning = False
    completer.learn("swordfish", "password ")
    assert len(completer.memory) == 0


def test_a_context_that_is_not_text_is_refused(lm):
    completer = Completer(lm)
    for call in completer.learn, completer.correct:
        with pytest.raises(InputError, match="text as the context"):
            call("cat", context=np.array([4, 5]))
