import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool import LanguageModel
from lmtool.runtime.errors import InputError, ModelError
from lmtool.runtime.ime import PinyinInput
from lmtool.runtime.ime.pinyin.input import MOST_KEYS
from lmtool.runtime.ime.pinyin.tables import tables_of
from lmtool.runtime.text.characters import has_han

PIECES = ["wo", "men", "xi", "an", "zh", "ong", "g", "n", "li", "kun", "v", "'", " ", "3", "0", ","]
any_keys = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=10).map("".join)


def test_a_sentence_needs_no_separators(ime):
    ime.type("womenmingtianquyinhang")
    assert ime.candidates(1)[0][:2] == ("我们明天去银行", "womenmingtianquyinhang")
    assert ime.segments == ["wo", "men", "ming", "tian", "qu", "yin", "hang"]


def test_xian_is_one_syllable_or_two_and_an_apostrophe_makes_it_two(ime, offered):
    assert {"先", "西安"} <= set(offered(ime, "xian", 10))
    assert offered(ime, "xi'an")[0] == "西安"
    for text, keys, _ in ime.candidates(5000):
        assert (len(text), keys) in {(2, "xi'an"), (1, "xi'")} or text == keys
    assert "先" not in offered(ime, "xi'an")


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        *[(keys, "绿") for keys in ("lv", "lü", "lu\u0308", "LÜ")],
        *[(keys, "略") for keys in ("lue", "lve", "lüe")],
        *[(keys, "你好") for keys in ("NiHao", "ni3 hao3", "nǐ hǎo", "ｎｉｈａｏ", "ni’hao")],
        ("qv", "去"),
    ],
)
def test_other_ways_of_writing_are_understood(ime, offered, keys, wanted):
    assert wanted in offered(ime, keys, 2)


@pytest.mark.parametrize("keys", ["zhongg", "zg", "zhg", "zhonggu", "z'g", "zhonguo"])
def test_unfinished_syllables_and_initials_reach_the_word(ime, offered, keys):
    assert "中国" in offered(ime, keys, 3)


def test_a_character_is_read_as_its_word_reads_it(ime, offered):
    assert offered(ime, "yinhang")[0] == "银行"
    assert offered(ime, "xingzou")[0] == "行走"


def test_a_rare_reading_does_not_outrank_a_common_one(ime, offered):
    texts = offered(ime, "wei")
    assert texts.index("为") < texts.index("有")


def test_characters_that_the_model_lacks_come_last(ime, chinese, offered):
    assert "堃" in offered(ime, "kun")
    texts = filter(has_han, offered(ime, "xian"))
    known = [all(c in chinese.vocabulary for c in text) for text in texts]
    assert known == sorted(known, reverse=True)
    assert True in known and False in known


@pytest.mark.trains
def test_every_character_of_pypinyin_can_be_typed(ime, offered):
    from lmtool.export.chinese.dictionary import character_readings

    readings = character_readings()
    found = {s: set(offered(ime, s)) for s in {own[0] for own in readings.values()}}
    assert len(readings) > 40_000
    assert [c for c, own in readings.items() if c not in found[own[0]]] == []


def test_the_sentence_comes_first_and_then_shorter_leading_words(ime):
    ime.type("zhongguolaoshi")
    candidates = ime.candidates(30)
    assert candidates[0].keys == "zhongguolaoshi"
    shorter = [candidate[:2] for candidate in candidates if candidate.keys != "zhongguolaoshi"]
    assert shorter.index(("中国", "zhongguo")) < shorter.index(("中", "zhong"))


def test_pages_are_slices_of_one_list(ime):
    ime.type("shi")
    third = ime.candidates(4, page=2)
    assert third == ime.candidates(12)[8:]
    assert ime.candidates(4, page=10_000) == []
    assert ime.choose(9) == third[1].text


def test_choosing_commits_and_goes_on_with_the_rest(ime, pick):
    pick(ime, "wo3men2 quyinhang", "我们")
    assert ime.preedit == "quyinhang"
    assert ime.choose(0) == "去银行"
    assert (ime.preedit, ime.candidates(), ime.backspace()) == ("", [], False)


def test_the_context_and_the_committed_text_decide(ime, pick):
    assert ime.convert("xi", context="我们在") == ["西"]
    assert ime.convert("xi", context="我们为旅游学") == ["习"]
    pick(ime, "weilvyouxue", "为旅游学")
    ime.type("xi")
    assert ime.sentences() == ["习"]


@pytest.mark.parametrize(
    ("fuzzy", "keys", "wanted"),
    [
        (["z/zh"], "zongguo", "中国"),
        ([("l", "n")], "lihao", "你好"),
        ("in/ing, f/h", "yingfang", "银行"),
        ("all", "laos", "老师"),
    ],
)
def test_fuzzy_pairs_apply_when_asked_for(chinese, fuzzy, keys, wanted):
    assert PinyinInput(chinese, fuzzy).convert(keys) == [wanted]


def test_fuzzy_pairs_are_off_by_default(chinese, offered):
    assert "中国" not in offered(PinyinInput(chinese, slips=False), "zongguo")


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [("vvv", "vvv"), ("2024", "2024"), ("wo12 34", "我12 34"), ("nihao,wo。", "你好,我。")],
)
def test_what_cannot_be_read_passes_through(ime, keys, wanted):
    assert ime.convert(keys) == [wanted]


@pytest.mark.parametrize("keys", ["women" * 100, "z" * 500, "xian" * 125])
def test_a_key_runs_the_model_on_a_bounded_number_of_rows(chinese, monkeypatch, keys):
    ime, rows, model = PinyinInput(chinese), [], tables_of(chinese).model
    log_probs = model.log_probs

    def counting(states, *others):
        rows[-1] += len(states)
        return log_probs(states, *others)

    monkeypatch.setattr(model, "log_probs", counting)
    for key in keys:
        rows.append(0)
        ime.type(key)
        assert ime.candidates(5)[0].keys == ime.preedit
    assert 0 < max(rows) < 200


@given(keys=any_keys, index=st.integers(0, 60))
def test_any_keys_can_be_committed_piece_by_piece(chinese, keys, index):
    ime = PinyinInput(chinese, fuzzy="z/zh")
    ime.type(keys)
    while keys := ime.preedit:
        assert "".join(ime.segments) == keys
        candidates = ime.candidates(index + 1)
        assert len({candidate.text for candidate in candidates}) == len(candidates)
        assert ime.choose(len(candidates) - 1) == candidates[-1].text
        assert candidates[-1].keys and candidates[-1].keys + ime.preedit == keys


def test_choosing_leaves_the_other_keys_as_they_were_typed(ime):
    for key in "woi\u0301":
        ime.type(key)
    ime.choose([candidate.keys for candidate in ime.candidates(50)].index("wo"))
    assert ime.preedit == "i\u0301"


def test_keys_that_are_not_pinyin_are_offered_as_typed(ime, offered):
    assert "WiFi" in offered(ime, "WiFi", 2)


@pytest.mark.parametrize("keys", ["xianxi", "xianxi."])
def test_sentences_are_distinct_conversions_of_all_the_keys(ime, keys):
    texts = ime.convert(keys, 4)
    assert len(set(texts)) == 4
    assert texts[0] == ime.candidates(1)[0].text


def test_a_model_of_words_converts_too(workshop, offered):
    ime = PinyinInput(workshop.model("chinese-words"))
    assert ime.convert("laoshizuotianzaixianxingzou") == ["老师昨天在西安行走"]
    assert "中国" in offered(ime, "zg", 3)
    assert "堃" in offered(ime, "kun")


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"script": "traditional", "punctuation": "drop"}, "我們去銀行"),
        ({"tokens": "subword", "vocabulary_size": 120}, "我们去银行"),
    ],
)
@pytest.mark.trains
def test_other_kinds_of_model_convert(workshop, tmp_path, offered, settings, wanted):
    from lmtool.export import export
    from lmtool.train import train

    chosen = workshop.settings(epochs=2, **settings)
    run = train(workshop.corpus("chinese"), run=tmp_path / "run", settings=chosen, device="cpu").run
    ime = PinyinInput(LanguageModel(export(tmp_path / "m.onnx", run=run).path, device="cpu"))
    assert ime.convert("womenquyinhang") == [wanted]
    assert wanted[3:] in offered(ime, "yinhangwo", 5)


def test_mistakes_are_named(ime, chinese, lm):
    with pytest.raises(ModelError, match="trained on Chinese"):
        PinyinInput(lm)
    with pytest.raises(InputError, match="'a/b' is not a fuzzy pair"):
        PinyinInput(chinese, ["a/b"])
    with pytest.raises(InputError, match="At most 2,000 keys"):
        ime.type("a" * (MOST_KEYS + 1))
    with pytest.raises(InputError, match="At most 2,000 keys"):
        ime.type("\u0958" * MOST_KEYS)  # Each is two keys once it is normalised.
    with pytest.raises(InputError, match="no candidate 0"):
        ime.choose(0)
    with pytest.raises(InputError, match="count must be"):
        ime.candidates(0)


def test_typing_needs_neither_torch_nor_the_dictionaries(chinese):
    code = (
        "import sys, lmtool; from lmtool.runtime.ime import PinyinInput;"
        "PinyinInput(lmtool.LanguageModel(sys.argv[1], 'cpu')).convert('nihao');"
        "sys.exit(bool({'torch', 'pypinyin', 'jieba', 'pydantic'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code, chinese.path], check=True)
