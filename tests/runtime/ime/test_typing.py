"""Pinyin as people really type it: with slips, English and digits, and editing as they go."""

import gc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool import LanguageModel
from lmtool.runtime.ime import PinyinInput

SENTENCES = """下午三点开会 二零二七年一月二日 你好 我们 广州 分析结果 中国 明天去KTV吧 嗯 第三个
这个bug已经修复了 我们已经到了 因为下雨 我得走了 好的 微笑 我们去银行 头发 这个不过分
你先走吧 你先走把门关上 你先走把门关上 你先走把门关上"""


@pytest.fixture(scope="module")
def everyday(workshop):
    """A model that knows the words of the sentences above."""
    path = workshop.folder / "everyday-chinese.onnx"
    if not path.exists():
        pytest.importorskip("torch")
        from lmtool.export import export
        from lmtool.train import train

        text, run = path.with_suffix(".txt"), path.with_suffix("")
        lines = [f"{one}，{other}。\n" for one in SENTENCES.split() for other in SENTENCES.split()]
        text.write_text("".join(lines), "utf-8")
        chosen = workshop.settings(epochs=12, numbers="spell", punctuation="drop")
        if not run.exists():
            train(text, run=run, settings=chosen, device="cpu")
        export(path, run=run)
    return LanguageModel(path, "cpu")


@pytest.mark.trains
@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ("xiawu3diankaihui", "下午3点开会"),
        ("2027nian1yue2ri", "2027年1月2日"),
        ("di3ge", "第3个"),
        ("ni3hao3", "你好"),
        ("ni3", "你"),
        ("wo3men2qu4yin2hang2", "我们去银行"),
        ("wo3men2quyinhang", "我们去银行"),
        ("www.baidu.com", "www.baidu.com"),
        ("ni@women.org", "ni@women.org"),
        ("nihoa", "你好"),
        ("gunagzhou", "广州"),
        ("fenxiijieguo", "分析结果"),
        ("zhognguo", "中国"),
        ("womwn", "我们"),
        ("wmoenquyinhang", "我们去银行"),
        ("womenquyinhng", "我们去银行"),
        ("mingtianquKTVba", "明天去KTV吧"),
        ("mingtianquXYZba", "明天去XYZ吧"),
        ("zhegebugyijingxiufule", "这个bug已经修复了"),
        ("zhe ge bug yi jing xiu fu le", "这个bug已经修复了"),
        ("ng", "嗯"),
        ("nixianzouba", "你先走吧"),  # 把 is likelier there, but never ends a sentence.
    ],
)
def test_everyday_keys_convert(everyday, keys, wanted):
    assert PinyinInput(everyday).convert(keys) == [wanted]


@pytest.mark.trains
def test_an_english_word_is_also_offered_as_the_corpus_writes_it(everyday, offered):
    assert offered(PinyinInput(everyday), "mingtianquktvba", 2) == ["明天去ktv吧", "明天去KTV吧"]


@pytest.mark.trains
def test_imported_words_compete_and_only_a_choice_puts_one_first(everyday, tmp_path, offered, pick):
    (tmp_path / "words.txt").write_text("乙腈\n淫威\n奥司他韦\n", "utf-8")
    ime = PinyinInput(everyday)
    assert ime.import_words(tmp_path / "words.txt") == 3
    for keys, first, imported in ("yijing", "已经", "乙腈"), ("yinwei", "因为", "淫威"):
        assert offered(ime, keys)[0] == first and imported in offered(ime, keys, 5)
    assert ime.convert("zhegeaositawei") == ["这个奥司他韦"]
    pick(ime, "yijing", "乙腈")
    assert offered(ime, "yijing", 2) == ["乙腈", "已经"]


@pytest.mark.trains
def test_an_emoji_follows_its_name_and_is_not_learned(everyday, offered, pick):
    ime = PinyinInput(everyday)
    assert offered(ime, "weixiao")[0] == "微笑" and "😊" in offered(ime, "weixiao", 5)
    pick(ime, "weixiao", "😊")
    assert not len(ime.memory)
    ime.emoji = False
    assert "😊" not in offered(ime, "weixiao")


def test_slips_can_be_turned_off(chinese):
    assert PinyinInput(chinese).convert("zhognguo") == ["中国"]
    assert PinyinInput(chinese, slips=False).convert("zhognguo") != ["中国"]


def test_the_words_of_a_corrected_sentence_can_be_chosen_one_by_one(ime, pick):
    pick(ime, "zhognguolaoshi", "中国")
    assert ime.preedit == "laoshi"


@pytest.mark.parametrize("keys", ["hello", "women", "shi", "z", "ni3hao3"])
def test_the_keys_themselves_are_on_the_first_page(ime, offered, keys):
    assert keys in offered(ime, keys, 5)


def test_an_english_word_that_was_chosen_comes_first(ime, offered, pick):
    pick(ime, "women", "women")
    assert offered(ime, "women", 2) == ["women", "我们"]


def test_ng_is_a_hum_and_no_text_is_listed_twice(ime, offered):
    assert "嗯" in offered(ime, "ng", 5)
    assert offered(ime, "dei").count("得") == 1


@pytest.mark.parametrize(
    ("word", "pinyin", "keys"),
    [
        ("T恤", "t xu", "txu"),
        ("T恤", None, "txu"),
        ("3D打印", None, "3ddayin"),
        ("马克·吐温", "ma ke tu wen", "maketuwen"),
        ("马克·吐温", None, "mktw"),
        ("😀", "wei xiao", "weixiao"),
        ("👩‍💻", "cheng xu yuan", "chengxuyuan"),
    ],
)
def test_a_word_need_not_be_one_character_for_each_syllable(chinese, tmp_path, word, pinyin, keys):
    PinyinInput(chinese, user_file=tmp_path / "user.json").add_word(word, pinyin)
    ime = PinyinInput(chinese, user_file=tmp_path / "user.json")
    assert word in ime.convert(keys, 3)
    ime.type("quyinhang")
    assert word in [candidate.text for candidate in ime.candidates(5)]
    assert all(len(text) == len(syllables) for text, _, syllables in ime.candidates(20))


def test_keys_are_typed_and_removed_at_the_cursor(ime):
    ime.type("womenyinhangg")
    assert ime.move(-1) and ime.delete() and not ime.delete()
    assert ime.move(-2, syllables=True) and ime.cursor == 5
    ime.type("qux")
    assert ime.backspace()
    assert (ime.preedit, ime.cursor, ime.sentences()) == ("womenquyinhang", 7, ["我们去银行"])
    ime.cursor = -3
    assert (ime.cursor, ime.backspace(), ime.move(-1)) == (0, False, False)


def test_undo_brings_back_the_keys_and_unlearns(ime, pick):
    pick(ime, "likun", "李", "堃")
    assert len(ime.memory)
    assert (ime.undo(), ime.preedit) == ("堃", "kun")
    assert (ime.undo(), ime.preedit, ime.undo()) == ("李", "likun", "")
    assert not len(ime.memory)


def test_undo_stops_at_the_last_finished_phrase(ime, pick):
    pick(ime, "women", "我们")
    ime.type("qu")
    assert (ime.undo(), ime.preedit) == ("", "qu")


def test_punctuation_is_chinese_except_in_numbers(chinese):
    ime = PinyinInput(chinese, chinese_punctuation=True)
    assert "".join(map(ime.punctuate, '"?"\\3.5^')) == "“？”、3.5……"
    assert ime.convert('nihao,"women"3.5!') == ["你好，“我们”3.5！"]


def test_traditional_output_is_learned_and_read_in_the_models_script(chinese, offered, pick):
    ime = PinyinInput(chinese, traditional=True)
    assert ime.convert("womenquyinhang") == ["我們去銀行"]
    assert ime.convert("xi", context="我們為旅遊學") == ["習"]
    pick(ime, "lvkun", "綠", "堃")
    assert offered(ime, "lvkun")[0] == "綠堃"
    ime.traditional = False
    assert ime.candidates(1)[0].text == "绿堃"
    ime.traditional = True
    assert ime.forget("綠堃") and not len(ime.memory)


@pytest.mark.parametrize(("keys", "character"), [("hou", "后"), ("tai", "台"), ("gan", "干")])
def test_a_character_of_both_scripts_can_be_typed_as_traditional(chinese, pick, keys, character):
    ime = PinyinInput(chinese, traditional=True)
    pick(ime, keys, character)
    assert ime.undo() == character


def test_what_may_follow_a_commit_is_predicted(ime, pick):
    assert ime.predictions() == []
    pick(ime, "womenxihuan", "我们喜欢")
    assert ime.predictions(1)[0].startswith("中")
    ime.commit("中")
    assert ime.predictions(1)[0].startswith("国")
    ime.type("w")
    assert ime.predictions() == []


PIECES = ["wo", "men", "xi", "an", "zh", "ong", "g", "n", "li", "kun", "v", "WiFi", "hoa", "txu"]
keys = st.sampled_from([*PIECES, *"' 30,;"]) | st.characters(exclude_categories=["M", "Cs"])
actions = st.one_of(
    st.tuples(st.just("type"), keys),
    st.tuples(st.just("type"), st.sampled_from(PIECES)),
    st.tuples(st.just("move"), st.integers(-5, 3)),
    st.tuples(st.just("choose"), st.integers(0, 12)),
    st.tuples(st.sampled_from(["backspace", "delete", "undo"])),
)


@settings(max_examples=50)
@given(layout=st.sampled_from(["full", "full", "microsoft"]), script=st.lists(actions, min_size=8))
def test_any_editing_gives_what_typing_afresh_gives_and_drops_no_key(chinese, layout, script):
    ime = PinyinInput(chinese, layout=layout)
    ime.add_word("李堃")
    ime.add_word("T恤")
    chosen = []
    for name, *arguments in script[:25]:
        before, cursor = ime.preedit, ime.cursor
        if name == "choose":
            for candidate in ime.candidates(1, *arguments):
                assert ime.choose(*arguments) == candidate.text
                assert candidate.keys and candidate.keys + ime.preedit == before
                chosen.append(candidate)
        elif name == "undo":
            if text := ime.undo():
                assert (text, ime.preedit) == (chosen[-1].text, chosen.pop().keys + before)
        else:
            getattr(ime, name)(*arguments)
            start, end = sorted([cursor, ime.cursor]) if name == "backspace" else (cursor, cursor)
            assert ime.preedit.startswith(before[:start])
            assert ime.preedit.endswith(before[end + (name == "delete") :])
        fresh = PinyinInput(chinese, user_file=ime.memory, layout=layout)
        fresh.reset("".join(candidate.text for candidate in chosen))
        fresh.type(ime.preedit)
        assert ime.candidates(20) == fresh.candidates(20)
        assert "".join(ime.segments) == ime.preedit
        if ime.preedit:
            assert ime.preedit in [candidate.text for candidate in ime.candidates(5)]
            # Only letters, tones and separators may leave no trace in a conversion.
            text, _, _ = ime.candidates(1)[0]
            kept = [key for key in ime.preedit if key in "0,"]
            assert [character for character in text if character in "0,"] == kept


def test_a_finished_search_leaves_nothing_for_the_cycle_collector(ime):
    def type_twice():
        for keys in "womenquyinhnag", "nihao":
            ime.reset()
            for key in keys:
                ime.type(key)
                ime.candidates(5)

    type_twice()
    # Other tests leave garbage too, and some of it takes more than one pass.
    while gc.collect():
        pass
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        type_twice()
        gc.collect()
        assert not {type(item) for item in gc.garbage if "pinyin" in type(item).__module__}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
